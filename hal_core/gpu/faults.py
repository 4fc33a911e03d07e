"""The buffers in which a GPU's kernels record faults and prints, and the host's reading of them."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hal_core.compiler import report
from hal_core.compiler.ir import Site
from hal_core.dtypes import HostArray
from hal_core.gpu.providers import Context, GpuMemory
from hal_core.system.interrupts import uninterrupted


@dataclass
class FaultBuffer:
    """Where the kernels of one stream report. `flag` is pinned host memory, so looking at it costs no transfer."""

    report: int = 0
    flag: int = 0
    log: int = 0
    ready: bool = False
    holders: weakref.WeakSet[MutableMapping[int, Any]] = field(default_factory=weakref.WeakSet)
    """Tables that keep these addresses under the stream's handle. They lose that entry when it is closed."""


class FaultBuffers:
    """The fault buffers of one device, by stream."""

    def __init__(self, context: Context) -> None:
        self.context, self.driver = context, context.driver
        self.log_lock = threading.RLock()
        self.lock = threading.RLock()
        self.numbers: dict[tuple[str, Sequence[Site]], int] = {}
        self.buffers: dict[int, FaultBuffer] = {}

    def number(self, name: str, sites: Sequence[Site]) -> int:
        """The number that identifies a kernel in its reports."""
        with self.lock:
            return self.numbers.setdefault((name, sites), len(self.numbers) + 1)

    def open(self, stream: int, prints: bool) -> FaultBuffer:
        """The stream's buffer, made on first use. It has a log if the kernel `prints`."""
        buffer = self.buffers.get(stream)
        if buffer and buffer.ready and (buffer.log or not prints):
            return buffer
        return self.context.with_room(lambda: self._make(stream, prints), "launch a kernel")

    @uninterrupted
    def _make(self, stream: int, prints: bool) -> FaultBuffer:
        """Allocate the parts that are missing. After a failure, the next call carries on."""
        call, driver = self.context.call, self.driver
        with self.lock:
            buffer = self.buffers.setdefault(stream, FaultBuffer())
            buffer.report = buffer.report or call(driver.allocate, 8 * report.REPORT_WORDS, "device")
            if not buffer.flag:
                call(driver.zero, buffer.report, 8 * report.REPORT_WORDS, stream)
                buffer.flag = call(driver.allocate, 64, "pinned")
                ctypes.c_uint32.from_address(buffer.flag).value = 0
            if prints and not buffer.log:
                buffer.log = call(driver.allocate, 8 * report.LOG_WORDS, "device")
            buffer.ready = True
        return buffer

    def printing(self, launch: Callable[..., None]) -> Callable[..., None]:
        """Wrap a launch that prints, so that it cannot come between the reading of a log and its emptying."""

        def locked(*arguments: Any) -> None:
            with self.log_lock:
                launch(*arguments)

        return locked

    def check(self, stream: int) -> None:
        """Print what the stream's kernels printed, and raise their fault."""
        if buffer := self.buffers.get(stream):
            self._deliver(buffer, stream)

    def _deliver(self, buffer: FaultBuffer, stream: int) -> None:
        """Read and report a buffer. Another thread may be launching, so only what was seen to be set is cleared."""
        if not buffer.flag or not (flag := ctypes.c_uint32.from_address(buffer.flag)).value:
            return
        call, driver = self.context.call, self.driver
        with self.log_lock:
            flag.value = 0
            try:
                words = self._read(buffer.report, report.REPORT_WORDS, stream)
                length = min(int(words[report.CURSOR]), report.LOG_WORDS)
                log = self._read(buffer.log, length, stream) if length else None
            except BaseException:
                flag.value = 1
                raise
            first = report.FAULTED if words[report.FAULTED] else report.CURSOR
            call(driver.zero, buffer.report + 8 * first, 8 * (report.WORDS - first), stream)
            call(driver.synchronize_stream, stream)  # The report may be freed next.
        kernels = list(self.numbers)
        report.deliver(words, log, lambda number: kernels[number - 1], self.context.name)

    def _read(self, address: int, count: int, stream: int) -> HostArray:
        words = np.empty(count, np.uint64)
        GpuMemory(self.context).download(words.view(np.uint8), address, 0, stream)
        return words

    def close(self, stream: int) -> None:
        """Deliver what is left in the fault buffer of a stream that has ended, and free it."""
        with self.lock:
            buffer = self.buffers.pop(stream, FaultBuffer())
            for holder in list(buffer.holders):
                holder.pop(stream, None)
        with contextlib.ExitStack() as releases:
            for address, kind in (buffer.report, "device"), (buffer.log, "device"), (buffer.flag, "pinned"):
                if address:
                    releases.callback(self.context.call, self.driver.free, address, kind)
            self._deliver(buffer, 0)
