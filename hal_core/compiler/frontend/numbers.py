"""Operators and ufuncs on numbers, with NumPy's types and results."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core.compiler import ir
from hal_core.compiler.frontend import values
from hal_core.compiler.frontend.builder import Builder, truth
from hal_core.compiler.frontend.values import WEAK, Number, Refusal, category, convert, machine_type
from hal_core.compiler.ir import Value, ops

OPERATORS: dict[type, tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "subtract"),
    ast.Mult: (operator.mul, "multiply"),
    ast.Div: (operator.truediv, "divide"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"),
    ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "power"),
    ast.LShift: (operator.lshift, "left_shift"),
    ast.RShift: (operator.rshift, "right_shift"),
    ast.BitAnd: (operator.and_, "bitwise_and"),
    ast.BitOr: (operator.or_, "bitwise_or"),
    ast.BitXor: (operator.xor, "bitwise_xor"),
    ast.USub: (operator.neg, "negative"),
    ast.UAdd: (operator.pos, "positive"),
    ast.Invert: (operator.invert, "invert"),
    ast.Lt: (operator.lt, "less"),
    ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"),
    ast.GtE: (operator.ge, "greater_equal"),
    ast.Eq: (operator.eq, "equal"),
    ast.NotEq: (operator.ne, "not_equal"),
}

_C_MATH = {
    **{name: name for name in "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()},
    **{name: name for name in "floor ceil trunc rint fabs copysign hypot fmod nextafter erf erfc lgamma fma".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    "power": "pow",
    "float_power": "pow",
    "absolute": "fabs",
    "gamma": "tgamma",
}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "negative": "neg"}
_BITS = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_INTEGER = _ARITHMETIC | _BITS | {"floor_divide": "floordiv", "remainder": "mod"}
_INTEGER |= {"minimum": "min", "maximum": "max", "fmin": "min", "fmax": "max"}
_PRIMITIVES = {
    "b": _BITS
    | dict.fromkeys(("add", "maximum", "fmax"), "or")
    | dict.fromkeys(("multiply", "minimum", "fmin"), "and"),
    "i": _INTEGER,
    "u": _INTEGER,
    "f": _ARITHMETIC | _C_MATH | {"divide": "div"},
    "c": {},
}
_UNCHANGED = {"positive": "biufc", "conjugate": "biuf", "absolute": "bu", "floor": "biu", "ceil": "biu", "trunc": "biu"}
_COMPARISONS = {"less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "ne"}
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor", "logical_not": "not"}
_OWN_KIND = frozenset({"isnan", "isinf", "isfinite", "signbit", "absolute", "bitwise_count", "ldexp"})
"""These look at an operand as it is, not cast to the result's kind."""


def operate(builder: Builder, node: type, *operands: Any) -> Any:
    """A Python operator, named by its `ast` class."""
    if node not in OPERATORS:
        raise Refusal("this operator does not work in a kernel: write the loop")
    function, name = OPERATORS[node]
    kinds = [values.need_kind(x) for x in operands]
    weak = all(kind in WEAK for kind in kinds)
    if all(map(values.is_constant, operands)) and (folded := _fold(function, name, operands, weak)) is not None:
        return folded
    kind = values.result_kind(function, *kinds)
    if node is ast.Pow and kind is int and values.is_constant(operands[1]) and operands[1] < 0:
        kind = float
    if kind is int and node in (ast.FloorDiv, ast.Mod, ast.RShift):
        if any(isinstance(x, int) and x >> 63 > 0 for x in operands):
            raise Refusal("Python ints have 64 signed bits at run time, and this constant does not fit: use np.uint64")
    if node is ast.Div and set(kinds) <= {bool, int}:
        return _divide_ints(builder, *operands)
    return apply(builder, name, kind, *operands)


