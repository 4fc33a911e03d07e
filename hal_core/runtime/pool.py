"""The stream-ordered memory pool, and the buffers that arrays hold.

A freed block waits in the pool with the queue that used it last. That queue may reuse it at once; any other is first
ordered behind it. Buffers come back from finalisers, at any point in any thread, so the pool takes no lock and
relies on single list operations being atomic.
"""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hal_core.errors import OutOfMemoryError
from hal_core.plugin.providers import Handle, Kind
from hal_core.runtime.chunks import Chunks
from hal_core.runtime.lockfree import consume
from hal_core.runtime.queues import Loan, Queue

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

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


class Keeper:
    """Keeps memory of ours for buffers that do not own it. Each adds its last queue to `queues` when it is freed."""

    __slots__ = ("queues",)
    queues: set[Queue]


class Holding(Keeper):
    """A pool block that several buffers, or other libraries, keep alive. It goes back behind each of `queues`.

    One that is not `reusable` was used on a stream that we cannot follow, and goes to the driver, which waits.
    """

    __slots__ = ("handle", "kind", "pool", "reusable", "size")

    def __init__(self, pool: Pool, handle: Handle, size: int, kind: Kind) -> None:
        self.pool, self.handle, self.size, self.kind = pool, handle, size, kind
        self.queues = set()
        self.reusable = kind != "shared"

    def __del__(self) -> None:
        self.pool.in_use -= self.size
        self.pool.put_back(self.handle, self.size, self.kind, self.queues, self.reusable)


class Buffer:
    """One allocation, or one array's part of a `Holding`.

    `queue` used it last, and is None once it is freed. `writer`'s faults may spoil it. `pool` is set while this object
    must give the memory back; otherwise `keeper` keeps the memory alive.
    A `foreign` buffer is another library's memory, so it may overlap any other.
    """

    __slots__ = ("device", "foreign", "handle", "keeper", "kind", "pool", "queue", "size", "writer")

    def __init__(
        self, device: Device, handle: Handle, size: int, kind: Kind, queue: Queue, pool: Pool | None, keeper: Any = None
    ) -> None:
        self.device = device
        self.handle = handle
        self.size = size
        self.kind = kind
        self.queue: Queue | None = queue
        self.writer: Sequence[Queue] = ()
        self.pool = pool
        self.keeper = keeper
        self.foreign = keeper is not None and not isinstance(keeper, Keeper)

    def lend(self) -> object:
        """An object that keeps this memory valid for another library, even past `free`."""
        with self.device._lock:
            if self.pool and self.queue:
                self.keeper = Holding(self.pool, self.handle, self.size, self.kind)
                self.pool = None
            return self.keeper

    def free(self) -> None:
        # No call separates the reads from the writes, so two threads cannot both see the pool.
        pool, queue, keeper = self.pool, self.queue, self.keeper
        self.pool = self.queue = self.keeper = None
        if pool is None or queue is None:
            if keeper is not None and queue:
                if not self.foreign:
                    keeper.queues.add(queue)
                elif queue is not queue.queues.only:
                    queue.queues.hold(keeper if isinstance(keeper, Loan) else Loan(keeper, None), queue)
            return
        pool.in_use -= self.size
        if self.kind == "shared":
            return pool.put_back(self.handle, self.size, self.kind, {queue}, reusable=False)
        pool.cached += self.size
        pool.blocks[self.size, self.kind].append((self.handle, queue))

    __del__ = free


class Pool:
    """The cached blocks of one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.blocks: defaultdict[tuple[int, Kind], list[tuple[Handle, Queue]]] = defaultdict(list)
        self.unsettled: list[tuple[Handle, int, Kind, set[Queue]]] = []
        """Blocks that several queues used last. A finaliser cannot order those, so the next allocation does."""
        self.spent: list[tuple[Handle, Kind, set[Queue]]] = []
        """Blocks that are never reused. A finaliser cannot wait for their queues, so the next allocation does."""
        self.reclaimers: list[Callable[[], None]] = []
        """Called before memory is released, to give back what has been kept for others who are done with it."""
        self.staging = Chunks(device)
        self.in_use = self.cached = self.peak = 0
        self.on_reuse = device.origin.on_reuse

    def take(self, size: int, kind: Kind, queue: Queue) -> Buffer:
        """A buffer of exactly `size` bytes, which `block_size` has rounded, ready for use on `queue`."""
        if not size:
            return Buffer(self.device, 0, 0, kind, queue, None)
        blocks = self.blocks[size, kind]
        try:
            handle, last = blocks.pop()
        except IndexError:
            if self.unsettled:
                self._settle(queue)
                return self.take(size, kind, queue)
            handle = self._allocate(size, kind)
        else:
            if last is not queue:
                handle = self._take_across(blocks, handle, last, queue)
            self.cached -= size
            if self.on_reuse:
                self.on_reuse(handle, queue.handle)
        self.in_use += size
        if self.in_use > self.peak:
            self.peak = self.in_use
        return Buffer(self.device, handle, size, kind, queue, self)

    def _take_across(self, blocks: list[tuple[Handle, Queue]], handle: Handle, last: Queue, queue: Queue) -> Handle:
        """Prefer a block that needs no wait to the one in hand, which another queue used last."""
        passed: list[tuple[Handle, Queue]] = []
        try:
            while last is not queue and not last.closed and len(passed) < 8:
                try:
                    block = blocks.pop()
                except IndexError:
                    break
                passed.append((handle, last))
                handle, last = block
            if last is not queue:
                queue.follow(last)
        except BaseException:
            passed.append((handle, last))
            raise
        finally:
            blocks.extend(reversed(passed))
        return handle

    def _allocate(self, size: int, kind: Kind) -> Handle:
        memory = self.device._memory
        if self.cached > max(self.peak, _ALWAYS_KEPT):
            self._release_cached()
        self._release_spent()
        try:
            return memory.allocate(size, kind)
        except OutOfMemoryError:
            gc.collect()
            self.trim()
        try:
            return memory.allocate(size, kind)
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"{self.device} has no room for {size:,} bytes of {kind} memory: arrays hold {self.in_use:,} "
                f"of its {self.device.info.memory:,} bytes. Free some, or work in smaller pieces"
            ) from None

    def put_back(self, handle: Handle, size: int, kind: Kind, queues: set[Queue], reusable: bool) -> None:
        """Take a block that `queues` may still be working on. Finalisers call this."""
        if reusable:
            self.cached += size
            if len(queues) == 1:
                self.blocks[size, kind].append((handle, next(iter(queues))))
            else:
                self.unsettled.append((handle, size, kind, queues))
        elif self.device._queues.only:
            self.device._memory.free(handle, kind)
        else:
            self.spent.append((handle, kind, queues))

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
        self.cached -= cached

    def _release_spent(self) -> None:
        for reclaim in self.reclaimers:
            reclaim()
        consume(self.spent, lambda block: self._release(*block))

    def _release_cached(self) -> None:
        consume(self.unsettled, lambda block: self._release(block[0], block[2], block[3], block[1]))
        for (size, kind), blocks in list(self.blocks.items()):
            consume(blocks, lambda block: self._release(block[0], kind, {block[1]}, size))  # noqa: B023

    def trim(self) -> None:
        """Release every block that no array holds."""
        self._release_cached()
        self._release_spent()
        self.staging.trim()

    def stats(self) -> MemoryStats:
        return MemoryStats(self.in_use, self.cached, self.peak)
