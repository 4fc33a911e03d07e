"""Finds an item that waits for another of its group, which a wave in lockstep or a CPU's thread would never let run.

Run one after another, items would rarely have to wait. So each is held back before it changes memory, and as it leaves
a polling loop, until the rest of its group is held too or is *stuck*: two iterations in a row began with the same
values and read the same. What then frees a stuck item tells whom it waited for.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import hal_core as hal
from hal_core.plugin.codegen import Site
from hal_cpu.ref.arrays import View
from hal_cpu.ref.faults import Fault, location
from hal_cpu.ref.polling import PollingLoop, distances

if TYPE_CHECKING:
    from hal_cpu.ref.items import Item, Scheduler

Cell: TypeAlias = tuple[int, int]
"""An allocation's identity, and a byte of it."""

_TIME_SLICE = 64
"""An item that is not stuck lets the others run after this many iterations, in case it waits all the same."""


@dataclass(eq=False)
class Visit:
    """One item's pass through a polling loop, from entry to exit."""

    waits: Waits
    loop: PollingLoop
    item: Item
    iterations: int = 0
    began: int = 0
    start: object = None
    """The values that decide the loop's end, as this iteration `began`."""
    reads: list[tuple[Cell, bytes]] = field(default_factory=list)
    previous: object = None
    """How the iteration before began, and what it read."""
    changed: set[Cell] = field(default_factory=set)
    """By this iteration, outside any inner polling loop."""
    polled: set[Cell] = field(default_factory=set)
    """What it was last stuck on, at the time `since`."""
    since: int = 0
    stuck: bool = False
    open_ended: bool = False
    """Whether it reads memory that another process may write."""
    wakers: dict[Cell, tuple[Item, Site]] = field(default_factory=dict)
    """The items of its group that have changed those cells since."""

    def __enter__(self) -> None:
        self.item.visits.append(self)

    def __exit__(self, error: object, *rest: object) -> None:
        self.item.visits.pop()
        if error is None:
            self.waits.leave(self)


def _frozen(value: Any) -> object:
    if isinstance(value, View):
        return id(value.written), value.start, value.shape, value.steps
    return tuple(map(_frozen, value)) if isinstance(value, tuple) else repr(value)


def _cell(view: View, at: int) -> Cell:
    return id(view.written), view.skew + at * view.itemsize


def _keeps_pace(item: Item, waiter: Visit) -> bool:
    """Whether `item` would make progress on real hardware while the other waits.

    In a wave it does if both are in the same pass through the loop. A thread would have finished it, if it began first.
    """
    together = waiter.loop not in item.departed and any(visit.loop is waiter.loop for visit in item.visits)
    return together and item.active_since < waiter.since


class Waits:
    """Detects deadlocks in a program that has polling loops.

    Of the items that are held, the one nearest to such a loop goes on first, so that it polls before the others write.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.distances = scheduler, distances(scheduler.program.entry)
        self.clock = itertools.count(1)
        self.pollers: dict[Cell, dict[Visit, None]] = {}
        self.changes: dict[Cell, tuple[int, Item]] = {}
        """When each cell was last changed, and by whom."""

    def clear(self) -> None:
        self.pollers.clear()
        self.changes.clear()

    def visit(self, loop: PollingLoop) -> Visit:
        return Visit(self, loop, self.scheduler.item)

    def iterate(self, variables: dict[str, Any]) -> None:
        """Begin an iteration of the innermost polling loop."""
        visit = self.scheduler.item.visits[-1]
        ended = visit.start, visit.reads
        start = [_frozen(variables.get(name)) for name in visit.loop.names]
        stuck = ended == visit.previous and start == visit.start and not self._disturbed(visit)
        if stuck:
            self._poll(visit, {cell for cell, _ in visit.reads})
            visit.since, visit.stuck, visit.wakers = next(self.clock), True, {}
        visit.previous, visit.start, visit.reads, visit.changed = ended, start, [], set()
        visit.iterations += 1
        if stuck or not visit.iterations % _TIME_SLICE:
            self.scheduler.poll()
            visit.stuck = False
        visit.began = next(self.clock)

    def _disturbed(self, visit: Visit) -> bool:
        """Whether another item has changed, during this iteration, something that it read."""
        changes = [self.changes[cell] for cell, _ in visit.reads if cell in self.changes]
        return any(time > visit.began and item is not visit.item for time, item in changes)

    def _poll(self, visit: Visit, cells: set[Cell]) -> None:
        for cell in visit.polled:
            del self.pollers[cell][visit]
        for cell in cells:
            self.pollers.setdefault(cell, {})[visit] = None
        visit.polled = cells

    def leave(self, visit: Visit) -> None:
        self._poll(visit, set())
        visit.item.departed |= {visit.loop}
        for other, site in visit.wakers.values():
            raise _deadlock(visit, f"{other} of the same group ends the wait at {location(site)}")
        self.scheduler.hold(math.inf)  # In a wave, it would stay here until the others have left too.

    def read(self, view: View, at: int, site: Site) -> None:
        for visit in self.scheduler.item.visits:
            if (site.file, site.line) in visit.loop.lines:
                visit.reads.append((_cell(view, at), view.flat[at].tobytes()))
                visit.open_ended |= isinstance(view.written, memoryview)

    def before_atomic(self, view: View, at: int, site: Site, update: Callable[[Any], Any]) -> None:
        """Hold back an item that would change memory. In a polling loop that is done once, to keep retries few."""
        item, old = self.scheduler.item, view.flat[at]
        if update(old).tobytes() == old.tobytes():
            return
        if not item.visits:
            self.scheduler.hold(self.distances.get((site.file, site.line), math.inf))
        elif not item.active_since:
            self.scheduler.hold(0)

    def changed(self, view: View, at: int, site: Site) -> None:
        """Note an atomic's change, and whether the items that are stuck on it depended on their own group."""
        item, cell = self.scheduler.item, _cell(view, at)
        self.changes[cell] = (now := next(self.clock)), item
        item.active_since = item.active_since or now
        gives_back = any(cell in visit.changed for visit in item.visits)
        for waiter in [each for each in self.pollers.get(cell, ()) if each.item is not item]:
            waiter.stuck = False
            if waiter.item.group is not item.group or _keeps_pace(item, waiter):
                waiter.wakers.clear()
                self._poll(waiter, set())
            elif gives_back:
                waiter.wakers.pop(cell, None)
            else:
                waiter.wakers.setdefault(cell, (item, site))
        if item.visits:
            item.visits[-1].changed.add(cell)

    def standstill(self, items: list[Item]) -> Fault | None:
        """A deadlock's fault, if `items` are all stuck. No others can still run."""
        if not all(item.visits and item.visits[-1].stuck and not item.visits[-1].open_ended for item in items):
            return None
        mates = items[0].group.waiting
        reason = f"{mates[0]} waits for it at a barrier" if mates else "no item is left to end the wait"
        return _deadlock(items[0].visits[-1], reason)


def _deadlock(visit: Visit, reason: str) -> Fault:
    return Fault(
        hal.KernelError,
        f"deadlock: {visit.item} waits in this loop, and {reason}. Items of a group cannot wait for each other in a "
        "loop: use hal.barrier(), or take and release a lock within one iteration",
        visit.loop.site,
    )
