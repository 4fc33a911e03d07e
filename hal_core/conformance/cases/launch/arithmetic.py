"""Operators and casts mean what they mean on NumPy's scalars, at the edges of every dtype too."""

from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal
from hal_core.conformance.mapping import agree, on_device
from hal_core.conformance.samples import ALL, COMPLEX, FLOATS, INTEGERS, cast, castable, edges, noise, pairs, uniform
from hal_core.dtypes import named
from hal_core.plugin import capabilities as can


def _comparisons(a: Any, b: Any) -> Any:
    return a < b, a <= b, a > b, a >= b, a == b, a != b


@case(dtypes=INTEGERS)
def integers_wrap_and_compare(device: hal.Device, dtype: Any) -> None:
    def operations(a: Any, b: Any) -> Any:
        bits = a & b, a | b, a ^ b, ~a
        chained = (a + b) >> 1, a * b > a, a + 1 > a, -a < 0  # C compilers assume that these do not wrap.
        return a + b, a - b, a * b, -a, abs(a), min(a, b), max(a, b), *bits, *chained, *_comparisons(a, b)

    agree(operations, *pairs(edges(dtype), edges(dtype)))


@case(dtypes=INTEGERS)
def integer_division_floors(device: hal.Device, dtype: Any) -> None:
    def operations(a: Any, b: Any) -> Any:
        return a // b, a % b, *divmod(a, b), np.fmod(a, b), a // 4, a % 4, a // 7, a % 7

    agree(operations, *pairs(edges(dtype), edges(dtype)[1:]))


@case(dtypes=INTEGERS)
def shifts_and_powers_go_past_the_width(device: hal.Device, dtype: Any) -> None:
    def operations(a: Any, n: Any) -> Any:
        return a << n, a >> n, a << 3, a >> 3, a**n, a**3

    width = 8 * dtype.itemsize
    agree(operations, *pairs(edges(dtype), np.array([0, 1, 5, width - 1, width, width + 1, 100], dtype)))


@case()
def integer_functions(device: hal.Device) -> None:
    def functions(a: Any, b: Any) -> Any:
        return np.gcd(a, b), np.lcm(a, b), np.sign(a), np.bitwise_count(a), np.clip(a, -5, b), np.square(a)

    values = np.array([0, 1, -1, 12, -18, 35, 1024, 30030], np.int32)
    agree(functions, *pairs(values, values))


@case()
def booleans(device: hal.Device) -> None:
    def operations(a: Any, b: Any) -> Any:
        return a & b, a | b, a ^ b, ~a, not a, a + b, a * b, a + 1, int(a) + int(b), *_comparisons(a, b)

    agree(operations, *pairs(edges(bool), edges(bool)))


@case(dtypes=FLOATS)
def exact_floats_have_numpys_bits(device: hal.Device, dtype: Any) -> None:
    def operations(a: Any, b: Any) -> Any:
        return a + b, a - b, a * b, a / b, np.sqrt(a), -a, abs(a), a * b + a, (a + b) - a, *_comparisons(a, b)

    first, second = pairs(edges(dtype), edges(dtype))
    random = [uniform(-9, 9, 100, dtype=dtype, seed=seed) for seed in (1, 2)]
    agree(operations, np.append(first, random[0]), np.append(second, random[1]))


@case(dtypes=("float16", "float32", "float64"))
def float_division_floors(device: hal.Device, dtype: Any) -> None:
    def operations(a: Any, b: Any) -> Any:
        return a // b, a % b, np.fmod(a, b)

    values = np.array([0.0, -0.0, 7.5, -7.5, 2, -2, 0.1, 1, 100, np.inf, -np.inf, np.nan], dtype)
    agree(operations, *pairs(values, values))


