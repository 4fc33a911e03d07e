"""`hal.sum`, `min`, `max` and `argmax` give NumPy's values, dtypes and shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import close, equal, raises
from hal_core.conformance.samples import edges, noise, ramp, uniform
from hal_core.dtypes import DType, HostArray

ALL = ("sum", "min", "max", "argmax")
SHORT, LONG = 23, 150
"""Rows that one item reduces, and rows that a group does."""
PASSES = 33_000
"""A row that is too long for one group."""


def _agree(
    names: Sequence[str], host: HostArray, axis: Any = None, view: Callable[[Any], Any] = lambda x: x, **options: Any
) -> None:
    x, host = view(hal.array(host)), view(host)
    for name in names:
        what = f"{name} over axis {axis} of shape {host.shape} and strides {host.strides}"
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(host, axis, **options)
        result = getattr(hal, name)(x, axis, **options)
        assert result.device is x.device, f"{what} is on {result.device}"
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), f"{what} gave {result!r}"
        equal(result, expected, what)


def _integers(*shape: int) -> HostArray:
    return noise(*shape, dtype=np.int32)


@case(dtypes=("bool", "int8", "uint64", "float16", "bfloat16", "float64"))
def each_family_of_dtypes(device: hal.Device, dtype: DType) -> None:
    exact = dtype.kind in "biu"
    for length in (SHORT, LONG):
        host = noise(length, dtype=dtype) if exact else (_integers(length) % 7 - 3.5).astype(dtype)
        _agree(("sum", "min", "argmax"), host)


@case()
def complex_numbers_are_summed_and_not_ordered(device: hal.Device) -> None:
    for length in (SHORT, LONG):
        _agree(["sum"], (ramp(length) * (1 - 2j)).astype(np.complex64))
    for reduce in (hal.min, hal.max, hal.argmax):
        with raises(TypeError, "complex"):
            reduce(hal.zeros(3, np.complex64))


@case()
def the_ends_of_a_dtype_are_values_like_any_other(device: hal.Device) -> None:
    for length in (SHORT, LONG):
        for value in edges(np.int32)[[7, -2]]:
            _agree(ALL, np.full(length, value))
        for value in (np.inf, -np.inf, -0.0):
            _agree(ALL, np.full(length, value, np.float32))


@case()
def every_axis(device: hal.Device) -> None:
    host = _integers(3, 4, 5)
    for axis in (None, 0, 1, 2, -1):
        _agree(("sum", "argmax"), host, axis)
        _agree(["sum"], host, axis, keepdims=True)
    for axes in ((0, 2), (2, 1), (0, 1, 2), ()):
        _agree(["sum"], host, axes)


@case()
def every_layout(device: hal.Device) -> None:
    views: list[Callable[[Any], Any]] = [lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[1:2, ::-1]]
    for view in views:
        for axis in (None, 0, 1):
            _agree(("sum", "argmax"), _integers(3, LONG) % 5, axis, view)
    _agree(["sum"], _integers(3, 4, 5), 1, lambda x: x.T)


@case()
def lengths_around_a_chunk_or_a_group(device: hal.Device) -> None:
    for length in (1, 2, 32, 33, 63, 64, 65, 2047, 2049):
        _agree(("sum", "argmax"), ramp(length))


@case()
def rows_that_need_several_passes(device: hal.Device) -> None:
    host = _integers(PASSES) // 2
    host[-1] = 1 << 30
    _agree(("sum", "argmax"), host)
    _agree(("sum", "argmax"), _integers(70, 17), 0)


@case()
def ties_go_to_the_first(device: hal.Device) -> None:
    for length, places in [(SHORT, [4, 9]), (50, [20, 40]), (LONG, [31, 32, 64]), (LONG, [70, 97]), (2100, [255, 256])]:
        host = np.full(length, -1, np.float32)
        host[places] = 0
        host[places[0]] = -0.0
        _agree(["argmax"], host)


@case()
def nan_wins_wherever_it_is(device: hal.Device) -> None:
    for length in (SHORT, 50, LONG):
        for places in ([0], [length - 1], [length // 5, length // 4, length - 2]):
            host = ramp(length, dtype=np.float32)
            host[1], host[places] = np.inf, np.nan
            _agree(ALL, host)


@case()
def one_element_and_none(device: hal.Device) -> None:
    _agree(ALL, np.array(7, np.int32))
    _agree(ALL, ramp(0, 3), 1)
    for axis in (None, 0):
        _agree(["sum"], ramp(0, 3), axis)
        for reduce in (hal.min, hal.max, hal.argmax):
            with raises(ValueError, "(0, 3)"):
                reduce(hal.empty((0, 3), np.int32), axis)


@case()
def a_long_float32_sum_keeps_its_accuracy(device: hal.Device) -> None:
    # Added one after another, these are some thousand epsilons off. Two levels of partial sums, each of 256 terms
    # in any order, lose at most half an epsilon a term.
    host = np.full(PASSES, 0.1, np.float32)
    close(hal.sum(hal.array(host)), host.sum(dtype=np.float64), 256)
    columns = host[: 17 * 1900].reshape(-1, 17)
    close(hal.sum(hal.array(columns), 0), columns.sum(0, np.float64), 20, "the sums of columns")


@case(dtypes=("float16", "bfloat16"))
def sixteen_bit_floats_sum_in_float32(device: hal.Device, dtype: DType) -> None:
    host = uniform(0, 1, 5000, dtype=dtype)
    close(hal.sum(hal.array(host)), host.astype(np.float64).sum(), 1)
    # Partial sums that were rounded, or that overflowed, would lose the 1.
    equal(hal.sum(hal.array(np.repeat([32768, 1, -32768], [24, 1, 24]).astype(dtype))), 1)


@case()
def a_bad_axis_is_refused(device: hal.Device) -> None:
    x = hal.zeros((2, 3), np.int32)
    for axis in (2, -3, (0, 0)):
        with raises(ValueError, "axis"):
            hal.sum(x, axis)
    with raises(TypeError):
        hal.sum(x, 1.0)
    with raises(TypeError, "one axis"):
        hal.argmax(x, (0, 1))  # type: ignore[arg-type]
    x.free()
    with raises(ValueError, "freed"):
        hal.max(x)
