"""`math`, NumPy's ufuncs, and the three math modes."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import close, equal, limits, raises
from hal_core.conformance.mapping import Function, agree, on_device
from hal_core.conformance.samples import COMPLEX, FLOATS, edges, pairs, uniform
from hal_core.dtypes import HostArray, named
from hal_core.plugin import capabilities as can

REALS = ("float16", "float32", "float64")
ULPS = 6
"""GPU libraries promise 4 at worst for these functions, and the host's float64 ones are not exact either."""


def _near(function: Function, *inputs: HostArray, ulps: float = ULPS, model: Function | None = None) -> None:
    """Compare with the function in double precision, rounded to the inputs' dtype."""
    dtype = inputs[0].dtype.type
    wide = np.result_type(dtype, np.float64).type

    def precisely(*values: Any) -> Any:
        return tuple(map(dtype, (model or function)(*map(wide, values))))

    agree(function, *inputs, ulps=ulps, math="default", model=precisely)


def _values(low: float, high: float, dtype: Any, *special: float) -> HostArray:
    return np.append(uniform(low, high, 40, dtype=dtype), np.array([*special, 0, np.inf, -np.inf, np.nan], dtype))


@case(dtypes=REALS)
def exponentials_and_logarithms(device: hal.Device, dtype: Any) -> None:
    def functions(x: Any) -> Any:
        return np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x), np.cbrt(x)

    _near(functions, _values(-3, 10, dtype, 1e-4, 1, -1, 1.001, 1000))


@case(dtypes=REALS)
def trigonometry(device: hal.Device, dtype: Any) -> None:
    def functions(x: Any) -> Any:
        return np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.degrees(x), np.radians(x)

    _near(functions, _values(-1.2, 1.2, dtype, 1e-4, 1, -1, 3.14, 100, -1000))


@case(dtypes=REALS)
def hyperbolic_functions(device: hal.Device, dtype: Any) -> None:
    def functions(x: Any) -> Any:
        return np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(x), np.arctanh(x)

    _near(functions, _values(-2, 3, dtype, 1e-4, 1, -1, 1000))


@case(dtypes=REALS)
def functions_of_two_numbers(device: hal.Device, dtype: Any) -> None:
    def functions(a: Any, b: Any) -> Any:
        return a**b, np.arctan2(a, b), np.hypot(a, b), a**2, np.logaddexp(abs(a), abs(b))

    values = np.array([0, 1, -1, 0.3, -2, 3, 2.75, np.inf, np.nan], dtype)
    _near(functions, *pairs(values, values))


@case(dtypes=("float32", "float64"))
def special_functions(device: hal.Device, dtype: Any) -> None:
    def functions(x: Any) -> Any:
        return math.erf(x - 2), math.erfc(x), math.gamma(x), math.lgamma(x + 3)

    _near(functions, np.arange(1, 40, dtype=dtype) / 8, ulps=16)


@case(dtypes=REALS)
def rounding(device: hal.Device, dtype: Any) -> None:
    def functions(x: Any) -> Any:
        return np.floor(x), np.ceil(x), np.trunc(x), np.rint(x)

    agree(functions, np.append(edges(dtype), np.arange(-14, 15, dtype=dtype) / 4), math="default")


