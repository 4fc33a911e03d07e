"""Copies and fills between arrays of ours and of NumPy, in any two places and layouts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core import dtypes, host_memory, layout
from hal_core.arrays import aliasing, staging, storage
from hal_core.arrays.array import Array
from hal_core.arrays.operations import OPERATIONS
from hal_core.dtypes import DType, HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.plugin.providers import Handle
from hal_core.plugin.transport import Transport
from hal_core.runtime import recording
from hal_core.runtime.device import Device

NUMBERS = (int, float, bool, complex)
_MAX_RELAY = 64 << 20
"""The most host memory that a copy between two devices with no link takes."""


def copy(dst: Array | HostArray, src: Array | HostArray) -> None:
    """Copy and cast between arrays of equal shape, which may overlap."""
    require_writable(dst)
    if isinstance(src, Array):
        src._live()
    if dst.shape != src.shape:
        raise ValueError(f"cannot copy an array of shape {src.shape} into one of shape {dst.shape}")
    route(dst, src)


def route(dst: Array | HostArray, src: Array | HostArray) -> None:
    """`copy` with its checks done."""
    if isinstance(dst, Array) and isinstance(src, Array) and dst._buffer.device is src._buffer.device:
        return None if 0 in dst._shape else within(dst, src)
    if recording.ACTIVE:
        recording.refuse("a transfer from or to the host or another device")
    if 0 in dst.shape:
        if isinstance(dst, np.ndarray) and isinstance(src, Array):
            src.device._queue().synchronize()
    elif isinstance(dst, np.ndarray):
        if isinstance(src, np.ndarray):
            dtypes.assign(dst, src)
        else:
            download(dst, src)
    elif isinstance(src, np.ndarray):
        upload(dst, src)
    else:
        _between_devices(dst, src)


def assign(dst: Array, value: Any) -> None:
    """`dst[...] = value`, which broadcasts, for an array of ours or host data."""
    if type(value) in NUMBERS:
        return fill(dst, value)
    if isinstance(value, Array):
        layout.broadcast(value._shape, value._strides, dst._shape)
        small = value if value.device is dst.device or value.size == dst.size else value.to(dst.device)
    else:
        require_writable(dst)
        host = storage.host_array(value, dst.dtype)
        layout.broadcast(host.shape, host.strides, dst.shape)
        if host.size == 1:
            return fill(dst, host.reshape(()))
        if host.size == dst.size:
            return copy(dst, host.reshape(dst.shape))
        small = duplicate(host, dst.dtype, dst.device)
    copy(dst, small._view(dst._shape, layout.broadcast(small._shape, small._strides, dst._shape)))


def _element(value: Any, dtype: DType) -> Any:
    host = value.numpy() if isinstance(value, Array) else storage.host_array(value, dtype)
    if host.ndim or value is None or isinstance(value, str | bytes):
        raise TypeError(f"an array is filled with one number, not {value!r}")
    return dtypes.convert(host, dtype)[()]


_cached_element = functools.lru_cache(maxsize=256, typed=True)(_element)


def fill(dst: Array, value: Any) -> None:
    """Set every element of `dst` to one number."""
    require_writable(dst)
    cacheable = type(value) is int or (type(value) is float and value)  # 0.0 equals -0.0.
    number = (_cached_element if cacheable else _element)(value, dst._dtype)
    if 0 in dst._shape:
        return
    buffer, size = dst._buffer, dst._dtype.itemsize
    device = buffer.device
    if recording.ACTIVE and (recorded := recording.current()):
        return recorded.add(device, (), (buffer,), functools.partial(fill, dst, number))
    shape, strides, _ = layout.simplest(dst._shape, dst._strides, dst._strides, size, size)
    dst = _with_layout(dst, shape, strides)
    if not device._queue().run((), (buffer,), device._memory.fill, dst, number, computes=False):
        OPERATIONS["fill_by_kernel"](dst, number)


def duplicate(src: Array | HostArray, dtype: DType, device: Device) -> Array:
    """A new dense array with the values of `src`."""
    if isinstance(src, Array):
        src._live()
    result = storage.allocate(src.shape, dtype, device)
    try:
        route(result, src)
    except BaseException:
        result.free()
        raise
    return result


def require_writable(dst: Array | HostArray) -> None:
    if not (dst.flags.writeable if isinstance(dst, np.ndarray) else dst._live() and dst._writable):
        raise ValueError("the destination array is read-only")


def _with_layout(array: Array, shape: layout.Shape, strides: layout.Shape) -> Array:
    return array if shape == array._shape and strides == array._strides else array._view(shape, strides)


def within(dst: Array, src: Array) -> None:
    """`route` on one device."""
    target, source = dst._buffer, src._buffer
    device, size = target.device, dst._dtype.itemsize
    if recording.ACTIVE and (recorded := recording.current()):
        return recorded.add(device, (source,), (target,), functools.partial(within, dst, src))
    if (target is source or target.foreign or source.foreign) and aliasing.overlap(dst, src, exact=False):
        src = duplicate(src, src.dtype, device)
        source = src._buffer
    queue, memory = device._queue(), device._memory
    shape, dst_strides, src_strides = layout.simplest(dst._shape, dst._strides, src._strides, size, src._dtype.itemsize)
    if dst._dtype is src._dtype and dst_strides == src_strides == (size,):
        places = target.handle, dst._offset, source.handle, src._offset, shape[0] * size
        if queue.run((source,), (target,), memory.copy, *places):
            return
    dst, src = _with_layout(dst, shape, dst_strides), _with_layout(src, shape, src_strides)
    if not queue.run((source,), (target,), memory.assign, dst, src):
        OPERATIONS["copy_by_kernel"](dst, src)


def _between_devices(dst: Array, src: Array) -> None:
    transport = dst.device._transport
    if transport and transport.reaches(src.device) and _peer_copy(transport, dst, src):
        return
    if dst.device._host:
        download(visible(dst, written=True), src)
    elif src.device._host:
        upload(dst, visible(src))
    elif src.nbytes <= _MAX_RELAY:
        upload(dst, src.numpy())
    else:
        _in_halves(_between_devices, dst, src)


def _peer_copy(transport: Transport, dst: Array, src: Array) -> bool:
    """Copy over a link, which takes only dense arrays of one dtype. Each device sees to its own side's layout."""
    try:
        src = src if src.contiguous else duplicate(src, src.dtype, src.device)
        fits = dst.dtype is src.dtype and dst.contiguous
        landing = dst if fits else storage.allocate(src.shape, src.dtype, dst.device)
    except OutOfMemoryError:
        return False
    source, queue = src.device._queue(), dst.device._queue()

    def pull(stream: Handle) -> Any:
        source.synchronize()
        try:
            return queue.run((), (landing._buffer,), transport.copy_from_peer, landing, src)
        finally:
            queue.drain()  # The source's streams do not know of this read.

    done: bool = source.run((src._buffer,), (), pull)
    if done and not fits:
        within(dst, landing)
    return done


