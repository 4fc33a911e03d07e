"""The pinned host memory through which a device's large transfers pass."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from hal_core.dtypes import HostArray
from hal_core.errors import HalError, OutOfMemoryError
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle
from hal_core.system.interrupts import move, uninterrupted

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

Chunk: TypeAlias = tuple[Handle, HostArray]

SIZE = 4 << 20
MOST = 16


@uninterrupted
def _consume(chunks: list[Chunk], action: Callable[[Chunk], None]) -> None:
    """Empty a list. A chunk that the device refuses stays in it."""
    while True:
        try:
            chunk = chunks.pop()
        except IndexError:
            return
        try:
            action(chunk)
        except HalError:
            chunks.append(chunk)
            raise


class Chunks:
    """At most `MOST` chunks, each pinned when it is first needed. Single list operations need no lock."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.idle: list[Chunk] = []
        self.abandoned: list[Chunk] = []
        """Those of transfers that were cut short, which the device may still be reading or writing."""
        self.permits = [True] * MOST if capabilities.PINNED in device.info.capabilities else []
        """One for each chunk that may still be pinned."""

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[HostArray | None]:
        """`SIZE` pinned bytes, or None if there are none to be had."""
        if not self.idle and (self.permits or self.abandoned):
            self._restock()
        taken: list[Chunk] = []
        home = self.abandoned
        try:
            with contextlib.suppress(IndexError):
                move(self.idle, taken)
            yield taken[0][1] if taken else None
            home = self.idle
        finally:
            home += taken

    def _recover(self, chunk: Chunk) -> None:
        for queue in list(self.device._queues.open):
            queue.drain()
        self.idle.append(chunk)

    @uninterrupted
    def _restock(self) -> None:
        _consume(self.abandoned, self._recover)
        if not self.idle and (chunk := self._pin()):
            self.idle.append(chunk)

    def _pin(self) -> Chunk | None:
        try:
            self.permits.pop()
        except IndexError:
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
        _consume(self.abandoned, self._recover)
        _consume(self.idle, self._unpin)
