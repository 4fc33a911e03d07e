"""The stream-ordered memory pool.

A block is in use while its keeper lives, which the pool learns from a weak reference, so dropping an array runs no
Python code. A free block waits with the queues that used it last. Such a queue may reuse it at once; any other is first
ordered behind them. The free lists and the counts only summarise the blocks, and are rebuilt after an interruption.
"""

from __future__ import annotations

import gc
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hal_core.dtypes import HostArray
from hal_core.errors import HalError, OutOfMemoryError
from hal_core.plugin.providers import Handle, Kind
from hal_core.runtime.buffers import Buffer, Keeper, opaque
from hal_core.runtime.chunks import Chunks
from hal_core.runtime.queues import Queue
from hal_core.system.forking import ForkSafeLock, after_fork
from hal_core.system.interrupts import Finalizer, uninterrupted

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

_blank = object.__new__
_new_token = opaque(None).view
"""Makes an object whose weak references outlast the garbage collector's calls of `__del__`."""

GRAIN = 256
_MIN_CACHE = 256 << 20
"""The pool may cache this much, or as much as arrays have ever held if that is more."""

_CANDIDATES = 9
"""How many free blocks are looked at for one that needs no wait."""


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


@dataclass(eq=False, slots=True)
class _Block:
    """An allocation. It joins `free_list` when its `lease` ends."""

    pool: Pool
    handle: Handle
    size: int
    kind: Kind
    queues: set[Queue]
    free_list: list[_Block]
    lease: _Lease | None = None


class _BlockKeeper(Keeper):
    __slots__ = ("block", "finalizer", "token")
    block: _Block
    token: HostArray
    """What the lease refers to."""
    finalizer: HostArray
    """Releases shared host memory at once. It is `opaque`, so that it runs only after the last use."""

    def lent_on(self, queue: Queue | None) -> None:
        super().lent_on(queue)
        if queue is None:  # Only the driver can wait for a stream that may be gone.
            self.block.free_list = self.block.pool.unreusable


class _Lease(weakref.ref[HostArray]):
    """A weak reference to a keeper's token, which joins `Pool.ended` when the keeper has gone."""

    __slots__ = ("block",)
    block: _Block


def _pick_block(free: list[_Block], queue: Queue) -> _Block:
    """Take a recent block that needs no wait on `queue`, or else the oldest of those looked at."""
    for place in range(-1, -1 - min(len(free), _CANDIDATES), -1):
        if all(other is queue or other.closed for other in free[place].queues):
            break
    return free.pop(place)


