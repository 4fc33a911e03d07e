"""The ufuncs that are no single machine operation, written in the kernel language.

`name_float`, `name_integer` or `name_complex` serves the ufunc `name` for that family, and `name_any` for the rest.
`name_half` serves 16-bit floats where computing in float32 would not do.
Operands arrive cast to one kind, and the result is cast for us.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hal_core.compiler.frontend.intrinsics import bitcast, fma

__hal_library__ = True


def square_any(a: Any) -> Any:
    return a * a


def reciprocal_any(a: Any) -> Any:
    return 1 / a


def reciprocal_integer(a: Any) -> Any:
    return a if a == 1 or a == -1 else 0


def absolute_integer(a: Any) -> Any:
    return -a if a < 0 else a


def sign_integer(a: Any) -> Any:
    return int(a > 0) - int(a < 0)


def sign_float(a: Any) -> Any:
    return 1 if a > 0 else -1 if a < 0 else 0 if a == 0 else a


def sign_half(a: Any) -> Any:
    return a if a == 0 and type(a) is not np.float16 else sign_float(a)  # ml_dtypes keeps a zero's sign.


def fmod_integer(a: Any, b: Any) -> Any:
    rest = a % b
    return rest - b if rest != 0 and (a < 0) != (b < 0) else rest


def power_integer(a: Any, b: Any) -> Any:
    result = type(a)(1)
    while b > 0:
        if b & 1:
            result *= a
        a *= a
        b >>= 1
    return result


def long_division(a: int, b: int) -> float:
    """`a / b` rounded once, for any 64-bit ints. It has no loop, so the code around it can still be vectorised.

    Floats estimate two digits of about 30 bits. Each leaves a remainder of little more than half the divisor, so
    wrapping arithmetic finds that exactly. The last remainder's sign becomes the lowest bit, which breaks false ties.
    """
    estimate = float(a) / float(b)
    if not 0 < abs(estimate) < math.inf:
        return estimate
    shift = 30 + 1023 - (int(bitcast(estimate, np.int64)) >> 52 & 0x7FF)
    divisor = b << max(-shift, 0)
    high = round(estimate * _power_of_two(shift))
    rest = (a << max(shift, 0)) - high * divisor
    low = round(float(rest) * 2.0**30 / float(divisor))
    rest = (rest << 30) - low * divisor
    digits = (high << 31) + (low << 1) + sign_integer(float(rest) * float(b))
    return float(digits) * _power_of_two(-31 - shift)


def _power_of_two(exponent: int) -> float:
    return float(bitcast(exponent + 1023 << 52, np.float64))


def gcd_integer(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm_integer(a: Any, b: Any) -> Any:
    divisor = gcd_integer(a, b)
    return 0 if divisor == 0 else abs(a) // divisor * abs(b)


def bitwise_count_integer(a: Any) -> Any:
    bits = np.uint64(abs(np.int64(a))) if a < 0 else np.uint64(a)
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


def isnan_any(a: Any) -> Any:
    return a != a


def isinf_any(a: Any) -> Any:
    return (abs(a.real) == math.inf) | (abs(a.imag) == math.inf)


def isfinite_any(a: Any) -> Any:
    return (abs(a.real) < math.inf) & (abs(a.imag) < math.inf)


def signbit_float(a: Any) -> Any:
    return np.copysign(1, a) < 0


def signbit_integer(a: Any) -> Any:
    return a < 0


def minimum_any(a: Any, b: Any) -> Any:
    # Testing `b` for NaN, not `a`, keeps a chain of these from turning into branches.
    return b if (b <= a) | (b != b) else a


def maximum_any(a: Any, b: Any) -> Any:
    return b if (b >= a) | (b != b) else a


def fmin_any(a: Any, b: Any) -> Any:
    return a if (a < b) | (b != b) else b


def fmax_any(a: Any, b: Any) -> Any:
    return a if (a > b) | (b != b) else b


def minimum_complex(a: Any, b: Any) -> Any:
    return a if a != a or a <= b else b


def maximum_complex(a: Any, b: Any) -> Any:
    return a if a != a or a >= b else b


def fmin_complex(a: Any, b: Any) -> Any:
    return a if b != b or a <= b else b


def fmax_complex(a: Any, b: Any) -> Any:
    return a if b != b or a >= b else b


def nextafter_half(a: Any, b: Any) -> Any:
    if a != a or b != b:
        return a + b
    if a == b:  # Of two zeros, NumPy gives the first, and ml_dtypes the second.
        return a if type(a) is np.float16 else b
    if a == 0:
        return bitcast(bitcast(b, np.uint16) & 0x8000 | 1, a.dtype)
    bits = bitcast(a, np.uint16)
    return bitcast(bits + 1 if (a < b) == (a > 0) else bits - 1, a.dtype)


def spacing_float(a: Any) -> Any:
    size = abs(a)
    gap = np.nextafter(size, math.inf) - size
    return -gap if a < 0 else gap


def spacing_half(a: Any) -> Any:
    """NumPy steps upwards from a float16, and ml_dtypes away from zero."""
    toward = type(a)(math.inf) if type(a) is np.float16 else np.copysign(type(a)(math.inf), a)
    return type(a)(math.nan) if np.isinf(a) else np.nextafter(a, toward) - a


def round_digits(a: float, scale: float, whole_units: bool) -> float:
    """Python's `round` to a multiple of `scale`, if `whole_units`, or else of its inverse.

    Scaling may round a number to a tie that it is not, and then the error says on which side it lies.
    """
    scaled = a / scale if whole_units else a * scale
    error = fma(-scaled, scale, a) if whole_units else fma(a, scale, -scaled)
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5 and error != 0:
        whole = math.copysign(scaled + math.copysign(0.5, error), a)
    return a if abs(scaled) >= 2.0**53 else whole * scale if whole_units else whole / scale


def root(a: Any) -> Any:
    """`a ** 0.5`, which differs from `sqrt` at -0.0 and at minus infinity."""
    return math.inf if a == -math.inf else abs(math.sqrt(a))


def remainder_float(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    if rest == 0:
        return np.copysign(0, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def floor_divide_float(a: Any, b: Any) -> Any:
    if b == 0:
        return a / b
    rest = np.fmod(a, b)
    near = (a - rest) / b  # Within a rounding error of a whole number.
    if rest != 0 and (rest < 0) != (b < 0):
        near -= 1
    if near == 0:
        return np.copysign(0, a / b)
    whole = np.floor(near)
    return whole + 1 if near - whole > 0.5 else whole


def deg2rad_float(a: Any) -> Any:
    return a * (type(a)(math.pi) / 180)


def rad2deg_float(a: Any) -> Any:
    return a * (180 / type(a)(math.pi))


radians_float, degrees_float = deg2rad_float, rad2deg_float


def heaviside_float(a: Any, b: Any) -> Any:
    return 1 if a > 0 else 0 if a < 0 else b if a == 0 else a


def logaddexp_float(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def logaddexp2_float(a: Any, b: Any) -> Any:
    return a + 1 if a == b else np.maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) * math.log2(math.e)


def ldexp_float(a: Any, b: Any) -> Any:
    info = np.finfo(type(a))
    low, high, word = info.minexp, info.maxexp - 1, np.int64 if info.bits == 64 else np.int32
    left = max(3 * low, min(3 * high, int(b)))
    for later in range(2, -1, -1):  # Each factor is a normal float. The largest step comes last, to round once.
        step = max(low, min(high, left - max(low * later, min(high * later, left))))
        a *= bitcast(word((step + high) << info.nmant), type(a))
        left -= step
    return a


def _like(z: Any, real: Any, imag: Any) -> Any:
    return type(z)(complex(real, imag))


def add_complex(a: Any, b: Any) -> Any:
    return _like(a, a.real + b.real, a.imag + b.imag)


def subtract_complex(a: Any, b: Any) -> Any:
    return _like(a, a.real - b.real, a.imag - b.imag)


def multiply_complex(a: Any, b: Any) -> Any:
    return _like(a, a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide_complex(a: Any, b: Any) -> Any:
    """Smith's method: scale by the larger part of the divisor, so that no square overflows."""
    if b == 0:
        return _like(a, a.real / abs(b.real), a.imag / abs(b.imag))
    if abs(b.real) >= abs(b.imag):
        ratio = b.imag / b.real
        scale = 1 / (b.real + b.imag * ratio)
        return _like(a, (a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale)
    ratio = b.real / b.imag
    scale = 1 / (b.imag + b.real * ratio)
    return _like(a, (a.real * ratio + a.imag) * scale, (a.imag * ratio - a.real) * scale)


def negative_complex(a: Any) -> Any:
    return _like(a, -a.real, -a.imag)


def conjugate_complex(a: Any) -> Any:
    return _like(a, a.real, -a.imag)


def absolute_complex(a: Any) -> Any:
    return np.hypot(a.real, a.imag)


def reciprocal_complex(a: Any) -> Any:
    if abs(a.imag) <= abs(a.real):
        ratio = a.imag / a.real
        size = a.real + a.imag * ratio
        return _like(a, 1 / size, -ratio / size)
    ratio = a.real / a.imag
    size = a.real * ratio + a.imag
    return _like(a, ratio / size, -1 / size)


def sign_complex(a: Any) -> Any:
    size = abs(a)
    if size != math.inf:
        return _like(a, 0, 0) if size == 0 else _like(a, a.real / size, a.imag / size)
    if np.isinf(a.real):
        return _like(a, math.nan, math.nan) if np.isinf(a.imag) else _like(a, np.sign(a.real), 0)
    return _like(a, 0, np.sign(a.imag))


def equal_complex(a: Any, b: Any) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


def not_equal_complex(a: Any, b: Any) -> Any:
    return (a.real != b.real) | (a.imag != b.imag)


def less_complex(a: Any, b: Any) -> Any:
    return a.imag < b.imag if a.real == b.real else a.real < b.real and a == a and b == b


def less_equal_complex(a: Any, b: Any) -> Any:
    return a < b or a == b


def _times(factor: Any, first: Any, rest: Any) -> Any:
    """`factor * first * rest**3`, with no overflow before the result's own. A zero factor wins over infinity."""
    return factor if factor == 0 else factor * first * rest * rest * rest


def _large(x: Any) -> Any:
    """Whether `exp(x)` may overflow, and so is taken as the fourth power of `exp(x / 4)`."""
    return x > math.floor(math.log(np.finfo(type(x)).max))


def exp_complex(a: Any) -> Any:
    if np.isinf(a.real) and not np.isfinite(a.imag):
        return _like(a, a.real, math.nan) if a.real > 0 else _like(a, 0, np.copysign(0, a.imag))
    size = np.exp(a.real / 4 if _large(a.real) else a.real)
    rest = size if _large(a.real) else 1
    return _like(a, _times(np.cos(a.imag), size, rest), _times(np.sin(a.imag), size, rest))


def _rescaled(a: Any) -> tuple[Any, int]:
    """`a * 4**-n` and `n`, such that its modulus neither overflows nor is subnormal."""
    info, larger = np.finfo(type(a.real)), max(abs(a.real), abs(a.imag))
    if larger > info.max / 4:
        return _like(a, a.real / 4, a.imag / 4), 1
    if larger < info.smallest_normal * 4:
        return _like(a, a.real * 4.0**info.nmant, a.imag * 4.0**info.nmant), -info.nmant
    return a, 0


def log_complex(a: Any) -> Any:
    scaled, power = _rescaled(a)
    size, angle = abs(scaled), np.arctan2(a.imag, a.real)
    if 0.7 < size < 1.5:  # Rounding the modulus would lose the digits of its logarithm.
        larger, smaller = max(abs(a.real), abs(a.imag)), min(abs(a.real), abs(a.imag))
        return _like(a, np.log1p(fma(smaller, smaller, (larger - 1) * (larger + 1))) / 2, angle)
    return _like(a, np.log(size) + type(size)(power) * math.log(4), angle)


def sqrt_complex(a: Any) -> Any:
    if np.isinf(a.imag):
        return _like(a, math.inf, a.imag)
    scaled, power = _rescaled(a)
    large = np.sqrt((abs(scaled.real) + abs(scaled)) / 2)
    large *= 2 if power > 0 else 2.0 ** -np.finfo(type(large)).nmant if power < 0 else type(large)(1)
    small = abs(a.imag) / (2 * large) if large != 0 else large
    real, imag = (large, small) if a.real >= 0 else (small, large)
    return _like(a, real, np.copysign(imag, a.imag))


def _hyperbolic(a: Any, even: Any, odd: Any) -> Any:
    """`even * cosh(y) + odd * sinh(y) * 1j`, for the imaginary part `y` of `a`. A zero factor hides a NaN."""
    y = a.imag
    if _large(abs(y)):
        size = np.exp(abs(y) / 4)
        return _like(a, _times(even, size / 2, size), _times(odd * np.sign(y), size / 2, size))
    real = even if even == 0 else even * np.cosh(y)
    return _like(a, real, 0 if (y == 0 and odd != odd) or (odd == 0 and y != y) else odd * np.sinh(y))


def sin_complex(a: Any) -> Any:
    if np.isinf(a.imag) and not np.isfinite(a.real):
        return _like(a, math.nan, math.inf)
    return _hyperbolic(a, np.sin(a.real), np.cos(a.real))


def cos_complex(a: Any) -> Any:
    if np.isinf(a.imag) and not np.isfinite(a.real):
        return _like(a, math.inf, math.nan)
    return _hyperbolic(a, np.cos(a.real), -np.sin(a.real))


def power_complex(a: Any, b: Any) -> Any:
    if a == 0 and b != 0:
        return _like(a, 0, 0) if b.real > 0 else _like(a, math.nan, math.nan)
    if b == 1:
        return a
    if b.imag == 0 and abs(b.real) < 100 and b.real == np.floor(b.real):
        whole = power_integer(a, int(abs(b.real)))
        return whole if b.real >= 0 else 1 / whole
    return np.exp(b * np.log(a))
