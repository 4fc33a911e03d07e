"""Pickles and deep copies of arrays. Pickles name the functions that end in a version, so those never change.

An array is stored as its own elements and its place in its memory. All arrays of one memory refer to one `_Source`,
which `pickle` and `copy.deepcopy` turn into one `Replica`, and that makes their copies share memory again.
"""

from __future__ import annotations

import copy
import math
import weakref
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, SupportsIndex

import numpy as np

from hal_core import dtypes, host_memory, layout
from hal_core.arrays import copying, staging, storage
from hal_core.arrays.aliasing import View, footprint, locate
from hal_core.arrays.array import Array
from hal_core.arrays.replica import Replica
from hal_core.layout import Shape
from hal_core.runtime.selection import device
from hal_core.system.forking import ForkSafeLock


class _Source:
    """Stands for some memory, for as long as a pickler or a deep copy remembers it."""

    def __init__(self, owner: object, like: Array) -> None:
        self.owner, self.dtype, self.device = owner, like.dtype, like.device
        self.picklers = 0
        self.largest: View | None = None
        """The largest footprint whose values have been stored."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Replica:
        return Replica(self.dtype, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        with _lock:
            self.picklers += 1
        return memory_v2, (self.dtype.name,)


_sources: weakref.WeakValueDictionary[tuple[Any, ...], _Source] = weakref.WeakValueDictionary()
_lock = ForkSafeLock()


class _Part:
    """A non-empty array as a `view` of its `source`. `values` has the elements of its footprint, `own`."""

    def __init__(self, array: Array) -> None:
        owner, offset = _owner(array)
        size = array.itemsize
        with _lock:
            self.source = _sources.setdefault((id(owner), array.dtype, offset % size), _Source(owner, array))
        self.view = View(offset // size, array.shape, tuple(stride // size for stride in array.strides))
        self.own = own = footprint(self.view)
        self.values = array._view(
            own.shape, tuple(s * size for s in own.strides), (own.address - offset // size) * size
        )
        self.writable = array.writable or array.size == math.prod(own.shape)  # A read-only broadcast stays so.


def _owner(array: Array) -> tuple[object, int]:
    """What has an array's memory, and the bytes from its start. A borrowed NumPy view counts from its own base."""
    buffer = array._live()
    root, link = None, buffer.keeper if isinstance(buffer.keeper, np.ndarray) else None
    while link is not None:
        root, link = link if isinstance(link, np.ndarray) else root, getattr(link, "base", None)
    return (buffer, array.offset) if root is None else (root, buffer.handle + array.offset - host_memory.address(root))


@dataclass
class _Values:
    """Is stored as a list with a part's bytes, or with nothing if the same pickle has them already.

    A pickler comes here after the source. So if only one has ever met that, this is the one that stored `largest`.
    """

    part: _Part

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        source, own, values = self.part.source, self.part.own, self.part.values
        largest = source.largest
        if largest and source.picklers == 1 and locate(own, largest):
            return list, ()
        little_endian = values.numpy().astype(values.dtype.newbyteorder("<"), copy=False)
        if not largest or values.size > math.prod(largest.shape):
            source.largest = own
        data = PickleBuffer(staging.as_bytes(little_endian).data) if int(protocol) >= 5 else little_endian.tobytes()
        return list, ([data],)


def reduce(array: Array) -> tuple[Any, ...]:
    """`Array.__reduce__`."""
    array._live()
    if not array.size:
        return array_v1, (array.dtype.name, array.shape, b"")
    part = _Part(array)
    return array_v2, (part.source, part.view[:3], part.own[:3], _Values(part), part.writable)


def deep_copy(array: Array, memo: dict[int, Any]) -> Array:
    """`Array.__deepcopy__`."""
    if not array.size:
        return array.copy()
    part = _Part(array)
    replica: Any = copy.deepcopy(part.source, memo)
    copied: Array = replica.add(part.view, part.own, part.values, part.writable)
    return copied


def memory_v2(dtype: str) -> Replica:
    """What the arrays of one memory and dtype share while a pickle loads."""
    return Replica(dtypes.resolve(dtype), device("cpu"))


def array_v2(
    memory: Replica, view: tuple[int, Shape, Shape], own: tuple[int, Shape, Shape], data: list[bytes], writable: bool
) -> Array:
    """An array in `memory`. `view` is its offset, shape and strides, in elements, and `own` the same for its footprint.

    `data` has the footprint's little-endian values in C order, or is empty if an earlier array brought them.
    """
    values = np.frombuffer(data[0], memory.dtype.newbyteorder("<")).reshape(own[1]) if data else None
    return memory.add(View(*view), View(*own), values, writable)


def array_v1(dtype: str, shape: Shape, data: bytes, strides: Shape | None = None) -> Array:
    """An array from its little-endian values in C order, and the strides in bytes to give them."""
    element = dtypes.resolve(dtype)
    strides = strides or layout.dense_strides(shape, element.itemsize)
    low, high = layout.span(shape, strides, element.itemsize) if 0 not in shape else (0, 0)
    memory = storage.allocate(((high - low) // element.itemsize,), element, device("cpu"))
    array = Array(memory._buffer, element, shape, strides, -low)
    copying.copy(array, np.frombuffer(data, element.newbyteorder("<")).reshape(shape))
    return array


def view_v1(base: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    """A view of an array that was stored whole."""
    return base._view(shape, strides, offset)
