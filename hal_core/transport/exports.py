"""The owner's side of sharing: which allocations this process has on offer."""

from __future__ import annotations

import os
import weakref
from dataclasses import dataclass
from typing import Any

from hal_core.arrays.array import Array
from hal_core.runtime.addresses import provider
from hal_core.runtime.buffers import Keeper
from hal_core.runtime.queues import Queue
from hal_core.system.forking import ForkSafeLock, after_fork
from hal_core.system.interrupts import Finalizer
from hal_core.transport.leases import Ledger, Ticket


@dataclass(frozen=True)
class Source:
    """All that another process needs to open an allocation. `token` is the transport provider's."""

    ticket: Ticket
    token: bytes
    size: int


class _Offer(Keeper):
    """Stands in for a buffer's keeper, whose `queues` it shares, and so ends when the buffer is freed."""

    def __init__(self, ledger: Ledger, source: Source, keeper: Any) -> None:
        self.ledger, self.source, self.keeper = ledger, source, keeper
        self.queues = keeper.queues
        self.finalizer = Finalizer(ledger.withdraw).arm(source.ticket.place, keeper)

    def lent_on(self, queue: Queue | None) -> None:
        self.keeper.lent_on(queue)


class _Owner:
    """This process's ledger, made at its first offer. A forked child starts without one."""

    def __init__(self) -> None:
        self.ledger: Ledger | None = None
        after_fork(self._forked)

    def _forked(self) -> None:
        inherited, self.ledger = self.ledger, None
        if inherited:
            os.close(inherited.descriptor)
            inherited.waiting.clear()


_lock, _owner = ForkSafeLock(), _Owner()
_arrays: weakref.WeakValueDictionary[Ticket, Array] = weakref.WeakValueDictionary()


def offer(array: Array) -> Source:
    """Put an array's allocation on offer until it is freed, unless it is already."""
    buffer, transport = array._live(), provider(array.device)
    reclaim()
    with _lock:
        ledger = _owner.ledger = _owner.ledger or Ledger()
        if reclaim not in (reclaimers := array.device._pool.reclaimers):
            reclaimers.append(reclaim)
        keeper = buffer.keeper
        array._live()
        if not isinstance(keeper, _Offer) or keeper.ledger is not ledger:
            token = transport.export(buffer.handle, buffer.size)
            keeper = _Offer(ledger, Source(ledger.offer(), token, buffer.size), keeper)
            with array.device._queues.lock:  # Against a `free` in another thread.
                array._live().keeper = keeper
        _arrays[keeper.source.ticket] = array if array.base is None else array.base
        return keeper.source


def own(ticket: Ticket) -> Array | None:
    """The array that this process offered with `ticket`, or None if the ticket is another's."""
    if _owner.ledger is None or ticket.token != _owner.ledger.token:
        return None
    array = _arrays.get(ticket)
    if array is None or array._buffer.queue is None:
        raise ticket.freed()
    return array


def reclaim() -> None:
    """Release the memory of freed arrays that the last other process has now closed."""
    if _owner.ledger:
        _owner.ledger.reclaim()
