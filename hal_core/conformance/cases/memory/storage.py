"""Making arrays, filling them, and reading them back."""

import copy
import pickle
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, identical, raises
from hal_core.conformance.samples import ALL, edges, noise, ramp
from hal_core.conformance.workloads import add, add_late, double_into, stall
from hal_core.dtypes import named
from hal_core.plugin import capabilities as can


@case()
def every_dtype_keeps_its_bits(device: hal.Device) -> None:
    for name in ALL:
        data = noise(301, dtype=named(name))
        identical(hal.array(data), data)


@case()
def transfers_of_any_length_are_whole(device: hal.Device) -> None:
    for size in (1, 2, 3, 7, 15, 17, 255, 257, 4095, 4097, 65537, (1 << 22) + 5):
        data = noise(size, seed=size)
        identical(hal.array(data), data, f"{size} bytes")


@case()
def live_arrays_do_not_overlap(device: hal.Device) -> None:
    data = [noise(size, seed=k) for k, size in enumerate([1, 256, 256, 257, 512, 1000, 4096, 4096, 70000] * 4)]
    for x, values in zip([hal.array(values) for values in data], data, strict=True):
        identical(x, values)


@case()
def zeros_and_ones_overwrite_reused_memory(device: hal.Device) -> None:
    for name in ALL:
        for make, value in ((hal.zeros, 0), (hal.ones, 1)):
            hal.array(noise(67, dtype=named(name))).free()
            identical(make(67, name), np.full(67, value, named(name)))


@case(dtypes=ALL)
def fill_keeps_edge_values(device: hal.Device, dtype: Any) -> None:
    x = hal.empty(19, dtype)
    for value in edges(dtype):
        x.fill(value)
        equal(x, value)


@case()
def fill_stays_inside_a_slice(device: hal.Device) -> None:
    for dtype in (np.uint8, np.int16, np.int32, np.int64):
        expected = ramp(70, dtype=dtype)
        x = hal.array(expected)
        for value, part in ((0, slice(1, 4)), (99, slice(7, 40)), (0, slice(45, 62)), (120, slice(69, None))):
            x[part].fill(value)
            expected[part] = value
        equal(x, expected)


@case()
def fill_skips_the_gaps_of_a_view(device: hal.Device) -> None:
    for value in (0, -5):
        expected = ramp(7, 9)
        x = hal.array(expected)
        x[5::-2, 1::3].fill(value)
        expected[5::-2, 1::3] = value
        equal(x, expected)


@case()
def a_long_fill_reaches_the_end(device: hal.Device) -> None:
    x = hal.full(70001, 7, np.uint8)
    equal(x, 7)
    x.fill(0)
    equal(x, 0)


@case()
def dtypes_default_as_in_numpy(device: hal.Device) -> None:
    assert hal.empty(1).dtype == hal.zeros(1).dtype == hal.array([0.5]).dtype == np.float64
    for value in (True, 3, np.float16(2)):
        identical(hal.full((2, 3), value), np.full((2, 3), value))


@case()
def a_zero_dimensional_array_is_a_number(device: hal.Device) -> None:
    x = hal.array(np.int32(41))
    x[...] = 42
    assert (x.shape, x.item(), int(x), float(x), bool(x)) == ((), 42, 42, 42.0, True)
    assert hal.array(ramp(3, 4))[2, 1].item() == 10


@case()
def an_empty_array_does_everything(device: hal.Device) -> None:
    x = hal.zeros((3, 0, 2), np.int32)
    x.fill(1)
    hal.copy(x, np.empty((3, 0, 2)))
    identical(x.copy().T.astype(np.int8), np.empty((2, 0, 3), np.int8))
    x.free()


@case()
def numpy_gives_a_fresh_copy(device: hal.Device) -> None:
    x = hal.array(ramp(8))
    first, second = x.numpy(), x.numpy()
    first[0] = 9
    equal(x, ramp(8))
    x.fill(0)
    device.synchronize()
    equal(second, ramp(8))


