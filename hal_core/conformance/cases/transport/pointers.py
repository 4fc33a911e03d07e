"""Whose memory an array or an address is in."""

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import Skip, case
from hal_core.conformance.expect import raises
from hal_core.plugin import capabilities as can


def _plain(device: hal.Device) -> str:
    return "host" if device.supports(can.HOST_MEMORY) else "device"


def _locate(device: hal.Device, address: int) -> object:
    transport = device.provider("hal_transport", required=False)
    return transport and transport.locate(address)


def _need_addresses(device: hal.Device) -> None:
    probe = hal.empty(1, np.uint8)
    if not isinstance(probe.handle, int) or not _locate(device, probe.handle):
        raise Skip(f"{device} does not locate addresses")


def _inside(device: hal.Device, kind: str, expected: str) -> None:
    _need_addresses(device)
    arrays = [hal.empty(size, np.uint8, kind=kind) for size in (1000, 3 << 20, 1000)]
    for x in arrays:
        for offset in (0, 1, x.size // 2, x.size - 1):
            info = hal.pointer_info(x.handle + offset)
            what = f"{offset} bytes into {x.size} at {x.handle}: {info}"
            assert info.kind == expected and (kind == "pinned" or info.device is device), what
            assert info.base == x.handle and info.size is not None and x.size <= info.size < x.size + (4 << 20), what
        assert info.size and hal.pointer_info(x.handle + info.size).base != x.handle, "it claims the byte past its end"


@case()
def an_array_and_its_views_are_in_one_allocation(device: hal.Device) -> None:
    x = hal.empty((30, 40), np.float32)
    info = hal.pointer_info(x)
    assert (info.kind, info.device) == (_plain(device), device), info
    assert info.base in (None, x.handle) and info.size is not None and info.size >= x.nbytes, info
    for view in (x[17:], x.T, x[::-1, 5], x[29, 39], x[30:]):
        assert hal.pointer_info(view) == info, f"a view of shape {view.shape}: {hal.pointer_info(view)}"


@case()
def an_array_has_its_kind(device: hal.Device) -> None:
    for kind in filter(device.supports, (can.PINNED, can.MANAGED, can.SHARED)):
        for size in (0, 100):
            info = hal.pointer_info(hal.empty(size, np.int32, kind=kind))
            assert (info.kind, info.device) == (_plain(device) if kind == can.SHARED else kind, device), info


@case()
def a_freed_array_is_refused(device: hal.Device) -> None:
    x = hal.empty(4, np.int32)
    x.free()
    with raises(ValueError, "freed"):
        hal.pointer_info(x)


@case()
def the_middle_of_an_allocation(device: hal.Device) -> None:
    _inside(device, "device", _plain(device))


@case(can.PINNED)
def the_middle_of_pinned_memory(device: hal.Device) -> None:
    _inside(device, "pinned", "pinned")


@case(can.MANAGED)
def the_middle_of_managed_memory(device: hal.Device) -> None:
    _inside(device, "managed", "managed")


@case()
def an_address_names_its_own_device(device: hal.Device) -> None:
    _need_addresses(device)
    for other in hal.devices(device.backend)[:4]:
        x = hal.empty(64, np.uint8, device=other)
        assert hal.pointer_info(x.handle + 5).device is other, f"on {other}: {hal.pointer_info(x.handle + 5)}"


@case()
def zero_and_numpys_memory_are_the_hosts(device: hal.Device) -> None:
    host = np.empty(1 << 16, np.uint8)
    for address in (0, host.ctypes.data + 100):
        assert not _locate(device, address), f"{device} claims the host address {address}"
    for given in (0, host, host[100:]):
        info = hal.pointer_info(given)
        assert (info.kind, info.device.backend) == ("host", "cpu"), info
