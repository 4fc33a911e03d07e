"""Lends our arrays to other libraries, through DLPack and `__cuda_array_interface__`."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core.arrays import copying, dlpack
from hal_core.arrays.array import Array
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle
from hal_core.runtime import recording
from hal_core.runtime.buffers import Keeper
from hal_core.runtime.device import Device
from hal_core.runtime.selection import target

_HOST, _UNKNOWN = 1, 12
"""DLPack's device types for the CPU, and for a device that it does not know."""
_NO_WAIT = -1


def dlpack_device(device: Device) -> tuple[int, int]:
    return (_HOST, 0) if device._host else (next(iter(device.origin.dlpack_devices), _UNKNOWN), device.index)


def _consumer(device: Device, stream: Any) -> Handle | None:
    """The native stream that a consumer names, or None if it wants no order."""
    null = device.origin.dlpack_null_stream
    if stream is None or stream == _NO_WAIT:
        return 0 if stream is None else None
    if device._host or not isinstance(stream, int) or stream < 0 or (stream <= 2 and stream and not null):
        raise ValueError(f"{stream!r} is not a stream of {device} in DLPack's terms: pass None for the default")
    return 0 if stream == null else stream


def _lend(array: Array, stream: Handle | None) -> object:
    """Order a consumer's stream after the array's work. Returns what keeps the memory valid."""
    recording.refuse("lending an array to another library")
    buffer = array._live()
    queues, keeper = buffer.device._queues, buffer.keeper
    queues.usable()
    if buffer.device._host:
        copying.visible(array)
        return keeper
    if buffer.queue and not buffer.device.supports(capabilities.NATIVE):  # Its streams have no numbers to share.
        buffer.queue.drain()
        stream = None
    if stream is not None and buffer.queue:
        queues.other(stream).follow(buffer.queue)
    # The consumer lets go with work still queued. Only the null stream is sure to exist then.
    if isinstance(keeper, Keeper):
        keeper.lent_on(queues.other(0) if stream == 0 else None)
    return keeper


def _with_positive_strides(array: Array, maybe_pytorch: Callable[[], bool]) -> Array:
    """`array` without needless negative strides. PyTorch aborts the process on one, so it must never be shown any."""
    if min(array.strides, default=0) >= 0:
        return array
    strides = tuple(s if n > 1 and array.size else abs(s) for n, s in zip(array.shape, array.strides, strict=True))
    if min(strides) < 0 and "torch" in sys.modules and maybe_pytorch():
        raise BufferError(
            f"PyTorch cannot take a reversed view, and this array has strides {array.strides}: lend a .copy() of it"
        )
    return array._view(array.shape, strides)


def _asked_by_pytorch() -> bool:
    """Whether PyTorch is on the call stack. Nothing in DLPack says who the consumer is."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == "torch.utils.dlpack" for frame, _ in frames)


def capsule(array: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """`Array.__dlpack__`."""
    home = dlpack_device(array._live().device)
    wanted = home if dl_device is None else tuple(map(int, dl_device))
    if wanted not in (home, (_HOST, 0)) or wanted[0] == _UNKNOWN:
        raise BufferError(f"an array on {array.device} cannot be lent as DLPack device {wanted}: use .to('cpu')")
    if wanted != home and copy is not None and not copy:
        raise BufferError(f"copy=False, but an array on {array.device} needs a copy to be on the host")
    copied = bool(copy) or wanted != home
    device = array.device if wanted == home else target("cpu")
    consumer = _consumer(device, stream)
    array = copying.duplicate(array, array.dtype, device) if copied else array
    array = _with_positive_strides(
        array, lambda: max_version is None or _asked_by_pytorch()
    )  # A bare capsule may go anywhere.
    # NumPy makes the capsule, since a deleter written in Python would crash at exit. It never reads the memory.
    stand_in = np.dtype(np.complex128 if array.itemsize == 16 else f"u{array.itemsize}")
    described = array._exported(_lend(array, consumer)).view(stand_in)
    described.flags.writeable = array.writable
    made = described.__dlpack__(max_version=max_version)
    dlpack.relabel(made, array.dtype, wanted, copied, null=not array.size and not device._host)
    return made


def interface(array: Array) -> dict[str, Any]:
    """`Array.__cuda_array_interface__`, version 3."""
    buffer, backend = array._buffer, array.device.origin
    if not backend.gpu or not backend.dlpack_devices:
        raise AttributeError(f"an array on {buffer.device} has no __cuda_array_interface__")
    if array.dtype.kind == "V":
        raise AttributeError(f"__cuda_array_interface__ has no name for {array.dtype}: use DLPack")
    strides = _with_positive_strides(array, lambda: True).strides  # Consumers read this from C, so they all look alike.
    array._loan = _lend(array, 0)  # The consumer keeps the array, which must keep the memory even if it is freed.
    if not backend.dlpack_null_stream and buffer.queue:  # The protocol has no number for this runtime's null stream.
        buffer.queue.drain()
    return {
        "version": 3,
        "data": (buffer.handle + array.offset if array.size else 0, not array.writable),
        "shape": array.shape,
        "strides": None if array.contiguous else strides,
        "typestr": array.dtype.str,
        "stream": backend.dlpack_null_stream or None,
    }
