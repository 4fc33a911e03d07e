"""Traces the statements of one inlined function, turning its jumps into structured control flow.

A path that has left by `break`, `continue` or `return` keeps only the hidden variables below, and the statements
that follow run under the condition that no such thing happened.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Container, Sequence
from types import FunctionType
from typing import Any

from hal_core.compiler import ir
from hal_core.compiler.frontend import functions, library, memory, source, values
from hal_core.compiler.frontend.builder import Builder, truth
from hal_core.compiler.frontend.cases import DEEPEST, Chain, trace_chain
from hal_core.compiler.frontend.expressions import Expressions, NeedsFlag, unsupported
from hal_core.compiler.frontend.liveness import Names, elif_chain, liveness
from hal_core.compiler.frontend.mangling import mangled
from hal_core.compiler.frontend.parameters import Env, bind, signature, watch
from hal_core.compiler.frontend.values import Keywords, Maybe, Number, Refusal, Unusable, View, describe
from hal_core.compiler.ir import Block, Stmt, Value, Var, ops
from hal_core.compiler.ir.branch import Branch
from hal_core.compiler.program import Ids, Inlined

LIVE = "$live"  # No jump has been taken.
RETURNED, RESULT = "$returned", "$result"
AGAIN, NEXT = "$again", "$next "  # Whether the loop goes on, and a prefix for what it carries.
HOLDS = "$holds"  # The value of a test that may be skipped.

LIBRARY = "__hal_library__"
"""A module with this global holds kernel code of ours. Faults and errors in it are reported at the user's call, and
its stores cast NumPy's numbers, as the `out=` of a ufunc does."""


def _flag(value: Value) -> Number:
    return Number(bool, (value,))


def _dead(env: Env) -> bool:
    return env[LIVE].value is ops.FALSE


@dataclasses.dataclass
class _Loop:
    """`head` has the form of each carried variable. A jump that does not fit it widens it, for another trace."""

    node: ast.For | ast.While
    names: list[str]
    head: Env
    last: Value
    """Whether the range ends with this iteration."""
    widened: Env = dataclasses.field(default_factory=dict)
    breaks: bool = False


@dataclasses.dataclass
class _Retrace:
    """What made a function be traced again. Its next trace starts from these, so nesting takes no exponential time."""

    arguments: Env
    """Keeps alive the constants whose `id` is in this object's key."""
    flagged: set[str] = dataclasses.field(default_factory=set)
    """The variables that may be read unassigned."""
    returns: Any = None
    """The common kind of its results, if they differ."""
    widenings: dict[ast.AST, list[Env]] = dataclasses.field(default_factory=dict)
    """The wider forms that each loop's variables took, trace by trace."""


class _MixedResults(Exception):
    """A function returns several kinds, so it must be traced again with each `return` given their common one."""


def new_builder(ids: Ids, group: tuple[int, ...], checked: bool) -> Builder:
    return Builder(ids, group, checked, trace_call, library)


def trace_call(
    builder: Builder, function: FunctionType, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Any, Inlined]:
    """Trace a call into the builder's current block."""
    if len(builder.frames) > 32:
        if function not in builder.frames:
            raise Refusal(f"{function.__name__}() is more than 32 calls deep, which is the limit")
        raise Refusal(f"{function.__name__}() calls itself, and kernels cannot recurse: write a loop")
    library, code = LIBRARY in function.__globals__, function.__code__
    given, defaults = bind(builder, function, arguments, keywords)
    if not library:
        watch(builder, function, defaults)
    tree, lines = source.definition(function)
    tree = mangled(tree, code.co_qualname)
    retrace = builder.retraces.setdefault((function, signature(tuple(given.values()))), _Retrace(given))
    place, start = builder.place, len(builder.body)
    builder.frames.append(function)
    while True:
        tracer = Statements(builder, Inlined(function, tree, lines, defaults), lines, library, retrace)
        depth = len(builder.frames)
        try:
            result = tracer.run(given)
            break
        except NeedsFlag as needed:
            retrace.flagged.add(needed.args[0])
            retrace.widenings.clear()
        except _MixedResults as mixed:
            retrace.returns = mixed.args[0]
        del builder.body[start:], builder.frames[depth:]
    builder.frames.pop()
    builder.place = place
    return result, tracer.record


