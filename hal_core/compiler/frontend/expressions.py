"""Evaluates the expressions of one inlined function, in Python's order."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from hal_core.compiler import ir
from hal_core.compiler.frontend import functions, memory, numbers, values
from hal_core.compiler.frontend.builder import Builder, joined, truth
from hal_core.compiler.frontend.cases import Chain, trace_chain
from hal_core.compiler.frontend.values import Keywords, Maybe, Number, Refusal, Unusable, View, describe, is_constant
from hal_core.compiler.ir import ops
from hal_core.compiler.program import Inlined

_STABLE_MODULES = ("hal_core", "math", "numpy", "operator", "ml_dtypes", "builtins")
"""Their attributes are not looked up again at each launch."""

_HOST_ONLY = ("numpy.", "random.", "hal_core.arrays.", "hal_core.runtime.")

_ADVICE = {
    "List": "a list: use a tuple, or hal.private() for an array",
    "ListComp": "a comprehension: write a for loop",
    "GeneratorExp": "a generator: write a for loop",
    "Dict": "a dict: use a NamedTuple",
    "Set": "a set: use a tuple",
    "Lambda": "a lambda: define the function outside the kernel",
    "FunctionDef": "a nested function: define it outside the kernel",
    "Try": "try: kernels have no exceptions, so test the condition with if",
    "Raise": "raise: use assert",
    "Global": "global: globals are constants here, so write results to an array",
    "Nonlocal": "nonlocal: closure values are constants here, so write results to an array",
    "Import": "import: import at the top of the file",
    "ImportFrom": "import: import at the top of the file",
    "Match": "match: use if and elif",
}


class NeedsFlag(Exception):
    """A variable that may be unassigned is read, so its function must be traced again with that tracked."""


def unsupported(node: ast.AST) -> Refusal:
    name = type(node).__name__
    return Refusal(f"a kernel cannot contain {_ADVICE.get(name, f'this syntax ({name.lower()})')}")


def immutable(x: Any) -> bool:
    """Whether `x` may be a compile-time constant."""
    if isinstance(x, tuple):
        return all(map(immutable, x))
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return bool(x.__dataclass_params__.frozen)  # type: ignore[attr-defined]
    plain = isinstance(x, str | ModuleType | np.dtype | np.finfo | np.iinfo | enum.Enum | range)
    return plain or x is None or x is Ellipsis or callable(x) or values.kind_of(x) is not None


def _defining_module(x: Any) -> str:
    """The name of the module that defines `x`. A function's `__module__` may be a copy of the one that it wraps."""
    if isinstance(x, FunctionType):
        return str(x.__globals__.get("__name__"))
    return x.__name__ if isinstance(x, ModuleType) else str(getattr(x, "__module__", type(x).__module__))


def _refuse_own_operators(*operands: Any) -> None:
    for x in operands:
        if isinstance(x, tuple) and not is_constant(operands):
            for name in "add radd mul rmul sub truediv eq ne lt le gt ge contains".split():
                if getattr(type(x), f"__{name}__", None) is not getattr(tuple, f"__{name}__", None):
                    raise Refusal(f"a kernel cannot use the operators of {type(x).__name__}: write a plain function")


