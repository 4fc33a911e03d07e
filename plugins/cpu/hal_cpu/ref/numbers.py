"""Arithmetic on `ref`: CPython's and NumPy's own, wrapped only where the kernel language departs from them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from hal_cpu.ref.faults import Fault

Function = Callable[..., Any]

_HELD_AS: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_WHOLE = (int, np.integer, np.bool_)
_HALF = 1 << 63
_BOUNDS = {
    kind: (int(np.iinfo(kind).min), 1 << np.iinfo(kind).bits)
    for kind in (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
}


def is_python(x: Any) -> bool:
    return not isinstance(x, np.generic)


def wrap(x: Any) -> Any:
    """A Python int cut to 64 bits. Anything else passes."""
    return (x + _HALF) % (2 * _HALF) - _HALF if type(x) is int and not -_HALF <= x < _HALF else x


def cast(x: Any, kind: Any) -> Any:
    """`x` as `astype` would convert it. A Python int becomes a float through a double, as in NumPy."""
    if type(x) is kind:
        return x
    if kind in _HELD_AS:
        return cast(x, _HELD_AS[kind]).item()
    if isinstance(x, _WHOLE) and kind in _BOUNDS:
        low, span = _BOUNDS[kind]
        return kind((int(x) - low) % span + low)
    return np.array(float(x) if isinstance(x, int) else x).astype(kind)[()]


def stored(x: Any, kind: Any, checked: bool) -> Any:
    """`x` as an array of `kind` holds it once it is assigned. If it is `checked`, NumPy says whether it may be."""
    if not checked or kind not in _BOUNDS:
        return cast(x, kind)
    cell = np.empty(1, kind)
    try:
        cell[0] = x
    except OverflowError:
        what = f"Python integer {int(x)}" if isinstance(x, _WHOLE) else f"float {x!s}"
        raise Fault(OverflowError, f"{what} out of bounds for {cell.dtype}") from None
    except ValueError as error:
        raise Fault(ValueError, str(error)) from None
    return cell[0]


def join(x: Any, kind: Any, checked: bool) -> Any:
    """`x` in the kind, or tuple of kinds, that it has where paths meet."""
    if type(x) is kind or kind is None:
        return x
    if isinstance(kind, tuple):
        return tuple.__new__(type(x), [join(item, each, checked) for item, each in zip(x, kind, strict=True)])
    is_enum = kind is int and isinstance(x, int) and not isinstance(x, bool)
    return x if is_enum else stored(x, kind, checked)


def _fit(operands: tuple[Any, ...]) -> list[Any]:
    """Python ints, wrapped into the NumPy integer type that they meet."""
    kind = next((type(x) for x in operands if isinstance(x, np.integer)), np.int64)
    return [cast(x, kind) if isinstance(x, int) else x for x in operands]


def _on_numpy(function: Function, *operands: Any) -> Any:
    """Python numbers as their 64-bit NumPy counterparts treat them: no error, no growth and no complex root."""
    return function(*[np.int64(wrap(x)) if isinstance(x, int) else np.array(x)[()] for x in operands]).item()


def total(function: Function, checked: bool) -> Function:
    """`function`, with Python's numbers held to 64 bits, and giving infinity or NaN where they would raise.

    Where NumPy refuses a Python int, that is a fault if it is `checked`, and otherwise the int wraps.
    """

    def apply(*operands: Any) -> Any:
        try:
            result = function(*operands)
        except (OverflowError, ZeroDivisionError) as error:
            if checked and not all(map(is_python, operands)):
                raise Fault(OverflowError, str(error)) from None
            if any(isinstance(x, np.integer | np.bool_) for x in operands):
                return function(*_fit(operands))
            return _on_numpy(function, *operands)
        return wrap(result) if type(result) is int else result

    return apply


def at_64_bits(function: Function, checked: bool) -> Function:
    """`total`, for an operator on which Python's numbers part ways with NumPy's without raising."""
    mixed = total(function, checked)
    return lambda a, b: _on_numpy(function, a, b) if is_python(a) and is_python(b) else mixed(a, b)


def dividing(function: Function, checked: bool) -> Function:
    """`total`, with a fault for an integer divisor of zero."""
    divide = total(function, checked)

    def apply(a: Any, b: Any) -> Any:
        result = divide(a, b)
        if checked and isinstance(result, _WHOLE) and not cast(b, type(result)):
            raise Fault(ZeroDivisionError, "integer division or modulo by zero")
        return result

    return apply


def raising(power: Function) -> Function:
    """`power`, with a fault for a negative power of an integer."""

    def apply(base: Any, exp: Any) -> Any:
        try:
            return power(base, exp)
        except ValueError:
            raise Fault(ValueError, "integers to negative integer powers are not allowed") from None

    return apply


def shifting(shift: Function, checked: bool) -> Function:
    """A shift, with Python's fault for a negative count of its own ints."""

    def apply(a: Any, count: Any) -> Any:
        if checked and is_python(a) and is_python(count) and count < 0:
            raise Fault(ValueError, "negative shift count")
        return shift(a, count)

    return apply


