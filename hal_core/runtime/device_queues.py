"""All the queues of one device: which is current, their creation and release, and the reporting of their faults.

It also delays the return of memory, ours or another library's, until the calls and the work that use it have ended.
"""

from __future__ import annotations

import atexit
import contextlib
import copy
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from hal_core.plugin.providers import Handle, Priority, Streams
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer, Loan
from hal_core.runtime.queues import Marker, Owner, Queue
from hal_core.system.forking import ForkSafeLock
from hal_core.system.interrupts import uninterrupted

if TYPE_CHECKING:
    from hal_core.runtime.device import Device

P = ParamSpec("P")
T = TypeVar("T")


class _SynchronousStreams(Streams):
    """The streams of a device that finishes each operation before it returns. Events are clock readings."""

    def create(self, priority: Priority, default: bool) -> Handle:
        return 0

    def destroy(self, stream: Handle) -> None:
        return

    def synchronize(self, stream: Handle) -> None:
        return

    def record(self, stream: Handle) -> Handle:
        return time.perf_counter()

    def wait(self, stream: Handle, event: Handle) -> None:
        return

    def done(self, event: Handle, block: bool) -> bool:
        return True

    def elapsed(self, start: Handle, end: Handle) -> float:
        return float(end - start)


def _first_fault(sources: list[Queue]) -> Exception | None:
    first, me = None, threading.get_ident()
    for queue in sources:
        queue.collect()
        if queue.fault and me not in queue.reported_to:
            first = first or copy.copy(queue.fault)
            queue.reported_to.add(me)
        if queue.thread in (None, me) or queue.retired:
            queue.fault = None
            queue.reported_to.clear()
    return first


def _locked(method: Callable[Concatenate[Queues, P], T]) -> Callable[Concatenate[Queues, P], T]:
    """Takes the lock outside a method that has loops, since in Python 3.13 Ctrl-C in one may skip a `with`'s exit."""

    @functools.wraps(method)
    def locked(queues: Queues, /, *arguments: P.args, **named: P.kwargs) -> T:
        with queues.lock:
            return method(queues, *arguments, **named)

    return locked


