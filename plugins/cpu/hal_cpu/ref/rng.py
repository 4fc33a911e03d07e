"""The random stream in NumPy, written from docs/random.md. It shares no code with the kernels that it judges."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import Rng
from hal_cpu.ref.memory import Region
from hal_cpu.ref.streams import Simulated, Stream

Values = NDArray[Any]
Units = Callable[[int], Values]
"""From the number of an attempt to the words, or double words, of some blocks."""

_CHUNK = 1 << 16
"""Blocks at a time, which bounds the host memory that a draw takes."""

_DIGITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}


def _philox(key: int, counter: int, blocks: int) -> Values:
    """The words of consecutive blocks."""
    upper, start = divmod(counter, 1 << 64)
    halves = np.stack([np.arange(blocks, dtype=np.uint64) + np.uint64(start), np.full(blocks, upper, np.uint64)], 1)
    x = list(halves.astype("<u8").view("<u4").T)
    for turn in range(10):
        keys = (key + turn * 0x9E3779B9) % 2**32, ((key >> 32) + turn * 0xBB67AE85) % 2**32
        p, q = x[0] * np.uint64(0xD2511F53), x[2] * np.uint64(0xCD9E8D57)
        p_high, p_low, q_high, q_low = (part.astype(np.uint32) for part in (p >> 32, p, q >> 32, q))
        x = [q_high ^ x[1] ^ keys[0], q_low, p_high ^ x[3] ^ keys[1], p_low]
    return np.stack(x, 1).astype("<u4").ravel()


def _uniform(units: Values, digits: int) -> Values:
    return np.ldexp((units >> (8 * units.itemsize - digits)).astype(np.float64), -digits)


def _normal(units: Values) -> Values:
    width, a, b = 8 * units.itemsize, units[0::2], units[1::2]
    real, logs, terms = (np.float64, 10, 9) if width == 64 else (np.float32, 4, 5)

    def taylor(x: Values, count: int, coefficient: Callable[[int], float]) -> Values:
        return np.polyval(np.array([coefficient(k) for k in reversed(range(count))], real), x * x)

    v = np.minimum(a.astype(real) + (b % 256 | 1).astype(real) / 256, np.nextafter(real(2.0**width), real(0)))
    m, exponent = np.frexp(v)
    small = m < real(math.sqrt(0.5))
    m, exponent = np.where(small, 2 * m, m), exponent - small - width
    s = (m - 1) / (m + 1)
    radius = np.sqrt(exponent.astype(real) * -math.log(4) + s * taylor(s, logs, lambda k: -4 / (2 * k + 1)))

    steps = (b // 256 % 2 ** (width - 10)).astype(np.int64)
    steps[steps >= 2 ** (width - 11)] -= 2 ** (width - 10)
    x = (2 * steps + 1).astype(real) * math.ldexp(math.pi, 8 - width)
    cosine = taylor(x, terms, lambda k: (-1) ** k / math.factorial(2 * k))
    sine = x * taylor(x, terms, lambda k: (-1) ** k / math.factorial(2 * k + 1))
    turn = (b >> (width - 2)).astype(np.intp)
    first, second = np.choose(turn, [cosine, sine, -cosine, -sine]), np.choose(turn, [sine, cosine, -sine, -cosine])
    return np.stack([radius * first, radius * second], 1).ravel()


def _integers(attempt: Units, low: int, high: int) -> Values:
    """In Python's integers, which do not overflow."""
    units, span = attempt(0), high - low
    size = 1 << 8 * units.itemsize
    products: Values = units.astype(object) * span
    for number in range(1, 255):
        if not (unfair := products % size < size % span).any():
            break
        products[unfair] = attempt(number)[unfair].astype(object) * span
    return np.asarray(products // size + low)


def _values(distribution: str, parameters: tuple[int, ...], dtype: Any, key: int, counter: int, blocks: int) -> Values:
    def attempt(number: int) -> Values:
        return _philox(key, counter + (number << 120), blocks).view("<u8" if dtype.itemsize == 8 else "<u4")

    if distribution == "integers":
        return _integers(attempt, *parameters)
    if distribution == "random":
        return _uniform(attempt(0), _DIGITS[dtype.name])
    return _normal(attempt(0)) if distribution == "normal" else attempt(0)


class RefRng(Simulated, Rng):
    def fill(
        self, out: hal.Array, distribution: str, parameters: tuple[int, ...], key: int, counter: int, stream: Stream
    ) -> None:
        self.attempt("draw")
        target, each = Region.of(out), 2 if out.itemsize == 8 else 4

        def draw() -> None:
            elements, written = target.open()
            for block in range(0, -(-elements.size // each), _CHUNK):
                part = elements[block * each : (block + _CHUNK) * each]
                values = _values(distribution, parameters, part.dtype, key, counter + block, -(-part.size // each))
                part[...] = values[: part.size]
            written[...] = 1

        stream.submit(draw)
