"""A Python int that must become a narrower integer fits it or faults. Only casts and unchecked kernels wrap."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, raises
from hal_core.plugin.capabilities import ATOMICS, FLOAT64


def _picked(out: Any, functions: Any, which: int, a: Any, n: Any) -> None:
    if functions:
        if which == 0:
            out[0] = functions[0](a, n)
        _picked(out, functions[1:], which - 1, a, n)


def _call(out: Any, functions: Any, which: int, x: Any, n: Any) -> None:
    _picked(out, functions, which, x[0], n)


_CALLS = {checked: hal.kernel(_call, ndrange=1, checked=checked) for checked in (True, False)}


def _each(*functions: Callable[[Any, Any], Any], checked: bool = True) -> list[Callable[[Any, Any], Any]]:
    """Each function of an array's element and an argument, as the device computes it. They share one kernel."""

    def on_device(which: int) -> Callable[[Any, Any], Any]:
        def run(a: Any, n: Any) -> Any:
            out = hal.zeros(1, np.int64)
            _CALLS[checked](out, functions, which, hal.array([a]), n)
            return out.item()

        return run

    return list(map(on_device, range(len(functions))))


def _overflows(number: Any, dtype: str) -> Any:
    return raises(OverflowError, f"{number} out of bounds for {dtype}", __file__)


def _augmented(a: Any, n: int) -> Any:
    a += n
    return a


_ARITHMETIC: tuple[Callable[[Any, Any], Any], ...] = (
    lambda a, n: a + n,
    lambda a, n: n - a,
    lambda a, n: a // n,
    lambda a, n: divmod(n, a)[1],
    lambda a, n: a << n,
    lambda a, n: n >> a,
    lambda a, n: a**n,
    lambda a, n: a & n,
    lambda a, n: np.minimum(a, n),
    lambda a, n: np.gcd(n, a),
    _augmented,
)


@case(dtypes=("uint8", "int16", "uint64"))
def an_operand_must_fit(device: hal.Device, dtype: Any) -> None:
    a, info = dtype.type(3), np.iinfo(dtype)
    for function, run in zip(_ARITHMETIC, _each(*_ARITHMETIC), strict=True):
        equal(run(a, 5), function(a, 5))
        for n in (info.min - 1, info.max + 1)[: 1 if dtype.itemsize == 8 else 2]:
            with _overflows(f"Python integer {n}", dtype.name):
                run(a, n)


@case()
def casts_and_unchecked_kernels_wrap(device: hal.Device) -> None:
    a = np.uint8(100)
    for run in _each(lambda a, n: a + np.uint8(n), lambda a, n: a + a.dtype.type(300)):
        equal(run(a, 300), 144)
    unchecked = _each(lambda a, n: n + a - a, lambda a, n: n if a else a, lambda a, n: max(a, n), checked=False)
    for run in unchecked:
        equal(run(a, 300), 44)


@case(FLOAT64)
def true_division_takes_any_int(device: hal.Device) -> None:
    (run,) = _each(lambda a, n: int(a / n * 40 + n / a))
    equal(run(np.uint8(200), 800), 14)