class Pool:
    """The blocks of one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.lock = ForkSafeLock()
        self.blocks: dict[_Block, None] = {}
        self.free: defaultdict[tuple[int, Kind], list[_Block]] = defaultdict(list)
        self.unreusable: list[_Block] = []
        """Free blocks that are never reused."""
        self.ended: list[_Lease] = []
        self.end = self.ended.append
        self.stale = False
        """Whether an update of the free lists and counts may have been cut short."""
        self.reclaimers: list[Callable[[], None]] = []
        """Called before memory is released, to give back what has been kept for others who are done with it."""
        self.staging = Chunks(device)
        self.in_use = self.peak = 0
        self.owned = 0
        """The bytes of all blocks."""
        self.on_reuse = device.origin.on_reuse
        after_fork(self._forked)

    def _forked(self) -> None:
        self.stale = True

    def take(self, size: int, kind: Kind, queue: Queue) -> Buffer:
        """A buffer of exactly `size` bytes, which `block_size` has rounded, ready for use on `queue`."""
        keeper = _BlockKeeper()
        keeper.token = _new_token()
        with self.lock:
            try:
                self._collect()
                if free := self.free[size, kind]:
                    ready = queue in (last := free[-1].queues) and len(last) == 1
                    keeper.block = block = free.pop() if ready else _pick_block(free, queue)
                    lease = _Lease(keeper.token, self.end)
                    lease.block, block.lease = block, lease
                    self.in_use += size
                else:
                    block = None
            except BaseException:
                self.stale = True
                del keeper  # A traceback must not keep the block.
                raise
        try:
            if block is None:
                block = self._new_block(keeper, size, kind, queue)
            elif not ready or self.on_reuse:
                self._prepare_reuse(block, queue)
        except BaseException:
            del keeper
            raise
        if self.in_use > self.peak:
            self.peak = self.in_use
        keeper.queues = block.queues
        buffer = _blank(Buffer)  # `Buffer.__init__`, without the cost of its call.
        buffer.device, buffer.handle, buffer.size = self.device, block.handle, size
        buffer.kind, buffer.queue, buffer.keeper = kind, queue, keeper
        buffer.writer, buffer.on_write = (), None
        buffer.foreign = buffer.part = False
        return buffer

    def _collect(self) -> None:
        """Free the blocks whose keepers have gone. The caller holds the lock, and sets `stale` if this fails."""
        if self.stale:
            self._rebuild()
        while self.ended:
            lease = self.ended.pop()
            if (block := lease.block).lease is lease:
                block.lease = None
                block.free_list.append(block)
                self.in_use -= block.size

    def _rebuild(self) -> None:
        for free in (self.unreusable, *self.free.values()):
            free.clear()
        self.in_use = self.owned = 0
        for block in list(self.blocks):
            self.owned += block.size
            if block.lease is not None and block.lease() is not None:
                self.in_use += block.size
            else:
                block.lease = None
                block.free_list.append(block)
        self.stale = False

    def _update(self) -> None:
        with self.lock:
            try:
                self._collect()
            except BaseException:
                self.stale = True
                raise

    def _prepare_reuse(self, block: _Block, queue: Queue) -> None:
        """Make a used block ready for `queue`."""
        others = block.queues - {queue}
        for other in others:
            queue.follow(other)
        block.queues.add(queue)
        block.queues -= others
        if self.on_reuse:
            self.on_reuse(block.handle, queue.handle)

    def _new_block(self, keeper: _BlockKeeper, size: int, kind: Kind, queue: Queue) -> _Block:
        """A new block from the driver."""
        keeper.block = block = _Block(self, 0, size, kind, {queue}, self.free[size, kind])
        if not size:
            return block
        self._release_unreusable()
        if (cached := self.owned - self.in_use) > _MIN_CACHE and cached > self.peak:
            self._release_cached()
        lease = _Lease(keeper.token, self.end)
        lease.block = block
        if kind == "shared":  # Another process may be waiting for its end.
            block.free_list = self.unreusable
            if queue is queue.queues.only:
                keeper.finalizer = opaque(Finalizer(self._release_now).arm(lease))
        del keeper
        try:
            return self._allocate(lease)
        except OutOfMemoryError:
            gc.collect()
            self.trim()
        try:
            return self._allocate(lease)
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"{self.device} has no room for {size:,} bytes of {kind} memory: arrays hold {self.in_use:,} "
                f"of its {self.device.info.memory:,} bytes. Free some, or work in smaller pieces"
            ) from None

    @uninterrupted
    def _allocate(self, lease: _Lease) -> _Block:
        block = lease.block
        block.handle = self.device._memory.allocate(block.size, block.kind)
        with self.lock:
            block.lease = lease
            self.blocks[block] = None
            self.owned += block.size
            self.in_use += block.size
        return block

    @uninterrupted
    def _release(self, free: list[_Block]) -> None:
        """Give a free list's blocks to the driver. One that it refuses stays."""
        self._update()
        while block := self._remove(free):
            try:
                for queue in block.queues:
                    queue.drain()
                self.device._memory.free(block.handle, block.kind)
            except HalError:  # Any other error may come from a signal's handler, after the block has gone.
                with self.lock:
                    self.blocks[block], self.stale = None, True
                raise

    def _remove(self, free: list[_Block]) -> _Block | None:
        with self.lock:
            if not free:
                return None
            block = free.pop()
            del self.blocks[block]
            self.owned -= block.size
            return block

    def _release_now(self, lease: _Lease) -> None:
        self.end(lease)  # The token may outlive the finaliser, as both go with their keeper.
        self._release(self.unreusable)

    def _release_unreusable(self) -> None:
        for reclaim in self.reclaimers:
            reclaim()
        self._update()
        if self.unreusable:
            self._release(self.unreusable)

    def _release_cached(self) -> None:
        for free in list(self.free.values()):
            if free:
                self._release(free)

    def trim(self) -> None:
        """Release every block that no array holds."""
        self.device._queues.return_loans(wait=True)
        self._release_unreusable()
        self._release_cached()
        self.staging.trim()

    def stats(self) -> MemoryStats:
        with self.lock:
            self._update()
            unreusable = sum([block.size for block in self.unreusable])
            return MemoryStats(self.in_use, self.owned - self.in_use - unreusable, self.peak)
