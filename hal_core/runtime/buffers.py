"""The buffers that arrays hold, and how their memory goes back when they are freed or dropped.

Python ignores Ctrl-C in a finaliser, and leaves its work undone. So a pool's buffer only joins `dropped`, which takes
no Python code, and is freed when a pool is next looked at.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hal_core.plugin.providers import Handle, Kind
from hal_core.runtime.interrupts import resend
from hal_core.runtime.lockfree import Stack
from hal_core.runtime.queues import Loan, Queue

if TYPE_CHECKING:
    from hal_core.runtime.device import Device
    from hal_core.runtime.pool import Pool

dropped: Stack[Buffer | Holding] = Stack()


def collect() -> None:
    """Free what was dropped."""
    while dropped:
        try:
            holder = dropped.popped
        except IndexError:
            return
        try:
            holder.free()
        except BaseException:
            dropped.append(holder)
            raise


def _free_now(holder: Buffer | Holding) -> None:
    """The finaliser of memory that another library or process is waiting for."""
    try:
        holder.free()
    except KeyboardInterrupt:
        holder.free()
        return resend()


class Keeper:
    """Keeps memory of ours for buffers that do not own it. Each adds its last queue to `queues` when it is freed."""

    __slots__ = ("queues",)
    queues: set[Queue]


class Holding(Keeper):
    """A pool block that several buffers, or other libraries, keep alive. It goes back behind each of `queues`.

    One that is not `reusable` was used on a stream that we cannot follow, and goes to the driver, which waits.
    The collector of cycles may drop it before the last of its `users`. It is then `orphaned`, and goes with that one.
    """

    __slots__ = ("handle", "kind", "orphaned", "pool", "reusable", "size", "users")

    def __init__(self, buffer: Buffer) -> None:
        """Take over the block of `buffer`."""
        self.queues = set()
        self.handle, self.size, self.kind = buffer.handle, buffer.size, buffer.kind
        self.reusable = buffer.kind != "shared"
        self.users, self.orphaned = 1 if self.reusable else 0, False
        self.pool, buffer.pool, buffer.keeper = buffer.pool, None, self

    def free(self) -> None:
        pool: Pool | None = getattr(self, "pool", None)  # Ctrl-C may have struck as it was being made.
        if pool is None:
            return
        if self.users:
            self.orphaned = True
            return
        if not self.reusable:
            return pool.retire(self, self.queues)
        queues = [*self.queues]
        alone = len(queues) == 1
        self.pool = None
        pool.in_use -= self.size
        if alone:
            pool.blocks[self.size, self.kind].append((self.handle, queues[0]))
        else:
            pool.unsettled.append((self.handle, self.size, self.kind, self.queues))

    __del__ = dropped.as_finaliser()


class _SharedHolding(Holding):
    __slots__ = ()
    __del__ = _free_now


class Buffer:
    """One allocation, or one array's part of a `Holding`.

    `queue` used it last, and is None once it is freed. `writer`'s faults may spoil it. `pool` is set while this object
    must give the memory back; otherwise `keeper` keeps the memory alive.
    A `foreign` buffer is another library's memory, so it may overlap any other. `on_write` tells it of a write.
    """

    __slots__ = (
        "device",
        "foreign",
        "handle",
        "keeper",
        "kind",
        "on_write",
        "pool",
        "queue",
        "shelf",
        "size",
        "writer",
    )

    shelf: Stack[tuple[Handle, Queue]]
    """Where in `pool` its block goes back to."""

    def __init__(self, device: Device, handle: Handle, size: int, kind: Kind, queue: Queue, keeper: Any) -> None:
        """A buffer that does not own its memory. `Pool.take` makes those that do."""
        held = type(keeper) is Holding
        self.device = device
        self.handle = handle
        self.size = size
        self.kind = kind
        self.queue: Queue | None = queue
        self.writer: Sequence[Queue] = ()
        self.pool: Pool | None = None
        self.keeper = keeper
        self.foreign = False
        self.on_write: Callable[[], object] | None = None
        if held:
            keeper.users += 1
        else:
            self.foreign = keeper is not None and not isinstance(keeper, Keeper)
            idle = keeper is None or (self.foreign and queue is device._queues.only)
            self.__class__ = _Unmanaged if idle else PromptBuffer

    def lend(self) -> object:
        """An object that keeps this memory valid for another library, even past `free`."""
        with self.device._queues.lock:
            if self.pool and self.queue:
                (_SharedHolding if self.kind == "shared" else Holding)(self)
            return self.keeper

    def free(self) -> None:
        try:  # No call separates the reads from the writes, so two threads cannot both see the pool.
            pool, queue, keeper = self.pool, self.queue, self.keeper
        except AttributeError:  # Ctrl-C struck as it was being made.
            return
        if queue is None:
            return
        if pool is None:
            self.queue = self.keeper = self.on_write = None
            if keeper is None:
                return
            if keeper.__class__ is Holding:  # Not `type`, a call at which Ctrl-C could skip the count.
                keeper.users -= 1
                keeper.queues.add(queue)
                if keeper.orphaned:
                    dropped.append(keeper)
            elif not self.foreign:
                keeper.queues.add(queue)
            elif queue is not queue.queues.only:
                queue.queues.hold(keeper if isinstance(keeper, Loan) else Loan(keeper, None), queue)
        elif self.kind == "shared":
            pool.retire(self, {queue})
        else:
            self.pool = self.queue = None
            pool.in_use -= self.size
            self.shelf.append((self.handle, queue))

    __del__ = dropped.as_finaliser()


class PromptBuffer(Buffer):
    """It is freed as soon as it is dropped."""

    __slots__ = ()
    __del__ = _free_now


class _Unmanaged(Buffer):
    """It has nothing to do at its end but let go of its keeper."""

    __slots__ = ()
    __del__ = staticmethod(int)
