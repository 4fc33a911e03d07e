"""The stream-ordered memory pool.

A freed block waits in the pool with the queue that used it last. That queue may reuse it at once; any other is first
ordered behind it. Buffers come back at any point in any thread, so the pool takes no lock and relies on single list
operations being atomic. A block changes hands, and is counted, in lines without a call, where Ctrl-C cannot strike.
"""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hal_core.errors import OutOfMemoryError
from hal_core.plugin.providers import Handle, Kind
from hal_core.runtime.buffers import Buffer, Holding, PromptBuffer, collect, dropped
from hal_core.runtime.chunks import Chunks
from hal_core.runtime.interrupts import uninterrupted
from hal_core.runtime.lockfree import Stack, consume
from hal_core.runtime.queues import Queue

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

_blank = object.__new__

GRAIN = 256
_ALWAYS_KEPT = 256 << 20
"""The pool may cache this much, or as much as arrays have ever held if that is more."""


@dataclass(frozen=True)
class MemoryStats:
    """Bytes, in whole pool blocks."""

    in_use: int
    cached: int
    peak: int


def block_size(size: int) -> int:
    """Round up to one of eight steps in each power of two, which wastes at most an eighth."""
    step = max(GRAIN, 1 << size.bit_length() >> 4)
    return -(-size // step) * step


def _choose(buffer: Buffer, queue: Queue, passed: list[tuple[Handle, Queue]]) -> Queue:
    """Swap the buffer's block for one that needs no wait on `queue`, if there is one. Returns its last queue."""
    last = buffer.queue
    assert last
    while last is not queue and not last.closed and len(passed) < 8:
        try:
            block = buffer.shelf.popped
        except IndexError:
            break
        passed += [(buffer.handle, last)]
        buffer.handle, buffer.queue = _, last = block
    return last


class Pool:
    """The cached blocks of one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.blocks: defaultdict[tuple[int, Kind], Stack[tuple[Handle, Queue]]] = defaultdict(Stack)
        self.unsettled: list[tuple[Handle, int, Kind, set[Queue]]] = []
        """Blocks that several queues used last. A finaliser cannot order those, so the next allocation does."""
        self.spent: list[tuple[Handle, Kind, set[Queue]]] = []
        """Blocks that are never reused. A finaliser cannot wait for their queues, so the next allocation does."""
        self.reclaimers: list[Callable[[], None]] = []
        """Called before memory is released, to give back what has been kept for others who are done with it."""
        self.staging = Chunks(device)
        self.in_use = self.peak = 0
        self.owned = 0
        """The bytes in use, and those cached."""
        self.on_reuse = device.origin.on_reuse

    def take(self, size: int, kind: Kind, queue: Queue) -> Buffer:
        """A buffer of exactly `size` bytes, which `block_size` has rounded, ready for use on `queue`."""
        if dropped:
            collect()
        # `Buffer.__init__`, without the cost of its call. Until it has a queue, it counts as freed.
        buffer = _blank(Buffer)
        buffer.device, buffer.size, buffer.kind = self.device, size, kind
        buffer.pool, buffer.writer, buffer.foreign = self, (), False
        buffer.shelf = shelf = self.blocks[size, kind]
        buffer.queue = buffer.keeper = buffer.on_write = None
        if self.unsettled and not shelf:
            self._settle(queue)
        try:
            if shelf:
                buffer.handle, buffer.queue = shelf.popped
                self.in_use += size
        except IndexError:  # Another thread was quicker.
            pass
        if buffer.queue is None:
            self._supply(buffer, queue)
        elif buffer.queue is not queue or self.on_reuse:
            self._hand_over(buffer, queue)
        if self.in_use > self.peak:
            self.peak = self.in_use
        return buffer

    def _hand_over(self, buffer: Buffer, queue: Queue) -> None:
        """Make a used block ready for `queue`."""
        passed: list[tuple[Handle, Queue]] = []
        try:
            if (last := _choose(buffer, queue, passed)) is not queue:
                queue.follow(last)
                buffer.queue = queue
            if self.on_reuse:
                self.on_reuse(buffer.handle, queue.handle)
        except BaseException:
            buffer.free()
            raise
        finally:
            buffer.shelf += passed[::-1]

    def _supply(self, buffer: Buffer, queue: Queue) -> None:
        """Give a block to a buffer whose shelf is empty."""
        size, kind = buffer.size, buffer.kind
        if not size:
            buffer.handle, buffer.pool, buffer.queue = 0, None, queue
            return
        if kind == "shared":
            buffer.__class__ = PromptBuffer
        if (cached := self.owned - self.in_use) > _ALWAYS_KEPT and cached > self.peak:
            self._release_cached()
        self._release_spent()
        allocate = Pool._allocate if queue is queue.queues.only else _allocate_natively
        try:
            return allocate(self, buffer, queue)
        except OutOfMemoryError:
            gc.collect()
            self.trim()
        try:
            return allocate(self, buffer, queue)
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"{self.device} has no room for {size:,} bytes of {kind} memory: arrays hold {self.in_use:,} "
                f"of its {self.device.info.memory:,} bytes. Free some, or work in smaller pieces"
            ) from None

    def _allocate(self, buffer: Buffer, queue: Queue) -> None:
        buffer.handle, buffer.queue = self.device._memory.allocate(buffer.size, buffer.kind), queue
        self.owned += buffer.size
        self.in_use += buffer.size

    @uninterrupted
    def retire(self, holder: Buffer | Holding, queues: set[Queue]) -> None:
        """Take a block that is not to be reused, and that `queues` may still be working on. Finalisers call this."""
        pool, holder.pool = holder.pool, None
        if pool is None:
            return
        if isinstance(holder, Buffer):
            holder.queue = None
        self.in_use -= holder.size
        self.owned -= holder.size
        if self.device._queues.only:
            self.device._memory.free(holder.handle, holder.kind)
        else:
            self.spent.append((holder.handle, holder.kind, queues))

    def _settle(self, queue: Queue) -> None:
        def order(block: tuple[Handle, int, Kind, set[Queue]]) -> None:
            handle, size, kind, others = block
            for other in others - {queue}:
                queue.follow(other)
            self.blocks[size, kind].append((handle, queue))

        consume(self.unsettled, order)

    def _release(self, handle: Handle, kind: Kind, queues: set[Queue], cached: int = 0) -> None:
        for queue in queues:
            queue.drain()
        self.device._memory.free(handle, kind)
        self.owned -= cached

    def _release_spent(self) -> None:
        for reclaim in self.reclaimers:
            reclaim()
        if self.spent:
            consume(self.spent, lambda block: self._release(*block))

    @uninterrupted
    def _release_cached(self) -> None:
        consume(self.unsettled, lambda block: self._release(block[0], block[2], block[3], block[1]))
        for (size, kind), blocks in list(self.blocks.items()):
            if blocks:
                consume(blocks, lambda block: self._release(block[0], kind, {block[1]}, size))  # noqa: B023

    def trim(self) -> None:
        """Release every block that no array holds."""
        self.device._queues.return_loans(wait=True)
        collect()
        self._release_cached()
        self._release_spent()
        self.staging.trim()

    def stats(self) -> MemoryStats:
        collect()
        return MemoryStats(self.in_use, self.owned - self.in_use, self.peak)


_allocate_natively = uninterrupted(Pool._allocate)
"""A driver takes long to allocate, so that is where Ctrl-C tends to arrive."""