class Expressions:
    """Traces expressions. `env` holds the variables. `record` notes the types that were found."""

    def __init__(self, builder: Builder, record: Inlined, lines: list[str], library: bool) -> None:
        self.builder, self.record, self.lines, self.library = builder, record, lines, library
        self.env: dict[str, Any] = {}
        self.code = record.function.__code__

    def locate(self, node: ast.AST) -> None:
        if not self.library:
            line: int = getattr(node, "lineno", self.code.co_firstlineno)
            self.builder.place = (self.code.co_filename, line, self.lines[line - 1].strip())

    def evaluate(self, node: ast.expr) -> Any:
        outer = self.builder.place
        self.locate(node)
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            raise unsupported(node)
        result = method(node)
        if not is_constant(result):
            self.record.kinds[node] = values.kinds_of(result)
        self.builder.place = outer
        return result

    def inline(self, node: ast.Call, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def bind(self, target: ast.expr, x: Any) -> None:
        raise NotImplementedError

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        name = node.id
        if name not in self.code.co_varnames and name not in self.code.co_cellvars:
            self.record.names[name] = found = self._nonlocal_name(name)
            return found
        if name not in self.env:
            raise Refusal(f"{name} is read before it is assigned: give it a value first, outside any loop")
        x = self.env[name]
        if isinstance(x, Unusable):
            raise (
                Refusal(f"{name} {x.reason}" if x.reason.startswith("is ") else x.reason)
                if x.reason
                else NeedsFlag(name)
            )
        if isinstance(x, Maybe):
            self.builder.check(x.bound, UnboundLocalError, f"{name} is read before it is assigned")
            return x.value
        return x

    def _nonlocal_name(self, name: str) -> Any:
        function = self.record.function
        if name in self.code.co_freevars and function.__closure__:
            cell = function.__closure__[self.code.co_freevars.index(name)]
            try:
                return self._watched(cell, "attribute", "cell_contents", cell.cell_contents, name)
            except ValueError:
                pass
        elif name in function.__globals__:
            return self._watched(function.__globals__, "item", name, function.__globals__[name], name)
        elif hasattr(builtins, name):
            if not self.library:
                self.builder.lookups[id(function.__globals__), "absent", name] = (function.__globals__, None)
            return getattr(builtins, name)
        raise Refusal(f"the name {name} is not defined")

    def _watched(self, holder: Any, way: str, key: str, x: Any, name: str) -> Any:
        if not immutable(x):
            raise Refusal(f"{name} is {describe(x)}, which can change: pass it as an argument, or make it a tuple")
        if not self.library:
            self.builder.lookups[id(holder), way, key] = (holder, x)
        return x

    def _attribute(self, node: ast.Attribute) -> Any:
        x, name = self.evaluate(node.value), node.attr
        if isinstance(x, View):
            return self._view_attribute(x, name)
        if isinstance(x, Number):
            return self._number_attribute(x, name)
        if not is_constant(x) and name not in getattr(x, "_fields", ()):
            raise Refusal(f"a tuple in a kernel has only its fields, and {name} is none: write a plain function")
        if not hasattr(x, name):
            raise Refusal(f"{ast.unparse(node.value)} has no attribute {name}")
        found = getattr(x, name)
        if isinstance(x, tuple) and name in getattr(x, "_fields", ()):
            return found
        self.record.constants[node] = found
        changeable = (
            isinstance(x, ModuleType | type) or callable(x) or isinstance(getattr(type(x), name, None), property)
        )
        if (changeable and _defining_module(x).partition(".")[0] not in _STABLE_MODULES) or not immutable((x, found)):
            return self._watched(x, "attribute", name, found, ast.unparse(node))
        return found

    def _view_attribute(self, x: View, name: str) -> Any:
        if name == "T":
            return dataclasses.replace(x, shape=x.shape[::-1], strides=x.strides[::-1])
        known = {
            "shape": tuple(map(values.weak_int, x.shape)),
            "size": values.weak_int(ops.product(x.shape)),
            "ndim": len(x.shape),
            "dtype": x.dtype,
            "itemsize": x.dtype.itemsize,
        }
        if name not in known:
            raise Refusal(f"an array in a kernel has {', '.join(known)} and T, but no {name}")
        return known[name]

    def _number_attribute(self, x: Number, name: str) -> Any:
        if name == "dtype" and x.kind not in values.WEAK:
            return values.dtype_of(x.kind)
        if name in ("conjugate", "conj"):
            return _Method(functools.partial(numbers.apply, self.builder, "conjugate", x.kind, x))
        if name not in ("real", "imag"):
            raise Refusal(f"{describe(x)} has no attribute {name} in a kernel")
        if len(x.parts) == 2:
            return Number(values.result_kind(abs, x.kind), (x.parts[name == "imag"],))
        return x if name == "real" else values.convert(0, x.kind)

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += self.unpack(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return items

    def unpack(self, x: Any) -> tuple[Any, ...]:
        if not isinstance(x, tuple):
            raise Refusal(f"only a tuple can be unpacked in a kernel, and this is {describe(x)}")
        return x

    def _tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def _slice(self, node: ast.Slice) -> Any:
        return slice(*[part and self.evaluate(part) for part in (node.lower, node.upper, node.step)])

    def _subscript(self, node: ast.Subscript) -> Any:
        x, key = self.evaluate(node.value), self.evaluate(node.slice)
        if isinstance(x, View):
            view, element = memory.subscript(self.builder, x, key)
            return memory.load(self.builder, view) if element else view
        if not isinstance(x, tuple | str):
            raise Refusal(f"{describe(x)} cannot be indexed")
        if isinstance(x, str) or not isinstance(key, Number) or not x:
            return functions.fold(x.__getitem__, key)
        at = memory.position(self.builder, key, ops.integer(len(x)), "a tuple")
        if is_constant(x) and (table := memory.table(x)):
            entry = self.builder.emit(ir.Load(ir.Var(table[0].elements[0].type), table[0], at))
            return Number(table[1], (ops.cast(entry, values.machine_type(table[1])),))
        tests = [self.builder.conceal(ops.make("eq", at, ops.integer(k))) for k in range(len(x))]
        return self.builder.pick(list(zip(tests, tests, x, strict=True)))

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, self.evaluate(node.value))
        return self.env[node.target.id]

    def _binop(self, node: ast.BinOp) -> Any:
        chain = [node]  # A long sum nests to the left. Walking it keeps the stack shallow.
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.evaluate(chain[-1].left)
        for link in reversed(chain):
            result = self.binary(link.op, result, self.evaluate(link.right))
            if not is_constant(result):
                self.record.kinds[link] = values.kinds_of(result)
        return result

    def binary(self, op: ast.operator, a: Any, b: Any) -> Any:
        _refuse_own_operators(a, b)
        if isinstance(a, tuple | str) and isinstance(op, ast.Add | ast.Mult) and isinstance(b, tuple | str | int):
            return functions.fold(numbers.OPERATORS[type(op)][0], a, b)
        return numbers.operate(self.builder, type(op), a, b)

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        x = self.evaluate(node.operand)
        return self._not(x) if isinstance(node.op, ast.Not) else numbers.operate(self.builder, type(node.op), x)

    def _not(self, x: Any) -> Any:
        return Number(bool, (ops.negate(truth(x)),)) if isinstance(x, Number | View) else not x

    def _choose(self, x: Any, then: Callable[[], Any], otherwise: Callable[[], Any] | None) -> Any:
        if not isinstance(x, Number | View):
            return then() if x else otherwise and otherwise()
        before = dict(self.env)
        result = self.builder.choose(truth(x), then, otherwise)
        self._refuse_changes(before)
        return result

    def _refuse_changes(self, before: dict[str, Any]) -> None:
        if any(before.get(name) is not value for name, value in self.env.items()):
            raise Refusal("a kernel cannot use := in a part of an expression that may be skipped: use an if statement")

    def _ifexp(self, node: ast.IfExp) -> Any:
        links = [node]
        while isinstance(links[-1].orelse, ast.IfExp):
            links.append(links[-1].orelse)
        arms, before = [*[link.body for link in links], links[-1].orelse], list[dict[str, Any]]()

        def test(k: int, reached: ir.Value) -> Any:
            holds = self.builder.choose(reached, lambda: self.test(links[k].test), None)
            if isinstance(holds, Number) and not before:
                before.append(dict(self.env))
            return holds

        fit, join = self.builder.fit_paths, lambda a, b, branch: joined(a, b, branch.merge)
        result = trace_chain(self.builder, Chain(len(links), test, lambda k: self.evaluate(arms[k]), fit, join))
        if before:
            self._refuse_changes(before[0])
        return result

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters, so the sides of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            steps = [functools.partial(self.test, operand) for operand in node.values]
            x = self._short_circuit(isinstance(node.op, ast.And), steps)
        else:
            x = self.evaluate(node)
        return Number(bool, (self.builder.conceal(truth(x)),)) if isinstance(x, Number | View) else bool(x)

    def _boolop(self, node: ast.BoolOp) -> Any:
        """`and` or `or`. Each operand is tested in its own type, and only the one that decides is converted."""
        options: list[tuple[ir.Value, ir.Value, Any]] = []
        going: Any = True
        for operand in node.values:
            x = self._choose(going, functools.partial(self.evaluate, operand), None)
            stops: ir.Value = ops.TRUE
            if operand is not node.values[-1]:
                stops = ops.negate(truth(x)) if isinstance(node.op, ast.And) else truth(x)
                if isinstance(x, Number) and x.value.type is ir.BOOL:
                    x = Number(x.kind, (ops.const(ir.BOOL, isinstance(node.op, ast.Or)),))
            if isinstance(x, Number) or stops is ops.TRUE:
                options.append((stops, ops.conjoin([truth(going), stops]), x))
                if not isinstance(x, Number):
                    break
                going = self.builder.pin(Number(bool, (ops.conjoin([truth(going), ops.negate(stops)]),)))
        return self.builder.pick(options)

    def _short_circuit(self, go_on_if: bool, steps: Sequence[Callable[[], Any]]) -> Any:
        x = steps[0]()
        for step in steps[1:]:
            stopped = x
            if isinstance(x, Number) and x.value.type is ir.BOOL:
                stopped = Number(x.kind, (ops.const(ir.BOOL, not go_on_if),))
            sides = (step, functools.partial(lambda kept: kept, stopped))
            x = self._choose(x, *(sides if go_on_if else sides[::-1]))
        return x

    def _compare(self, node: ast.Compare) -> Any:
        def rest(left: Any, k: int) -> Any:
            right = self.evaluate(node.comparators[k])
            result = self._comparison(node.ops[k], left, right)
            if k + 1 == len(node.ops):
                return result
            return self._short_circuit(True, [lambda: result, lambda: rest(right, k + 1)])

        return rest(self.evaluate(node.left), 0)

    def _comparison(self, op: ast.cmpop, a: Any, b: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            if isinstance(a, Number | View) == isinstance(b, Number | View) is True or (
                values.kind_of(a) and values.kind_of(b) and not is_constant((a, b))
            ):
                raise Refusal("`is` in a kernel works with None and other constants: compare numbers with ==")
            return (a is b) == isinstance(op, ast.Is)
        _refuse_own_operators(a, b)
        if isinstance(op, ast.In | ast.NotIn):
            tests = [functools.partial(self._equal, a, item) for item in self.unpack(b)]
            found = self._short_circuit(False, [lambda: False, *tests])
            return found if isinstance(op, ast.In) else self._not(found)
        if values.kind_of(a) and values.kind_of(b):
            return numbers.operate(self.builder, type(op), a, b)
        if is_constant((a, b)):
            return functions.fold(numbers.OPERATORS[type(op)][0], a, b)
        if isinstance(op, ast.Eq | ast.NotEq) and isinstance(a, tuple) and isinstance(b, tuple):
            tests = [functools.partial(self._equal, x, y) for x, y in zip(a, b, strict=False)]
            same = self._short_circuit(True, [lambda: len(a) == len(b), *tests])
            return same if isinstance(op, ast.Eq) else self._not(same)
        raise Refusal(f"cannot compare {describe(a)} with {describe(b)}")

    def _equal(self, a: Any, b: Any) -> Any:
        return self._not(self._not(self._comparison(ast.Eq(), a, b)))

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        items = [item for part in node.values for item in functions.text_of(self.evaluate(part))]
        return "".join(items) if all(isinstance(item, str) for item in items) else functions.Text(tuple(items))

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        x = self.evaluate(node.value)
        spec = self.evaluate(node.format_spec) if node.format_spec else ""
        if not isinstance(spec, str):
            raise Refusal("the format in an f-string must be constant")
        return functions.Text(tuple(functions.text_of(x, chr(node.conversion) if node.conversion > 0 else "", spec)))

    def _keywords(self, nodes: Sequence[ast.keyword]) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        for node in nodes:
            x = self.evaluate(node.value)
            if node.arg is None and not isinstance(x, Keywords):
                raise Refusal(f"** in a kernel passes on a function's own **keywords, and this is {describe(x)}")
            given = x.items if node.arg is None else {node.arg: x}
            if repeated := sorted(keywords.keys() & given.keys()):
                raise Refusal(f"the keyword {repeated[0]} is given twice")
            keywords |= given
        return keywords

    def _call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        function = getattr(type(function), "__hal_function__", function)
        arguments = self._items(node.args)
        keywords = self._keywords(node.keywords)
        if isinstance(function, _Method) and not arguments and not keywords:
            return function.call()
        if handler := functions.find(function):
            return functions.call(self.builder, function, handler, arguments, keywords)
        if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
            return functions.fold(functools.partial(function, *arguments, **keywords))
        if isinstance(function, FunctionType) and not f"{_defining_module(function)}.".startswith(_HOST_ONLY):
            return self.inline(node, function, arguments, keywords)
        if hasattr(type(function), "compile_for"):
            raise Refusal("a kernel cannot launch a kernel: move the shared code to a plain function")
        raise Refusal(
            f"{ast.unparse(node.func)} cannot be called in a kernel, which can call math functions, NumPy's ufuncs "
            "and scalar types, and plain Python functions"
        )


@dataclasses.dataclass(frozen=True)
class _Method:
    call: Callable[[], Any]
