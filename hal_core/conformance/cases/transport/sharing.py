"""Arrays that a second process opens. Starting one takes time, so each case with one checks several things."""

import gc
import pickle
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, identical, raises
from hal_core.conformance.partner import Partner
from hal_core.conformance.samples import ramp
from hal_core.conformance.workloads import add_late
from hal_core.dtypes import HostArray
from hal_core.plugin import capabilities as can


def _shared(values: HostArray, device: hal.Device | None = None) -> hal.Array:
    x = hal.empty(values.shape, values.dtype, device=device, kind="shared")
    hal.copy(x, values)
    return x


def _in_use(device: hal.Device) -> int:
    device.synchronize()
    device.trim()
    return device.memory_stats().in_use


def _open(kept: dict[str, Any], name: str, handle: hal.SharedHandle) -> tuple[str, HostArray]:
    kept[name] = handle.open()
    return str(kept[name].device), kept[name].numpy()


def _read(kept: dict[str, Any], name: str) -> Any:
    return kept[name].numpy()


def _write(kept: dict[str, Any], name: str, values: HostArray) -> None:
    hal.copy(kept[name], values)
    kept[name].device.synchronize()


def _drop(kept: dict[str, Any], name: str) -> None:
    device = kept.pop(name).device
    device.synchronize()


def _offer(kept: dict[str, Any], name: str, values: HostArray, device: hal.Device) -> hal.SharedHandle:
    kept[name] = _shared(values, device)
    return hal.share(kept[name])


@case(can.SHARED)
def it_works_or_is_refused(device: hal.Device) -> None:
    x = _shared(ramp(8))
    if device.supports(can.IPC):
        equal(hal.share(x).open(), ramp(8))
    else:
        with raises(hal.UnsupportedError, str(device)):
            hal.share(x)


@case(can.SHARED, can.IPC)
def only_live_arrays_of_the_kind_are_shared(device: hal.Device) -> None:
    with raises(ValueError, 'kind="shared"'):
        hal.share(hal.zeros(4, np.int32))
    x = _shared(ramp(8))
    handle = hal.share(x)
    x.free()
    with raises(ValueError, "freed"):
        hal.share(x)
    with raises(hal.StaleHandleError, "freed"):
        handle.open()


@case(can.SHARED, can.IPC)
def the_owner_opens_its_own_handle(device: hal.Device) -> None:
    x = _shared(ramp(8))
    opened = pickle.loads(pickle.dumps(hal.share(x[2:]))).open()
    add_late(x, 1)
    del x
    equal(opened, ramp(8)[2:] + 1)


@case(can.SHARED, can.IPC)
def another_process_has_the_same_memory(device: hal.Device) -> None:
    data = ramp(6000).reshape(60, 100)
    neighbour, x = _shared(-data), _shared(data)
    with Partner() as other:
        identical(other(_open, "neighbour", hal.share(neighbour))[1], -data)
        with hal.Stream():
            add_late(x.reshape(-1), 1)
        where, seen = other(_open, "whole", hal.share(x))
        assert where == str(device), f"it opened on {where}"
        identical(seen, data + 1, "an array shared straight after a kernel")
        for key in (np.s_[7:], np.s_[::-3, 5:50:2], np.s_[59, 99], np.s_[:0]):
            identical(other(_open, "view", hal.share(x[key]))[1], np.asarray(data[key] + 1), f"the view {key}")
        other(_open, "row", hal.share(x[3]))
        other(_write, "row", data[50])
        equal(x[3], data[50], "what the other process wrote")
        equal(other(_read, "whole")[3], data[50], "what it wrote, through another handle")
        hal.copy(x, 2 * data)
        device.synchronize()
        other(_drop, "whole")
        equal(other(_read, "row"), 2 * data[3], "a later write by the owner")
        equal(neighbour, -data, "another shared array")


@case(can.SHARED, can.IPC)
def a_dropped_array_lasts_while_it_is_open_elsewhere(device: hal.Device) -> None:
    gc.collect()  # Of what earlier cases left.
    before, data = _in_use(device), ramp(1 << 16)
    closed, killed = _shared(data), _shared(data + 1)
    with Partner() as other:
        other(_open, "closed", hal.share(closed))
        other(_open, "killed", hal.share(killed))
        held = _in_use(device)
        closed.free()
        del killed
        assert _in_use(device) == held, "memory was released while another process had it open"
        successors = [_shared(-data) for _ in range(2)]
        equal(other(_read, "closed"), data)
        equal(other(_read, "killed"), data + 1)
        del successors
        other(_drop, "closed")
        assert _in_use(device) == (before + held) // 2, "closing an array did not release it"
        other.kill()
        assert _in_use(device) == before, "the death of the other process did not release its array"


@case(can.SHARED, can.IPC)
def a_handle_opens_until_its_array_or_owner_is_gone(device: hal.Device) -> None:
    with Partner() as owner:
        dropped, orphan = (owner(_offer, name, ramp(100), device) for name in ("dropped", "orphan"))
        for turn in range(3):  # Each turn closes it, and the next maps it anew.
            opened = dropped.open()
            add_late(opened, 1)
            del opened
            device.synchronize()
            equal(owner(_read, "dropped"), ramp(100) + turn + 1)
        owner(_drop, "dropped")
        with raises(hal.StaleHandleError, "freed"):
            dropped.open()
    with raises(hal.StaleHandleError, "gone"):
        orphan.open()
