"""The pinned host memory through which a device's large transfers pass."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from hal_core.dtypes import HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle
from hal_core.runtime.lockfree import consume, take

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

Chunk: TypeAlias = tuple[Handle, HostArray]

SIZE = 4 << 20
MOST = 16


class Chunks:
    """At most `MOST` chunks, each pinned when it is first needed. Like the pool, it takes no lock."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.idle: list[Chunk] = []
        self.permits = [True] * MOST if capabilities.PINNED in device.info.capabilities else []
        """One for each chunk that may still be pinned."""

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[HostArray | None]:
        """`SIZE` pinned bytes, or None if there are none to be had."""
        chunk = take(self.idle) or self._pin()
        try:
            yield chunk and chunk[1]
        finally:
            if chunk:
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
        consume(self.idle, self._unpin)
