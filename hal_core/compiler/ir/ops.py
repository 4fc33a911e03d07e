"""Makes IR operations: folds constants, applies exact identities, and bounds every integer result.

Integers wrap. `floordiv` and `mod` round down and give 0 for a zero divisor; `quot` and `rem` are their cheap forms
for operands that cannot be negative. Shift counts are taken modulo the width. `inrange(i, n)` is `-n <= i < n`, and
`wrap(i, n)` adds `n` to a negative `i`. 16-bit floats are only stored and cast; the front end computes in float32.
"""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.compiler.ir.values import BOOL, F32, F64, I32, I64, U32, U64, Const, Op, Type, Value, Var

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()

_WHOLE_FLOATS, _WHOLE_DOUBLES = 1 << 24, 1 << 53

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne", "min", "max"})
_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}
_INTEGER: dict[str, Callable[..., Any]] = _EXACT | {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.not_,
    "min": min,
    "max": max,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "inrange": lambda i, n: -n <= i < n,
    "wrap": lambda i, n: i + n if i < 0 else i,
}


def const(type: Type, value: Any) -> Const:
    """`value` converted to `type`."""
    if value is None:
        pass
    elif type is BOOL:
        value = bool(value)
    elif type.integral:
        low, high = type.range
        value = (int(value) - low) % (high - low + 1) + low
    elif type.bits == 64:
        value = float(value)
    else:
        value = float(dtypes.convert(np.array(float(value)), dtypes.named(type.name))[()])
    key = (type, (value.hex(), math.copysign(1, value)) if isinstance(value, float) else value)
    found: Const = _interned.get(key) or _interned.setdefault(key, Const(type, value))
    return found


def integer(value: int) -> Const:
    return const(I64, value)


def undefined(type: Type) -> Const:
    return const(type, None)


TRUE, FALSE = const(BOOL, True), const(BOOL, False)
ZERO, ONE = integer(0), integer(1)
FOREVER = integer(I64.range[1])
"""The stop of a loop that only its body ends."""


def known(value: Value) -> Any:
    """The number that a value always is, or None."""
    return value.value if isinstance(value, Const) else None


