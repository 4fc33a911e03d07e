"""The buffers that arrays hold, and the keepers that keep their memory valid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hal_core.dtypes import HostArray
from hal_core.plugin.providers import Handle, Kind
from hal_core.runtime.queues import Queue
from hal_core.system.interrupts import Finalizer

if TYPE_CHECKING:
    from hal_core.runtime.device import Device


def opaque(x: object) -> HostArray:
    """Hide `x` from the garbage collector, in a box that ends only with its last reference.

    The collector ends weak references and generators before it runs `__del__` methods, which may still use arrays.
    """
    box = np.empty((), object)
    box[()] = x
    return box


class Keeper:
    """Memory is valid while its keeper lives. It then goes back to its owner, behind the work on `queues`."""

    __slots__ = ("queues",)
    queues: set[Queue]

    def lent_on(self, queue: Queue | None) -> None:
        """Note that another library may still have work on `queue` when it lets go. None is an unknown stream."""
        if queue:
            self.queues.add(queue)


class Loan:
    """Keeps another library's memory alive. It works on the native stream `producer`, which `stream` keeps."""

    def __init__(self, owner: object, producer: int | None = 0) -> None:
        self.owner, self.producer = owner, producer
        self.stream: object = None


class Borrowed(Keeper):
    """Keeps memory that is not ours, on a device with streams."""

    __slots__ = ("finalizer", "owner")

    def __init__(self, owner: object) -> None:
        self.owner, self.queues = owner, set()
        self.finalizer = Finalizer(_return_loan).arm(
            owner if isinstance(owner, Loan) else Loan(owner, None), self.queues
        )


def _return_loan(loan: Loan, queues: set[Queue]) -> None:
    for queue in queues:
        if queue is not queue.queues.only:
            queue.queues.hold(loan, queue)


class Buffer:
    """An array's claim on an allocation, or on a part of one.

    `queue` used it last, and is None once it is freed. `writer`'s faults may spoil it. Whoever holds its `keeper` keeps
    the memory valid, even past `free`. A `foreign` buffer is another library's memory, so it may overlap any other;
    `on_write` tells that library of a write.
    """

    __slots__ = ("device", "foreign", "handle", "keeper", "kind", "on_write", "part", "queue", "size", "writer")

    def __init__(self, device: Device, handle: Handle, size: int, kind: Kind, queue: Queue, keeper: Any) -> None:
        """A part of what a `Keeper` keeps, or the memory of any other object. `Pool.take` makes the whole ones."""
        self.device = device
        self.handle = handle
        self.size = size
        self.kind = kind
        self.queue: Queue | None = queue
        self.writer: Sequence[Queue] = ()
        self.on_write: Callable[[], object] | None = None
        self.part = isinstance(keeper, Keeper)
        self.foreign = keeper is not None and not self.part
        if self.foreign and queue is not device._queues.only:
            keeper = Borrowed(keeper)
        if isinstance(keeper, Keeper):
            keeper.queues.add(queue)
        self.keeper = keeper

    @property
    def owner(self) -> Any:
        """The object that a `foreign` buffer was made with."""
        return self.keeper.owner if isinstance(self.keeper, Borrowed) else self.keeper

    def moved(self, last: Queue, queue: Queue) -> None:
        """Tell the keeper that `queue` has been ordered after `last`. Other parts may still be in use on that one."""
        if isinstance(self.keeper, Keeper):
            queues = self.keeper.queues
            queues.add(queue)
            queues -= {other for other in list(queues) if other.closed} if self.part else {last}
