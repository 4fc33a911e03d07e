"""Simulated device memory: it starts poisoned, and knows which of its bytes have been written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import ForkSafeLock, Kind, Memory, after_fork, assign_host
from hal_cpu.ref.streams import Simulated, Stream
from hal_cpu.segments import Segment

POISON = 0xFF
"""Every byte of unwritten memory: NaN in each float type, and -1 or the greatest value in each integer type."""


class Allocation:
    """The handle of some memory. `written` has a flag for each byte of `data`.

    The pool gives it to one array after another. `issued` counts those as the host sees them, and `generation` as far
    as the streams have run. Memory of kind "shared" keeps `data` and `written` in a `segment` of twice its size.
    """

    def __init__(self, size: int, segment: Segment | None = None) -> None:
        self.size, self.segment = size, segment
        self.data = np.frombuffer(segment, np.uint8, size) if segment else np.full(size, POISON, np.uint8)
        self.written: Any = memoryview(segment)[size:] if segment else bytearray(size)
        self.issued = self.generation = 0
        self.freed = False
        if segment:
            after_fork(self._unshare)

    @staticmethod
    def shared(size: int) -> Allocation:
        allocation = Allocation(size, Segment.create(2 * size))
        allocation.data.fill(POISON)
        return allocation

    def release(self) -> None:
        self.freed, self.data, self.written, self.segment = True, np.empty(0, np.uint8), bytearray(), None

    def reissue(self, stream: Stream) -> None:
        """Poison the memory for its next array, in stream order."""
        self.issued = generation = self.issued + 1

        def poison() -> None:
            self.generation = max(self.generation, generation)
            self.data.fill(POISON)
            np.frombuffer(self.written, np.uint8).fill(0)

        stream.submit(poison)

    def _unshare(self) -> None:
        """Give a forked child its own copy. It inherits the queued work, which must not run twice on one memory."""
        if self.segment:
            self.data, self.written, self.segment = self.data.copy(), bytearray(self.written), None


@dataclass(frozen=True)
class Region:
    """What queued work knows of an array. As on a GPU, it does not keep the array alive."""

    allocation: Allocation
    generation: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def of(array: hal.Array) -> Region:
        allocation = array.handle or Allocation(0)
        offset = array.offset if array.size else 0
        return Region(allocation, allocation.issued, offset, array.shape, array.strides, array.dtype)

    @staticmethod
    def of_bytes(allocation: Allocation, offset: int, size: int) -> Region:
        return Region(allocation, allocation.issued, offset, (size,), (1,), np.dtype(np.uint8))

    @property
    def freed(self) -> bool:
        return self.allocation.freed or self.allocation.generation > self.generation

    def open(self) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """The elements, and their flags, which have one more axis for the bytes of each."""
        if self.freed:
            raise hal.KernelError("use after free: a copy or fill on ref ran after its memory was released")
        data, written = self.allocation.data, self.allocation.written
        return (
            np.ndarray(self.shape, self.dtype, data, self.offset, self.strides),
            np.ndarray((*self.shape, self.dtype.itemsize), np.uint8, written, self.offset, (*self.strides, 1)),
        )

    def write(self, values: NDArray[Any], flags: Any = 1) -> None:
        elements, written = self.open()
        assign_host(elements, values)
        written[...] = flags

    def copy(self, source: Region) -> None:
        """Copy the values and their flags. A copy of unwritten memory is no fault, but is unwritten too."""
        values, flags = source.open()
        self.write(values, flags if source.dtype == self.dtype else flags[..., :1])


class RefMemory(Simulated, Memory):
    def __init__(self, simulation: hal.testing.Simulation, index: int) -> None:
        super().__init__(simulation, index)
        self.used = 0
        self.lock = ForkSafeLock()

    def allocate(self, size: int, kind: Kind) -> Allocation:
        self.attempt("allocate")
        with self.lock:
            if self.used + size > self.simulation.info.memory:
                raise hal.OutOfMemoryError(f"{self.name} has no room for {size:,} bytes")
            try:
                allocation = Allocation.shared(size) if kind == "shared" else Allocation(size)
            except (MemoryError, OSError, OverflowError):
                raise hal.OutOfMemoryError(f"the host has no room to simulate {size:,} bytes") from None
            self.used += size
        return allocation

    def free(self, handle: Allocation, kind: Kind) -> None:
        self.attempt("free")
        with self.lock:
            if handle.freed:
                raise hal.BackendError("free", 1, "the memory has already been freed", self.name)
            handle.release()
            self.used -= handle.size

    def host_view(self, handle: Allocation, size: int) -> NDArray[np.uint8]:
        return handle.data

    def upload(self, dst: Allocation, offset: int, src: NDArray[np.uint8], stream: Stream) -> None:
        self.attempt("upload")
        target, values = Region.of_bytes(dst, offset, src.size), src.copy()
        stream.submit(lambda: target.write(values), held=src.size)

    def download(self, dst: NDArray[np.uint8], src: Allocation, offset: int, stream: Stream) -> None:
        self.attempt("download")
        source = Region.of_bytes(src, offset, dst.size)
        stream.streams.finish(stream.submit(lambda: np.copyto(dst, source.open()[0])))

    def copy(
        self, dst: Allocation, dst_offset: int, src: Allocation, src_offset: int, size: int, stream: Stream
    ) -> bool:
        return self._copy(Region.of_bytes(dst, dst_offset, size), Region.of_bytes(src, src_offset, size), stream)

    def assign(self, dst: hal.Array, src: hal.Array, stream: Stream) -> bool:
        return self._copy(Region.of(dst), Region.of(src), stream)

    def _copy(self, target: Region, source: Region, stream: Stream) -> bool:
        self.attempt("copy")
        stream.submit(lambda: target.copy(source))
        return True

    def fill(self, dst: hal.Array, value: Any, stream: Stream) -> bool:
        self.attempt("fill")
        target = Region.of(dst)
        stream.submit(lambda: target.write(np.array(value)))
        return True
