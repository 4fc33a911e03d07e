"""Arrays lent through DLPack. We stand in for the other library ourselves."""

from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import Skip, case
from hal_core.conformance.expect import equal, identical, raises
from hal_core.conformance.samples import ALL, noise, ramp
from hal_core.conformance.workloads import add_late, settle
from hal_core.dtypes import named


class _Producer:
    """Shows only DLPack."""

    def __init__(self, array: hal.Array) -> None:
        self.__dlpack_device__, self.__dlpack__ = array.__dlpack_device__, array.__dlpack__


class _LegacyProducer(_Producer):
    def __init__(self, array: hal.Array) -> None:
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)  # type: ignore[assignment, misc]


def _taken(array: hal.Array, producer: Any = _Producer) -> hal.Array:
    if not array.device.origin.dlpack_devices:
        raise Skip(f"{array.device} has no DLPack device type")
    if hal.device_of(producer(array)) is not array.device:
        raise Skip(f"another backend has the DLPack device type of {array.device}")
    return hal.from_dlpack(producer(array))


@case()
def every_dtype_and_layout_is_shared(device: hal.Device) -> None:
    for name in ALL:
        data = noise(4, 6, dtype=named(name))
        x = hal.array(data)
        for producer in (_Producer, _LegacyProducer):
            for key in (np.s_[...], np.s_[1:, 2::3], np.s_[::-1], np.s_[2, 3, ...], np.s_[:0]):
                taken = _taken(x[key], producer)
                assert taken.device is device
                identical(taken, data[key], name)
        _taken(x.T)[0] = 0
        equal(x[:, 0], 0)


@case()
def lent_memory_outlives_its_array_and_then_returns(device: hal.Device) -> None:
    before, x = settle(device), hal.array(ramp(100))
    taken = _taken(x)
    x.free()
    hal.zeros(100, np.int32)
    identical(taken, ramp(100))
    del taken
    device.synchronize()
    assert device.memory_stats().in_use == before


@case(rounds=2)
def the_consumers_stream_waits_for_ours(device: hal.Device) -> None:
    x = hal.zeros(4, np.int32)
    with hal.Stream(device):
        add_late(x, 3)
    with hal.Stream(device):
        equal(_taken(x), 3)


@case()
def any_array_can_be_asked_for_on_the_host(device: hal.Device) -> None:
    x = hal.array(ramp(3, 4)).T
    identical(np.from_dlpack(x, device="cpu", copy=True), ramp(3, 4).T)
    with raises(BufferError):
        x.__dlpack__(dl_device=(99, 0))
    if x.__dlpack_device__()[0] != 1:
        with raises(BufferError, "copy=False"):
            np.from_dlpack(x, device="cpu", copy=False)


@case()
def a_move_gives_the_producer_its_memory_back(device: hal.Device) -> None:
    before, x = settle(device), hal.array(ramp(100))
    _taken(x)
    back = hal.to_numpy([_Producer(x)])
    x.free()
    assert device.memory_stats().in_use == before
    identical(back[0], ramp(100))