def _divide_ints(builder: Builder, a: Any, b: Any) -> Any:
    """`a / b` for Python ints, rounded once. A float division does that if both are exact as floats."""
    quotient, (low, high) = apply(builder, "divide", float, a, b), ir.I64.range
    constants = [x for x in (a, b) if not isinstance(x, Number)]
    if any(not low <= x <= high for x in constants) or (not isinstance(b, Number) and abs(b).bit_count() <= 1):
        return quotient  # Such a constant counts as a float, and a power of two only scales.
    tests = [ops.fits_double(convert(x, int).value) for x in (a, b) if isinstance(x, Number) or float(x) != x]
    if (exact := ops.conjoin(tests)) is ops.TRUE:
        return quotient
    long_division = builder.library.long_division
    return builder.choose(
        exact, lambda: quotient, lambda: builder.inline(long_division, convert(a, int), convert(b, int))
    )


def _fold(function: Callable[..., Any], name: str, operands: tuple[Any, ...], weak: bool) -> Any:
    """Python's own answer for constants, or None where a kernel's differs from it."""
    right = operands[-1]
    if name in ("floor_divide", "remainder") and right == 0:
        return None
    if weak and name in ("power", "left_shift") and isinstance(right, int) and right > 4096:
        return None
    try:
        result = values.quietly(function, *operands)
    except (ArithmeticError, TypeError, ValueError):
        return None
    became_complex = isinstance(result, complex) and not any(isinstance(x, complex) for x in operands)
    return None if weak and became_complex else result


def apply(builder: Builder, name: str, kind: type, *operands: Any) -> Number:
    """The ufunc `name`, whose result is of `kind`."""
    if name in _MIRRORED:
        name, operands = _MIRRORED[name], operands[::-1]
    if name in _COMPARISONS:
        return Number(kind, (_compare(builder, name, *operands),))
    if name in _LOGICAL:
        return Number(kind, (ops.make(_LOGICAL[name], *map(truth, operands)),))
    if _working(kind) is not kind and (half := getattr(builder.library, f"{name}_half", None)):
        return convert(builder.inline(half, *[convert(x, kind) for x in operands]), kind)
    if name in _OWN_KIND:
        first = values.need_kind(operands[0]) if name != "ldexp" else kind
        numbers = [convert(operands[0], _working(first)), *operands[1:]]
    else:
        numbers = [convert(builder.fit(x, kind), _working(kind)) for x in operands]
    return builder.pin(convert(_compute(builder, name, numbers), kind, wrap=True), floats=False)  # type: ignore[no-any-return]


def _working(kind: type) -> type:
    """The kind to compute in. NumPy computes on 16-bit floats in float32, and rounds each result."""
    return np.float32 if category(kind) == "f" and machine_type(kind).bits == 16 else kind


def _compute(builder: Builder, name: str, numbers: list[Any]) -> Any:
    kind = numbers[0].kind
    family, type = category(kind), machine_type(kind)
    a, b = numbers[0].value, convert(numbers[-1], kind).value
    if family in _UNCHANGED.get(name, ""):
        return numbers[0]
    if name == "power" and (known := _small_power(builder, numbers[0], numbers[1])) is not None:
        return known
    if family in "iu" and name in ("floor_divide", "remainder", "fmod"):
        builder.check(ops.make("ne", b, ops.const(type, 0)), ZeroDivisionError, "integer division or modulo by zero")
    if family == "i" and name == "power":
        builder.check(ops.le(ops.const(type, 0), b), ValueError, "integers to negative integer powers are not allowed")
    if name in _PRIMITIVES[family]:
        return Number(kind, (ops.make(_PRIMITIVES[family][name], *[number.value for number in numbers]),))
    if name == "invert":
        return Number(kind, (ops.negate(a) if family == "b" else ops.make("xor", a, ops.const(type, -1)),))
    if name in ("left_shift", "right_shift"):
        if kind is int:
            builder.check(ops.le(ops.ZERO, b), ValueError, "negative shift count")
        return Number(kind, (_shift(name, a, b),))
    group = {"f": "float", "c": "complex"}.get(family, "integer")
    function = getattr(builder.library, f"{name}_{group}", None) or getattr(builder.library, f"{name}_any", None)
    if function is None:
        raise Refusal(f"{name} of {group} numbers is not part of the kernel language")
    return builder.inline(function, *numbers)


