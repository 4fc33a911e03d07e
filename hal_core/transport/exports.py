"""The owner's side of sharing: which allocations this process has on offer."""

from __future__ import annotations

import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from hal_core.arrays.array import Array
from hal_core.runtime.addresses import provider
from hal_core.runtime.buffers import Keeper
from hal_core.runtime.queues import Queue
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


_lock = threading.RLock()
_ledger: Ledger | None = None
_arrays: weakref.WeakValueDictionary[Ticket, Array] = weakref.WeakValueDictionary()


def offer(array: Array) -> Source:
    """Put an array's allocation on offer until it is freed, unless it is already."""
    global _ledger
    buffer, transport = array._live(), provider(array.device)
    reclaim()
    with _lock:
        ledger = _ledger = _ledger or Ledger()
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
    if _ledger is None or ticket.token != _ledger.token:
        return None
    array = _arrays.get(ticket)
    if array is None or array._buffer.queue is None:
        raise ticket.freed()
    return array


def reclaim() -> None:
    """Release the memory of freed arrays that the last other process has now closed."""
    if _ledger:
        _ledger.reclaim()


def _in_child() -> None:
    global _lock, _ledger
    inherited, _lock, _ledger = _ledger, threading.RLock(), None
    if inherited:
        os.close(inherited.descriptor)
        inherited.waiting.clear()


os.register_at_fork(after_in_child=_in_child)
