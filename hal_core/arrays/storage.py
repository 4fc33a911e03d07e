"""Where an array's memory comes from: the pool, or a NumPy array that is borrowed."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import array as arrays
from hal_core.arrays import foreign, layout
from hal_core.arrays.hosting import address
from hal_core.arrays.layout import Shape
from hal_core.dtypes import DType, HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.runtime.pool import block_size


@functools.lru_cache(maxsize=4096)
def dense_block(shape: Shape, itemsize: int) -> tuple[Shape, int]:
    """The strides of a dense array, and the size of its block."""
    layout.extents(shape, "a shape")
    if math.prod(extent or 1 for extent in shape) > layout.MAX_SIZE:
        raise OutOfMemoryError(f"an array of shape {shape} is past the limit of 2**53 elements")
    return layout.dense_strides(shape, itemsize), block_size(math.prod(shape) * itemsize)


def allocate(shape: Shape, dtype: DType, device: Device) -> arrays.Array:
    """A new dense array."""
    strides, size = dense_block(shape, dtype.itemsize)
    return arrays.Array(device._pool.take(size, "device", device._queue()), dtype, shape, strides)


def host_array(obj: Any, dtype: DType | None = None) -> HostArray:
    """Host data as a NumPy array of a supported dtype. An existing array is neither cast nor copied."""
    if type(obj) is np.ndarray and obj.dtype in dtypes.resolved:
        return obj
    if hasattr(obj, "mask") and isinstance(obj, np.ma.MaskedArray):
        raise TypeError("a masked array cannot live on a device: pass its .filled(), and its mask as another array")
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], arrays.Array):
        obj = [item.numpy() if isinstance(item, arrays.Array) else item for item in obj]
    result = np.asarray(obj, None if isinstance(obj, np.ndarray | np.generic) else dtype)
    if dtype is not None and result.dtype.char in "gG":  # No device has long doubles, but they can be cast.
        result = result.astype(np.complex128 if result.dtype.kind == "c" else np.float64)
    dtypes.resolve(result.dtype)
    return result


def adopted(obj: Any) -> Any:
    """Another library's array as one of ours on the same memory. NumPy's, and other things, stay as they are."""
    return foreign.take(obj) if foreign.is_foreign(obj) else obj


def borrowable(host: HostArray) -> bool:
    """Whether a device could use the array in place: native byte order, and whole, aligned elements."""
    itemsize = host.itemsize
    return host.dtype.isnative and host.flags.aligned and not any(stride % itemsize for stride in host.strides)


def borrow(host: HostArray, device: Device) -> arrays.Array:
    """A borrowable NumPy array as an array of a host-memory device."""
    buffer = Buffer(device, address(host), 0, "device", device._queue(), host)
    return arrays.Array(buffer, dtypes.resolve(host.dtype), host.shape, host.strides, 0, None, host.flags.writeable)


class Borrower(dict[tuple[int, Shape, Shape], Any]):
    """By address, shape and strides: a NumPy array of `like`'s dtype as an array, if it has `like`'s kernel type.

    Such an array does not keep its memory alive, so it serves only for a call that ends before its caller returns.
    """

    def __init__(self, like: arrays.Array) -> None:
        self.kind = like._classify()

    def __missing__(self, key: tuple[int, Shape, Shape]) -> arrays.Array | None:
        (start, shape, strides), kind = key, self.kind
        buffer = Buffer(kind.device, start, 0, "device", kind.device._queue(), True)
        array = arrays.Array(buffer, kind.dtype, shape, strides, 0, None, kind.writable)
        whole = not start % kind.dtype.alignment and not any(stride % kind.dtype.itemsize for stride in strides)
        if len(self) >= 256:
            self.clear()
        self[key] = found = array if whole and array._classify() is kind else None
        return found


def overlap(a: arrays.Array, b: arrays.Array, exact: bool) -> bool:
    """Whether two arrays of one device share a byte. Unless `exact`, a hard case counts as sharing."""
    first, second = a._buffer, b._buffer
    by_address = first.foreign or second.foreign
    if first is not second and not by_address:
        return False
    a_low, a_high = layout.span(a._shape, a._strides, a._dtype.itemsize)
    b_low, b_high = layout.span(b._shape, b._strides, b._dtype.itemsize)
    distance = b._offset - a._offset + (second.handle - first.handle if by_address else 0)
    if a_high <= distance + b_low or distance + b_high <= a_low or 0 in a._shape or 0 in b._shape:
        return False
    views = [array._exported(None, None if by_address else 4096) for array in (a, b)]
    try:
        return bool(np.shares_memory(views[0], views[1], -1 if exact else 1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
