"""Streams and memory on a HIP-like driver."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hal_core.errors import BackendError, OutOfMemoryError
from hal_core.gpu.driver import Driver
from hal_core.host_memory import address
from hal_core.plugin.providers import Kind, Memory, Priority, Streams
from hal_core.runtime import selection

if TYPE_CHECKING:
    from hal_core.arrays.array import Array
    from hal_core.dtypes import HostArray

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """One device of a driver. `alone` says that it is the only one, so no other can be current."""

    driver: Driver
    index: int
    name: str
    alone: bool

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call the driver with this device current, and leave the thread's device as other libraries set it."""
        try:
            previous = self.driver.enter(self.index)
            try:
                return method(*arguments)
            finally:
                if previous is not None:
                    self._leave(previous)
        except BackendError as error:
            raise BackendError(error.call, error.code, error.text, self.name) from None

    def with_room(self, make: Callable[[], T], purpose: str) -> T:
        """Call `make`, which takes device memory. If there is none, empty the pool and try again."""
        try:
            return make()
        except OutOfMemoryError:
            selection.device(self.name).trim()
        try:
            return make()
        except OutOfMemoryError as error:
            raise OutOfMemoryError(f"{self.name} has no room to {purpose} ({error}): free some arrays") from None

    def _leave(self, previous: Any) -> None:
        try:
            self.driver.leave(previous)
        except BackendError as error:  # The work is done. If it seemed to have failed, memory would be freed twice.
            warnings.warn(f"{self.name} is left as this thread's current device: {error}", RuntimeWarning, stacklevel=1)


class GpuStreams(Streams):
    def __init__(self, context: Context) -> None:
        self.call, self.driver, self.with_room = context.call, context.driver, context.with_room

    def create(self, priority: Priority, default: bool) -> int:
        return self.with_room(lambda: self.call(self.driver.create_stream, priority, default), "make a stream")

    def destroy(self, stream: int) -> None:
        self.call(self.driver.destroy_stream, stream)

    def synchronize(self, stream: int) -> None:
        self.call(self.driver.synchronize_stream, stream)

    def record(self, stream: int) -> int:
        return self._record(self.call(self.driver.create_event), stream)

    def mark(self, stream: int) -> int:
        return self._record(self.call(self.driver.create_untimed_event, stream), stream)

    def _record(self, event: int, stream: int) -> int:
        try:
            self.call(self.driver.record_event, event, stream)
        except BaseException:
            self.release(event)
            raise
        return event

    def wait(self, stream: int, event: int) -> None:
        self.call(self.driver.wait_event, stream, event)

    def done(self, event: int, block: bool) -> bool:
        if block:
            self.call(self.driver.synchronize_event, event)
        return block or self.call(self.driver.query_event, event)

    def elapsed(self, start: int, end: int) -> float:
        return self.call(self.driver.elapsed, start, end)

    def release(self, event: int) -> None:
        self.call(self.driver.destroy_event, event)

    def borrow(self, native: int) -> int:
        return native


class GpuMemory(Memory):
    def __init__(self, context: Context) -> None:
        self.call, self.driver = context.call, context.driver

    def allocate(self, size: int, kind: Kind) -> int:
        return self.call(self.driver.allocate, size, kind)

    def free(self, handle: int, kind: Kind) -> None:
        self.call(self.driver.free, handle, kind)

    def host_view(self, handle: int, size: int) -> HostArray:
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(handle))

    def upload(self, dst: int, offset: int, src: HostArray, stream: int) -> None:
        self.call(self._copy_and_wait, dst + offset, address(src), src.size, stream)

    def download(self, dst: HostArray, src: int, offset: int, stream: int) -> None:
        self.call(self._copy_and_wait, address(dst), src + offset, dst.size, stream)

    def _copy_and_wait(self, dst: int, src: int, size: int, stream: int) -> None:
        # An upload waits too: if another library pinned the host array, the driver reads it after the call returns.
        try:
            self.driver.copy(dst, src, size, stream)
            self.driver.synchronize_stream(stream)
        except (KeyboardInterrupt, SystemExit):  # The host array is about to be dropped, with the copy still queued.
            self.driver.synchronize_stream(stream)
            raise

    def copy(self, dst: int, dst_offset: int, src: int, src_offset: int, size: int, stream: int) -> bool:
        self.call(self.driver.copy, dst + dst_offset, src + src_offset, size, stream)
        return True

    def fill(self, dst: Array, value: Any, stream: int) -> bool:
        if not dst.contiguous or any(value.tobytes()):
            return False
        self.call(self.driver.zero, dst.handle + dst.offset, dst.nbytes, stream)
        return True