class Queues:
    """All queues of one device."""

    def __init__(self, device: Device, streams: Streams | None) -> None:
        self.device = device
        self.streams = streams or _SynchronousStreams()
        self.lock = ForkSafeLock()
        self.lost: Exception | None = None
        self.entered: ContextVar[tuple[Any, Any] | None] = ContextVar(f"hal_stream_{device}", default=None)
        self.local = threading.local()
        self.open: list[Queue] = []
        self.loans: deque[tuple[object, Queue, Marker | None]] = deque()
        self.null: Queue | None = None
        self.epoch: list[object] = []
        """Held by each call that is using buffers. It keeps the memory that is freed meanwhile, and the next epoch."""
        self.in_transit = Queue(self, None, closed=True)
        """A buffer's queue while `adopt` is moving it."""
        self.only = None if streams else Queue(self, 0)
        """The one queue behind every stream of a synchronous device."""
        self.only_owner = self.only and Owner(self.only)
        self.pid = os.getpid()
        if streams:
            _asynchronous.add(self)

    def live(self) -> bool:
        """Whether a finaliser may call the driver. A child drops its parent's threads before any fork handler runs."""
        return not self.lost and self.pid == os.getpid()

    def usable(self) -> Streams:
        """The provider, unless the device was lost in a fork."""
        if self.lost:
            raise copy.copy(self.lost)
        return self.streams

    def current(self) -> Queue:
        """The queue that takes this thread's or task's work."""
        if self.lost:
            self.usable()
        if self.only:
            return self.only
        entered = self.entered.get()
        owner: Owner = entered[0]._owner if entered else getattr(self.local, "owner", None) or self.default()
        return owner.queue

    def default(self) -> Owner:
        """This thread's default stream."""
        if not hasattr(self.local, "owner"):
            thread = threading.get_ident()
            self.local.owner = self.create("normal", default=True)
            self.local.owner.queue.thread = thread
        owner: Owner = self.local.owner
        return owner

    def create(self, priority: Priority, default: bool = False, native: int | None = None) -> Owner:
        """A new queue, or one around another library's `native` stream."""
        self.usable()
        if self.only_owner and native is None:
            return self.only_owner
        return self._create(priority, default, native)

    @uninterrupted
    def _create(self, priority: Priority, default: bool, native: int | None) -> Owner:
        self.reap()
        handle = self.streams.create(priority, default) if native is None else self.streams.borrow(native)
        queue = Queue(self, handle, borrowed=native is not None)
        with self.lock:
            self.open.append(queue)
        return Owner(queue)

    @_locked
    def reap(self) -> None:
        """Release the retired queues whose work is done. One with a fault is kept until that is reported."""
        for queue in list(self.open):
            if queue.retired and not queue.closed:
                if queue.final is None and not queue.borrowed:  # Recording it failed in the finaliser.
                    self._end(queue)
                if queue.final is None or self.streams.done(queue.final, False):
                    self._close(queue)
        self.open = [queue for queue in self.open if queue.may_fault]

    @uninterrupted
    def _end(self, queue: Queue) -> None:
        queue.final = self.streams.mark(queue.handle)

    def free(self, buffer: Buffer) -> None:
        """Free a buffer. Its memory goes back once the calls that other threads are in have returned."""
        with self.lock:
            keeper, buffer.queue = buffer.keeper, None
            buffer.keeper = buffer.on_write = None
            ended, self.epoch = self.epoch, []
            ended += keeper, self.epoch

    def hold(self, loan: Loan, queue: Queue) -> None:
        """Keep another library's memory from it until the work now on `queue` is done. Finalisers call this.

        That library's later work waits too, so a call on its arrays takes its place among its own operations.
        """
        if not self.live():
            return
        marker = None
        try:
            marker = None if queue.retired else Marker(queue)
            # A default stream, which is one with a thread, is ordered with the null stream already.
            unordered = loan.producer != queue.handle and (loan.producer or not queue.thread)
            if marker and loan.producer is not None and unordered:
                self.streams.wait(self.other(loan.producer).handle, marker.event)
        finally:
            self.loans.append((loan, queue, marker))

    def other(self, native: int) -> Queue:
        """Another library's stream, to order work by. Only that for the null stream, 0, may be kept."""
        if native:
            return Queue(self, self.streams.borrow(native), borrowed=True)
        self.null = self.null or Queue(self, self.streams.borrow(0), borrowed=True)
        return self.null

    @_locked
    def return_loans(self, wait: bool = False) -> None:
        """Let go of the memory in `hold` whose work is done, or with `wait` of all."""
        while self.loans:
            _, queue, marker = self.loans[0]
            if marker is None:
                queue.drain()
            elif not self.streams.done(marker.event, wait):
                return
            self.loans.popleft()
            if marker:
                marker.close()

    @uninterrupted
    def _close(self, queue: Queue) -> None:
        if not queue.borrowed:
            queue.collect()
        queue.closed, queue.unchecked = True, []
        queue.upstream = {other for other in queue.upstream if other.may_fault}
        providers = filter(None, map(self.device._providers.get, ("hal_launcher", "hal_blas")))
        with contextlib.ExitStack() as releases:  # One that fails must not keep the others from running.
            if not queue.borrowed:
                releases.callback(self.streams.destroy, queue.handle)
            if queue.final is not None:
                releases.callback(self.streams.release, queue.final)
            if not any(other.handle == queue.handle and not other.closed for other in self.open):
                for provider in providers:
                    releases.callback(queue.leave, provider)

    def report(self, sources: list[Queue]) -> None:
        """Raise the first fault among `sources`. Later ones may be its consequences, and are dropped with it.

        That of another thread's default stream is also kept for that thread, whose results it has spoilt.
        """
        with self.lock:
            first = _first_fault(sources)
        if self.loans:
            self.return_loans()
        if first:
            raise first

    def synchronize(self) -> None:
        recording.refuse("a wait")
        self.usable()
        sources = [self.only] if self.only else list(self.open)
        checked = [queue.unchecked for queue in sources]
        for queue in sources:
            queue.unchecked = [queue]
            queue.drain()
        self.reap()
        self.report(sources)
        for each in checked:
            each.clear()

    def forked(self, lost: Exception | None) -> None:
        self.lost = lost
        self.epoch = []  # The calls of other threads never end here, and would keep all memory that is freed.
        if lost:
            vars(self.local).clear()  # Generated launchers look for the default stream here.
        self.pid = os.getpid()


_asynchronous: weakref.WeakSet[Queues] = weakref.WeakSet()


@atexit.register
def _report_at_exit() -> None:
    """What kernels printed, and a fault that nobody waited for, must not vanish."""
    for queues in list(_asynchronous):
        if queues.open and queues.live():
            try:
                queues.synchronize()
            except Exception as fault:
                print(f"hal-core: at exit, {type(fault).__name__}: {fault}", file=sys.stderr)
