"""The opener's side of sharing. Each allocation is mapped once, and has one buffer, so its uses are ordered."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from hal_core.arrays.array import Array
from hal_core.dtypes import DType
from hal_core.plugin.providers import Handle
from hal_core.runtime.addresses import provider
from hal_core.runtime.buffers import Borrowed, Buffer, opaque
from hal_core.runtime.device import Device
from hal_core.system.forking import after_fork
from hal_core.system.interrupts import Finalizer, uninterrupted
from hal_core.transport import leases
from hal_core.transport.exports import Source


@dataclass
class _Mapping:
    """It can outlast its array, for queued work or another library's view, and then be opened again."""

    source: Source
    device: Device
    handle: Handle
    lease: int | None
    uses: int = 0
    array: Callable[[], Array | None] = lambda: None

    def end_lease(self) -> None:
        lease, self.lease = self.lease, None
        if lease is not None:
            os.close(lease)

    def release(self) -> None:
        self.uses -= 1
        if not self.uses and self.lease is not None:
            del _mappings.open[self.source.ticket, self.device]
            try:
                if self.device._queues.live():
                    provider(self.device).close(self.handle)
            finally:
                self.end_lease()


class _Keeper(Borrowed):
    """The keeper of an opened buffer. It has no pool: the mapping is closed behind each of `queues` instead."""

    def __init__(self, mapping: _Mapping) -> None:
        self.mapping = mapping
        mapping.uses += 1
        super().__init__(opaque(Finalizer(_end_use).arm(mapping)))


def _end_use(mapping: _Mapping) -> None:
    _ended.append(mapping)
    _close_ended()


class _Mappings:
    """The open mappings. Their `lock` is not reentrant, so that a finaliser cannot run in the middle of a change."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.open: dict[tuple[leases.Ticket, Device], _Mapping] = {}
        after_fork(self._forked)

    def _forked(self) -> None:
        """A child shares its parent's leases. It gives up those of accelerators' memory, which no fork inherits."""
        self.lock = threading.Lock()
        for key, mapping in list(self.open.items()):
            if not mapping.device._host:
                mapping.end_lease()
                del self.open[key]


_mappings = _Mappings()
_ended: deque[_Mapping] = deque()


def _close_ended() -> None:
    """Release the ended uses, or leave them to whoever holds the lock: a finaliser cannot wait for its own thread."""
    while _ended and _mappings.lock.acquire(blocking=False):
        try:
            if _ended:
                _ended.popleft().release()
        finally:
            _mappings.lock.release()


def _map(source: Source, device: Device) -> _Mapping:
    lease = leases.take(source.ticket)  # Even if it is open already, so that a stale handle always says so.
    key = source.ticket, device
    if key in _mappings.open:
        os.close(lease)
        return _mappings.open[key]
    try:
        handle = provider(device).open(source.token, source.size)
    except BaseException:
        os.close(lease)
        os.close(leases.take(source.ticket))  # If the owner has just died, that is the better error.
        raise
    _mappings.open[key] = _Mapping(source, device, handle, lease)
    return _mappings.open[key]


@uninterrupted
def whole(source: Source, device: Device, dtype: DType) -> Array:
    """Another process's allocation as one read-only vector, to be the base of views."""
    queue = device._queue()
    device._queues.return_loans()
    try:
        with _mappings.lock:
            mapping = _map(source, device)
            array = mapping.array()
            if array is None or array._buffer.queue is None:
                buffer = Buffer(device, mapping.handle, source.size, "shared", queue, _Keeper(mapping))
                array = Array(buffer, dtype, (source.size // dtype.itemsize,), (dtype.itemsize,), 0, None, False)
                mapping.array = weakref.ref(array)
            return array
    finally:
        _close_ended()


def source_of(array: Array) -> Source | None:
    """Where an array came from, if it was opened."""
    keeper = array._live().keeper
    return keeper.mapping.source if isinstance(keeper, _Keeper) else None