@case(FLOAT64)
def a_quotient_of_python_ints_is_rounded_once(device: hal.Device) -> None:
    @hal.kernel
    def divide(out: Any, a: Any, b: Any, n: int) -> None:
        i = hal.global_id()
        out[i, 0], out[i, 1], out[i, 2] = int(a[i]) / int(b[i]), int(a[i]) / 3, int(a[i]) / 2**60
        out[i, 3], out[i, 4], out[i, 5] = i / n, (2**53 + 1) / int(b[i]), (2**53 - 9 + i) / 7

    edges = [1, -3, 2**31 - 1, 2**53, -(2**53) - 1, 2**62 + 513, 2**63 - 1, -(2**63)]
    pairs = list(itertools.product([0, *edges], edges))
    for k in range(1, 20):  # Quotients on a tie between two floats, and the nearest to it on each side.
        tie, divisor = 2**53 + 2 * 5**k + 1, 3 ** (2 * k) << 60 - (3 ** (2 * k) >> 1).bit_length()
        pairs += [(tie * (2 * k + 1) + step, 2 * k + 1) for step in (-1, 0, 1)]
        pairs += [((tie * divisor >> 52) + step, -divisor) for step in (0, 1)]
    out, (first, second) = hal.zeros((len(pairs), 6)), np.array(pairs).T.copy()
    for n in (7, 2**53 + 1):
        divide(out, hal.array(first), hal.array(second), n, ndrange=len(pairs))
        rows = enumerate(pairs)
        equal(out, [[a / b, a / 3, a / 2**60, i / n, (2**53 + 1) / b, (2**53 - 9 + i) / 7] for i, (a, b) in rows])
    divide(out, hal.array([2**60, -(2**60)]), hal.zeros(2, np.int64), 1, ndrange=2)
    equal(out[:2, 0], [np.inf, -np.inf])


@case()
def a_python_int_becomes_a_float32_through_a_double(device: hal.Device) -> None:
    def convert(out: Any, x: Any) -> None:
        for k in range(len(x)):
            n, one = int(x[k]), np.float32(1)
            out[k, 0], out[k, 1], out[k, 2], out[k, 3] = n, np.float32(n), one * n, np.copysign(n, one)
            out[k, 4], out[k, 5] = np.complex64(n).real, np.float32(x[k])  # NumPy's own integers are rounded once.

    ties = [(2**24 + odd << power - 24, 2 ** (power - 53)) for power in (53, 54, 62) for odd in (1, 3, 2**24 - 1)]
    near = [tie + step for tie, half in ties for step in (-half - 1, -half, 0, half, half + 1)]
    x = np.array([*near, *[-n for n in near], 0, 2**24 + 1, 2**63 - 1, -(2**63)])
    out, expected = hal.zeros((len(x), 6), np.float32), np.zeros((len(x), 6), np.float32)
    hal.kernel(convert, ndrange=1)(out, hal.array(x))
    convert(expected, x)
    equal(out, expected)


def _if(a: Any, n: int) -> Any:
    if a < 150:
        a = n
    return a


def _early_return(a: Any, n: int) -> Any:
    if a < 150:
        return n
    return a


def _break(a: Any, n: int) -> Any:
    for _ in range(a, 150):
        a = n
        break
    return a


def _unassigned(a: Any, n: int) -> Any:
    if a < 150:
        pair = n, 0
    if a >= 150:
        pair = a, 0
    return pair[0]


def _left_before(a: Any, n: int) -> Any:
    result = a
    for _ in range(1):
        if n:
            if a >= 150:
                continue
            value = n
        else:
            value = a
        result = value
    return result