def like_ufunc(function: Function, whole: tuple[int, ...] = ()) -> Function:
    """A function of `math`, from its ufunc. Integers become Python's floats, or its ints at the places in `whole`."""

    def taken(place: int, x: Any) -> Any:
        if not isinstance(x, _WHOLE):
            return x
        return float(x) if place not in whole else x if isinstance(x, np.uint64) else int(x)

    def apply(*given: Any) -> Any:
        operands = list(itertools.starmap(taken, enumerate(given)))
        result = function(*operands)
        return result.item() if all(map(is_python, operands)) else result

    return apply


def special(function: Callable[[float], float]) -> Function:
    """`erf`, `gamma` and their kin, which have no ufunc."""

    def apply(x: Any) -> Any:
        try:
            result = function(float(x))
        except (ValueError, OverflowError):
            pole = abs(x) < 1 or x > 0
            result = math.inf if function is math.lgamma else math.copysign(math.inf, x) if pole else math.nan
        return cast(result, type(np.cbrt(x)))

    return like_ufunc(apply)


def fma(kind: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, computed exactly and rounded once."""
    x, y, z = (float(cast(operand, kind)) for operand in (a, b, c))
    if not (math.isfinite(x) and math.isfinite(y)):
        return cast(x * y + z, kind)
    if not math.isfinite(z):
        return cast(z, kind)
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        near = float(exact) if exact else x * y + z
    except OverflowError:
        near = math.inf if exact > 0 else -math.inf
    if np.dtype(kind).itemsize == 8:
        return kind(near)
    if near != exact and not np.float64(near).view(np.int64) & 1:  # Rounding to odd makes a second rounding exact.
        near = math.nextafter(near, math.inf if exact > near else -math.inf)
    return cast(np.float32(near), kind)


def bitcast(value: Any, dtype: Any) -> Any:
    return np.array(cast(value, _HELD_AS.get(type(value), type(value)))).view(dtype)[()]


def rounded(number: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return cast(number if isinstance(number, _WHOLE) else np.rint(number), int)
    if isinstance(number, _WHOLE):
        return number
    return round(number, ndigits) if is_python(number) else cast(np.round(number, ndigits), type(number))


def checked_range(*bounds: Any) -> range:
    if len(bounds) == 3 and not bounds[2]:
        raise Fault(ValueError, "the step of range() must not be zero")
    return range(*bounds)


def ufunc(function: Function, checked: bool) -> Function:
    if function in (np.floor_divide, np.remainder, np.fmod):
        return dividing(function, checked)
    return raising(total(function, checked)) if function is np.power else total(function, checked)


def _clip(checked: bool, x: Any, low: Any, high: Any) -> Any:
    """NumPy's, except that integers compare by their true values, so that only the result must fit."""
    kind = np.result_type(np.array(x), *[bound for bound in (low, high) if bound is not None]).type
    if kind not in _BOUNDS:
        x = cast(x, kind) if low is None else np.maximum(cast(x, kind), low)
        return x if high is None else np.minimum(x, high)
    x = int(x) if low is None else max(int(x), int(low))
    return stored(x if high is None else min(x, int(high)), kind, checked)


def _true_divide(a: Any, b: Any) -> Any:
    """Python's own, except that a constant past 64 bits counts as a float."""
    both = isinstance(a, int) and isinstance(b, int)
    return (float(a) if both and (wrap(a), wrap(b)) != (a, b) else a) / b


@functools.cache
def operators(checked: bool) -> dict[Function, Function]:
    """The run-time form of each operator and builtin that departs from Python's."""
    plain = "add sub mul and_ or_ xor neg pos invert abs".split()
    table = {function: total(function, checked) for function in (abs, *[getattr(operator, name) for name in plain])}
    table |= {function: dividing(function, checked) for function in (operator.floordiv, operator.mod)}
    table |= {f: shifting(at_64_bits(f, checked), checked) for f in (operator.lshift, operator.rshift)}
    table |= dict.fromkeys((pow, operator.pow), raising(at_64_bits(operator.pow, checked)))
    return table | {
        operator.truediv: total(_true_divide, checked),
        divmod: lambda a, b: (table[operator.floordiv](a, b), table[operator.mod](a, b)),
        round: rounded,
        int: lambda x: cast(x, int),
    }


_FLOATING = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs copysign hypot nextafter"
_UFUNC_OF = {name: name for name in f"{_FLOATING} fmod isnan isinf isfinite degrees radians".split()}
_UFUNC_OF |= {f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()} | {"pow": "power"}


@functools.cache
def library(checked: bool) -> dict[Function, Function]:
    """The functions of `math`, and others that differ from Python's on constants too."""
    table = {getattr(math, name): like_ufunc(ufunc(getattr(np, like), checked)) for name, like in _UFUNC_OF.items()}
    for name in "floor ceil trunc gcd lcm".split():
        table[getattr(math, name)] = like_ufunc(ufunc(getattr(np, name), checked), whole=(0, 1))
    table |= {function: special(function) for function in (math.erf, math.erfc, math.gamma, math.lgamma)}
    log, divide, ldexp = like_ufunc(np.log), total(operator.truediv, checked), like_ufunc(np.ldexp, whole=(1,))
    return table | {
        math.log: lambda x, base=None: log(x) if base is None else divide(log(x), log(base)),
        math.ldexp: lambda x, n: ldexp(x, max(-9999, min(9999, int(n)))),
        np.clip: functools.partial(_clip, checked),
        range: checked_range,
    }