def visible(array: Array, written: bool = False) -> HostArray:
    """A NumPy view of a host-memory array, once its work is done. It stays valid if the array is freed."""
    queue, buffers, keeper = array.device._queue(), (array._buffer,), array._buffer.keeper
    queue.run(buffers, buffers if written else (), lambda stream: queue.synchronize(), computes=False)
    return array._exported((array, keeper))


def _in_halves(transfer: Callable[[Any, Any], None], dst: Any, src: Any) -> None:
    axis = next(axis for axis, extent in enumerate(dst.shape) if extent > 1)
    for half in (slice(dst.shape[axis] // 2), slice(dst.shape[axis] // 2, None)):
        key = (*[slice(None)] * axis, half)
        transfer(dst[key], src[key])


def _through_dense_copy(transfer: Callable[[Any, Any], None], dst: Any, src: Any, whole: Callable[[], None]) -> None:
    """Transfer a strided array through a dense copy on the device, or in halves if there is no room for one."""
    try:
        return whole()
    except OutOfMemoryError:
        if dst.nbytes < 1 << 16:
            raise
    _in_halves(transfer, dst, src)


def _runs(array: Array, host: HostArray) -> list[staging.Run]:
    return staging.cut(array.handle, array._offset, host, array._dtype, staging.run_size(array.device, array.nbytes))


def upload(dst: Array, src: HostArray) -> None:
    """`route` from the host."""
    buffer, dtype = dst._buffer, dst._dtype
    device, dense = buffer.device, layout.is_dense(dst._shape, dst._strides, dtype.itemsize)
    direct = dense and src.dtype == dtype and src.flags.c_contiguous
    if device._host and (not direct or _overlaps(src, dst)):
        host_memory.assign(visible(dst, written=True), src, device.info.compute_units)
    elif not dense:
        _through_dense_copy(upload, dst, src, lambda: within(dst, duplicate(src, dtype, device)))
    elif src.size * dtype.itemsize < staging.WORTHWHILE:
        data = staging.as_bytes(src if direct else dtypes.convert(src, dtype))
        device._queue().run((), (buffer,), device._memory.upload, buffer.handle, dst._offset, data, computes=False)
    else:
        device._queue().run((), (buffer,), staging.upload, device, _runs(dst, src), computes=False)


def download(dst: HostArray, src: Array) -> None:
    """`route` to the host."""
    buffer, dtype = src._buffer, src._dtype
    device, dense = buffer.device, layout.is_dense(src._shape, src._strides, dtype.itemsize)
    direct = dst.dtype == dtype and dst.flags.c_contiguous
    if device._host and (not direct or not dense or _overlaps(dst, src)):
        return host_memory.assign(dst, visible(src), device.info.compute_units)
    if not dense:
        return _through_dense_copy(download, dst, src, lambda: download(dst, duplicate(src, dtype, device)))
    queue, landing = device._queue(), dst
    if dst.size * dtype.itemsize < staging.WORTHWHILE:
        landing = dst if direct else np.empty(src._shape, dtype)
        data = staging.as_bytes(landing)
        queue.run((buffer,), (), device._memory.download, data, buffer.handle, src._offset)
    else:
        queue.run((buffer,), (), staging.download, device, _runs(src, dst))
    queue.report()
    if landing is not dst:
        dtypes.assign(dst, landing)


def _overlaps(host: HostArray, array: Array) -> bool:
    """Whether two dense arrays of equal size in host memory overlap."""
    start: int = array._buffer.handle + array._offset
    return abs(host_memory.address(host) - start) < host.nbytes
