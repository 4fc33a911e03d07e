"""`hal.capture`: work that is recorded once and replayed cheaply."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator

from hal_core.errors import HalError
from hal_core.plugin.providers import Handle, Launch
from hal_core.runtime import recording
from hal_core.runtime.queues import Queue
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.system.interrupts import uninterrupted


class Graph:
    """Recorded launches and device copies. It keeps their arrays alive."""

    def __init__(self, recorded: recording.Recording) -> None:
        self.device = recorded.device
        self._recorded = recorded
        self._complete = False
        self._calls: weakref.WeakKeyDictionary[Queue, list[Callable[[], object]]] = weakref.WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._recorded.steps)

    def replay(self) -> None:
        """Run the work on the current stream, ordered and checked like a launch."""
        if not self._complete:
            raise HalError("this graph's capture has not ended, or ended with an error: there is nothing to replay")
        recorded = self._recorded
        if outer := recording.current():
            return outer.add(self.device, recorded.reads, recorded.writes, *recorded.steps)
        queue = self.device._queue()
        queue.run(recorded.reads, recorded.writes, self._queue_steps, queue)

    def _queue_steps(self, queue: Queue, stream: Handle) -> None:
        for call in self._calls.get(queue) or self._prepare(queue):
            call()

    @uninterrupted
    def _prepare(self, queue: Queue) -> list[Callable[[], object]]:
        """Each run of launches becomes one native graph, where the launcher has such a thing."""
        calls: list[Callable[[], object]] = []
        for _, group in itertools.groupby(self._recorded.steps, lambda step: isinstance(step, Launch)):
            steps = list(group)
            launches = [step for step in steps if isinstance(step, Launch)]
            if launches and (graph := self.device._launcher.graph(launches, queue.handle)):
                calls.append(graph)
            else:
                calls += [step.bind(queue.handle) if isinstance(step, Launch) else step for step in steps]
        self._calls[queue] = calls
        return calls


@contextlib.contextmanager
def capture(device: DeviceSpec = None) -> Iterator[Graph]:
    """Record this thread's launches, copies and fills on a device, without running them.

    Scalars, views, ranges and globals are frozen as they are now. Waits and host transfers raise `UnsupportedError`.
    """
    recording.refuse("another capture")
    recorded = recording.Recording(target(device))
    graph = Graph(recorded)
    try:
        recording.innermost.set(recorded)
        recording.ACTIVE.append(recorded)
        yield graph
    finally:
        if recorded in recording.ACTIVE:
            recording.ACTIVE.remove(recorded)
        if recording.innermost.get() is recorded:
            recording.innermost.set(None)
    graph._complete = True
