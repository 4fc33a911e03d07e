"""Copies and fills between any two places and layouts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import array as arrays
from hal_core.arrays import layout, mirrored, staging, storage
from hal_core.dtypes import DType, HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.plugin.transport import Transport
from hal_core.runtime import recording
from hal_core.runtime.device import Device

_RELAYED = 64 << 20
"""The most host memory that a copy between two devices with no link takes."""


def copy(dst: arrays.Array | mirrored.Mirrored | HostArray, src: Any) -> None:
    """Copy between arrays of equal shape, on any devices or the host, casting as NumPy's assignment does.

    They may overlap. A host array may be changed as soon as this returns.
    """
    dst, src = storage.adopted(dst), storage.adopted(src)
    if isinstance(src, mirrored.Mirrored):
        src = src.read() if isinstance(dst, np.ndarray) else mirrored.readable(src)
    if isinstance(dst, mirrored.Mirrored):
        with mirrored.Lease([(dst, True)]):
            return copy(dst._array(), src)
    if isinstance(dst, np.ndarray):
        dst = storage.host_array(dst)
    elif not isinstance(dst, arrays.Array):
        raise TypeError(f"the destination of a copy must be a hal.Array or a NumPy array, not {type(dst).__name__}")
    _require_writable(dst)
    if isinstance(src, arrays.Array):
        src._live()
    else:
        src = storage.host_array(src, dst.dtype)
    if dst.shape != src.shape:
        raise ValueError(f"cannot copy an array of shape {src.shape} into one of shape {dst.shape}")
    if isinstance(dst, np.ndarray) or isinstance(src, np.ndarray) or dst.device is not src.device:
        recording.refuse("a transfer from or to the host or another device")
    if 0 in dst.shape:
        if isinstance(dst, np.ndarray) and isinstance(src, arrays.Array):
            src.device._queue().synchronize()
    elif isinstance(dst, np.ndarray):
        if isinstance(src, np.ndarray):
            dtypes.assign(dst, src)
        else:
            download(dst, src)
    elif isinstance(src, np.ndarray):
        upload(dst, src)
    elif dst.device is src.device:
        within(dst, src)
    else:
        _across(dst, src)


def assign(dst: arrays.Array, value: Any) -> None:
    """`dst[...] = value`, which broadcasts."""
    value = mirrored.readable(value)
    if isinstance(value, arrays.Array):
        layout.broadcast(value.shape, value.strides, dst.shape)
        small = value if value.size == dst.size else value.to(dst.device)
    else:
        _require_writable(dst)
        host = storage.host_array(value, dst.dtype)
        layout.broadcast(host.shape, host.strides, dst.shape)
        if host.size == 1:
            return fill(dst, host.reshape(()))
        if host.size == dst.size:
            return copy(dst, host.reshape(dst.shape))
        small = duplicate(host, dst.dtype, dst.device)
    copy(dst, small._view(dst.shape, layout.broadcast(small.shape, small.strides, dst.shape)))


def fill(dst: arrays.Array, value: Any) -> None:
    """Set every element of `dst` to one number."""
    _require_writable(dst)
    host = value.numpy() if isinstance(value, arrays.Array) else storage.host_array(value, dst.dtype)
    if host.ndim or value is None or isinstance(value, str | bytes):
        raise TypeError(f"an array is filled with one number, not {value!r}")
    if 0 in dst.shape:
        return
    number = dtypes.convert(host, dst.dtype)[()]
    if recorded := recording.current():
        return recorded.add(dst.device, (dst._buffer,), functools.partial(fill, dst, number))
    dst, _ = _simplest(dst, dst)
    if not dst.device._queue().run((dst._buffer,), dst.device._memory.fill, dst, number, derived=()):
        from hal_core.portable import copies

        copies.fill(dst, number)


def duplicate(src: arrays.Array | HostArray, dtype: DType, device: Device) -> arrays.Array:
    """A new dense array with the values of `src`."""
    if isinstance(src, arrays.Array):
        src._live()
    result = storage.allocate(src.shape, dtype, device)
    try:
        copy(result, src)
    except BaseException:
        result.free()
        raise
    return result


def _require_writable(dst: arrays.Array | HostArray) -> None:
    if isinstance(dst, arrays.Array):
        dst._live()
    if not (dst.flags.writeable if isinstance(dst, np.ndarray) else dst._writable):
        raise ValueError("the destination array is read-only")


def _simplest(dst: arrays.Array, src: arrays.Array) -> tuple[arrays.Array, arrays.Array]:
    """The same pairs of elements, with at least one axis but as few as can be, in `dst`'s memory order."""
    order = sorted(range(dst.ndim), key=lambda axis: -abs(dst._strides[axis]))
    shape, dst_strides, src_strides = (tuple(t[k] for k in order) for t in (dst._shape, dst._strides, src._strides))
    shape, (dst_strides, src_strides) = layout.merge(shape, dst_strides, src_strides)
    shape = shape or (1,)
    return dst._view(shape, dst_strides or (dst.itemsize,)), src._view(shape, src_strides or (src.itemsize,))


