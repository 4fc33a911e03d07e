"""The values that one Philox block gives, in the kernel language. docs/random.md defines each step, bit for bit.

Each distribution is `(key, position, parameters, dtype) -> values`, and needs `math="exact"`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hal_core.compiler.frontend.intrinsics import bitcast
from hal_core.ops.philox import Key, philox

ATTEMPTS = 255
"""An integer is drawn at most this often. The top byte of the counter counts the attempts."""

# Taylor series in z = x * x: of -4 atanh(x) / x, of sin(x) / x and of cos(x).
_ATANH = tuple(-4 / (2 * k + 1) for k in range(10))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(9))

_MINUS_LOG_4 = -1.3862943611198906
_ROOT_HALF = (0x3F3504F3, 0x3FE6A09E667F3BCD)
"""The bits of the float32 and the float64 nearest to the square root of 1/2."""


def _units(key: Key, position: Any, dtype: Any) -> tuple[Any, ...]:
    """A block as four words, or for a 64-bit dtype as two double words."""
    a, b, c, d = philox(key, position)
    if dtype.itemsize == 8:
        return np.uint64(b) << 32 | a, np.uint64(d) << 32 | c
    return a, b, c, d


def bits(key: Key, position: Any, parameters: tuple[()], dtype: Any) -> tuple[Any, ...]:
    return philox(key, position)


def random(key: Key, position: Any, parameters: tuple[()], dtype: Any) -> tuple[Any, ...]:
    u = _units(key, position, dtype)
    if dtype.itemsize == 8:
        return np.float64(np.int64(u[0] >> 11)) * 2.0**-53, np.float64(np.int64(u[1] >> 11)) * 2.0**-53
    digits = 24 if dtype.itemsize == 4 else 11 if dtype.type is np.float16 else 8
    return _fraction(u[0], digits), _fraction(u[1], digits), _fraction(u[2], digits), _fraction(u[3], digits)


def _fraction(word: Any, digits: int) -> Any:
    return np.float32(np.int32(word >> (32 - digits))) * 2.0**-digits


def normal(key: Key, position: Any, parameters: tuple[()], dtype: Any) -> tuple[Any, ...]:
    u = _units(key, position, dtype)
    if dtype.itemsize == 8:
        return _box_muller(u[0], u[1], np.float64, np.int64, 64)
    first, second = _box_muller(u[0], u[1], np.float32, np.int32, 32)
    third, fourth = _box_muller(u[2], u[3], np.float32, np.int32, 32)
    return first, second, third, fourth


def _box_muller(a: Any, b: Any, real: Any, signed: Any, width: int) -> tuple[Any, Any]:
    """Two normals. From the top, `b` holds a sign, a swap, an angle within 45 degrees, and more digits of `a`."""
    radius = np.sqrt(_minus_twice_log(real(a) + real(np.int32(b & 255 | 1)) * 2.0**-8, real, signed, width))
    radius = bitcast(bitcast(radius, type(b)) | b & 1 << (width - 1), real)
    x = real(signed(b << 2) >> 9 | 1) * (math.pi * 2.0 ** (8 - width))
    terms = 9 if width == 64 else 5
    cosine, sine = _series(x * x, _COSINE[:terms]), x * _series(x * x, _SINE[:terms])
    swap = signed(b << 1) < 0
    return radius * (sine if swap else cosine), radius * (cosine if swap else sine)


def _minus_twice_log(v: Any, real: Any, signed: Any, width: int) -> Any:
    """-2 log(v / 2**width), for a positive `v` that is first held below 2**width, so that no radius is 0."""
    digits = 52 if width == 64 else 23
    pattern = min(bitcast(v, signed), bitcast(real(2.0**width), signed) - 1)
    exponent = (pattern - _ROOT_HALF[width // 64]) >> digits
    m = bitcast(pattern - (exponent << digits), real)
    s = (m - 1) / (m + 1)
    return real(np.int32(exponent) - width) * _MINUS_LOG_4 + s * _series(s * s, _ATANH[: 10 if width == 64 else 4])


def _series(z: Any, coefficients: tuple[float, ...]) -> Any:
    total = type(z)(coefficients[-1])
    for k in range(len(coefficients) - 1):
        total = total * z + type(z)(coefficients[len(coefficients) - 2 - k])
    return total


def integers(key: Key, position: Any, parameters: tuple[Any, Any, Any], dtype: Any) -> tuple[Any, ...]:
    """Lemire's method. `parameters` are the least value, the span less one, and the least remainder that is fair."""
    low, largest, fair = parameters
    u = _units(key, position, dtype)
    a, b, c, d = u[0], u[1], u[-2], u[-1]
    for attempt in range(1, ATTEMPTS):
        if min(a * largest + a, b * largest + b, c * largest + c, d * largest + d) >= fair:
            break
        u = _units(Key(key.seed, key.upper | np.uint64(attempt) << 56), position, dtype)
        a, b = _kept(a, u[0], largest, fair), _kept(b, u[1], largest, fair)
        c, d = _kept(c, u[-2], largest, fair), _kept(d, u[-1], largest, fair)
    values = low + _scaled(a, largest), low + _scaled(b, largest), low + _scaled(c, largest), low + _scaled(d, largest)
    return values[: len(u)]


def _kept(unit: Any, spare: Any, largest: Any, fair: Any) -> Any:
    return unit if unit * largest + unit >= fair else spare


def _scaled(unit: Any, largest: Any) -> Any:
    """The high half of `unit * (largest + 1)`."""
    if np.dtype(unit).itemsize == 4:
        return np.uint32((np.uint64(unit) * largest + unit) >> 32)
    u0, u1, l0, l1 = unit & 0xFFFFFFFF, unit >> 32, largest & 0xFFFFFFFF, largest >> 32
    middle = u1 * l0 + u1 + ((u0 * l0 + u0) >> 32)
    return u1 * l1 + (middle >> 32) + ((u0 * l1 + (middle & 0xFFFFFFFF)) >> 32)
