"""The outside functions that kernels can call: Python's builtins, `math`, and NumPy's ufuncs and scalar types."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core.compiler import ir
from hal_core.compiler.frontend import intrinsics, library, numbers, values
from hal_core.compiler.frontend.builder import Builder, truth
from hal_core.compiler.frontend.values import WEAK, Number, Refusal, View, category, convert, describe, need_kind
from hal_core.compiler.ir import ops

Handler = Callable[..., Any]
HANDLERS = intrinsics.LOWERINGS


@dataclass(frozen=True)
class Text:
    """An f-string with run-time numbers in it: strings, and (number, conversion, format)."""

    items: tuple[Any, ...]


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def find(function: Any) -> Handler | None:
    """The handler `(builder, *arguments)` of a function, if the compiler knows it."""
    if isinstance(function, np.ufunc):
        return functools.partial(_ufunc, function)
    if isinstance(function, type) and issubclass(function, np.generic):
        return functools.partial(_construct, function)
    return HANDLERS.get(function) if getattr(type(function), "__hash__", None) else None


def call(builder: Builder, function: Any, handler: Handler, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    try:
        return handler(builder, *arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(handler).bind(builder, *arguments, **keywords)
        except TypeError as error:
            raise Refusal(f"{function.__name__}() in a kernel: {error}") from None
        raise


# Numbers


def _construct(kind: type, builder: Builder, value: Any = 0, /) -> Any:
    """A cast. Of a constant, it is a constant."""
    kind = kind if kind in WEAK else values.scalar_kind(kind)
    if kind in (int, float) and isinstance(value, str):
        return fold(kind, value)
    if category(need_kind(value)) == "c" and category(kind) not in "cb":
        raise Refusal(f"a complex number cannot become {kind.__name__}: take its .real or its abs()")
    result = convert(value, kind, wrap=True)
    known = [ops.known(part) for part in result.parts]
    if not values.is_constant(value) or None in known:
        return result
    return int(value) if kind is int else kind(complex(*known) if len(known) == 2 else known[0])


HANDLERS.update({kind: functools.partial(_construct, kind) for kind in (int, float)})


def fold(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on constants, now."""
    try:
        return values.quietly(function, *arguments)
    except Exception as error:
        raise Refusal(f"{type(error).__name__}: {error}") from None


@handles(bool)
def _bool(builder: Builder, value: Any = False, /) -> Any:
    return Number(bool, (truth(value),)) if isinstance(value, Number | View) else bool(value)


