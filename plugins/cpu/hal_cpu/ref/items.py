"""Runs the work-items of a launch. An item has a greenlet of its own while it waits at a barrier or on an atomic."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet  # type: ignore[import-untyped, unused-ignore]

import hal_core as hal
from hal_core.plugin.codegen import Program, Site
from hal_cpu.ref.faults import Fault, Race, UnwrittenRead, location

if TYPE_CHECKING:
    from hal_cpu.ref.waits import Visit, Waits

_TIME_SLICE = 256
"""An item lets the others run after this many atomics, since its group may be waiting for another in a loop."""

_POLL_COST = 32
"""How much of the time slice an atomic that changes nothing uses."""


@dataclass(frozen=True, eq=False)
class Barrier:
    """One barrier or group operation in the source. `combine` maps the items' values to their results."""

    site: Site
    combine: Callable[[list[Any]], Sequence[Any]] | None = None


@dataclass(slots=True, eq=False)
class Group:
    """A work-group, past `phase` barriers. The items in `waiting` are at `barrier`, and `left` returned first."""

    index: tuple[int, ...]
    number: int
    phase: int = 0
    barrier: Barrier | None = None
    waiting: list[Item] = field(default_factory=list)
    left: Item | None = None
    shared: dict[object, Any] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Item:
    """A work-item. `iterations` counts its iterations of each enclosing loop that holds a barrier.

    `visits` are the polling loops that it is in. Since the last barrier, it has left those in `departed`, and it first
    changed memory at `active_since`.
    """

    group: Group
    position: tuple[int, ...]
    local: tuple[int, ...]
    number: int
    valid: bool
    grouped: bool
    time_slice: int = _TIME_SLICE
    iterations: dict[object, int] = field(default_factory=dict)
    visits: list[Visit] = field(default_factory=list)
    departed: frozenset[object] = frozenset()
    active_since: int = 0
    value: Any = None
    worker: Any = None

    def __str__(self) -> str:
        where = f" (item {_format(self.local)} of group {_format(self.group.index)})" if self.grouped else ""
        return f"work-item {_format(self.position)}{where}"


def _format(index: tuple[int, ...]) -> str:
    return str(index[0] if len(index) == 1 else index)


