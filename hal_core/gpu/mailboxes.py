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
from hal_core.runtime.interrupts import uninterrupted


@dataclass
class Mailbox:
    """Where the kernels of one stream report. `flag` is pinned host memory, so looking at it costs no transfer."""

    report: int = 0
    flag: int = 0
    log: int = 0
    ready: bool = False
    holders: weakref.WeakSet[MutableMapping[int, Any]] = field(default_factory=weakref.WeakSet)
    """Tables that keep these addresses under the stream's handle. They lose that entry when the mailbox closes."""


class Mailboxes:
    """Those of one device, by stream."""

    def __init__(self, context: Context) -> None:
        self.context, self.driver = context, context.driver
        self.logs = threading.RLock()
        self.lock = threading.RLock()
        self.numbers: dict[tuple[str, Sequence[Site]], int] = {}
        self.boxes: dict[int, Mailbox] = {}

    def number(self, name: str, sites: Sequence[Site]) -> int:
        """What a kernel signs its reports with."""
        with self.lock:
            return self.numbers.setdefault((name, sites), len(self.numbers) + 1)

    def open(self, stream: int, prints: bool) -> Mailbox:
        """The stream's mailbox."""
        mailbox = self.boxes.get(stream)
        return mailbox if mailbox and mailbox.ready and (mailbox.log or not prints) else self._make(stream, prints)

    @uninterrupted
    def _make(self, stream: int, prints: bool) -> Mailbox:
        """After a failed allocation, the next call makes what is still missing."""
        call, driver = self.context.call, self.driver
        with self.lock:
            mailbox = self.boxes.setdefault(stream, Mailbox())
            mailbox.report = mailbox.report or call(driver.allocate, 8 * report.REPORT_WORDS, "device")
            if not mailbox.flag:
                call(driver.zero, mailbox.report, 8 * report.REPORT_WORDS, stream)
                mailbox.flag = call(driver.allocate, 64, "pinned")
                ctypes.c_uint32.from_address(mailbox.flag).value = 0
            if prints and not mailbox.log:
                mailbox.log = call(driver.allocate, 8 * report.LOG_WORDS, "device")
            mailbox.ready = True
        return mailbox

    def printing(self, launch: Callable[..., None]) -> Callable[..., None]:
        """A launch that prints must not come between the reading of a log and its emptying."""

        def locked(*arguments: Any) -> None:
            with self.logs:
                launch(*arguments)

        return locked

    def check(self, stream: int) -> None:
        """Print what the stream's kernels printed, and raise their fault."""
        if mailbox := self.boxes.get(stream):
            self._deliver(mailbox, stream)

    def _deliver(self, mailbox: Mailbox, stream: int) -> None:
        """Another thread may be launching meanwhile, so only what was seen to be set is cleared."""
        if not mailbox.flag or not (flag := ctypes.c_uint32.from_address(mailbox.flag)).value:
            return
        call, driver = self.context.call, self.driver
        with self.logs:
            flag.value = 0
            try:
                words = self._read(mailbox.report, report.REPORT_WORDS, stream)
                length = min(int(words[report.CURSOR]), report.LOG_WORDS)
                log = self._read(mailbox.log, length, stream) if length else None
            except BaseException:
                flag.value = 1
                raise
            first = report.FAULTED if words[report.FAULTED] else report.CURSOR
            call(driver.zero, mailbox.report + 8 * first, 8 * (report.WORDS - first), stream)
            call(driver.synchronize_stream, stream)  # The report may be freed next.
        kernels = list(self.numbers)
        report.deliver(words, log, lambda number: kernels[number - 1], self.context.name)

    def _read(self, address: int, count: int, stream: int) -> HostArray:
        words = np.empty(count, np.uint64)
        GpuMemory(self.context).download(words.view(np.uint8), address, 0, stream)
        return words

    def close(self, stream: int) -> None:
        """Deliver what is left in the mailbox of a stream that has ended, and free it."""
        with self.lock:
            mailbox = self.boxes.pop(stream, Mailbox())
            for holder in list(mailbox.holders):
                holder.pop(stream, None)
        with contextlib.ExitStack() as releases:
            for address, kind in ((mailbox.report, "device"), (mailbox.log, "device"), (mailbox.flag, "pinned")):
                if address:
                    releases.callback(self.context.call, self.driver.free, address, kind)
            self._deliver(mailbox, 0)
