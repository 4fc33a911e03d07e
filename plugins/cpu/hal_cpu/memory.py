"""Host memory. Handles are addresses, and copies and fills need no C compiler."""

from __future__ import annotations

import ctypes
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import Kind, Memory, assign_host, host_address, view_host

if TYPE_CHECKING:
    from hal_cpu.segments import Segment

_ALIGNMENT = 64
_STAGGER, _STAGGERED_FROM = 17 * _ALIGNMENT, 1 << 20
"""Large blocks would all start at one offset in a page, and equal indices into them would compete in the caches."""

_THREADED_FROM = 2 << 20
"""The size in bytes from which `assign_host` copies on several threads."""

_CAST_BY_KERNEL = 1 << 18
"""The elements from which a kernel is worth building to cast float16. NumPy does that in software."""

EXTENTS: dict[int, tuple[int, Kind, Segment | None]] = {}
"""The size and kind of every live allocation, and the segment of a shared one, by address."""


def _segment(size: int) -> Segment:
    from hal_cpu.segments import Segment

    return Segment.create(size)


def _has_compiler() -> bool:
    from hal_cpu import toolchain

    return toolchain.available() is not None


class HostMemory(Memory):
    def __init__(self, cores: int = 1) -> None:
        self.cores = cores
        self.blocks: dict[int, NDArray[np.uint8]] = {}
        self.staggers = itertools.cycle(range(0, 16 * _STAGGER, _STAGGER))

    def allocate(self, size: int, kind: Kind) -> int:
        skip = next(self.staggers) if size >= _STAGGERED_FROM else 0
        try:
            segment = _segment(size) if kind == "shared" else None
            # NumPy asks the system for huge pages where that pays.
            block = np.frombuffer(segment, np.uint8) if segment else np.empty(skip + size + _ALIGNMENT, np.uint8)[skip:]
        except (MemoryError, OSError, ValueError, OverflowError) as error:
            raise hal.OutOfMemoryError(str(error)) from None
        address = -(-block.ctypes.data // _ALIGNMENT) * _ALIGNMENT
        self.blocks[address] = block
        EXTENTS[address] = size, kind, segment
        return address

    def free(self, handle: int, kind: Kind) -> None:
        del EXTENTS[handle], self.blocks[handle]

    def upload(self, dst: int, offset: int, src: NDArray[np.uint8], stream: int) -> None:
        ctypes.memmove(dst + offset, host_address(src), src.size)

    def download(self, dst: NDArray[np.uint8], src: int, offset: int, stream: int) -> None:
        ctypes.memmove(host_address(dst), src + offset, dst.size)

    def copy(self, dst: int, dst_offset: int, src: int, src_offset: int, size: int, stream: int) -> bool:
        if size >= _THREADED_FROM and self.cores > 1:
            return False
        ctypes.memmove(dst + dst_offset, src + src_offset, size)
        return True

    def assign(self, dst: hal.Array, src: hal.Array, stream: int) -> bool:
        target, source = view_host(dst), view_host(src)
        if target.size >= _CAST_BY_KERNEL and {target.dtype.char, source.dtype.char} == {"e", "f"} and _has_compiler():
            return False
        assign_host(target, source, self.cores)
        return True

    def fill(self, dst: hal.Array, value: Any, stream: int) -> bool:
        if (target := view_host(dst)).nbytes < _THREADED_FROM:
            target.fill(value)
        else:
            assign_host(target, np.asarray(value), self.cores)
        return True
