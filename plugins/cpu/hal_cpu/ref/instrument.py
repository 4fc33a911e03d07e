"""Rewrites a kernel's syntax tree so that CPython runs it as the kernel language means it.

The result keeps the file, the lines and the variables of the source, so a debugger shows what the user wrote. Each
call of a helper gets its own copy, as it has its own types. The trees are shared with the front end and never changed.
"""

from __future__ import annotations

import ast
import copy
import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NoReturn, TypeVar

from hal_core.plugin.codegen import Inlined, Program, Site
from hal_cpu.ref import numbers
from hal_cpu.ref.arrays import Target, View, position
from hal_cpu.ref.calls import BARRIERS, Call
from hal_cpu.ref.faults import Fault
from hal_cpu.ref.items import Scheduler
from hal_cpu.ref.polling import PollingLoop, polls
from hal_cpu.ref.waits import Waits

LOCATE = "_hal_locate"
"""The global of an instrumented function that maps its lines to sites."""

_OPERATORS = {
    getattr(ast, node): getattr(operator, name)
    for node, name in zip(
        "Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor USub UAdd Invert MatMult".split(),
        "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor neg pos invert matmul".split(),
        strict=True,
    )
}

Node = TypeVar("Node", bound=ast.AST)


def instrument(program: Program, scheduler: Scheduler) -> FunctionType:
    return _Rewriter(program.entry, scheduler, None).build()


def _pick(items: tuple[Any, ...], index: Any) -> Any:
    return items[position(index, len(items), "a tuple")]


def _fail(message: object = "assertion failed") -> NoReturn:
    raise Fault(AssertionError, str(message))


