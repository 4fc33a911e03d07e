"""Where an array's memory comes from: the pool, or a NumPy array that is borrowed."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays.array import Array
from hal_core.caching import BoundedCache
from hal_core.dtypes import DType, HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.host_memory import address, first_element, pointer, unowned
from hal_core.layout import Shape
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.runtime.pool import block_size
from hal_core.runtime.selection import target


@functools.lru_cache(maxsize=4096)
def dense_block(shape: Shape, itemsize: int) -> tuple[Shape, int]:
    """The strides of a dense array, and the size of its block."""
    layout.extents(shape, "a shape")
    if math.prod(extent or 1 for extent in shape) > layout.MAX_SIZE:
        raise OutOfMemoryError(f"an array of shape {shape} is past the limit of 2**53 elements")
    return layout.dense_strides(shape, itemsize), block_size(math.prod(shape) * itemsize)


class Block(NamedTuple):
    """A dense array that has yet to be made. Its strides may order the axes in any way."""

    dtype: DType
    shape: Shape
    strides: Shape
    size: int

    @staticmethod
    def of(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Block:
        """`order` has the axes from the slowest in memory. By default that is C order."""
        order = range(len(shape)) if order is None else order
        strides, size = dense_block(tuple(shape[axis] for axis in order), dtype.itemsize)
        return Block(dtype, shape, tuple(strides[order.index(axis)] for axis in range(len(shape))), size)

    def allocate(self, device: Device) -> Array:
        buffer = device._pool.take(self.size, "device", device._queue())
        return Array(buffer, self.dtype, self.shape, self.strides)


def allocate(shape: Shape, dtype: DType, device: Device) -> Array:
    """A new dense array."""
    strides, size = dense_block(shape, dtype.itemsize)
    return Array(device._pool.take(size, "device", device._queue()), dtype, shape, strides)


def host_array(obj: Any, dtype: DType | None = None) -> HostArray:
    """Host data as a NumPy array of a supported dtype. An existing array is neither cast nor copied."""
    if type(obj) is np.ndarray and obj.dtype in dtypes.resolved:
        return obj
    if hasattr(obj, "mask") and isinstance(obj, np.ma.MaskedArray):
        raise TypeError("a masked array cannot live on a device: pass its .filled(), and its mask as another array")
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], Array):
        obj = [item.numpy() if isinstance(item, Array) else item for item in obj]
    result = np.asarray(obj, None if isinstance(obj, np.ndarray | np.generic) else dtype)
    if dtype is not None and result.dtype.char in "gG":  # No device has long doubles, but they can be cast.
        result = result.astype(np.complex128 if result.dtype.kind == "c" else np.float64)
    dtypes.resolve(result.dtype)
    return result


def borrowable(host: HostArray) -> bool:
    """Whether a device could use the array in place: native byte order, and whole, aligned elements."""
    itemsize = host.itemsize
    return host.dtype.isnative and host.flags.aligned and not any(stride % itemsize for stride in host.strides)


def borrow(host: HostArray, device: Device) -> Array:
    """A borrowable NumPy array as an array of a host-memory device."""
    buffer = Buffer(device, address(host), 0, "device", device._queue(), host)
    return Array(buffer, dtypes.resolve(host.dtype), host.shape, host.strides, 0, None, host.flags.writeable)


_borrowed: BoundedCache[tuple[Any, ...], Array] = BoundedCache(256)


def borrowed(host: Any) -> Array | None:
    """For fast paths: a NumPy array as an array on `cpu`, or None if it is something else or needs a copy.

    The result does not keep its memory alive, so it serves only for a call that ends before its caller returns.
    """
    if type(host) is not np.ndarray:
        return None
    flags = host.flags
    start = pointer(host if flags.c_contiguous else first_element(host))
    if (array := _borrowed.get((start, host.shape, host.strides, host.dtype, flags.writeable))) is not None:
        return array
    if host.dtype not in dtypes.resolved or not borrowable(host):
        return None
    array = borrow(host, target("cpu"))
    array._buffer.keeper = True
    return _borrowed.put((unowned(start), host.shape, host.strides, host.dtype, flags.writeable), array)