def _small_power(builder: Builder, base: Number, exponent: Number) -> Any:
    """Powers that take a few multiplications, and for floats round as `pow` would."""
    count, family = ops.known(exponent.value), category(base.kind)
    if family == "c" and ops.known(exponent.parts[1]) != 0:
        return None
    if count in (1, 2) or (family in "iu" and count in range(1, 9)):
        result = base
        for _ in range(int(count) - 1):
            result = apply(builder, "multiply", base.kind, result, base)
        return result
    return builder.inline(builder.library.root, base) if count == 0.5 and family == "f" else None


def _shift(name: str, a: Value, count: Value) -> Value:
    """A shift in which a count past the width shifts everything out. C leaves that undefined."""
    type = a.type
    inside = ops.make("and", ops.le(ops.const(type, 0), count), ops.lt(count, ops.const(type, type.bits)))
    if name == "right_shift" and type.kind == "i":
        return ops.make("shr", a, ops.select(inside, count, ops.const(type, type.bits - 1)))
    return ops.select(inside, ops.make("shl" if name == "left_shift" else "shr", a, count), ops.const(type, 0))


def _compare(builder: Builder, name: str, a: Any, b: Any) -> Value:
    first, second = values.need_kind(a), values.need_kind(b)
    if category(first) in "biu" and category(second) in "biu":
        return _compare_integers(_COMPARISONS[name], a, b)
    if {first, second} == {int, float}:
        return _compare_int_and_float(_COMPARISONS[name], a, b)
    kind = values.promote(first, second)
    x, y = (convert(convert(number, kind), _working(kind)) for number in (a, b))
    if category(kind) == "c":
        return truth(builder.inline(getattr(builder.library, f"{name}_complex"), x, y))
    return ops.make(_COMPARISONS[name], x.value, y.value)


def _compare_int_and_float(op: str, a: Any, b: Any) -> Value:
    """Compare a Python int and float by their true values, as Python does, though the int may round to the float."""
    x, y = convert(a, float).value, convert(b, float).value
    rounded, first = ops.make(op, x, y), values.kind_of(a) is int
    whole, real = (a, y) if first else (b, x)
    largest = max(-whole.value.low, whole.value.high) if isinstance(whole, Number) else abs(whole)
    if largest <= 1 << 53 or (ops.known(real) is not None and abs(ops.known(real)) < 1 << 53):
        return rounded
    same = Number(int, (ops.cast(real, ir.I64),)) if isinstance(whole, Number) else int(float(whole))
    tied = _compare_integers(op, *((whole, same) if first else (same, whole)))
    if isinstance(whole, Number):  # The largest ints round to a float that is past them all.
        past = ops.const(ir.BOOL, op == "ne" or (first and op != "eq"))
        tied = ops.select(ops.lt(real, ops.const(ir.F64, 1 << 63)), tied, past)
    return ops.select(ops.make("eq", x, y), tied, rounded)


def _compare_integers(op: str, a: Any, b: Any) -> Value:
    """Compare integers of any two types by their true values."""
    sides = [convert(x, x.kind).value if isinstance(x, Number) else int(x) for x in (a, b)]
    ranges = [(x, x) if isinstance(x, int) else (x.low, x.high) for x in sides]
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    own = [x.type for x in sides if not isinstance(x, int) and x.type is not ir.BOOL]
    for type in (*own, ir.I64, ir.U64):
        if type.range[0] <= low and high <= type.range[1]:
            return ops.make(op, *[ops.const(type, x) if isinstance(x, int) else ops.cast(x, type) for x in sides])
    when_less, when_greater = ops.const(ir.BOOL, op != "eq"), ops.const(ir.BOOL, op == "ne")
    if ranges[0][1] < ranges[1][0] or ranges[1][1] < ranges[0][0]:
        return when_less if ranges[0][1] < ranges[1][0] else when_greater
    signed = 0 if ranges[0][0] < 0 else 1  # The other is a uint64.
    x, y = (ops.integer(side) if isinstance(side, int) else side for side in sides)
    negative = ops.lt(ops.cast((x, y)[signed], ir.I64), ops.ZERO)
    unsigned = ops.make(op, ops.cast(x, ir.U64), ops.cast(y, ir.U64))
    return ops.select(negative, when_greater if signed else when_less, unsigned)