@case(dtypes=FLOATS)
def extremes_treat_nan_as_python_and_numpy_do(device: hal.Device, dtype: Any) -> None:
    def operations(a: Any, b: Any) -> Any:
        return min(a, b), max(a, b), np.minimum(a, b), np.maximum(a, b), np.fmin(a, b), np.fmax(a, b)

    values = np.array([-1.5, 0, 2, np.inf, -np.inf, np.nan], dtype)
    agree(operations, *pairs(values, values))


@case(dtypes=COMPLEX)
def complex_arithmetic(device: hal.Device, dtype: Any) -> None:
    def exact(a: Any, b: Any) -> Any:
        return a + b, a - b, -a, a.conjugate(), a.real, a.imag, a == b, a != b

    def rounded(a: Any, b: Any) -> Any:
        return a * b, a / b, abs(a), a * 2, a + 1j, a**2

    agree(exact, *pairs(edges(dtype), edges(dtype)))
    agree(rounded, *pairs(edges(dtype), edges(dtype)[1:]), ulps=4, math="default")


@case()
def complex_division_and_abs_do_not_overflow_early(device: hal.Device) -> None:
    values = np.array([3e30 + 4e30j, 1e-30 - 2e-30j], np.complex64)
    agree(lambda z: (z / z, abs(z)), values, ulps=4, math="default")


@case(dtypes=ALL)
def an_unchecked_store_casts_to_every_dtype(device: hal.Device, dtype: Any) -> None:
    targets = [named(name) for name in ALL if device.supports(can.FLOAT64) or name not in ("float64", "complex128")]
    columns = [np.resize(castable(dtype, target), 24) for target in targets]
    reals = tuple(target.kind not in "bc" for target in targets)

    @hal.kernel(checked=False)
    def convert(outputs: Any, inputs: Any, real: hal.Static) -> None:
        each(outputs, inputs, real, hal.global_id())

    def each(outputs: Any, inputs: Any, real: Any, i: int) -> None:
        if outputs:
            outputs[0][i] = inputs[0][i].real if real[0] else inputs[0][i]
            each(outputs[1:], inputs[1:], real[1:], i)

    outputs = tuple(hal.empty(24, target) for target in targets)
    convert(outputs, tuple(map(hal.array, columns)), reals, ndrange=24)
    for got, column in zip(outputs, columns, strict=True):
        equal(got, cast(column, got.dtype), f"{dtype} as {got.dtype}", [column])


@case()
def casts_wrap_truncate_and_round(device: hal.Device) -> None:
    def casts(n: Any, x: Any) -> Any:
        wrapped = np.int8(n), np.uint8(n), np.int16(n), np.uint32(n), np.uint64(np.int8(n)), np.bool_(n)
        return *wrapped, np.float32(n), np.float16(x), np.int32(x), int(x), bool(x), x.dtype.type(n)

    agree(casts, *pairs(edges(np.int64), np.array([0, -0.9, 2.5, -3.5, 1000.7, 1e9], np.float32)))


@case()
def narrowing_rounds_halves_to_even(device: hal.Device) -> None:
    half, brain = named("float16"), named("bfloat16")
    steps = np.arange(12, dtype=np.float32)
    ties = [1 + steps * 2**-12, 1 + steps * 2**-9, steps * 2**-26, 65504 + 4 * steps]
    values = np.concatenate(ties + [np.nextafter(tie, np.float32(np.inf)) for tie in ties])
    for got, dtype in zip(on_device(lambda x: (x, x), [half, brain], values), (half, brain), strict=True):
        equal(got, cast(values, dtype), inputs=[values])


@case(can.FLOAT64)
def narrowing_from_sixty_four_bits_rounds_once(device: hal.Device) -> None:
    near = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40, 2.0**-25 + 2.0**-60])
    whole = np.array([2**60 + 2**36 + 1, -(2**60) - 2**36 - 1, 2**24 + 1])
    halves, singles = on_device(lambda x, n: (x, n), [np.float16, np.float32], near, whole)
    equal(halves, near.astype(np.float16))
    equal(singles, whole.astype(np.float32))