@case()
def round_goes_to_the_even_integer(device: hal.Device) -> None:
    agree(lambda x: (round(x), round(x * 1e9) // 7, round(x, 1)), np.arange(-14, 15, dtype=np.float32) / 4)


@case(dtypes=REALS)
def classes_and_signs(device: hal.Device, dtype: Any) -> None:
    def functions(x: Any, y: Any) -> Any:
        classes = np.isnan(x), np.isinf(x), np.isfinite(x), math.isnan(x), np.signbit(y)
        return *classes, np.copysign(x, y), np.fabs(x), np.heaviside(x, y), np.ldexp(x, 3)

    agree(functions, *pairs(edges(dtype), np.array([0.0, -0.0, 2, -np.inf], dtype)), math="default")


@case(dtypes=FLOATS)
def nextafter_takes_one_step(device: hal.Device, dtype: Any) -> None:
    agree(lambda x, y: (np.nextafter(x, y),), *pairs(edges(dtype), np.array([0.5, np.inf, -np.inf], dtype)))


@case(dtypes=FLOATS)
def spacing_and_sign_at_the_edges(device: hal.Device, dtype: Any) -> None:
    values = np.append(edges(dtype), np.array([0.0, -0.0, 1, -1, -1.5, limits(dtype).min], dtype))
    agree(lambda x: (np.spacing(x), np.sign(x)), values, math="default")


@case()
def nextafter_between_bfloat16_zeros_gives_the_second(device: hal.Device) -> None:
    zeros = np.array([0.0, -0.0], named("bfloat16"))
    agree(lambda x, y: (np.nextafter(x, y),), *pairs(zeros, zeros))


@case(dtypes=COMPLEX)
def complex_functions_at_the_edges(device: hal.Device, dtype: Any) -> None:
    def functions(z: Any) -> Any:
        results = np.exp(z), np.sqrt(z), np.sin(z), np.cos(z), np.log(z), np.sign(z), np.reciprocal(z)
        return parts(results)

    def parts(results: Any) -> Any:
        return (results[0].real, results[0].imag, *parts(results[1:])) if results else ()

    info = limits(dtype)
    past = np.log(info.max) + 0.2  # Its `exp` overflows, though a product with a sine does not.
    reals = [0, 1, -2.5, past, info.smallest_subnormal, np.inf, -np.inf, np.nan]
    values = [complex(x, y) for x in reals for y in reals] + [complex(info.max, 0), 1 + 1e-5j]
    agree(functions, np.array(values, dtype), ulps=16, math="default")


@case(dtypes=COMPLEX)
def complex_functions(device: hal.Device, dtype: Any) -> None:
    def functions(z: Any) -> Any:
        return np.exp(z), np.log(z + 4), np.sqrt(z), np.sin(z), np.cos(z)

    _near(functions, uniform(-2, 2, 40, dtype=dtype), ulps=16)


@case()
def math_acts_as_numpy_and_never_raises(device: hal.Device) -> None:
    def functions(x: Any) -> Any:
        return math.sqrt(x), math.log(x), math.exp(x * 64), math.acos(x), math.floor(x), math.pow(x, 0.25), 1 / x

    def model(x: Any) -> Any:
        return np.sqrt(x), np.log(x), np.exp(x * 64), np.arccos(x), np.floor(x), np.power(x, 0.25), 1 / x

    _near(functions, np.array([-1, 0, 0.5, 2, 30, np.inf, np.nan], np.float32), model=model)


@case(can.FLOAT64)
def math_on_python_numbers_is_double_and_never_raises(device: hal.Device) -> None:
    def functions(n: Any) -> Any:
        return math.sqrt(int(n)), math.log(float(n)), math.sin(math.pi / 7 * int(n)), 1.0 / float(n)

    def model(n: Any) -> Any:
        return np.sqrt(float(n)), np.log(float(n)), np.sin(math.pi / 7 * int(n)), 1.0 / np.float64(n)

    agree(functions, np.arange(-2, 6, dtype=np.int32), ulps=ULPS, model=model)


@case(can.FLOAT64)
def math_takes_narrow_integers_as_python_does(device: hal.Device) -> None:
    def functions(n: Any) -> Any:
        floats = math.sqrt(n), math.exp(n), math.pow(n, 2), math.pow(n, -1), math.hypot(n, n), math.fmod(n, 300)
        return *floats, math.gcd(n, 300), math.lcm(n, 7), math.floor(n) + 200, math.ldexp(n, 3)

    agree(functions, np.array([1, 12, 200, 255], np.uint8), ulps=ULPS)


@case(can.FLOAT64)
def round_of_a_python_float_sees_its_exact_value(device: hal.Device) -> None:
    def functions(x: Any) -> Any:
        return round(float(x), 0), round(float(x), 1), round(float(x), 2), round(float(x), 22), round(float(x), -1)

    ties = np.append(np.arange(-995, 3000, 10) / 1000, np.nextafter(np.arange(-45.0, 50, 10), 0))
    agree(functions, np.append(ties, [0.15, 0.25, -0.5, 25, 1e300, 2.0**53 + 2, np.inf, np.nan]), math="default")


@case()
def a_python_int_cannot_be_shifted_by_a_negative_count(device: hal.Device) -> None:
    for function in (lambda n: (1 << int(n),), lambda n: (8 >> int(n),)):
        with raises(ValueError, "negative shift count"):
            on_device(function, [np.int64], np.array([2, -1]))


def _products(dtype: Any) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """a, b and c such that a * b + c is 0 with two roundings, and what it is with one."""
    a, b = (uniform(1, 2, 64, dtype=dtype, seed=seed) for seed in (1, 2))
    exact: Callable[[Any], Fraction] = lambda x: Fraction(float(x))  # noqa: E731
    return (
        a,
        b,
        -(a * b),
        np.array([float(exact(x) * exact(y) - exact(x * y)) for x, y in zip(a, b, strict=True)], dtype),
    )


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    return a * b + c, hal.fma(a, b, c)


@case(dtypes=("float32", "float64"))
def exact_mode_fuses_only_fma(device: hal.Device, dtype: Any) -> None:
    *operands, fused = _products(dtype)
    plain, explicit = on_device(_multiply_add, [dtype] * 2, *operands, math="exact")
    equal(plain, 0)
    equal(explicit, fused)


@case()
def default_mode_may_fuse_and_no_more(device: hal.Device) -> None:
    *operands, fused = _products(np.float32)
    plain, explicit = on_device(_multiply_add, [np.float32] * 2, *operands, math="default")
    equal(plain, np.where(plain == 0, 0, fused))
    equal(explicit, fused)


@case()
def default_mode_does_not_reorder(device: hal.Device) -> None:
    def sums(a: Any, b: Any) -> Any:
        total = a
        for _ in range(40):
            total += b
        return (a + b) - a, (a + 1e8) - 1e8, total

    agree(sums, uniform(1e6, 1e7, 64), uniform(0, 1, 64, seed=1), math="default")


@case()
def default_mode_keeps_nan_infinity_and_negative_zero(device: hal.Device) -> None:
    agree(lambda x: (x - x, x * 0, x + 0, x != x, 0 - x, not x < 1), edges(np.float32), math="default")


@case()
def default_mode_divides_and_takes_roots_correctly(device: hal.Device) -> None:
    agree(lambda a, b: (a / b, a / 3, np.sqrt(a)), uniform(1, 99, 200), uniform(1, 99, 200, seed=1), math="default")


@case()
def subnormals_are_not_flushed(device: hal.Device) -> None:
    tiny = np.array([1e-45, 3e-42, -1e-39, 1.2e-38], np.float32)
    agree(lambda x: (x + x, x / 4, x * 1e30, x > 0), tiny, math="default")
    assert (tiny / 2)[1] != 0, "the launch left the host's floating-point unit flushing subnormals"


@case()
def fast_mode_stays_close(device: hal.Device) -> None:
    def polynomial(x: Any) -> Any:
        total = x * 0
        for k in range(1, 33):
            total += x * x / k
        return (total,)

    x = uniform(1, 2, 64)
    (got,) = on_device(polynomial, [np.float32], x, math="fast")
    close(got, x.astype(float) ** 2 * sum(1 / k for k in range(1, 33)), 64)