def _read(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _single(item: ast.expr) -> ast.Tuple:
    return ast.Tuple([item], ast.Load())


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _at(place: ast.AST, node: Node) -> Node:
    """Put a new node on the first line of `place`. Those inside it follow."""
    ast.copy_location(node, place)
    node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    return node


def _is_path(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_path(node.value))


def _has_barrier(record: Inlined, tree: ast.AST) -> bool:
    """Whether there may be a barrier or a group operation in `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            if callee := record.calls.get(node):
                if _has_barrier(callee, callee.tree):
                    return True
            elif record.constants.get(node.func, record.names.get(getattr(node.func, "id", ""))) in BARRIERS:
                return True
    return False


class _Rewriter:
    """Rewrites one function. Faults in one of hal-core's own are reported at `caller`, the site of its call."""

    def __init__(self, record: Inlined, scheduler: Scheduler, caller: Site | None) -> None:
        self.record, self.scheduler, self.kinds = record, scheduler, record.kinds
        outer = record.function.__globals__
        self.file = record.function.__code__.co_filename
        self.lines = record.lines
        self.loops: list[object] = []
        """A key for each loop that holds a barrier."""
        self.library = "__hal_library__" in outer
        self.caller = caller if self.library else None
        modules = {name: x for name, x in outer.items() if isinstance(x, ModuleType)}  # For the debugger's prompt.
        self.globals = {**modules, **record.names, "__name__": outer.get("__name__"), LOCATE: self.site}

    def site(self, line: int) -> Site:
        return self.caller or Site(self.file, line, "".join(self.lines[line - 1 : line]).strip())

    def build(self) -> FunctionType:
        tree, original = self.record.tree, self.record.function
        given = tree.args
        body: list[ast.stmt]
        body = [ast.Return(self.rewrite(tree.body))] if isinstance(tree, ast.Lambda) else self.block(tree.body)
        names = [[ast.arg(each.arg) for each in part] for part in (given.posonlyargs, given.args, given.kwonlyargs)]
        rest, others = (each and ast.arg(each.arg) for each in (given.vararg, given.kwarg))
        if self.loops:  # A `return` ends them too. One `try` for each loop would pass Python's limit on nesting.
            body = [ast.Try(body, [], [], list(map(self.end_loop, self.loops)))]
        parameters = ast.arguments(names[0], names[1], rest, names[2], [None] * len(names[2]), others, [])
        definition = ast.FunctionDef(name=original.__code__.co_name, args=parameters, body=body, decorator_list=[])
        module = ast.fix_missing_locations(ast.Module([_at(tree, definition)], []))
        made: dict[str, FunctionType] = {}
        exec(compile(module, self.file, "exec", dont_inherit=True), self.globals, made)
        (function,) = made.values()
        defaults = self.record.defaults
        function.__defaults__ = tuple(defaults.get(each.arg) for each in (*given.posonlyargs, *given.args))
        function.__kwdefaults__ = defaults
        return function

    def constant(self, value: Any) -> ast.Name:
        name = f"_hal_{len(self.globals)}"
        self.globals[name] = value
        return _read(name)

    def call(self, function: Callable[..., Any], *arguments: ast.expr) -> ast.Call:
        return ast.Call(self.constant(function), list(arguments), [])

    def rewrite(self, node: Any) -> Any:
        """A new node, or a list of them for some statements."""
        if isinstance(node, list):
            return self.block(node)
        if not isinstance(node, ast.AST):
            return node
        result = getattr(self, f"_{type(node).__name__.lower()}", self.copy)(node)
        for each in result if isinstance(result, list) else [result]:
            if hasattr(node, "lineno") and not hasattr(each, "lineno"):
                _at(node, each)
        return result

    def block(self, nodes: Iterable[Any]) -> list[Any]:
        return [each for new in map(self.rewrite, nodes) for each in (new if isinstance(new, list) else [new])]

    def copy(self, node: Node) -> Node:
        new = copy.copy(node)
        for name, value in ast.iter_fields(node):
            setattr(new, name, self.rewrite(value))
        return new

    def joined(self, value: ast.expr, kind: Any) -> ast.expr:
        checked = ast.Constant(self.scheduler.program.checked)
        return value if kind is None else self.call(numbers.join, value, self.constant(kind), checked)

    # Expressions

    def _copy_joined(self, node: ast.expr) -> ast.expr:
        return self.joined(self.copy(node), self.kinds.get(node))

    _boolop = _copy_joined

    def _ifexp(self, node: ast.IfExp) -> ast.expr:
        """`(test and (value,) or ... or (last,))[0]`, since a long chain nests too deeply."""
        options: list[ast.expr] = []
        rest: ast.expr = node
        while isinstance(rest, ast.IfExp):
            options.append(ast.BoolOp(ast.And(), [self.rewrite(rest.test), _single(self.rewrite(rest.body))]))
            rest = rest.orelse
        chosen = ast.BoolOp(ast.Or(), [*options, _single(self.rewrite(rest))])
        return self.joined(ast.Subscript(chosen, ast.Constant(0), ast.Load()), self.kinds.get(node))

    def _compare(self, node: ast.Compare) -> ast.expr:
        return self._copy_joined(node) if len(node.ops) > 1 else self.copy(node)

    def _attribute(self, node: ast.Attribute) -> ast.expr:
        frozen = node in self.record.constants and node not in self.kinds and _is_path(node)
        return self.constant(self.record.constants[node]) if frozen else self.copy(node)

    def operate(self, node: ast.BinOp | ast.UnaryOp | ast.AugAssign, *operands: ast.expr) -> ast.expr:
        """An operator. On constants it is Python's own, with integers of any size."""
        function = _OPERATORS[type(node.op)]
        if node in self.kinds and not isinstance(self.kinds[node], tuple):
            function = Call(self.scheduler, self.site(node.lineno), self.kinds[node])[function]
        return _at(node, self.call(function, *operands))

    def _binop(self, node: ast.BinOp) -> ast.expr:
        chain = [node]  # A long sum nests to the left, too deep to recurse on or, as nested calls, to compile.
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result: ast.expr = self.rewrite(chain[-1].left)
        steps: list[ast.expr] = []
        for count, link in enumerate(reversed(chain), 1):
            result = self.operate(link, result, self.rewrite(link.right))
            if count % 32 == 0:
                steps.append(ast.NamedExpr(ast.Name("_hal_partial", ast.Store()), result))
                result = _read("_hal_partial")
        return ast.Subscript(ast.Tuple([*steps, result], ast.Load()), ast.Constant(-1), ast.Load()) if steps else result

    def _unaryop(self, node: ast.UnaryOp) -> ast.expr:
        plain = isinstance(node.op, ast.Not) or node not in self.kinds
        return self.copy(node) if plain else self.operate(node, self.rewrite(node.operand))

    def is_array(self, node: ast.expr) -> bool:
        return node in self.kinds and self.kinds[node] is None

    def target(self, array: ast.expr, key: ast.expr, site: ast.expr) -> ast.expr:
        return ast.Subscript(
            self.constant(Target(self.library)), ast.Tuple([array, key, site], ast.Load()), ast.Store()
        )

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        if self.is_array(node.value):
            parts = self.rewrite(node.value), self.rewrite(node.slice), self.constant(self.site(node.lineno))
            return self.target(*parts) if isinstance(node.ctx, ast.Store) else self.call(View.load, *parts)
        if node.slice in self.kinds:
            picked = self.call(_pick, self.rewrite(node.value), self.rewrite(node.slice))
            return self.joined(picked, self.kinds.get(node))
        return self.copy(node)

    def _slice(self, node: ast.Slice) -> ast.expr:
        return self.call(slice, *[self.rewrite(x or ast.Constant(None)) for x in (node.lower, node.upper, node.step)])

    def _call(self, node: ast.Call) -> ast.expr:
        new, site = self.copy(node), self.site(node.lineno)
        if callee := self.record.calls.get(node):
            new.func = self.constant(_Rewriter(callee, self.scheduler, site).build())
        else:
            table = self.constant(Call(self.scheduler, site, self.kinds.get(node)))
            new.func = _at(node, ast.Subscript(table, new.func, ast.Load()))
        return new

    # Statements

    def _assign(self, node: ast.Assign) -> ast.stmt:
        new, first = self.copy(node), node.targets[0]
        if self.is_array(node.value) and isinstance(first, ast.Name):
            new.value = self.call(View.named, new.value, ast.Constant(first.id))
        return new

    def _annassign(self, node: ast.AnnAssign) -> ast.stmt:
        return self._assign(_at(node, ast.Assign([node.target], node.value))) if node.value else ast.Pass()

    def _augassign(self, node: ast.AugAssign) -> ast.stmt | list[ast.stmt]:
        target, value = node.target, self.rewrite(node.value)
        if isinstance(target, ast.Name):
            return _assign(target.id, self.operate(node, _read(target.id), value))
        if not isinstance(target, ast.Subscript):
            return ast.Pass()  # The front end refuses it, so it is never reached.
        parts = _read("_hal_array"), _read("_hal_key"), self.constant(self.site(node.lineno))
        return [
            _assign("_hal_array", self.rewrite(target.value)),
            _assign("_hal_key", self.rewrite(target.slice)),
            ast.Assign([self.target(*parts)], self.operate(node, self.call(View.load_element, *parts), value)),
        ]

    def _return(self, node: ast.Return) -> ast.stmt:
        return ast.Return(node.value and self.joined(self.rewrite(node.value), self.kinds.get(self.record.tree)))

    def _assert(self, node: ast.Assert) -> ast.stmt:
        """An `if`, so that `python -O` keeps it."""
        if not self.scheduler.program.checked:
            return ast.Pass()
        failure = self.call(_fail, *self.block([node.msg] if node.msg else []))
        return ast.If(ast.UnaryOp(ast.Not(), self.rewrite(node.test)), [ast.Expr(failure)], [])

    def _nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        return ast.Pass()  # As above, and it would not compile.

    def joins(self, node: ast.stmt, head: bool = False) -> list[ast.stmt]:
        """Statements that give each variable the kind that it has after `node`, or at the `head` of that loop."""
        kinds = (self.record.heads if head else self.record.joins).get(node, {})
        skip = ast.ExceptHandler(self.constant(UnboundLocalError), None, [ast.Pass()])
        return [
            _at(node, ast.Try([_assign(name, self.joined(_read(name), kind))], [skip], [], []))
            for name, kind in kinds.items()
            if kind is not None
        ]

    def _if(self, node: ast.If) -> list[ast.stmt]:
        """A `match` with guards, since a long chain of `elif`s nests too deeply."""
        cases, rest = [], list[ast.stmt]([node])
        while len(rest) == 1 and isinstance(link := rest[0], ast.If):
            body = self.block(link.body)
            cases.append(ast.match_case(_at(link, ast.MatchAs()), self.rewrite(link.test), body))
            rest = link.orelse
        if rest:
            cases.append(ast.match_case(_at(rest[0], ast.MatchAs()), None, self.block(rest)))
        return [ast.Match(ast.Constant(None), cases), *self.joins(node)]

    def _for(self, node: ast.For) -> list[ast.stmt]:
        new = self.copy(node)
        new.body[:0] = self.joins(node, head=True)
        return self.loop(node, new)

    def _while(self, node: ast.While) -> list[ast.stmt]:
        leave = ast.If(ast.UnaryOp(ast.Not(), self.rewrite(node.test)), [ast.Break()], [])
        body = [*self.joins(node, head=True), leave, *self.block(node.body)]
        return self.loop(node, ast.While(ast.Constant(True), body, []))

    def loop(self, node: ast.stmt, new: ast.For | ast.While) -> list[ast.stmt]:
        """Count the iterations of a loop that holds a barrier: a group's items must reach it in the same one."""
        if not _has_barrier(self.record, node):
            return [self.watched(node, new), *self.joins(node)]
        self.loops.append(key := object())
        new.body.insert(0, ast.Expr(self.call(functools.partial(self.scheduler.begin_iteration, key))))
        return [new, self.end_loop(key), *self.joins(node)]

    def end_loop(self, key: object) -> ast.stmt:
        return ast.Expr(self.call(functools.partial(self.scheduler.end_loop, key)))

    def watched(self, node: ast.stmt, new: ast.For | ast.While) -> ast.stmt:
        """A loop with no barrier. If an item could wait in it, it tells `Waits` of its start, iterations and end."""
        if not isinstance(node, ast.While) or not polls(self.record, node):
            return new
        waits = self.scheduler.waits = self.scheduler.waits or Waits(self.scheduler)
        loop = PollingLoop.of(self.record, node, self.site(node.lineno))
        new.body.insert(0, ast.Expr(self.call(waits.iterate, self.call(locals))))
        return ast.With([ast.withitem(self.call(waits.visit, self.constant(loop)))], [new])
