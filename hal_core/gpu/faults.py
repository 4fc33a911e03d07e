"""The memory where a device's kernels leave their faults and prints, and how the host fetches them."""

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
    """Tables that keep these addresses under the stream's handle. They lose that entry when the fault buffer closes."""


class FaultBuffers:
    """Those of one device, by stream."""

    def __init__(self, context: Context) -> None:
        self.context, self.driver = context, context.driver
        self.logs = threading.RLock()
        self.lock = threading.RLock()
        self.numbers: dict[tuple[str, Sequence[Site]], int] = {}
        self.boxes: dict[int, FaultBuffer] = {}

    def number(self, name: str, sites: Sequence[Site]) -> int:
        """What a kernel signs its reports with."""
        with self.lock:
            return self.numbers.setdefault((name, sites), len(self.numbers) + 1)

    def open(self, stream: int, prints: bool) -> FaultBuffer:
        """The stream's fault_buffer."""
        fault_buffer = self.boxes.get(stream)
        return (
            fault_buffer
            if fault_buffer and fault_buffer.ready and (fault_buffer.log or not prints)
            else self._make(stream, prints)
        )

    @uninterrupted
    def _make(self, stream: int, prints: bool) -> FaultBuffer:
        """After a failed allocation, the next call makes what is still missing."""
        call, driver = self.context.call, self.driver
        with self.lock:
            fault_buffer = self.boxes.setdefault(stream, FaultBuffer())
            fault_buffer.report = fault_buffer.report or call(driver.allocate, 8 * report.REPORT_WORDS, "device")
            if not fault_buffer.flag:
                call(driver.zero, fault_buffer.report, 8 * report.REPORT_WORDS, stream)
                fault_buffer.flag = call(driver.allocate, 64, "pinned")
                ctypes.c_uint32.from_address(fault_buffer.flag).value = 0
            if prints and not fault_buffer.log:
                fault_buffer.log = call(driver.allocate, 8 * report.LOG_WORDS, "device")
            fault_buffer.ready = True
        return fault_buffer

    def printing(self, launch: Callable[..., None]) -> Callable[..., None]:
        """A launch that prints must not come between the reading of a log and its emptying."""

        def locked(*arguments: Any) -> None:
            with self.logs:
                launch(*arguments)

        return locked

    def check(self, stream: int) -> None:
        """Print what the stream's kernels printed, and raise their fault."""
        if fault_buffer := self.boxes.get(stream):
            self._deliver(fault_buffer, stream)

    def _deliver(self, fault_buffer: FaultBuffer, stream: int) -> None:
        """Another thread may be launching meanwhile, so only what was seen to be set is cleared."""
        if not fault_buffer.flag or not (flag := ctypes.c_uint32.from_address(fault_buffer.flag)).value:
            return
        call, driver = self.context.call, self.driver
        with self.logs:
            flag.value = 0
            try:
                words = self._read(fault_buffer.report, report.REPORT_WORDS, stream)
                length = min(int(words[report.CURSOR]), report.LOG_WORDS)
                log = self._read(fault_buffer.log, length, stream) if length else None
            except BaseException:
                flag.value = 1
                raise
            first = report.FAULTED if words[report.FAULTED] else report.CURSOR
            call(driver.zero, fault_buffer.report + 8 * first, 8 * (report.WORDS - first), stream)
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
            fault_buffer = self.boxes.pop(stream, FaultBuffer())
            for holder in list(fault_buffer.holders):
                holder.pop(stream, None)
        with contextlib.ExitStack() as releases:
            for address, kind in (
                (fault_buffer.report, "device"),
                (fault_buffer.log, "device"),
                (fault_buffer.flag, "pinned"),
            ):
                if address:
                    releases.callback(self.context.call, self.driver.free, address, kind)
            self._deliver(fault_buffer, 0)