@case()
def a_join_faults_only_on_the_path_that_does_not_fit(device: hal.Device) -> None:
    for run in _each(
        lambda a, n: a if a > 150 else n,
        lambda a, n: a // 150 * a or n,
        lambda a, n: (n, a)[a // 150],
        lambda a, n: ((n, 1), (a, 2))[a // 150][0],
        _if,
        _early_return,
        _break,
        _left_before,
    ):
        equal(run(np.uint8(200), -1), 200)
        equal(run(np.uint8(100), 255), 255)
        with _overflows(-1, "uint8"):
            run(np.uint8(100), -1)


def _always_returns(a: Any, n: int) -> Any:
    if a > -1:
        return n
    return a


def _always_breaks(a: Any, n: int) -> Any:
    for _ in range(a):
        if a >= a:
            break
        a = np.int32(a)
    return a + n


def _never_loops(a: Any, n: int) -> Any:
    while a > 255:
        return a
    return n


def _never_goes_on(a: Any, n: int) -> Any:
    result: Any = n
    if a >> 8 == 0 or n:
        if n or True:
            return result
        result = a
    return result


def _length_that_ranges_decide(a: Any, n: int) -> Any:
    cells = hal.private(4, np.uint8)
    return n if len(cells[a >> 8 :]) == 4 else a


@case()
def the_type_of_a_join_does_not_depend_on_what_ranges_prove(device: hal.Device) -> None:
    *narrow, widened = _each(_always_returns, _never_loops, _never_goes_on, _length_that_ranges_decide, _always_breaks)
    for run in narrow:
        equal(run(np.uint8(7), 255), 255)
        with _overflows(300, "uint8"):
            run(np.uint8(7), 300)
    equal(widened(np.uint8(7), 300), 307)


@case()
def a_variable_that_is_unassigned_has_nothing_to_fit(device: hal.Device) -> None:
    (run,) = _each(_unassigned)
    equal(run(np.uint8(200), -1), 200)
    with _overflows(-1, "uint8"):
        run(np.uint8(100), -1)


def _three_returns(a: Any, n: int) -> Any:
    if a == 0:
        return np.int32(a)
    if a == 1:
        return a
    return n


def _three_arms(a: Any, n: int) -> Any:
    result: Any
    if a == 0:
        result = np.int32(a)
    elif a == 1:
        result = a
    else:
        result = n
    return np.int32(a) if a == 0 else a if a == 1 else int(result)


def _widened_twice(a: Any, n: int) -> Any:
    other: Any = a
    for _ in range(a, 2):
        n, other = other, np.int32(a)
    return n


def _reused(a: Any, n: int) -> Any:
    total, spare = 0, a
    for k in range(n):
        spare = k
        total += spare
        if k % 2:
            spare = a
    spare = n if a else 0
    if a > 200:
        spare = a
    spare = total
    return spare - total + n


def _overwritten(a: Any, n: int) -> Any:
    last = a
    for k in range(n, -1, -1):
        last = k
    return int(last) + n


@case()
def an_int_need_not_fit_a_type_that_it_is_never_read_in(device: hal.Device) -> None:
    chains = _three_returns, _three_arms, lambda a, n: n or a or np.int32(a)
    for run in _each(*chains, _widened_twice, _reused, _overwritten):
        equal(run(np.uint8(7), 512), 512)


@case()
def what_a_loop_carries_must_fit(device: hal.Device) -> None:
    @hal.kernel(ndrange=1)
    def argmax(out: Any, x: Any, start: Any) -> None:
        best = start[0]
        for j in range(len(x)):
            if x[j] > x[best]:
                best = j
        out[0] = best

    def largest(a: Any, n: Any) -> Any:
        for _ in range(a):
            n = max(n, np.uint32(a))
        return n

    out, start, x = hal.zeros(1, np.int64), hal.zeros(1, np.uint8), np.arange(1000, dtype=np.float32)
    argmax(out, hal.array(x % 256), start)
    equal(out, 255)
    with _overflows(256, "uint8"):
        argmax(out, hal.array(x), start)
        device.synchronize()
    with _overflows(-1, "uint32"):
        _each(largest)[0](np.uint8(2), -1)


@hal.kernel
def _store(out: Any, value: Any) -> None:
    out[hal.global_id()] = value


def _assigned(dtype: Any, value: Any) -> Any:
    out = hal.zeros(3, dtype)
    _store(out, value, ndrange=3)
    return out.numpy()


@case()
def a_store_takes_the_integers_that_numpys_takes(device: hal.Device) -> None:
    for dtype, value in (("uint8", 256), ("uint64", -1), ("int32", 2**31), ("int8", np.int32(-129))):
        with _overflows(value, dtype):
            _assigned(dtype, value)
    equal(_assigned("uint8", 255), 255)
    equal(_assigned("int8", np.int32(-128)), -128)
    equal(_assigned("uint8", np.int32(300)), 44)


@case(FLOAT64)
def a_store_takes_the_floats_that_numpys_takes(device: hal.Device) -> None:
    for dtype, value in (("uint8", 256.0), ("uint8", -1.0), ("int32", np.float32(2**31)), ("int32", np.float32("inf"))):
        with _overflows(str(value), dtype):
            _assigned(dtype, value)
    with raises(ValueError, "NaN"):
        _assigned("int32", np.float32("nan"))
    equal(_assigned("uint8", 255.9), 255)
    equal(_assigned("uint8", -0.9), 0)
    equal(_assigned("int32", np.float32(-(2**31))), -(2**31))


@case()
def an_id_must_fit(device: hal.Device) -> None:
    @hal.kernel
    def number(out: Any) -> None:
        out[hal.global_id()] = hal.global_id()

    out = hal.zeros(257, np.uint8)
    number(out, ndrange=256)
    equal(out[:256], np.arange(256))
    with _overflows(256, "uint8"):
        number(out, ndrange=257)
        device.synchronize()


@case(ATOMICS)
def an_atomics_operand_must_fit(device: hal.Device) -> None:
    @hal.kernel(ndrange=1)
    def update(x: Any, step: int, expected: int) -> None:
        hal.atomic_add(x, 0, step)
        hal.atomic_cas(x, 0, expected, 9)

    for step, expected in ((2**32, 0), (0, 2**32)):
        with _overflows(2**32, "int32"):
            update(hal.zeros(1, np.int32), step, expected)
            device.synchronize()


@case()
def an_elementwise_functions_ints_must_fit(device: hal.Device) -> None:
    divide, whole = hal.elementwise(lambda x, n: x // n), hal.elementwise(lambda x, n: int(x) * n)
    x, out = hal.array(np.array([10, 100, 200], np.uint8)), hal.zeros(3, np.int8)
    equal(divide(x, 7), [1, 14, 28])
    with raises(OverflowError, "300 out of bounds for uint8"):
        divide(x, 300).numpy()
    with raises(OverflowError, "200 out of bounds for int8"):
        whole(x, 1, out=out).numpy()
    equal(divide(x, 1, out=out), [10, 100, -56], "NumPy's numbers, cast as by a ufunc")


_EXACT: tuple[Callable[[Any, Any], Any], ...] = (
    lambda a, n: min(a, n),
    lambda a, n: max(n, a),
    lambda a, n: min(n, a, 300),
    lambda a, n: max(-1, a, n),
    lambda a, n: np.clip(a, -n, n),
    lambda a, n: np.clip(a, n, 5),
    lambda a, n: np.clip(a, n, a),
    lambda a, n: np.clip(a, n, None),
    lambda a, n: np.clip(a, -500, 500) if n else max(a, -500),
    lambda a, n: max(a, 300) if n > 0 else min(a, 300),
    lambda a, n: (a < n) + 2 * (n == a),
)


@case(dtypes=("uint8", "int8", "uint64"))
def extremes_are_exact(device: hal.Device, dtype: Any) -> None:
    a, info = dtype.type(44), np.iinfo(dtype)
    for function, run in zip(_EXACT, _each(*_EXACT), strict=True):
        for n in (-300, -1, 0, 7, 300, 2**40):
            if info.min <= (exact := int(function(int(a), n))) <= info.max:
                equal(run(a, n), exact, f"line {function.__code__.co_firstlineno} with {n}")
            else:
                with _overflows(exact, dtype.name):
                    run(a, n)


@case(FLOAT64)
def python_ints_and_floats_compare_exactly(device: hal.Device) -> None:
    def order(a: Any, n: int) -> Any:
        x = float(a)
        return (x < n) + 2 * (n < x) + 4 * (x == n) + 8 * (n <= x) + 16 * (x != n) + 32 * (x < 2**53 + 1)

    (run,) = _each(order)
    for x in (2.0**53, 2.0**63, -(2.0**63), 0.5, np.nan):
        for n in (2**53 - 1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), 1 - 2**63):
            equal(run(x, n), order(x, n), f"{x} and {n}")