def is_undefined(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def is_wide_product(value: Value) -> bool:
    """Whether it is the 64-bit product of two numbers that fit 32 bits."""
    product = is_op(value, "mul")
    return product is not None and value.type is U64 and all(arg.high < 1 << 32 for arg in product.args)


def is_op(value: Value, *names: str) -> Op | None:
    return value if isinstance(value, Op) and value.name in names else None


def make(name: str, *args: Value, to: Type | None = None) -> Value:
    """The operation `name`. Casts take their target as `to`."""
    type = to or (BOOL if name in COMPARISONS or name == "inrange" else args[-1].type)
    if name in _COMMUTATIVE and isinstance(args[0], Const):
        args = args[::-1]
    if name in ("cast", "bitcast"):
        simpler = _cast(name, args[0], type)
    elif name == "select":
        simpler = _select(*args)
    elif args[0].type.integral:
        simpler = _integer(name, type, args)
    else:
        simpler = _float(name, type, args)
    if simpler is not None:
        return simpler
    key = (name, type, *args)
    found: Value | None = _interned.get(key)
    if found is None:
        found = Op(name, type, args, _bounds(name, args) if type.integral else None)
        found = const(type, found.low) if type.integral and found.low == found.high else found
        found = _interned.setdefault(key, found)
    return found


def remake(op: Op, args: Iterable[Value]) -> Value:
    """`op` on other operands."""
    general = {"quot": "floordiv", "rem": "mod"}.get(op.name, op.name)
    return make(general, *args, to=op.type)


def add(a: Value, b: Value) -> Value:
    return make("add", a, b)


def sub(a: Value, b: Value) -> Value:
    return make("sub", a, b)


def mul(a: Value, b: Value) -> Value:
    return make("mul", a, b)


def lt(a: Value, b: Value) -> Value:
    return make("lt", a, b)


def le(a: Value, b: Value) -> Value:
    return make("le", a, b)


def negate(a: Value) -> Value:
    return make("not", a)


def select(condition: Value, a: Value, b: Value) -> Value:
    return make("select", condition, a, b)


def cast(a: Value, to: Type) -> Value:
    return make("cast", a, to=to)


def conjoin(conditions: Iterable[Value]) -> Value:
    result: Value = TRUE
    for condition in dict.fromkeys(conditions):
        result = make("and", result, condition)
    return result


def conjuncts(condition: Value) -> list[Value]:
    if op := is_op(condition, "and"):
        return [part for arg in op.args for part in conjuncts(arg)]
    return [] if condition is TRUE else [condition]


def fits_double(a: Value) -> Value:
    """Whether an int64 is so small that float64 holds it and all below it."""
    return conjoin([le(integer(-_WHOLE_DOUBLES), a), le(a, integer(_WHOLE_DOUBLES))])


def is_double_limit(value: Value) -> bool:
    """Whether it is one of the two tests of `fits_double`."""
    test = is_op(value, "le")
    if test is None or test.args[0].type is not I64:
        return False
    return bool(known(test.args[0]) == -_WHOLE_DOUBLES or known(test.args[1]) == _WHOLE_DOUBLES)


def ceil_div(a: Value, b: Value) -> Value:
    return make("floordiv", add(a, sub(b, ONE)), b)


def linear_index(positions: Iterable[Value], extents: Iterable[Value]) -> Value:
    """Row-major order."""
    result: Value = ZERO
    for position, extent in zip(positions, extents, strict=True):
        result = add(mul(result, extent), position)
    return result


def unravel(linear: Value, extents: list[Value]) -> list[Value]:
    """The inverse of `linear_index`."""
    positions = []
    for extent in reversed(extents[1:]):
        positions.append(make("mod", linear, extent))
        linear = make("floordiv", linear, extent)
    return [linear, *reversed(positions)] if extents else []


def product(values: Iterable[Value]) -> Value:
    start: Value = ONE
    return functools.reduce(mul, values, start)


def _cast(name: str, a: Value, to: Type) -> Value | None:
    if a.type is to:
        return a
    if is_undefined(a):
        return undefined(to)
    inner = is_op(a, name)
    if name == "bitcast":
        if a.type.integral and to.integral:
            return cast(a, to)
        if isinstance(a, Const) and a.value == a.value:
            bits = np.array(a.value, dtypes.named(a.type.name)).view(dtypes.named(to.name)).item()
            return const(to, bits) if bits == bits else None
        return make(name, inner.args[0], to=to) if inner else None
    if to is BOOL:
        return make("ne", cast(a, F32), const(F32, 0)) if a.type.kind == "f" and a.type.bits == 16 else _nonzero(a)
    if isinstance(a, Const) and (a.type.integral == to.integral or abs(a.value) < _WHOLE_DOUBLES):
        return const(to, a.value)
    if inner and inner.args[0].type is F32 and a.type is F64:
        return cast(inner.args[0], to)
    if inner and inner.args[0].type.integral and a.type.integral:
        if not inner.wraps or (to.integral and to.bits <= a.type.bits):
            return cast(inner.args[0], to)
    if a.type.kind == "f" and a.type.bits == 16 and to is not F32:
        return cast(cast(a, F32), to)
    if to.kind == "f" and to.bits == 16 and a.type.integral:
        inexact = to.name == "bfloat16" and max(-a.low, a.high) > _WHOLE_FLOATS
        return cast(_off_false_ties(a) if inexact else cast(a, F32), to)
    return None


def _off_false_ties(a: Value) -> Value:
    """An integer as a float32 that is halfway between two bfloat16 numbers only if the integer is."""
    near = cast(a, F32)
    bits, one = make("bitcast", near, to=U32), const(U32, 1)
    halfway = make("eq", make("and", bits, const(U32, 0xFFFF)), const(U32, 0x8000))
    back = cast(select(halfway, near, const(F32, 0)), a.type)
    farther = select(lt(a, const(a.type, 0)), lt(a, back), lt(back, a))
    moved = select(farther, add(bits, one), sub(bits, one))
    return make("bitcast", select(conjoin([halfway, make("ne", a, back)]), moved, bits), to=F32)


def _nonzero(a: Value) -> Value:
    return make("ne", a, const(a.type, 0))


def _select(condition: Value, a: Value, b: Value) -> Value | None:
    if condition is TRUE or a is b or is_undefined(b):
        return a
    if condition is FALSE or is_undefined(a):
        return b
    if a.type is BOOL:
        if isinstance(a, Const):
            return make("or", condition, b) if a.value else make("and", negate(condition), b)
        if isinstance(b, Const):
            return make("or", negate(condition), a) if b.value else make("and", condition, a)
    if (test := is_op(condition, "lt", "le")) and a.type.kind in "iu" and test.args in ((a, b), (b, a)):
        return make("min" if test.args[0] is a else "max", a, b)
    return None


def _float(name: str, type: Type, args: tuple[Value, ...]) -> Value | None:
    values = [known(arg) for arg in args]
    # A float64 sum or product of two float32 values rounds to the right float32.
    return const(type, _EXACT[name](*values)) if name in _EXACT and None not in values else None


def _integer(name: str, type: Type, args: tuple[Value, ...]) -> Value | None:
    values = [known(arg) for arg in args]
    a, b, number = args[0], args[-1], values[-1]
    if name in ("shl", "shr") and number is not None and not 0 <= number < type.bits:
        return make(name, a, const(type, number % type.bits))
    if name in _INTEGER and None not in values:
        return const(type, _INTEGER[name](*values))
    if name == "not":
        return _not(a)
    if name in COMPARISONS:
        return _compare(name, a, b)
    if name in ("floordiv", "mod"):
        return _divide(name, a, b)
    if name in ("inrange", "wrap") and a.low >= 0:
        return lt(a, b) if name == "inrange" else a
    if name in ("inrange", "wrap") and a.high < 0:
        return le(const(a.type, 0), add(a, b)) if name == "inrange" else add(a, b)
    if name in ("min", "max") and (a is b or a.high <= b.low or b.high <= a.low):
        return a if (a.high <= b.low) == (name == "min") else b
    if a is b and name in ("and", "or", "sub", "xor"):
        return a if name in ("and", "or") else const(type, 0)
    if number is None:
        return None
    if (number == 0 and name in ("add", "sub", "or", "xor", "shl", "shr")) or (number == 1 and name == "mul"):
        return a
    if (number == 0 and name in ("mul", "and")) or (b is TRUE and name == "or"):
        return b
    if name == "and" and 0 <= a.low and a.high <= number and not number & (number + 1):
        return a
    if name == "sub" and type.kind == "i":
        return add(a, const(type, -number))
    if name == "add" and (inner := is_op(a, "add")) and known(inner.args[1]) is not None:
        return add(inner.args[0], const(type, number + known(inner.args[1])))
    return None


def _not(a: Value) -> Value | None:
    if not isinstance(a, Op):
        return None
    if a.name == "not":
        return a.args[0]
    if a.name in ("and", "or"):
        return make("or" if a.name == "and" else "and", *map(negate, a.args))
    if a.name in ("eq", "ne"):
        return make("ne" if a.name == "eq" else "eq", *a.args)
    if a.name in ("lt", "le") and a.args[0].type.integral:
        return make("le" if a.name == "lt" else "lt", *a.args[::-1])
    return None


def _compare(name: str, a: Value, b: Value) -> Value | None:
    if a is b:
        return const(BOOL, name in ("le", "eq"))
    if name in ("eq", "ne"):
        if a.high < b.low or b.high < a.low:
            return const(BOOL, name == "ne")
        widened = is_op(a, "cast")
        if widened and widened.args[0].type is BOOL and known(b) == 0:
            return widened.args[0] if name == "ne" else negate(widened.args[0])
        return None
    holds = _EXACT[name]
    return TRUE if holds(a.high, b.low) else None if holds(a.low, b.high) else FALSE


def _divide(name: str, a: Value, b: Value) -> Value | None:
    type, number = a.type, known(b)
    if number is not None and number > 0 and not number & (number - 1):
        if name == "mod":
            return make("and", a, const(type, number - 1))
        return make("shr", a, const(type, number.bit_length() - 1))
    if a.low < 0 or b.low <= 0:
        return None
    if a.high < b.low:
        return a if name == "mod" else const(type, 0)
    if type.bits == 64 and max(a.high, b.high) <= I32.range[1]:
        return cast(make(name, cast(a, U32), cast(b, U32)), type)
    return make("rem" if name == "mod" else "quot", a, b)


def _bounded_by(condition: Value, value: Value, holds: bool) -> Value:
    """A stand-in for `value` with the bounds that it has where an integer comparison holds, or where it does not."""
    test = is_op(condition, "lt", "le")
    if not test or not test.args[0].type.integral:
        return value
    (a, b), gap = test.args if holds else test.args[::-1], (test.name == "lt") == holds
    narrowed = {a: (a.low, min(a.high, b.high - gap)), b: (max(b.low, a.low + gap), b.high)}

    def visit(x: Value, depth: int) -> Value:
        bounds = narrowed.get(x)
        if not bounds and depth and isinstance(x, Op) and not x.wraps and x.name != "select":
            bounds = _bounds(x.name, tuple(visit(arg, depth - 1) for arg in x.args))
        return Var(x.type, "", bounds) if bounds else x

    return visit(value, 2)


def _bounds(name: str, args: tuple[Value, ...]) -> tuple[int, int] | None:
    """Bounds of the result as if nothing overflowed."""
    a, b = args[0], args[-1]
    if not b.type.integral or name in COMPARISONS:
        return None
    if name == "cast":
        return a.low, a.high
    if name == "neg":
        return -a.high, -a.low
    if name == "wrap":
        return min(a.low + b.low, 0), max(a.high, b.high - 1)
    if name == "select":
        first, second = _bounded_by(a, args[1], True), _bounded_by(a, b, False)
        return min(first.low, second.low), max(first.high, second.high)
    if name in ("add", "sub", "mul", "min", "max", "quot") or (
        name in ("shl", "shr") and 0 <= b.low <= b.high < a.type.bits
    ):
        function = _INTEGER["floordiv" if name == "quot" else name]
        corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        return min(corners), max(corners)
    if name == "floordiv" and b.low >= 0:
        return min(a.low, 0), max(a.high, 0)
    if name in ("rem", "mod") and b.low >= 0:
        return 0, max(b.high - 1, 0)
    if name == "and" and (a.low >= 0 or b.low >= 0):
        return 0, min(value.high for value in args if value.low >= 0)
    if name in ("or", "xor") and a.low >= 0 and b.low >= 0:
        return 0, (1 << max(a.high, b.high).bit_length()) - 1
    return None
