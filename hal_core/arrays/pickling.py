"""The pickled form of arrays. Pickles name the functions here, so each keeps its name and meaning for good.

An array is its little-endian values in C order and the strides to give them. A view is its base and its layout, so
that views pickled together stay views.
"""

from __future__ import annotations

from pickle import PickleBuffer
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import copying, layout, staging, storage
from hal_core.arrays.array import Array
from hal_core.arrays.layout import Shape
from hal_core.runtime.selection import device

_MOST_GAPS = 8
"""A borrowed array that spans more than this many times its own size is stored dense, and its views as copies."""


def _keeps_strides(array: Array) -> bool:
    low, high = layout.span(array.shape, array.strides, array.itemsize)
    return array.size > 0 and high - low <= _MOST_GAPS * array.nbytes + 4096 and array.nbytes <= high - low


def reduce(array: Array, protocol: int) -> tuple[Any, ...]:
    array._live()
    base = array.base
    if base is not None and _keeps_strides(base):
        return view_v1, (base, array.shape, array.strides, array.offset - base.offset)
    strides = array.strides if base is None and _keeps_strides(array) else None
    little_endian = array.numpy().astype(array.dtype.newbyteorder("<"), copy=False)
    data = PickleBuffer(staging.as_bytes(little_endian).data) if protocol >= 5 else little_endian.tobytes()
    return array_v1, (array.dtype.name, array.shape, data, strides)


def array_v1(dtype: str, shape: Shape, data: bytes, strides: Shape | None = None) -> Array:
    element = dtypes.resolve(dtype)
    strides = strides or layout.dense_strides(shape, element.itemsize)
    low, high = layout.span(shape, strides, element.itemsize) if 0 not in shape else (0, 0)
    memory = storage.allocate(((high - low) // element.itemsize,), element, device("cpu"))
    array = Array(memory._buffer, element, shape, strides, -low)
    copying.copy(array, np.frombuffer(data, element.newbyteorder("<")).reshape(shape))
    return array


def view_v1(base: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    return base._view(shape, strides, offset)