def within(dst: arrays.Array, src: arrays.Array) -> None:
    """`copy` on one device, with its checks done."""
    device = dst.device
    if recorded := recording.current():
        return recorded.add(device, (dst._buffer, src._buffer), functools.partial(within, dst, src))
    if storage.overlap(dst, src, exact=False):
        src = duplicate(src, src.dtype, device)
    queue, memory, buffers = device._queue(), device._memory, (dst._buffer, src._buffer)
    if not (dst.contiguous and src.contiguous and dst.ndim == 1):
        dst, src = _simplest(dst, src)
    if dst._dtype is src._dtype and dst.contiguous and src.contiguous:
        if queue.run(
            buffers, memory.copy, dst.handle, dst._offset, src.handle, src._offset, dst.nbytes, derived=buffers[:1]
        ):
            return
    if not queue.run(buffers, memory.assign, dst, src, derived=buffers[:1]):
        from hal_core.portable import copies

        copies.assign(dst, src)


def _across(dst: arrays.Array, src: arrays.Array) -> None:
    transport = dst.device._transport
    if transport and transport.reaches(src.device) and _direct(transport, dst, src):
        return
    if dst.device._host:
        download(visible(dst), src)
    elif src.device._host:
        upload(dst, visible(src))
    elif src.nbytes <= _RELAYED:
        upload(dst, src.numpy())
    else:
        _in_halves(_across, dst, src)


def _direct(transport: Transport, dst: arrays.Array, src: arrays.Array) -> bool:
    """Copy over a link, which takes only dense arrays of one dtype. Each device sees to its own side's layout."""
    try:
        src = src if src.contiguous else duplicate(src, src.dtype, src.device)
        fits = dst.dtype is src.dtype and dst.contiguous
        landing = dst if fits else storage.allocate(src.shape, src.dtype, dst.device)
    except OutOfMemoryError:
        return False
    source, queue = src.device._queue(), dst.device._queue()
    source.adopt(src._buffer)
    source.synchronize()
    try:
        done: bool = queue.run((landing._buffer,), transport.copy_from_peer, landing, src)
    finally:
        queue.drain()  # The source's streams do not know of this read.
    if done and not fits:
        within(dst, landing)
    return done


def visible(array: arrays.Array) -> HostArray:
    """A NumPy view of a host-memory array, once its work is done."""
    queue = array.device._queue()
    queue.adopt(array._buffer)
    queue.synchronize()
    return array._exported(array)


def _in_halves(transfer: Callable[[Any, Any], None], dst: Any, src: Any) -> None:
    axis = next(axis for axis, extent in enumerate(dst.shape) if extent > 1)
    for half in (slice(dst.shape[axis] // 2), slice(dst.shape[axis] // 2, None)):
        key = (*[slice(None)] * axis, half)
        transfer(dst[key], src[key])


def _made_dense(transfer: Callable[[Any, Any], None], dst: Any, src: Any, whole: Callable[[], None]) -> None:
    """Transfer a strided array through a dense copy on the device, or in halves if there is no room for one."""
    try:
        return whole()
    except OutOfMemoryError:
        if dst.nbytes < 1 << 16:
            raise
    _in_halves(transfer, dst, src)


def _runs(array: arrays.Array, host: HostArray) -> list[staging.Run]:
    return staging.cut(array.handle, array._offset, host, array._dtype, staging.run_size(array.device, array.nbytes))


def upload(dst: arrays.Array, src: HostArray) -> None:
    """`copy` from the host, with its checks done."""
    device = dst.device
    direct = dst.contiguous and src.dtype == dst._dtype and src.flags.c_contiguous
    if device._host and (not direct or np.may_share_memory(dst._exported(None), src)):
        dtypes.assign(visible(dst), src)
    elif not dst.contiguous:
        _made_dense(upload, dst, src, lambda: within(dst, duplicate(src, dst._dtype, device)))
    elif dst.nbytes < staging.WORTHWHILE:
        data = staging.as_bytes(dtypes.convert(src, dst._dtype))
        device._queue().run((dst._buffer,), device._memory.upload, dst.handle, dst._offset, data, derived=())
    else:
        device._queue().run((dst._buffer,), staging.upload, device, _runs(dst, src), derived=())


def download(dst: HostArray, src: arrays.Array) -> None:
    """`copy` to the host, with its checks done."""
    device = src.device
    direct = dst.dtype == src._dtype and dst.flags.c_contiguous
    if device._host and (not direct or not src.contiguous or np.may_share_memory(dst, src._exported(None))):
        return dtypes.assign(dst, visible(src))
    if not src.contiguous:
        return _made_dense(download, dst, src, lambda: download(dst, duplicate(src, src._dtype, device)))
    queue, landing = device._queue(), dst
    if src.nbytes < staging.WORTHWHILE:
        landing = dst if direct else np.empty(src._shape, src._dtype)
        data = staging.as_bytes(landing)
        queue.run((src._buffer,), device._memory.download, data, src.handle, src._offset, derived=())
    else:
        queue.run((src._buffer,), staging.download, device, _runs(src, dst), derived=())
    queue.report()
    if landing is not dst:
        dtypes.assign(dst, landing)
