"""Streams that run work as late as they may, and in the least helpful order.

Nothing runs until the host waits. Then the stream that it waits for runs, with those that its waits name. Newer or more
urgent work on other streams overtakes it, and older work stays behind, so a missing dependency gives a wrong result.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import hal_core as hal
from hal_core.plugin import ForkSafeLock, Priority, Streams, after_fork, unforked, uninterrupted

if TYPE_CHECKING:
    from hal_core.testing import Simulation

_BACKLOG = 1024
"""The most steps that a stream queues before it runs them."""

_HELD_BYTES = 64 << 20
"""The same for the bytes of host data that its steps keep alive."""

_POLLS = 8
"""How often an event is polled in vain before each poll makes progress."""

_PRIORITIES = {"low": 0, "normal": 1, "high": 2}
_serials = itertools.count()

_execution_lock = ForkSafeLock()
"""Held while work runs: one step runs at a time in the process. Queueing takes no lock, as finalisers do it."""


@dataclass(eq=False)
class Step:
    """One entry of a stream. With no `work` it is an event, or a wait if it comes `after` one.

    Ctrl-C cuts short only a `kernel`, which may never end. Any other work would lose data for no gain.
    """

    stream: Stream
    work: Callable[[], object] | None = None
    after: Step | None = None
    held: int = 0
    kernel: bool = False
    serial: int = field(default_factory=lambda: next(_serials))
    finished: float | None = None
    polls: int = 0

    @property
    def blocker(self) -> Step | None:
        return self.after if self.after and self.after.finished is None else None

    @property
    def rank(self) -> tuple[int, int]:
        return self.stream.priority, self.serial


class Stream:
    """The handle of a stream. `fault` is the first that has not been reported."""

    def __init__(self, streams: LazyStreams, priority: Priority) -> None:
        self.streams = streams
        self.priority = _PRIORITIES[priority]
        self.steps: deque[Step] = deque()
        self.held = 0
        self.fault: Exception | None = None

    def submit(self, work: Callable[[], object], held: int = 0, kernel: bool = False) -> Step:
        """Queue `work`, which keeps `held` bytes of host data alive."""
        step = self.append(Step(self, work, held=held, kernel=kernel))
        if len(self.steps) > _BACKLOG or self.held > _HELD_BYTES:
            self.streams.run_until(step)
        return step

    def append(self, step: Step) -> Step:
        if self not in self.streams.open:
            raise hal.BackendError("submit", 1, "the stream has been destroyed", self.streams.name)
        self.held += step.held
        self.steps.append(step)
        return step

    def run_next(self) -> None:
        step = self.steps[0]
        try:
            if step.work:
                step.work()
        except Exception as fault:
            self.fault = self.fault or fault
        except KeyboardInterrupt:
            self.fault = self.fault or hal.KernelError("work on ref was interrupted, so its outputs are incomplete")
            raise
        finally:
            step.work = step.after = None
            step.finished = time.perf_counter()
            self.held -= step.held
            self.steps.popleft()

    run_next_uninterrupted = uninterrupted(run_next)


class Simulated:
    """A provider of one simulated device."""

    def __init__(self, simulation: Simulation, index: int) -> None:
        self.simulation, self.index, self.name = simulation, index, f"ref:{index}"

    def attempt(self, operation: str) -> None:
        """Count a call, and raise the error that a test has injected for it."""
        self.simulation.attempt(operation, self.index)


class LazyStreams(Simulated, Streams):
    def __init__(self, simulation: Simulation, index: int) -> None:
        super().__init__(simulation, index)
        self.open: set[Stream] = set()
        self.running: tuple[Step, int] | None = None
        """The step that is running, and its thread."""
        after_fork(self._forked)

    def create(self, priority: Priority, default: bool) -> Stream:
        self.attempt("create_stream")
        stream = Stream(self, priority)
        self.open.add(stream)
        return stream

    def destroy(self, stream: Stream) -> None:
        self.attempt("destroy_stream")
        self.open.remove(stream)

    def synchronize(self, stream: Stream) -> None:
        self.done(self.record(stream), True)

    def record(self, stream: Stream) -> Step:
        return stream.append(Step(stream)) if stream.steps else Step(stream, finished=time.perf_counter())

    def wait(self, stream: Stream, event: Step) -> None:
        self.attempt("wait")
        if event.finished is None:
            stream.append(Step(stream, after=event))

    def done(self, event: Step, block: bool) -> bool:
        event.polls += 1
        if block:
            self.attempt("synchronize")
            self.run_until(event)
        elif event.polls > _POLLS:
            self._advance(event)
        return event.finished is not None

    def elapsed(self, start: Step, end: Step) -> float:
        assert start.finished is not None and end.finished is not None
        return end.finished - start.finished

    def finish(self, goal: Step) -> None:
        """Run work that the host waits for. If the wait is given up, it must not write to the host's memory later."""
        try:
            self.run_until(goal)
        finally:
            goal.work = None

    def run_until(self, goal: Step) -> None:
        """Run steps until `goal` has finished."""
        while goal.finished is None:
            self._advance(goal)

    def _next(self, goal: Step) -> Step:
        """The next step that `goal` needs, or one that overtakes it."""
        needed = goal.stream.steps[0]
        while blocker := needed.blocker:
            needed = blocker.stream.steps[0]
        heads = [stream.steps[0] for stream in list(self.open) if stream.steps]
        return max([needed, *(step for step in heads if not step.blocker)], key=lambda step: step.rank)

    def _advance(self, goal: Step) -> None:
        with unforked(), _execution_lock:
            if goal.finished is not None:
                return
            if self.running:
                raise hal.HalError(f"cannot wait for {self.name} from inside one of its kernels")
            chosen = self._next(goal)
            run = Stream.run_next_uninterrupted if chosen.work and not chosen.kernel else Stream.run_next
            self.running = chosen, threading.get_ident()
            try:
                run(chosen.stream)
            finally:
                self.running = None

    def _forked(self) -> None:
        """A step that outlasted the fork's wait is half done in the child, and cannot be carried on."""
        if self.running and self.running[1] != threading.get_ident():
            self.running[0].work, self.running = _cut_short, None


def _cut_short() -> None:
    raise hal.KernelError(
        "another thread was running work on ref when this process forked, so its outputs are incomplete here: "
        "wait for that work before forking"
    )
