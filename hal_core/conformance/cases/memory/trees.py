"""Whole trees of arrays, to the device and back."""

from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, identical, raises
from hal_core.conformance.samples import ALL, noise, ramp
from hal_core.conformance.workloads import add, add_late, settle
from hal_core.dtypes import named
from hal_core.plugin import capabilities


def _in_use(device: hal.Device) -> int:
    return device.memory_stats().in_use


@case()
def every_dtype_and_shape_goes_and_comes_back(device: hal.Device) -> None:
    tree = {name: [noise(*shape, dtype=named(name)) for shape in ((), (0, 2), (3, 5))] for name in ALL}
    tree["large"] = [noise(300_001), noise(70_001, dtype=np.int32)]
    moved = hal.to(tree, device)
    assert hal.device_of(moved) is device
    back = hal.to_numpy(moved)
    for name, arrays in tree.items():
        for original, there, returned in zip(arrays, moved[name], back[name], strict=True):
            identical(there, original, name)
            identical(returned, original, name)


@case()
def only_an_array_that_is_there_is_not_copied(device: hal.Device) -> None:
    host, there = ramp(4), hal.array(ramp(4))
    moved = hal.to([host, there, there[1:]], device)
    assert moved[1] is there
    moved[0].fill(0)
    hal.to_numpy(moved)[1].fill(0)
    equal(host, ramp(4))
    equal(there, ramp(4))


@case()
def views_that_overlap_stay_views(device: hal.Device) -> None:
    w = ramp(4, 6)
    moved = hal.to({"w": w, "again": w, "wt": w.T, "corner": w[:0:-2, 1::3]}, device)
    assert moved["w"] is moved["again"]
    add(moved["wt"][1], 100, ndrange=4)
    w[:, 1] += 100
    for tree in (moved, back := hal.to_numpy(moved)):
        identical(tree["w"], w)
        identical(tree["corner"], w[:0:-2, 1::3])
    back["w"][0, 1] = -1
    assert back["wt"][1, 0] == -1


@case()
def a_slice_moves_only_what_it_needs(device: hal.Device) -> None:
    huge, before = ramp(1024, 1024), settle(device)
    tree = [huge[:, 5], huge[::2, 5], huge[:, 900], huge[:4, 102:106], huge[2:6, 100:104]]
    moved = hal.to(tree, device)
    assert _in_use(device) - before < 32 << 10
    moved[1].fill(0)
    moved[4].fill(0)
    huge[::2, 5] = huge[2:6, 100:104] = 0
    for there, expected in zip(moved, tree, strict=True):
        identical(there, expected)


@case()
def arrays_from_all_over_the_device_come_back(device: hal.Device) -> None:
    wide = hal.array(ramp(40, 50))
    tree = [*(hal.full(k, k, np.int16) for k in range(1, 6)), wide[:, 3], wide[7, 10:20], wide[30, 10:20]]
    for returned, there in zip(hal.to_numpy(tree), tree, strict=True):
        identical(there, returned)


@case()
def leaves_that_travel_together_are_independent(device: hal.Device) -> None:
    before = settle(device)
    moved = hal.to([ramp(k) for k in range(1, 50)], device)
    moved[10].fill(0)
    moved[11].free()
    hal.to([-ramp(k) for k in range(1, 50)], device)
    with raises(ValueError, "freed"):
        moved[11].numpy()
    for k in (9, 12):
        identical(moved[k], ramp(k + 1))
    del moved
    assert _in_use(device) == before


@case(rounds=2)
def their_memory_waits_for_every_stream_that_used_it(device: hal.Device) -> None:
    moved = hal.to([ramp(8), ramp(8), ramp(8)], device)
    for array in moved[1:]:
        with hal.Stream(device):
            add_late(array, 5)
    del moved, array
    again = hal.to([ramp(8), ramp(8), ramp(8)], device)
    device.synchronize()
    for array in again:
        identical(array, ramp(8))


@case()
def free_gives_back_every_buffer(device: hal.Device) -> None:
    before, w = settle(device), ramp(300, 300)
    moved = hal.to({"w": w, "views": (w.T, w[1]), "small": [ramp(3), ramp(5)], "name": "model"}, device)
    hal.free(moved)
    hal.free(moved)
    assert _in_use(device) == before
    with raises(ValueError, "tree['w']", "freed"):
        hal.to_numpy(moved)


@case()
def single_precision_narrows_only_doubles(device: hal.Device) -> None:
    tree = [np.full(3, 0.1, name) for name in ("float64", "complex128", "float16", "int64")]
    moved = hal.to([*tree, tree[0][::-1]], device, precision="single")
    for there, original, name in zip(moved, tree, ("float32", "complex64", "float16", "int64"), strict=False):
        identical(there, original.astype(name))
    moved[4][0] = 7
    equal(moved[0][2], 7)


@case()
def lazy_arrays_are_made_on_arrival(device: hal.Device) -> None:
    fill, one = hal.to([hal.Fill((2, 3), 1.5), hal.OneElement((2, 3), (-1, 1), np.int8(7))], device, precision="single")
    assert fill.device is one.device is device
    identical(fill, np.full((2, 3), 1.5, np.float32))
    identical(one, np.array([[0, 0, 0], [0, 7, 0]], np.int8))


def _filters(device: hal.Device, flipped: bool) -> None:
    w = ramp(2, 3, 4, 5, dtype=np.float32)
    tied = [hal.ConvWeight(x, (-2, -1)) for x in (w, w, w.transpose(1, 0, 2, 3))]
    moved, pullback = hal.to_with_pullback({"net": [{"convs": tied}]}, device)
    moved = hal.to(moved, device)
    moved = hal.to(hal.to(moved, hal.devices(device.backend)[-1]), device)
    first, second, third = moved["net"][0]["convs"]
    assert first.flipped is flipped and first.weight is second.weight and first.weight.contiguous
    there = w[..., ::-1, ::-1] if flipped else w
    identical(first.weight, there)
    identical(third.weight, there.transpose(1, 0, 2, 3))

    def home(tree: Any) -> Any:
        return tree["net"][0]["convs"]

    for back in (home(hal.to_numpy(moved)), home(pullback(moved))):
        assert not back[0].flipped
        identical(back[0].weight, w)
        identical(back[2].weight, w.transpose(1, 0, 2, 3))
        assert np.shares_memory(back[0].weight, back[2].weight)
    third.weight[2, 1] = 0
    equal(first.weight[1, 2], 0)


@case()
def a_filter_comes_home_as_it_left(device: hal.Device) -> None:
    _filters(device, device.supports(capabilities.CROSS_CORRELATION))


@case(capabilities.CROSS_CORRELATION)
def a_filter_is_flipped_once(device: hal.Device) -> None:
    moved = hal.to(hal.to(hal.ConvWeight(ramp(2, 3), 1), device), device)
    identical(moved.weight, np.array([[3, 2, 1], [6, 5, 4]], np.int32))
