"""Freeing, reuse and the accounts of the pool."""

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, raises
from hal_core.conformance.samples import ramp
from hal_core.conformance.workloads import add, add_late, double_into, settle, stall
from hal_core.plugin import capabilities as can

SIZE = 1 << 20


@case()
def the_accounts_follow_an_array(device: hal.Device) -> None:
    before = settle(device)
    x = hal.empty(SIZE, np.uint8)
    held = device.memory_stats()
    assert SIZE <= held.in_use - before <= 2 * SIZE and held.cached == 0 and held.peak >= held.in_use, held
    del x
    after = device.memory_stats()
    assert (after.in_use, after.cached, after.peak) == (before, held.in_use - before, held.peak), after


@case()
def a_freed_block_is_reused(device: hal.Device) -> None:
    settle(device)
    for _ in range(20):
        hal.empty(SIZE, np.uint8).free()
    assert device.memory_stats().cached == SIZE, device.memory_stats()


@case()
def trim_empties_the_cache_and_spares_live_arrays(device: hal.Device) -> None:
    kept = hal.array(ramp(1000))
    hal.array(-ramp(1000)).free()
    device.trim()
    assert device.memory_stats().cached == 0
    other = hal.zeros(1000, np.int32)
    equal(kept, ramp(1000))
    equal(other, 0)


@case()
def trimmed_memory_can_be_had_again(device: hal.Device) -> None:
    size = min(device.info.memory // 16, 64 << 20)
    for turn in range(40):
        x = hal.empty(size, np.uint8)
        hal.copy(x[-1:], [turn])
        assert x[-1].item() == turn
        x.free()
        device.trim()


@case()
def a_view_keeps_its_memory(device: hal.Device) -> None:
    view = hal.array(ramp(64))[32:]
    hal.zeros(64, np.int32).free()
    device.trim()
    equal(view, ramp(64)[32:])


@case()
def freeing_twice_frees_once(device: hal.Device) -> None:
    before = settle(device)
    x = hal.empty(64, np.int32)
    x.free()
    x.free()
    del x
    assert device.memory_stats().in_use == before
    first, _ = hal.ones(64, np.int32), hal.zeros(64, np.int32)
    equal(first, 1)


@case()
def a_freed_array_and_its_views_are_refused(device: hal.Device) -> None:
    x, other = hal.zeros(8, np.int32), hal.zeros(4, np.int32)
    view = x[4:]
    add(view, 1, ndrange=4)
    bound = add.bind(view, 1, ndrange=4)
    x.free()
    for use in (
        x.numpy,
        view.numpy,
        view.copy,
        bound,
        lambda: view.fill(1),
        lambda: hal.copy(other, view),
        lambda: hal.copy(view, other),
        lambda: add(view, 1, ndrange=4),
    ):
        with raises(ValueError, "freed"):
            use()


@case(rounds=3)
def a_block_that_a_stream_still_writes_is_not_reused_early(device: hal.Device) -> None:
    writer, other = hal.Stream(), hal.Stream()
    settle(device)
    with writer:
        add_late(hal.zeros(64, np.int32), 5)
    with other:
        fresh = hal.array(ramp(64))
    device.synchronize()
    equal(fresh, ramp(64))


@case(rounds=3)
def a_block_that_a_stream_still_reads_is_not_reused_early(device: hal.Device) -> None:
    reader, other, result = hal.Stream(), hal.Stream(), hal.zeros(64, np.int32)
    settle(device)
    with reader:
        x = hal.array(ramp(64))
        stall()
        double_into(result, x, ndrange=64)
        x.free()
    with other:
        equal(hal.zeros(64, np.int32), 0)
    equal(result, 2 * ramp(64))


@case(rounds=2)
def trim_waits_for_work_on_freed_blocks(device: hal.Device) -> None:
    result = hal.zeros(64, np.int32)
    with hal.Stream():
        x = hal.array(ramp(64))
        stall()
        double_into(result, x, ndrange=64)
        x.free()
    device.trim()
    equal(hal.zeros(64, np.int32), 0)
    equal(result, 2 * ramp(64))


@case()
def too_much_is_an_error_that_changes_nothing(device: hal.Device) -> None:
    kept = hal.array(ramp(64))
    before = settle(device)
    with raises(hal.OutOfMemoryError, str(device)):
        hal.empty(1 << 52, np.uint8)
    assert device.memory_stats().in_use == before and hal.current_device() is device
    add(kept, 1, ndrange=64)
    equal(kept.copy(), ramp(64, start=2))


@case()
def a_refused_creation_holds_no_memory(device: hal.Device) -> None:
    before = settle(device)
    with raises(ValueError):
        hal.full((4, 4), [1, 2, 3], np.int32)
    assert device.memory_stats().in_use == before


@case(can.PINNED)
def kinds_do_not_share_blocks(device: hal.Device) -> None:
    settle(device)
    hal.empty(4096, np.uint8).free()
    pinned = hal.empty(4096, np.uint8, kind="pinned")
    assert pinned.kind == "pinned" and device.memory_stats().cached == 4096


@case(can.SHARED)
def shared_arrays_are_never_pooled(device: hal.Device) -> None:
    before = settle(device)
    hal.zeros(64, np.int32, kind="shared").free()
    stats = device.memory_stats()
    assert (stats.in_use, stats.cached) == (before, 0), stats


@case()
def a_churn_of_sizes_and_streams_keeps_every_array_intact(device: hal.Device) -> None:
    random, streams = np.random.default_rng(0), [hal.current_stream(), hal.Stream(), hal.Stream()]
    live: list[tuple[hal.Array, int]] = []
    for turn in range(150):
        with streams[random.integers(3)]:
            x = hal.array(np.full(random.choice([3, 64, 65, 500]), turn, np.int32))
            live.append((x.copy(), turn))
            if len(live) > 8:
                equal(*live.pop(random.integers(8)))
