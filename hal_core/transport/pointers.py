"""Says whose memory an array or an address is in."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from typing import Any, Literal

import numpy as np

from hal_core.arrays import mirrored
from hal_core.arrays.array import Array
from hal_core.dtypes import HostArray
from hal_core.errors import DeviceUnavailableError
from hal_core.plugin import capabilities
from hal_core.plugin.transport import PointerInfo
from hal_core.runtime import selection
from hal_core.runtime.addresses import locate, provider

_DLPACK_KINDS: dict[int, Literal["pinned", "managed"]] = {3: "pinned", 11: "pinned", 13: "managed"}
"""The DLPack device types that tell more than the device does."""


def pointer_info(array_or_address: Any) -> PointerInfo:
    """The kind of memory, its device, and the base and size of the whole allocation where they are known.

    It takes an array of hal-core, NumPy or DLPack, or an integer. Only an integer may start a GPU's runtime.
    """
    given = array_or_address
    if isinstance(given, np.ndarray):
        return _of_numpy(given)
    array = mirrored.readable(given.detach() if getattr(given, "requires_grad", False) else given)
    if isinstance(array, Array):
        info = _of_array(array)
        foreign = not isinstance(given, Array) and hasattr(given, "__dlpack_device__")
        kind = _DLPACK_KINDS.get(int(given.__dlpack_device__()[0])) if foreign else None
        return dataclasses.replace(info, kind=kind or info.kind)
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"pointer_info takes an array or an integer address, not a {type(given).__name__}")
    address = operator.index(given)
    if not 0 <= address < 1 << 64:
        raise ValueError(f"an address is from 0 to 2**64 - 1, not {address}")
    return locate(address, start=True) or PointerInfo("host", selection.device("cpu"))


def _of_numpy(array: HostArray) -> PointerInfo:
    cpu = selection.device("cpu")
    if found := locate(array.ctypes.data if array.size else 0, start=False):
        return dataclasses.replace(found, device=cpu)
    while isinstance(array.base, np.ndarray):
        array = array.base
    return (
        PointerInfo("host", cpu, array.ctypes.data, array.nbytes) if array.flags.owndata else PointerInfo("host", cpu)
    )


def _of_array(array: Array) -> PointerInfo:
    buffer, device = array._live(), array.device
    handle, found = buffer.handle, None
    if buffer.foreign and device._host:
        if isinstance(buffer.owner, np.ndarray):
            return dataclasses.replace(_of_numpy(buffer.owner), device=device)
        found = locate(handle, start=False)
    elif handle and isinstance(handle, int):
        transport = provider(device)
        with contextlib.suppress(DeviceUnavailableError):  # The array itself tells most of it.
            found = transport.locate(handle)
    if found and buffer.foreign:
        return dataclasses.replace(found, device=device)
    plain: Literal["host", "device"] = "host" if device._host else "device"
    kind = buffer.kind if buffer.kind == "pinned" or buffer.kind == "managed" else plain
    if found and found.base is not None:
        return PointerInfo(kind, device, found.base, found.size)
    if not buffer.size:
        return PointerInfo(kind, device)
    return PointerInfo(
        kind, device, handle if device._host or device.supports(capabilities.NATIVE) else None, buffer.size
    )
