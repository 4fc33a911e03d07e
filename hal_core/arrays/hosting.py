"""Memory that the host can address: NumPy's view of it, and copies within it on several threads."""

from __future__ import annotations

import ctypes
import sys
from typing import TYPE_CHECKING, Any

import _cffi_backend
import numpy as np

from hal_core import dtypes
from hal_core.dtypes import HostArray

if TYPE_CHECKING:
    from hal_core.arrays.array import Array

SHARE, MOST_THREADS = 2 << 20, 12
"""The bytes that it pays to wake another thread for, and the most threads that still copy faster."""

_FIRST = 4096
_EVERYTHING: Any = (ctypes.c_char * (sys.maxsize - _FIRST)).from_address(_FIRST)
"""All addresses as one buffer. NumPy makes an array in a buffer ten times faster than from a description."""


WORD = np.dtype(np.intp).itemsize
DATA_POINTERS: Any = _cffi_backend.FFI().cast("uintptr_t *", object.__basicsize__)
"""At `id(host) // WORD`: a NumPy array's `data` field, which its stable ABI fixes. `host.ctypes` is far slower."""


def address(host: HostArray) -> int:
    """Where a NumPy array's first element is."""
    found: int = DATA_POINTERS[id(host) // WORD]
    return found


def view(array: Array) -> HostArray:
    """An array of a host-memory device as a NumPy array, which neither waits for it nor keeps it alive."""
    if 0 in array._shape:
        return np.empty(array._shape, array._dtype)
    return np.ndarray(
        array._shape, array._dtype, _EVERYTHING, array._buffer.handle + array._offset - _FIRST, array._strides
    )


def threads(size: int, cores: int) -> int:
    """How many threads should share a copy of `size` bytes."""
    return 1 if size < SHARE else min(cores, MOST_THREADS, max(2, size // SHARE))


def assign(dst: HostArray, src: HostArray, cores: int = 1) -> None:
    """NumPy's assignment, overlapping or not and without its warnings. A large one uses up to `cores` threads."""
    if dst.nbytes < SHARE or cores < 2 or np.may_share_memory(dst, src):
        return dtypes.assign(dst, src)
    from hal_core.runtime import crew

    count = threads(dst.nbytes, cores)
    axis = max(range(dst.ndim), key=lambda axis: (dst.shape[axis] >= 4 * count, abs(dst.strides[axis])))
    pieces = [np.array_split(x, count, axis) for x in (dst, np.broadcast_to(src, dst.shape))]
    crew.run(lambda pair: dtypes.assign(*pair), list(zip(*pieces, strict=True)), count)