@handles(complex)
def _complex(builder: Builder, real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return _construct(complex, builder, real)
    parts = [_construct(float, builder, part) for part in (real, imag)]
    if values.is_constant(tuple(parts)):
        return complex(*parts)
    return Number(complex, tuple(convert(part, float).value for part in parts))


def _ufunc(function: np.ufunc, builder: Builder, *operands: Any) -> Any:
    name = function.__name__
    if len(operands) != function.nin or function.signature or function.nout != 1:
        raise Refusal(f"{name}() cannot be called like this in a kernel: ufuncs take numbers and give one number")
    kind = values.result_kind(function, *map(need_kind, operands))
    if values.is_constant(operands):
        return fold(function, *operands)
    if name == "ldexp" and need_kind(operands[0]) not in WEAK and need_kind(operands[1]) is int:
        operands = (operands[0], builder.fit(operands[1], np.int32))
    return numbers.apply(builder, name, kind, *operands)


_ON_INTEGERS = ("floor", "ceil", "trunc", "gcd", "lcm")


def _as_python(builder: Builder, x: Any, whole: bool) -> Any:
    """An integer as a Python float, or if it stays `whole` as a Python int, which a uint64 may not fit."""
    if category(need_kind(x)) not in "biu" or (whole and need_kind(x) is np.uint64):
        return x
    return _construct(int if whole else float, builder, x)


def _math(name: str, like: np.ufunc, builder: Builder, *operands: Any) -> Any:
    """A function of `math`: the ufunc, except that integers count as Python's numbers, which give a Python number."""
    if len(operands) != like.nin:
        raise Refusal(f"this function takes {like.nin} argument{'s' * (like.nin > 1)} in a kernel")
    whole = [name in _ON_INTEGERS or (name == "ldexp" and k == 1) for k in range(len(operands))]
    operands = tuple(map(functools.partial(_as_python, builder), operands, whole))
    kinds = [need_kind(x) for x in operands]
    kind = values.result_kind(like, *kinds)
    if all(k in WEAK for k in kinds):
        kind = {"b": bool, "f": float, "c": complex}.get(category(kind), int)
    if values.is_constant(operands):
        if name == like.__name__:
            return kind(fold(like, *operands))
        try:
            return kind(getattr(math, name)(*operands))
        except (ValueError, OverflowError):
            pass
    return numbers.apply(builder, name, kind, *operands)


_SAME = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc fabs copysign hypot fmod"
_UFUNCS = {name: name for name in f"{_SAME} nextafter ldexp isnan isinf isfinite degrees radians gcd lcm".split()}
_UFUNCS |= {f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()} | {"pow": "power"}
for _name, _like in _UFUNCS.items():
    HANDLERS[getattr(math, _name)] = functools.partial(_math, _like, getattr(np, _like))
for _name in ("erf", "erfc", "gamma", "lgamma"):
    HANDLERS[getattr(math, _name)] = functools.partial(_math, _name, np.cbrt)


@handles(math.log)
def _log(builder: Builder, x: Any, base: Any = None, /) -> Any:
    result = _math("log", np.log, builder, x)
    return result if base is None else numbers.operate(builder, ast.Div, result, _log(builder, base))


if hasattr(math, "fma"):
    HANDLERS[math.fma] = HANDLERS[intrinsics.fma]


@handles(abs)
def _abs(builder: Builder, x: Any, /) -> Any:
    if values.is_constant(x):
        return fold(abs, x)
    return numbers.apply(builder, "absolute", values.result_kind(abs, need_kind(x)), x)


@handles(pow)
def _pow(builder: Builder, base: Any, exp: Any) -> Any:
    return numbers.operate(builder, ast.Pow, base, exp)


@handles(divmod)
def _divmod(builder: Builder, a: Any, b: Any, /) -> Any:
    return numbers.operate(builder, ast.FloorDiv, a, b), numbers.operate(builder, ast.Mod, a, b)


@handles(round)
def _round(builder: Builder, number: Any, ndigits: Any = None) -> Any:
    kind = need_kind(number)
    if values.is_constant((number, ndigits)):
        return fold(round, number, ndigits)
    if category(kind) == "c" or not isinstance(ndigits, int | None) or (ndigits and category(kind) != "f"):
        raise Refusal("round() in a kernel takes a real number, and for a float a constant number of digits")
    if category(kind) != "f":
        return convert(number, int) if ndigits is None else number
    if ndigits is None:
        return convert(numbers.apply(builder, "rint", kind, number), int)
    if kind is float:
        if abs(ndigits) > 22:  # No higher power of ten is a float.
            raise Refusal(f"a kernel rounds a Python float to at most 22 digits, not {ndigits}: round an np.float64")
        return builder.inline(library.round_digits, number, 10.0 ** abs(ndigits), ndigits < 0)
    there, back = ("multiply", "divide") if ndigits >= 0 else ("divide", "multiply")
    scale = 10.0 ** min(abs(ndigits), 308)
    whole = numbers.apply(builder, "rint", kind, numbers.apply(builder, there, kind, number, scale))
    return numbers.apply(builder, back, kind, whole, scale)


def _min_max(comparison: type, builder: Builder, first: Any, /, *others: Any) -> Any:
    """Python's `min` and `max`, which keep the earlier value unless a later one beats it."""
    items = (first, *others) if others else first
    if not isinstance(items, tuple) or not items:
        raise Refusal("min() and max() in a kernel take several numbers or a tuple of them: loop over an array")
    if not values.is_constant(items):
        kind = values.common_kinds(*map(need_kind, items))
        ints = tuple(item for item in items if need_kind(item) is int)
        if ints and category(kind) in "iu" and kind is not int:
            typed = tuple(convert(item, kind) for item in items if need_kind(item) is not int)
            return _min_max_with_int(comparison, builder, *[_min_max(comparison, builder, x) for x in (typed, ints)])
        if len(items) > 2:
            items = tuple(convert(item, kind) for item in items)
    best = items[0]
    for item in items[1:]:
        better = numbers.operate(builder, comparison, item, best)
        if isinstance(better, Number):
            best, item = builder.pin((best, item))
            better = numbers.operate(builder, comparison, item, best)
            best = values.unify(item, best, functools.partial(ops.select, truth(better)))
        elif better:
            best = item
    return best


def _min_max_with_int(comparison: type, builder: Builder, typed: Any, whole: Any) -> Any:
    """`min` or `max` of a NumPy integer and a Python int, which faults only if it wins and does not fit."""
    kind = need_kind(typed)
    low, high = values.machine_type(kind).range
    if isinstance(whole, Number):
        within = ops.make("min", whole.value, ops.integer(min(high, ir.I64.range[1])))
        within = within if comparison is ast.Lt else ops.make("max", whole.value, ops.integer(low))
        builder.check_range(Number(int, (within,)), kind)
    else:
        builder.check_range(min(whole, high) if comparison is ast.Lt else max(whole, low), kind)
    wins = truth(numbers.operate(builder, comparison, whole, typed))
    return values.unify(convert(whole, kind, wrap=True), typed, functools.partial(ops.select, wins))


HANDLERS[min], HANDLERS[max] = functools.partial(_min_max, ast.Lt), functools.partial(_min_max, ast.Gt)


@handles(np.clip)
def _clip(builder: Builder, a: Any, low: Any, high: Any, /) -> Any:
    bounds = [need_kind(bound) for bound in (low, high) if bound is not None]
    kind = values.common_kinds(values.dtype_of(need_kind(a)).type, *bounds)
    a = _construct(kind, builder, a)
    if category(kind) not in "iu":
        a = a if low is None else _ufunc(np.maximum, builder, a, low)
        return a if high is None else _ufunc(np.minimum, builder, a, high)
    if values.kind_of(low) is int and high is not None:  # The upper bound wins, so the lower need not fit past it.
        low = _min_max(ast.Lt, builder, low, high if need_kind(high) is int else values.machine_type(kind).range[1])
    a = a if low is None else _min_max(ast.Gt, builder, convert(a, kind), low)
    return a if high is None else _min_max(ast.Lt, builder, convert(a, kind), high)


def _operator(node: type, builder: Builder, *operands: Any) -> Any:
    return numbers.operate(builder, node, *operands)


HANDLERS.update({function: functools.partial(_operator, node) for node, (function, _) in numbers.OPERATORS.items()})
HANDLERS[operator.abs] = _abs


# Everything else


@handles(len)
def _len(builder: Builder, x: Any, /) -> Any:
    if isinstance(x, View) and x.shape:
        return values.weak_int(x.shape[0])
    if not isinstance(x, tuple | str):
        raise Refusal(f"{describe(x)} has no len()")
    return len(x)


@handles(type)
def _type(builder: Builder, x: Any, /) -> Any:
    return need_kind(x)


@handles(range)
def _range(builder: Builder, *bounds: Any) -> Any:
    raise Refusal("range() works only in `for name in range(...)`")


def _of_dtype(function: Callable[..., Any], builder: Builder, *arguments: Any) -> Any:
    return fold(function, *[values.dtype_of(x.kind) if isinstance(x, Number) else x for x in arguments])


HANDLERS.update({f: functools.partial(_of_dtype, f) for f in (np.dtype, np.finfo, np.iinfo, np.issubdtype)})


def text_of(x: Any, conversion: str = "", spec: str = "") -> list[Any]:
    """`x` as the items of a message."""
    if isinstance(x, Text) and not conversion and not spec:
        return list(x.items)
    if isinstance(x, Number):
        fold(format, repr(x.kind(1)) if conversion else x.kind(1), spec)
        return [(x, conversion, spec)]
    if isinstance(x, tuple) and not values.is_constant(x) and not spec:
        items = [item for element in x for item in (", ", *text_of(element, "r"))][1:]
        return ["(", *items, ",)" if len(x) == 1 else ")"]
    if not values.is_constant(x) or isinstance(x, Text):
        raise Refusal(f"a kernel can print numbers, strings and tuples, not {describe(x)}")
    return [fold(format, {"r": repr, "s": str, "a": ascii}[conversion](x) if conversion else x, spec)]


@handles(print)
def _print(builder: Builder, *items: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
    if not isinstance(sep, str) or not isinstance(end, str):
        raise Refusal("the sep and end of print() in a kernel must be constant strings")
    message = [piece for x in items for piece in (sep, *text_of(x, "" if isinstance(x, Text) else "s"))][1:]
    site, words = builder.site([*message, end])
    builder.body.append(ir.Print(words, site))


@handles(breakpoint)
def _breakpoint(builder: Builder) -> None:
    """It stops only where the source itself is run."""
