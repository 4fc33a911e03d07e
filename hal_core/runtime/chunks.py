"""The pinned host memory through which a device's large transfers pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hal_core.dtypes import HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle
from hal_core.runtime.lockfree import consume, take

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

SIZE = 4 << 20
MOST = 16


class Chunks:
    """At most `MOST` chunks, each pinned when it is first needed. Like the pool, it takes no lock."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.idle: list[tuple[Handle, HostArray]] = []
        self.permits = [True] * MOST if capabilities.PINNED in device.info.capabilities else []
        """One for each chunk that may still be pinned."""

    def pin(self) -> tuple[Handle, HostArray] | None:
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

    def _unpin(self, chunk: tuple[Handle, HostArray]) -> None:
        self.device._memory.free(chunk[0], "pinned")
        self.permits.append(True)

    def trim(self) -> None:
        consume(self.idle, self._unpin)


class Supply:
    """The chunks that one transfer uses. They are idle again when the block ends."""

    def __init__(self, chunks: Chunks) -> None:
        self.chunks = chunks
        self.held: dict[int, tuple[Handle, HostArray]] = {}

    def pinned(self) -> HostArray | None:
        """`SIZE` pinned bytes, or None if there are none to be had."""
        if chunk := take(self.chunks.idle) or self.chunks.pin():
            self.held[id(chunk[1])] = chunk
        return chunk and chunk[1]

    def give(self, view: HostArray) -> None:
        """Be done with some memory, which may have come from `pinned`."""
        if chunk := self.held.pop(id(view), None):
            self.chunks.idle.append(chunk)

    def __enter__(self) -> Supply:
        return self

    def __exit__(self, *exception: object) -> None:
        self.chunks.idle.extend(self.held.values())
