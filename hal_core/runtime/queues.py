"""A `Queue` is a native stream as buffers know it: it orders their uses after other streams, and holds its faults.

Users hold it through an `Owner`. Buffers do not, so a stream ends when its users let go, whatever it last touched.
"""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hal_core.errors import BackendError, DeviceMismatchError
from hal_core.plugin.providers import Handle
from hal_core.runtime import ordering, recording
from hal_core.system.interrupts import Finalizer, uninterrupted

if TYPE_CHECKING:
    from hal_core.runtime.buffers import Buffer
    from hal_core.runtime.device_queues import Queues


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Queue:
    """A native stream. It is `retired` once nobody can add work to it, and `closed` once its `final` event is done."""

    queues: Queues
    handle: Handle
    borrowed: bool = False
    retired: bool = False
    closed: bool = False
    final: Handle | None = None
    thread: int | None = None
    """The thread whose default stream this is."""
    fault: Exception | None = None
    reported_to: set[int] = field(default_factory=set)
    """The other threads in which `fault` has been raised."""
    upstream: set[Queue] = field(default_factory=set)
    """The queues whose results this one has used since its last wait."""
    unchecked: list[Queue] = field(init=False)
    """What buffers keep as their writer. A wait that finds no fault empties it, and starts another."""

    def __post_init__(self) -> None:
        self.unchecked = [self]

    @property
    def may_fault(self) -> bool:
        """Whether it has a fault to report, or could still get one."""
        return bool(self.fault) or not self.closed

    @property
    def gone(self) -> bool:
        """Whether this is a borrowed stream that its owner destroyed before we let go of it."""
        return self.borrowed and self.retired and self.final is None

    def follow(self, other: Queue) -> None:
        """Hold later work here until the work now on `other` is done."""
        if other is self.queues.in_transit:  # A fork cut another thread's `adopt` short, so any queue may be the last.
            for queue in [queue for queue in self.queues.open if queue is not self]:
                self.follow(queue)
        with self.queues.lock:
            if other.final is not None and not other.closed:
                self.queues.streams.wait(self.handle, other.final)
            elif not other.closed and not other.gone:
                self._follow_now(other)

    @uninterrupted
    def _follow_now(self, other: Queue) -> None:
        streams = self.queues.streams
        event = streams.mark(other.handle)
        try:
            streams.wait(self.handle, event)
        finally:
            streams.release(event)

    def depend(self, other: Queue) -> None:
        """Note that results here derive from `other`, so that a wait here reports its faults."""
        with self.queues.lock:
            self.upstream = {queue for queue in (self.upstream | other.upstream | {other}) - {self} if queue.may_fault}

    def adopt(self, buffer: Buffer) -> None:
        """Order this queue after the buffer's last use, and make it the last."""
        if buffer.queue is self:
            return
        with self.queues.lock:
            last = buffer.queue
            if last is None:
                raise ValueError(f"this array on {buffer.device} has been freed")
            if last is self:
                return
            if last.queues is not self.queues:
                raise DeviceMismatchError(f"an array on {buffer.device} cannot be used on {self.queues.device}")
            try:
                buffer.queue = self.queues.in_transit  # Sends every other thread to the lock.
                self.follow(last)
                for writer in tuple(buffer.writer):
                    self.depend(writer)
                buffer.moved(last, self)
                last = self
            finally:
                buffer.queue = last

    def readopt(self, buffer: Buffer) -> None:
        """Order the buffer again, since another thread took or freed it while work on it was being queued here."""
        with self.queues.lock:
            if buffer.queue is not None:
                return self.adopt(buffer)
        self.drain()

    run = ordering.run

    def drain(self) -> None:
        """Wait for the work now queued, leaving its faults to be reported later."""
        queues = self.queues
        if self is queues.only:
            return
        if (
            self.thread == threading.get_ident()
            and (owner := getattr(queues.local, "owner", None))
            and owner.queue is self
        ):
            return queues.streams.synchronize(self.handle)  # Nobody else can end it, so it needs no event.
        with queues.lock:
            if self.closed or self.gone:
                return
            if self.final is not None:
                queues.streams.done(self.final, True)
                return
            marker = Marker(self)
        with contextlib.closing(marker):
            queues.streams.done(marker.event, True)

    def synchronize(self) -> None:
        """Wait for a queue that the caller owns, and report its faults."""
        recording.refuse("a wait or a host transfer")
        self.queues.usable().synchronize(self.handle)
        self.report()

    def report(self) -> None:
        """After a wait: raise the first fault of this queue or of one that it depends on."""
        with self.queues.lock:
            sources = [*self.upstream, self]
            self.upstream = set()
            checked, self.unchecked = self.unchecked, [self]
        self.queues.report(sources)
        checked.clear()

    def leave(self, provider: Any) -> None:
        """Have a provider forget this stream, and keep any fault that it still held."""
        try:
            provider.forget(self.handle)
        except BackendError:
            raise
        except Exception as fault:
            self.fault = self.fault or fault

    def collect(self) -> None:
        """Fetch the output and the fault of finished kernels."""
        launcher = self.queues.device._providers.get("hal_launcher")
        if self.borrowed and self.retired:  # Its owner may have destroyed it, so `forget` fetches the rest.
            self.queues.reap()
        elif launcher and not self.closed:
            try:
                launcher.check(self.handle)
            except Exception as fault:
                self.fault = self.fault or fault


class Marker:
    """An event that completes with the work now on a queue. It is released at `close`, or once it is dropped."""

    __slots__ = ("_finalizer", "event")

    @uninterrupted
    def __init__(self, queue: Queue, timed: bool = False) -> None:
        streams = queue.queues.streams
        self.event = streams.record(queue.handle) if timed else streams.mark(queue.handle)
        self._finalizer = Finalizer(_release).arm(queue.queues, self.event)

    def close(self) -> None:
        self._finalizer.run()


def _release(queues: Queues, event: Handle) -> None:
    if queues.live():
        queues.streams.release(event)


class Owner:
    """The right to add work to a queue. Dropping it retires the queue."""

    __slots__ = ("_finalizer", "queue")

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self._finalizer = Finalizer(_retire).arm(queue)


def _retire(queue: Queue) -> None:
    queues = queue.queues
    if queue is not queues.only and queues.live():
        try:
            queue.final = queues.streams.mark(queue.handle)
        finally:
            queue.retired = True