class Statements(Expressions):
    """Traces the body of one function."""

    def __init__(self, builder: Builder, record: Inlined, lines: list[str], library: bool, retrace: _Retrace) -> None:
        super().__init__(builder, record, lines, library)
        self.retrace, self.flagged = retrace, retrace.flagged
        self.live = liveness(record.tree)
        self.returned: dict[ast.Return, Any] = {}
        self.loops: list[_Loop] = []

    def inline(self, node: ast.Call, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        result, self.record.calls[node] = trace_call(self.builder, function, arguments, keywords)
        return result

    def run(self, arguments: Env) -> Any:
        tree = self.record.tree
        self.env = {**arguments, LIVE: _flag(ops.TRUE), RETURNED: _flag(ops.FALSE)}
        if isinstance(tree, ast.Lambda):
            return self.evaluate(tree.body)
        self.block([*tree.body, ast.copy_location(ast.Return(None), tree)])
        if self.retrace.returns is None and len(set(self.returned.values())) > 1:
            if (kinds := values.common_kinds(*self.returned.values())) is not None:
                raise _MixedResults(kinds)
        result = self.env.get(RESULT)
        if isinstance(result, Unusable):
            self.locate(tree)
            raise Refusal(f"what {tree.name}() returns {result.reason}")
        self.record.kinds[tree] = values.kinds_of(result)
        return result

    def block(self, nodes: Sequence[ast.stmt | None]) -> None:
        """Trace statements. None stands for the end of a loop's body."""
        rest = deque(nodes)
        while rest and not _dead(self.env):
            self._trace_next(rest, DEEPEST)

    def _trace_next(self, rest: deque[ast.stmt | None], room: int) -> None:
        """Trace the next statements. What follows an early exit nests in a branch, while there is `room` for one."""
        while rest:
            live = self.env[LIVE].value
            if live is not ops.TRUE:
                if live is not ops.FALSE and room:
                    stopped = {name: x for name, x in self.env.items() if name[0] == "$"} | {LIVE: _flag(ops.FALSE)}
                    self.env = self.env | {LIVE: _flag(ops.TRUE), RETURNED: _flag(ops.FALSE)}
                    self._branch(live, lambda: self._trace_next(rest, room - 1), stopped)
                return
            node = rest.popleft()
            if node is None:
                return self._continue_statement(None)
            self.locate(node)
            method = getattr(self, f"_{type(node).__name__.lower()}_statement", None)
            if method is None:
                raise unsupported(node)
            method(node)

    def _branch(self, condition: Value, then: Callable[[], object], otherwise: Env) -> None:
        """Trace `then` where the condition holds, and join it with a path that has the variables `otherwise`."""
        branch = Branch(condition)
        with self.builder.into(branch.bodies[0]):
            then()
        self.env = self._join(self.env, otherwise, branch)
        branch.close(self.builder.body)

    def _join(self, first: Env, second: Env, branch: Branch) -> Env:
        ends, env = (first, second), {}
        for name in first | second:
            if name in first and name in second and first[name] is second[name]:
                env[name] = first[name]
            elif name[0] == "$" or not all(map(_dead, ends)):
                present = first[name] if name in first else second[name]
                a, b = (end[name] if name in end else self._missing(name, present, _dead(end)) for end in ends)
                try:
                    env[name] = values.unify(a, b, branch.merge)
                except Refusal as refusal:
                    env[name] = Unusable(str(refusal))
        return env

    def _fit_ends(self, node: ast.If, bodies: Sequence[list[Stmt]], ends: Sequence[Env]) -> Sequence[Env]:
        """Give each variable one kind at the ends of all arms. Those that cannot be read again are dropped."""
        live, joins = self.live.after.get(node), dict[str, Any]()
        for name in dict.fromkeys(name for end in ends for name in end if name[0] != "$"):
            paths = [k for k, end in enumerate(ends) if name in end]
            items = [ends[k][name] for k in paths]
            if live is not None and name not in live:
                for k in paths:
                    del ends[k][name]
            elif any(x is not items[0] for x in items):
                try:
                    when = [ends[k][LIVE].value for k in paths]
                    items = self.builder.fit_paths([bodies[k] for k in paths], items, when)
                except Refusal as refusal:
                    items = [Unusable(str(refusal))] * len(paths)
                for k, x in zip(paths, items, strict=True):
                    ends[k][name] = x
                joins[name] = values.common_kinds(*map(values.kinds_of, items))
        self.record.joins[node] = joins
        return ends

    def _missing(self, name: str, like: Any, dead: bool) -> Any:
        """The placeholder for a variable on a path that has not assigned it."""
        if dead or name[0] == "$":
            return values.absent(like)
        if name not in self.flagged or isinstance(like, Unusable):
            return like if isinstance(like, Unusable) else Unusable()
        return Maybe(values.absent(like.value if isinstance(like, Maybe) else like), ops.FALSE)

    def bind(self, target: ast.expr, x: Any) -> None:
        if isinstance(target, ast.Name):
            if isinstance(x, functions.Text):
                raise Refusal("an f-string with run-time numbers can only go straight into print() or assert")
            if isinstance(x, Keywords):
                raise Refusal("a kernel can only pass **keywords on: name the parameters")
            if isinstance(x, View) and x.name.startswith("a "):
                x = dataclasses.replace(x, name=target.id)
            self.env[target.id] = self.builder.pin(x, target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            items = self.unpack(x)
            if len(items) != len(target.elts) or any(isinstance(each, ast.Starred) for each in target.elts):
                raise Refusal(f"cannot unpack {describe(x)} into {len(target.elts)} names")
            for each, item in zip(target.elts, items, strict=True):
                self.bind(each, item)
        else:
            memory.store(self.builder, self._element(target), x, self.library)

    def _element(self, target: ast.expr) -> View:
        array = self.evaluate(target.value) if isinstance(target, ast.Subscript) else None
        if not isinstance(array, View) or not isinstance(target, ast.Subscript):
            raise Refusal("a kernel can assign only to variables and to elements of arrays")
        return memory.subscript(self.builder, array, self.evaluate(target.slice))[0]

    def _pass_statement(self, node: ast.Pass) -> None:
        return

    def _expr_statement(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _assign_statement(self, node: ast.Assign) -> None:
        x = self.evaluate(node.value)
        for target in node.targets:
            self.bind(target, x)

    def _annassign_statement(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.evaluate(node.value))

    def _augassign_statement(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            result = self.binary(node.op, self._name(node.target), self.evaluate(node.value))
            self.bind(node.target, result)
        else:
            element = self._element(node.target)
            old = element if element.shape else memory.load(self.builder, element)
            result = self.binary(node.op, old, self.evaluate(node.value))
            memory.store(self.builder, element, result, self.library)
        if not values.is_constant(result):
            self.record.kinds[node] = values.kinds_of(result)

    def _assert_statement(self, node: ast.Assert) -> None:
        def fail() -> None:
            text = functions.text_of(self.evaluate(node.msg)) if node.msg else ["assertion failed"]
            self.builder.check(ops.FALSE, AssertionError, *text)

        with self.builder.into(self.builder.body if self.builder.checked else []):
            holds = truth(self.test(node.test))
            if holds is not ops.TRUE:
                self.builder.choose(holds, lambda: None, fail)

    def _if_statement(self, node: ast.If) -> None:
        links = elif_chain(node)
        arms = [*[link.body for link in links], links[-1].orelse]

        def test(k: int, reached: Value) -> Any:
            self.locate(links[k])
            if reached is ops.TRUE:
                return self.test(links[k].test)
            # A test may assign with :=, so its variables come out of the branch along with its value.
            skipped = {LIVE: _flag(ops.FALSE)}
            self._branch(reached, lambda: self.env.update({HOLDS: self.test(links[k].test)}), skipped)
            self.env[LIVE] = _flag(ops.TRUE)
            return self.env.pop(HOLDS)

        def arm(k: int) -> Env:
            before, self.env = self.env, dict(self.env)
            self.block(arms[k])
            end, self.env = self.env, before
            return end

        fit = functools.partial(self._fit_ends, node)
        self.env = trace_chain(self.builder, Chain(len(links), test, arm, fit, self._join))

    def _return_statement(self, node: ast.Return) -> None:
        result = self.evaluate(node.value) if node.value else None
        if len(self.builder.frames) == 1 and self.builder.entry and result is not None:
            raise Refusal("a kernel returns nothing: write its results to an array")
        self.returned[node] = values.kinds_of(result)
        result = self.builder.fit(result, values.common_kinds(self.returned[node], self.retrace.returns))
        self.env |= {RESULT: self.builder.pin(result), RETURNED: _flag(ops.TRUE)}
        self.jump(ops.FALSE, {})

    def _break_statement(self, node: ast.Break) -> None:
        self.loops[-1].breaks = True
        self.jump(ops.FALSE, dict.fromkeys(self.live.after[self.loops[-1].node], ops.TRUE))

    def _continue_statement(self, node: ast.Continue | None) -> None:
        self.jump(ops.TRUE, self._live_at_head(self.loops[-1].node, self.loops[-1].last))

    def _live_at_head(self, node: ast.For | ast.While, over: Value) -> dict[str, Value]:
        """The names that may be read from a loop's head on, each with when. `over` says that the range has run out."""
        after = self.live.after[node] if isinstance(node, ast.For) else Names()
        return dict.fromkeys(after, over) | dict.fromkeys(self.live.inside[node], ops.TRUE)

    def jump(self, again: Value, live: dict[str, Value]) -> None:
        """End this path: hand the innermost loop, if there is one, what it carries and may be read."""
        env = self.env
        self.env = {name: x for name, x in env.items() if name[0] == "$"} | {LIVE: _flag(ops.FALSE)}
        if not self.loops:
            return
        loop = self.loops[-1]
        self.env[AGAIN] = _flag(again)
        self.locate(loop.node)
        for name in loop.names:
            if name in env and (name in live or name[0] == "$"):
                self._carry(loop, name, env[name], live.get(name, ops.FALSE))
            elif not isinstance(loop.head.get(name, Unusable()), Unusable) and name[0] != "$":
                self.env[NEXT + name] = loop.head[name]

    def _carry(self, loop: _Loop, name: str, x: Any, read: Value) -> None:
        if name not in loop.head:
            if name == RESULT or name in self.flagged:
                loop.widened.setdefault(name, self._missing(name, values.at_run_time(x), False))
            return
        head = loop.head[name]
        if isinstance(head, Unusable):
            return
        try:
            x = self.builder.fit(x, values.common_kinds(values.kinds_of(head), values.kinds_of(x)), read)
            self.env[NEXT + name] = fitted = values.unify(head, x, lambda old, new: new)
            if _form(fitted) != _form(head):
                loop.widened[name] = values.unify(loop.widened.get(name, head), x, lambda old, new: old)
        except Refusal as refusal:
            loop.widened[name] = Unusable(str(refusal))

    def _while_statement(self, node: ast.While) -> None:
        leave = ast.If(node.test, [], [ast.Break()])
        for made in (leave, leave.orelse[0]):
            ast.copy_location(made, node)
        self._loop(node, ops.ZERO, ops.FOREVER, [leave, *node.body], None)

    def _for_statement(self, node: ast.For) -> None:
        call = node.iter
        if not (isinstance(call, ast.Call) and self.evaluate(call.func) is range):
            raise Refusal("a for loop in a kernel runs over range(...): loop over the indices")
        bounds = [memory.as_index(x, "a bound of range()") for x in self._items(call.args)]
        if not 1 <= len(bounds) <= 3 or call.keywords:
            raise Refusal("range() takes one to three integers")
        start, stop, step = (*bounds, ops.ONE)[:3] if len(bounds) > 1 else (ops.ZERO, bounds[0], ops.ONE)
        if step is ops.ONE:
            return self._loop(node, start, stop, node.body, (ops.ZERO, step))
        self.builder.check(ops.make("ne", step, ops.ZERO), ValueError, "the step of range() must not be zero")
        rising = ops.lt(ops.ZERO, step)
        low, high = ops.select(rising, start, stop), ops.select(rising, stop, start)
        distance, stride = ops.sub(high, low), ops.select(rising, step, ops.make("neg", step))
        if not isinstance(distance, ir.Op) or not distance.wraps:
            last = ops.make("floordiv", ops.make("max", ops.sub(distance, ops.ONE), ops.ZERO), stride)
        else:
            last = ops.make("floordiv", ops.cast(ops.sub(distance, ops.ONE), ir.U64), ops.cast(stride, ir.U64))
        count = ops.select(ops.lt(low, high), ops.add(ops.cast(last, ir.I64), ops.ONE), ops.ZERO)
        self._loop(node, ops.ZERO, count, node.body, (start, step))

    def _loop(
        self,
        node: ast.For | ast.While,
        start: Value,
        stop: Value,
        body: Sequence[ast.stmt],
        scale: tuple[Value, Value] | None,
    ) -> None:
        """Trace the body until the types that it carries settle. The target is `scale[0] + index * scale[1]`."""
        if node.orelse:
            raise Refusal("a loop in a kernel cannot have an else: set a flag before the break")
        inside = [each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Return)]
        names = [each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
        names = [name for name in names if name in self.live.inside[node] | self.live.after[node]]
        names += [RETURNED, RESULT] if any(isinstance(each, ast.Return) for each in inside) else []
        names = list(dict.fromkeys(names))
        before = self.env
        initial = {name: values.at_run_time(before[name]) for name in names if name in before}
        widenings = self.retrace.widenings.setdefault(node, [])
        for widened in widenings:
            _widen(initial, widened)
        for _ in range(64):
            index = Var(ir.I64, "index", (start.low, max(start.low, stop.high - 1)))
            head = {name: _parameters(name, x) for name, x in initial.items()}
            loop = _Loop(node, names, head, ops.le(stop, ops.add(index, ops.ONE)))
            self.env = {name: x for name, x in before.items() if not name.startswith(NEXT) and name != AGAIN}
            self.env |= loop.head | {RETURNED: _flag(ops.FALSE)}
            self.loops.append(loop)
            with self.builder.into([]) as statements:
                if isinstance(node, ast.For) and scale:
                    self.bind(node.target, Number(int, (ops.add(scale[0], ops.mul(index, scale[1])),)))
                self.block([*body, None])
            self.loops.pop()
            self.locate(node)
            if not loop.widened:
                break
            widenings.append(loop.widened)
            _widen(initial, loop.widened)
        else:
            raise Refusal("the types of the variables in this loop never settle")
        live = self._live_at_head(node, ops.le(stop, start))
        for name, form in initial.items():
            if name in live and name in before and not isinstance(form, Unusable):
                _refuse_narrow(name, before[name], form)
                first = self.builder.fit(before[name], values.kinds_of(form), live[name])
                initial[name] = values.unify(first, form, lambda first, _: first)
        self._close_loop(loop, initial, before, (start, stop), index, statements)
        self.record.heads[node] = _kinds(initial, self.live.inside[node])
        self.record.joins[node] = _kinds(initial, self.live.after[node])

    def _close_loop(
        self, loop: _Loop, initial: Env, before: Env, bounds: tuple[Value, Value], index: Var, body: list[Stmt]
    ) -> None:
        end = self.env
        firsts: list[Value] = []
        params: list[Value] = []
        nexts: list[Value] = []
        results = {name: _parameters(name, x) for name, x in initial.items()}
        for name, head in loop.head.items():
            firsts += values.leaves(initial[name])
            params += values.leaves(head)
            nexts += values.leaves(end.get(NEXT + name, head))
        block = Block(tuple(body), (end[AGAIN].value, *nexts), (index, *_variables(params)))
        finals = _variables([leaf for x in results.values() for leaf in values.leaves(x)])
        self.builder.body.append(ir.Loop(*bounds, block, firsts, finals))
        self.env = before | {name: Unusable() for name in loop.names if name[0] != "$"} | results
        if bounds[1] is ops.FOREVER and not loop.breaks:
            self.jump(ops.FALSE, {})
        elif RETURNED in results:  # Leave as a `return` here would.
            staying, self.env = self.env, self.env | {RETURNED: _flag(ops.TRUE)}
            self._branch(results[RETURNED].value, lambda: self.jump(ops.FALSE, {}), staying)


def _widen(initial: Env, widened: Env) -> None:
    for name, wider in widened.items():
        if name in initial and not isinstance(wider, Unusable):
            wider = values.unify(initial[name], wider, lambda first, _: first)
        initial[name] = wider


def _kinds(env: Env, names: Container[str]) -> dict[str, Any]:
    return {name: values.kinds_of(x) for name, x in env.items() if name[0] != "$" and name in names}


def _variables(leaves: list[Value]) -> list[Var]:
    return [leaf for leaf in leaves if isinstance(leaf, Var)]


def _parameters(name: str, x: Any) -> Any:
    return values.map_leaves(x, lambda leaf: Var(leaf.type, name.strip("$")))


def _form(x: Any) -> Any:
    """What must agree for two values to have the same leaves."""
    if isinstance(x, Maybe):
        return ("maybe", _form(x.value))
    if isinstance(x, tuple):
        return (type(x), *map(_form, x))
    return (x.const, x.name) if isinstance(x, View) else x.kind if isinstance(x, Number) else None


def _refuse_narrow(name: str, first: Any, wider: Any) -> None:
    """Refuse a Python number that a loop makes narrower than 32 bits, which is seldom what its author meant."""
    kind = values.kind_of(wider)
    if values.kind_of(first) not in (int, float) or not kind or values.machine_type(kind).bits >= 32:
        return
    dtype = values.dtype_of(kind)
    wide = "float32" if values.category(kind) == "f" else "int32"
    raise Refusal(
        f"{name} starts as a Python number and would become {dtype} in this loop: "
        f"give it a type, as in {name} = np.{wide}(0), or np.{dtype}(0) if that is meant"
    )
