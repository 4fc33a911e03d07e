"""What a device says of itself, and how it is named and made current."""

import pickle
import re

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, raises
from hal_core.conformance.workloads import add, in_threads


def _preferred(device: hal.Device) -> list[hal.Device]:
    """The backend's discrete devices, or else all of them."""
    return [each for each in hal.devices(device.backend) if not each.info.integrated] or hal.devices(device.backend)


@case()
def every_spelling_of_its_name_finds_it(device: hal.Device) -> None:
    name = f"{device.backend}:{device.index}"
    assert str(device) == name
    assert hal.device(name) is hal.device(name.upper()) is hal.device(device) is device
    assert hal.device(device.backend) is _preferred(device)[0]
    assert pickle.loads(pickle.dumps(device)) is device


@case()
def its_backend_lists_it(device: hal.Device) -> None:
    assert hal.devices(device.backend)[device.index] is device
    chosen = _preferred(device)
    assert [hal.device_for_rank(len(chosen) + k, device.backend) for k in range(len(chosen))] == chosen


@case()
def an_index_past_the_last_names_those_that_exist(device: hal.Device) -> None:
    for index in (-1, len(hal.devices(device.backend))):
        with raises(hal.DeviceUnavailableError, str(device)):
            hal.empty(1, device=f"{device.backend}:{index}")
    assert hal.current_device() is device


@case()
def its_description_is_complete(device: hal.Device) -> None:
    info = device.info
    assert info.name.strip() and info.architecture.strip(), info
    assert min(info.memory, info.max_group_size, info.wave_size, info.compute_units) > 0, info
    assert min(info.max_shared_memory, info.max_private_memory) >= 0, info
    assert info.pci_address is None or re.fullmatch(r"(?i)[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d", info.pci_address)


@case()
def new_things_go_to_the_current_device(device: hal.Device) -> None:
    x = hal.array([1, 2])
    assert x.device is hal.empty(1).device is hal.Stream().device is hal.current_stream().device is device
    assert hal.device_of({"views": [x, x[1:]]}) is device


@case()
def work_runs_where_its_arrays_are(device: hal.Device) -> None:
    x = hal.zeros(8, np.int32)
    with hal.device("cpu"):
        add(x, 3, ndrange=8)
        assert x.copy().device is hal.asarray(x).device is device
    equal(x, 3)


@case()
def a_new_thread_can_use_it(device: hal.Device) -> None:
    def work() -> None:
        x = hal.ones(8, np.int32)
        add(x, 3, ndrange=8)
        equal(x, 4)

    in_threads(work)