def _indices(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every index in C order. Unlike `itertools.product`, it holds no axis in memory."""
    if not shape:
        return iter([()])
    return ((*outer, last) for outer in _indices(shape[:-1]) for last in range(shape[-1]))


class Failure(NamedTuple):
    error: Exception
    item: Item


class Scheduler:
    """Runs one launch of a program at a time. `item` is the one that is running.

    Groups run one after another, and the next starts early only when all items that have started are polling.
    """

    item: Item

    def __init__(self, program: Program, races: bool) -> None:
        self.program, self.races = program, races
        self.group_shape = program.group or (*[1] * (program.rank - 1), 256)
        self.group_size = math.prod(self.group_shape)
        self.extents: tuple[int, ...] = ()
        self.counts: tuple[int, ...] = ()
        self._fresh: deque[Item] = deque()
        self._ready: deque[Item] = deque()
        self.waits: Waits | None = None
        self._held: list[tuple[float, int, Item]] = []
        self._holds = itertools.count()
        self._polling: list[Item] = []
        self._idle: list[greenlet] = []
        self._failure: Failure | None = None
        self._stopped = False

    def run(
        self, ndrange: tuple[int, ...], function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Failure | None:
        """Run every item, or as many as it takes to know the first fault."""
        self.extents = ndrange
        self.counts = tuple(-(-extent // size) for extent, size in zip(ndrange, self.group_shape, strict=True))
        self._failure, self._stopped, self._hub = None, False, getcurrent()
        workers: list[greenlet] = []
        self._clear()  # A forked child may inherit the items of another thread's launch.
        try:
            self._schedule(lambda: self._work(function, arguments, keywords), workers)
        finally:
            for worker in workers:
                worker.throw()
            self._clear()
        failure, self._failure = self._failure, None
        return failure

    def _clear(self) -> None:
        for queue in (self._fresh, self._ready, self._held, self._polling, self._idle):
            queue.clear()
        if self.waits:
            self.waits.clear()
        self.__dict__.pop("item", None)

    def _schedule(self, work: Callable[[], None], workers: list[greenlet]) -> None:
        """The main loop. It is not in `run`, since Python 3.13 may skip the `finally` around a loop at Ctrl-C."""
        groups = enumerate(_indices(self.counts))
        while not self._stopped:
            if self._ready:
                self.item = item = self._ready.popleft()
                item.worker.switch()
            elif self._fresh:
                if not self._idle:
                    workers.append(greenlet(work))
                (self._idle.pop() if self._idle else workers[-1]).switch()
            elif self._held:
                self._ready.append(heapq.heappop(self._held)[2])
            elif not self._next_round(groups):
                break

    def _next_round(self, groups: Iterator[tuple[int, tuple[int, ...]]]) -> bool:
        """Start another group, and give the polling items another turn. False if there is nothing left to run."""
        if upcoming := next(groups, None):
            self._fresh.extend(self._items(Group(upcoming[1], upcoming[0])))
        elif self.waits and self._polling and (deadlock := self.waits.standstill(self._polling)):
            self._fail(deadlock, self._polling[0])
        if not self._failure:  # Otherwise they may be waiting for an item that has stopped.
            self._ready.extend(self._polling)
        self._polling.clear()
        return bool(upcoming or self._ready)

    def _items(self, group: Group) -> Iterator[Item]:
        shape, program = self.group_shape, self.program
        spans = [range(k * size, (k + 1) * size) for k, size in zip(group.index, shape, strict=True)]
        whole = all(span.stop <= extent for span, extent in zip(spans, self.extents, strict=True))
        places = zip(itertools.product(*spans), itertools.product(*map(range, shape)), strict=True)
        for number, (position, local) in enumerate(places):
            valid = whole or all(map(int.__lt__, position, self.extents))
            if valid or program.padded:
                yield Item(group, position, local, number, valid, program.uses_group)

    def _work(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        me = getcurrent()
        with np.errstate(all="ignore"):
            while True:
                while self._fresh and not self._stopped:
                    self.item = item = self._fresh.popleft()
                    item.worker = me
                    try:
                        function(*arguments, **keywords)
                        self._leave(item)
                    except Exception as error:
                        self._fail(error, item)
                self._idle.append(me)
                self._hub.switch()

    def _fail(self, error: Exception, item: Item) -> None:
        if not self._failure or isinstance(error, Race):
            self._failure = Failure(error, item)
        self._stopped = not isinstance(error, UnwrittenRead)

    def _leave(self, item: Item) -> None:
        group = item.group
        group.left = group.left or item
        if group.barrier:
            raise _divergence(f"{group.waiting[0]} waits here, but {item} has returned", group.barrier)

    def arrive(self, barrier: Barrier, value: Any = None) -> Any:
        """Wait for the whole group, and return this item's share of the result."""
        item = self.item
        group = item.group
        waiting = group.waiting
        if group.left:
            raise _divergence(f"{item} waits here, but {group.left} has returned", barrier)
        if group.barrier is None:
            group.barrier = barrier
        elif group.barrier is not barrier:
            other = location(group.barrier.site)
            raise _divergence(f"{item} waits here, but {waiting[0]} waits at another, {other}", barrier)
        elif item.iterations != waiting[0].iterations:
            raise _divergence(f"{item} and {waiting[0]} get here in different rounds of a loop", barrier)
        item.value, item.departed, item.active_since = value, frozenset(), 0
        waiting.append(item)
        if len(waiting) == self.group_size:
            self._release(group, barrier)
        self._hub.switch()
        return item.value

    def _release(self, group: Group, barrier: Barrier) -> None:
        items = group.waiting
        if barrier.combine:
            items.sort(key=lambda item: item.number)
            for item, result in zip(items, barrier.combine([item.value for item in items]), strict=True):
                item.value = result
        group.barrier, group.waiting = None, []
        group.phase += 1
        self._ready.extend(items)

    def begin_iteration(self, loop: object) -> None:
        iterations = self.item.iterations
        iterations[loop] = iterations.get(loop, 0) + 1

    def end_loop(self, loop: object) -> None:
        self.item.iterations.pop(loop, None)

    def after_atomic(self, changed: bool) -> None:
        item = self.item
        item.time_slice -= 1 if changed else _POLL_COST
        if item.time_slice <= 0 and not item.visits:
            self.poll()

    def poll(self) -> None:
        """Let all other items run, and start another group."""
        self.item.time_slice = _TIME_SLICE
        self._polling.append(self.item)
        self._hub.switch()

    def hold(self, rank: float) -> None:
        """Let the items that have started run, until they are held too. The one of least `rank` then goes on."""
        heapq.heappush(self._held, (rank, next(self._holds), self.item))
        self._hub.switch()


def _divergence(detail: str, barrier: Barrier) -> Fault:
    return Fault(hal.KernelError, f"divergent barrier: {detail}", barrier.site)