@case()
def mixed_integers_promote(device: hal.Device) -> None:
    def operations(small: Any, byte: Any, word: Any) -> Any:
        return small + byte, small * byte, small + word, byte - word, np.int32(small) * word, small & word

    agree(operations, *(noise(64, dtype=dtype, seed=k) for k, dtype in enumerate((np.int8, np.uint8, np.uint32))))


@case()
def signed_and_unsigned_compare_by_value(device: hal.Device) -> None:
    def operations(a: Any, b: Any) -> Any:
        return *_comparisons(a, b), np.int32(a) < np.uint32(b), b > -1, np.uint8(b) < 300, np.int8(a) == 255

    agree(operations, *pairs(edges(np.int64), edges(np.uint64)))


@case(can.FLOAT64)
def integers_promote_to_floats(device: hal.Device) -> None:
    def operations(n: Any, x: Any) -> Any:
        return n + x, np.int16(n) + x, np.int8(n) * np.float16(x), n / 3, n * 0.5, np.uint64(abs(n)) + np.int64(1)

    agree(operations, *pairs(np.array([0, -7, 100, 2**24 + 1], np.int32), uniform(-9, 9, 8)))


@case(dtypes=("float16", "float32", "float64"))
def python_floats_are_weak(device: hal.Device, dtype: Any) -> None:
    agree(lambda x: (x * 0.3, 0.1 + x, x / 3, 1 - x, x * 0.3 == x * type(x)(0.3)), uniform(-9, 9, 100, dtype=dtype))


@case()
def python_integers_are_weak(device: hal.Device) -> None:
    agree(lambda a, b: (a + 200, a * 3, 1 - a, b + 100, -100 - b), *pairs(edges(np.uint8), edges(np.int8)))


@case()
def python_integers_have_sixty_four_bits(device: hal.Device) -> None:
    def operations(n: Any) -> Any:
        k = int(n)
        return k * 4_000_000_007, (k << 30) // -3, k % -5, -7 // 2, -7 % 2, k - (1 << 62), k**2

    agree(operations, edges(np.int32))


@case()
def python_integers_wrap_at_sixty_four_bits(device: hal.Device) -> None:
    agree(lambda n: (int(n) * 3, int(n) + 2), edges(np.int64), model=lambda n: (n * 3, n + 2))


@case(can.FLOAT64)
def python_floats_are_doubles(device: hal.Device) -> None:
    def operations(n: Any) -> Any:
        x = float(n)
        return x / 3, x * 0.1 + 1e-12, int(n) / 7, (x + 0.5) % -2, 7.5 % -2, x // 0.7

    agree(operations, np.arange(-9, 10, dtype=np.int32))


@case(can.FLOAT64)
def float_literals_keep_every_bit(device: hal.Device) -> None:
    def scaled(x: Any) -> Any:
        return x * 0.1234567890123456789, x * 5e-324, x * 1.7976931348623157e308, x * -0.0, x * np.inf, x + np.nan

    agree(scaled, np.array([1.0, -1.0]))


@case()
def integer_literals_keep_every_bit(device: hal.Device) -> None:
    def masked(n: Any, u: Any) -> Any:
        return n ^ -(2**63), n ^ (2**63 - 1), n + 2**31, u ^ (2**64 - 1), u + 2**63, np.int32(n) ^ -(2**31)

    agree(masked, np.array([0, 1, -1]), np.array([0, 1, 2**63], np.uint64))


@case()
def bitcast_keeps_the_bits(device: hal.Device) -> None:
    def casts(x: Any, n: Any) -> Any:
        return hal.bitcast(x, np.uint32), hal.bitcast(n, np.float16), hal.bitcast(n, np.int16)

    def model(x: Any, n: Any) -> Any:
        return x.view(np.uint32), n.view(np.float16), n.view(np.int16)

    agree(casts, np.resize(edges(np.float32), 64), noise(64, dtype=np.uint16), model=model)
