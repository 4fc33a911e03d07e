"""The pinned host memory through which a device's large transfers pass."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from hal_core.dtypes import HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle
from hal_core.runtime.interrupts import uninterrupted
from hal_core.runtime.lockfree import Stack, consume, take

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

Chunk: TypeAlias = tuple[Handle, HostArray]

SIZE = 4 << 20
MOST = 16


class Chunks:
    """At most `MOST` chunks, each pinned when it is first needed. Like the pool, it takes no lock."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.idle: Stack[Chunk] = Stack()
        self.abandoned: list[Chunk] = []
        """Those of transfers that were cut short, which the device may still be reading or writing."""
        self.permits = [True] * MOST if capabilities.PINNED in device.info.capabilities else []
        """One for each chunk that may still be pinned."""

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[HostArray | None]:
        """`SIZE` pinned bytes, or None if there are none to be had."""
        if not self.idle and (self.permits or self.abandoned):
            self._restock()
        try:
            chunk = self.idle.popped
        except IndexError:
            chunk = None
        home = self.abandoned
        try:
            yield chunk and chunk[1]
            home = self.idle
        finally:
            if chunk:
                home.append(chunk)

    def _recover(self, chunk: Chunk) -> None:
        for queue in list(self.device._queues.open):
            queue.drain()
        self.idle.append(chunk)

    @uninterrupted
    def _restock(self) -> None:
        consume(self.abandoned, self._recover)
        if not self.idle and (chunk := self._pin()):
            self.idle.append(chunk)

    def _pin(self) -> Chunk | None:
        if not take(self.permits):
            return None
        memory = self.device._memory
        try:
            handle = memory.allocate(SIZE, "pinned")
        except BaseException as error:
            self.permits.append(True)
            if isinstance(error, OutOfMemoryError):
                return None
            raise
        view = memory.host_view(handle, SIZE) if hasattr(memory, "host_view") else None
        if view is not None:
            return handle, view
        self.permits.clear()
        memory.free(handle, "pinned")
        return None

    def _unpin(self, chunk: Chunk) -> None:
        self.device._memory.free(chunk[0], "pinned")
        self.permits.append(True)

    def trim(self) -> None:
        consume(self.abandoned, self._recover)
        consume(self.idle, self._unpin)
