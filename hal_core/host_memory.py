"""Memory that the host can address: NumPy's view of it, and copies within it on several threads."""

from __future__ import annotations

import ctypes
import sys
from typing import TYPE_CHECKING, Any

import _cffi_backend
import numpy as np

from hal_core import dtypes
from hal_core.dtypes import HostArray
from hal_core.system import threads

if TYPE_CHECKING:
    from hal_core.arrays.array import Array

SHARE, MOST_THREADS = 2 << 20, 12
"""The bytes that it pays to wake another thread for, and the most threads that still copy faster."""

_FIRST = 4096
_EVERYTHING: Any = (ctypes.c_char * (sys.maxsize - _FIRST)).from_address(_FIRST)
"""All addresses as one buffer. NumPy makes an array in a buffer ten times faster than from a description."""

_ffi: Any = _cffi_backend.FFI()
_WORD, _BYTES = _ffi.typeof("uintptr_t"), _ffi.typeof("char *")

pointer = _ffi.from_buffer
"""A pointer to a C-contiguous NumPy array, which keeps it alive. Pointers compare and hash by address."""

move = _ffi.memmove
"""`memmove` between pointers and C-contiguous arrays. It holds the GIL."""


def unowned(start: Any) -> Any:
    """An equal pointer that keeps nothing alive."""
    return _ffi.cast(_BYTES, start)


def first_element(host: HostArray) -> HostArray:
    """A view that starts where `host` does, and is contiguous."""
    return host[(slice(1),) * host.ndim]


def address(host: HostArray) -> int:
    """Where a NumPy array's first element is. This is several times faster than `host.ctypes.data`."""
    if not isinstance(host, np.ndarray):
        raise TypeError(f"only a NumPy array has a host address, not {type(host).__name__}")
    return int(_ffi.cast(_WORD, pointer(host if host.flags.c_contiguous else first_element(host))))


def view(array: Array) -> HostArray:
    """An array of a host-memory device as a NumPy array, which neither waits for it nor keeps it alive."""
    try:
        buffer = array._live()
    except AttributeError:
        raise TypeError(f"view_host takes a hal.Array, not {type(array).__name__}") from None
    if not buffer.device._host:
        raise ValueError(f"view_host cannot see an array on {buffer.device}, which has no host memory: download it")
    if 0 in array._shape:
        return np.empty(array._shape, array._dtype)
    host = np.ndarray(array._shape, array._dtype, _EVERYTHING, buffer.handle + array._offset - _FIRST, array._strides)
    if not array._writable:
        host.flags.writeable = False
    return host


def thread_count(size: int, cores: int) -> int:
    """How many threads should share a copy of `size` bytes."""
    return 1 if size < SHARE else min(cores, MOST_THREADS, max(2, size // SHARE))


def assign(dst: HostArray, src: HostArray, cores: int = 1) -> None:
    """NumPy's assignment, overlapping or not and without its warnings. A large one uses up to `cores` threads."""
    if not isinstance(dst, np.ndarray) or not isinstance(src, (np.ndarray, np.generic)):
        raise TypeError(f"assign_host takes two NumPy arrays, not {type(dst).__name__} and {type(src).__name__}")
    if dst.nbytes < SHARE or cores < 2 or np.may_share_memory(dst, src):
        return dtypes.assign(dst, src)
    count = thread_count(dst.nbytes, cores)
    axis = max(range(dst.ndim), key=lambda axis: (dst.shape[axis] >= 4 * count, abs(dst.strides[axis])))
    pieces = [np.array_split(x, count, axis) for x in (dst, np.broadcast_to(src, dst.shape))]
    threads.run(lambda pair: dtypes.assign(*pair), list(zip(*pieces, strict=True)), count)