@case(rounds=2)
def a_host_array_may_change_once_it_was_read(device: hal.Device) -> None:
    for size in (16, 1 << 18):
        data = ramp(size)
        stall()
        x = hal.array(data)
        data[:] = -1
        equal(x, ramp(size))


@case()
def array_and_copy_always_copy(device: hal.Device) -> None:
    x = hal.array(ramp(8))
    copies = [hal.array(x), x.copy(), x.astype(np.int32), hal.asarray(x, copy=True)]
    x.fill(0)
    for each in copies:
        equal(each, ramp(8))


@case()
def asarray_and_to_copy_only_if_they_must(device: hal.Device) -> None:
    x = hal.array(ramp(8))
    assert x.to(device) is hal.asarray(x) is hal.asarray(x, np.int32, copy=False) is x
    with raises(ValueError, "copy"):
        hal.asarray(x, np.int64, copy=False)


@case()
def views_share_their_base(device: hal.Device) -> None:
    x = hal.zeros((4, 6), np.int32)
    view = x.reshape(2, 12).T[3]
    assert view.base is x and x.base is None and view.strides == (48,)
    view[1] = 5
    equal(x, 5 * (ramp(4, 6, start=0) == 15))


@case()
def a_pickle_loads_on_the_cpu_with_its_views(device: hal.Device) -> None:
    x = hal.array(ramp(3, 4))
    whole, column = pickle.loads(pickle.dumps((x, x[:, 1])))
    assert whole.device is hal.device("cpu")
    column.fill(0)
    equal(whole, ramp(3, 4) * [1, 0, 1, 1])


@case()
def deep_copies_of_views_hold_their_own_elements_and_stay_tied(device: hal.Device) -> None:
    x = hal.empty((300, 300), np.int32)  # The rest of it is never written.
    x[:4, 1:3] = ramp(4, 2)
    before = device.memory_stats().in_use
    top, column = copy.deepcopy((x[:2, 1:3], x[3::-1, 2]))
    assert top.device is device and device.memory_stats().in_use - before <= 256
    top.fill(0)
    equal(column, [8, 6, 0, 0])
    equal(x[:4, 1:3], ramp(4, 2))


@case()
def bad_shapes_dtypes_and_kinds_are_refused(device: hal.Device) -> None:
    with raises(ValueError, "negative"):
        hal.empty((2, -1))
    with raises(TypeError, "dtype"):
        hal.empty(2, object)
    with raises(ValueError, "texture"):
        hal.empty(2, kind="texture")


def _use_kind(kind: str) -> None:
    special, plain = hal.zeros(300, np.int32, kind=kind), hal.array(ramp(300))
    assert special.kind == special[1:].kind == kind
    hal.copy(special, plain)
    add_late(special, 1)
    double_into(plain, special, ndrange=300)
    special[100:] = ramp(200)
    add(special[:100], -1, ndrange=100)
    equal(special, np.append(ramp(100), ramp(200)))
    equal(plain, 2 * ramp(300, start=2))
    special.free()
    special.device.trim()


@case(can.PINNED, rounds=2)
def pinned_arrays_work_in_stream_order(device: hal.Device) -> None:
    _use_kind("pinned")


@case(can.MANAGED, rounds=2)
def managed_arrays_work_in_stream_order(device: hal.Device) -> None:
    _use_kind("managed")


@case(can.SHARED, rounds=2)
def shared_arrays_work_in_stream_order(device: hal.Device) -> None:
    _use_kind("shared")


@case(can.HOST_MEMORY, rounds=2)
def numpy_sees_host_memory_once_its_work_is_done(device: hal.Device) -> None:
    x = hal.zeros(8, np.int32)
    add_late(x, 3)
    equal(np.asarray(x[::-2]), 3)


@case(can.HOST_MEMORY)
def a_numpy_view_outlives_free(device: hal.Device) -> None:
    x = hal.array(ramp(64))
    view = np.asarray(x)
    x.free()
    hal.zeros(64, np.int32).free()
    device.trim()
    equal(view, ramp(64))
