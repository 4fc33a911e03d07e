"""Arrays as a kernel on `ref` sees them. Every access is checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin.codegen import Site
from hal_cpu.ref import races
from hal_cpu.ref.faults import Fault, Race, UnwrittenRead, location
from hal_cpu.ref.memory import Allocation, Region
from hal_cpu.ref.numbers import is_python, stored
from hal_cpu.ref.races import ATOMIC, READ, WRITE, History

if TYPE_CHECKING:
    from hal_cpu.ref.items import Scheduler


def position(index: Any, extent: int, what: str) -> int:
    """A checked index, counted from the start."""
    if not -extent <= index < extent:
        raise Fault(IndexError, f"index {index} is out of bounds for {what} with size {extent}")
    return int(index) % extent


@dataclass(slots=True, eq=False, repr=False)
class View:
    """`start` and `steps` count elements of `flat`, whose first lies `skew` bytes into the allocation.

    Instrumented code uses `load`, `store` and `update`. Plain indexing is for the debugger, and checks nothing.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    start: int
    flat: NDArray[Any]
    skew: int
    written: bytearray
    all_written: bytes
    freed: bool
    history: History | None
    scheduler: Scheduler

    @staticmethod
    def of(region: Region, name: str, history: History | None, scheduler: Scheduler) -> View:
        size, data = region.dtype.itemsize, region.allocation.data
        start, skew = divmod(region.offset, size)
        flat = data[skew : skew + (data.size - skew) // size * size].view(region.dtype)
        steps = tuple(stride // size for stride in region.strides)
        written = bytearray(region.allocation.size) if region.freed else region.allocation.written
        state = (written, b"\1" * size, region.freed, history, scheduler)
        return View(name, region.dtype, region.shape, steps, start, flat, skew, *state)

    @staticmethod
    def new(name: str, shape: Any, dtype: Any, history: History | None, scheduler: Scheduler) -> View:
        """A shared or private array."""
        like = np.empty(shape, dtype.lower() if isinstance(dtype, str) else dtype)
        region = Region(Allocation(like.nbytes), 0, 0, like.shape, like.strides, like.dtype)
        if history:
            history.admit(region)
        return View.of(region, name, history, scheduler)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def T(self) -> View:
        return replace(self, shape=self.shape[::-1], steps=self.steps[::-1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        strides = [step * self.itemsize for step in self.steps]
        return np.ndarray(self.shape, self.dtype, self.flat.view(np.uint8), self.start * self.itemsize, strides)[key]

    def __repr__(self) -> str:
        return repr(self[...]) if self.size and not self.freed else f"<{self.name} of shape {self.shape}>"

    def named(self, name: str) -> View:
        """A shared or private array takes the name of the first variable that holds it."""
        if self.name.startswith("a "):
            self.name = name
        return self

    def _select(self, key: Any) -> int | View:
        """The place in `flat` of the element that `key` names, or else the view that it names."""
        shape = self.shape
        if type(key) is int and len(shape) == 1 and 0 <= key < shape[0]:
            return self.start + key * self.steps[0]
        keys = key if isinstance(key, tuple) else (key,)
        start, axis, element = self.start, 0, True
        axes: list[tuple[int, int]] = []
        for each in keys:
            if each is None:
                axes.append((1, 0))
            elif each is Ellipsis:
                end = axis + len(shape) - sum(k is not None and k is not Ellipsis for k in keys)
                axes += zip(shape[axis:end], self.steps[axis:end], strict=True)
                axis, element = end, False
            else:
                if type(each) is slice:
                    chosen = range(shape[axis])[each]
                    axes.append((len(chosen), chosen.step * self.steps[axis]))
                    each = chosen.start
                elif type(each) is not int or not 0 <= each < shape[axis]:
                    each = position(each, shape[axis], f"axis {axis} of {self.name}")
                start += each * self.steps[axis]
                axis += 1
        if element and not axes and axis == len(shape):
            return start
        axes += zip(shape[axis:], self.steps[axis:], strict=True)
        return replace(self, start=start, shape=tuple(a[0] for a in axes), steps=tuple(a[1] for a in axes))

    def _access(self, at: int, key: Any, site: Site, kind: int, reads: bool) -> None:
        """Check and record an access."""
        size = len(self.all_written)
        byte = self.skew + at * size
        if self.freed:
            raise Fault(hal.KernelError, f"use after free: the memory of {self.name} was released before this ran")
        if self.history and (other := self.history.record(byte, size, self.scheduler.item, site, kind)):
            item, _, place, other_kind = other
            raise Race(
                hal.KernelError,
                f"data race on {self._format(key)}: {self.scheduler.item} {races.VERBS[kind]} it and "
                f"{item} {races.VERBS[other_kind]} it at {location(place)}, "
                + ("with no barrier between" if item.group is self.scheduler.item.group else "from another group"),
            )
        if reads and not self.written[byte]:
            raise UnwrittenRead(hal.KernelError, f"read of unwritten memory: nothing has written {self._format(key)}")
        if kind != READ:
            self.written[byte : byte + size] = self.all_written

    def _format(self, key: Any) -> str:
        return f"{self.name}[{(', '.join(map(str, key)) or '()') if isinstance(key, tuple) else key}]"

    def _element(self, key: Any) -> int:
        at = self._select(key)
        return at if isinstance(at, int) else at.start

    def load(self, key: Any, site: Site) -> Any:
        at = self._select(key)
        if isinstance(at, View):
            return at
        self._access(at, key, site, READ, True)
        if waits := self.scheduler.waits:
            waits.read(self, at, site)
        return self.flat[at]

    def load_element(self, key: Any, site: Site) -> Any:
        """The old value for an augmented assignment, where `x[i, ...]` is an element too."""
        found = self.load(key, site)
        return found.load((), site) if isinstance(found, View) else found

    def store(self, key: Any, site: Site, value: Any, casts: bool) -> None:
        at = self._element(key)
        value = self._converted(value, casts)
        self._access(at, key, site, WRITE, False)
        self.flat[at] = value

    def _converted(self, x: Any, casts: bool = False) -> Any:
        """`x` in this array's dtype. If it `casts`, only a Python number must fit."""
        if type(x) is self.dtype.type:
            return x
        return stored(x, self.dtype.type, self.scheduler.program.checked and (is_python(x) or not casts))

    def update(self, key: Any, site: Site, combine: Callable[..., Any], reads: bool, *operands: Any) -> Any:
        """An atomic: replace the element with `combine(old, *operands)`, and return the old value."""
        at = self._element(key)
        operands = tuple(map(self._converted, operands))
        if (waits := self.scheduler.waits) and not self.freed:
            waits.before_atomic(self, at, site, lambda old: combine(old, *operands))
        self._access(at, key, site, ATOMIC, reads)
        if waits:
            waits.read(self, at, site)
        old = self.flat[at]
        self.flat[at] = new = combine(old, *operands)
        if waits and new.tobytes() != old.tobytes():
            waits.changed(self, at, site)
        self.scheduler.after_atomic(changed=bool(new != old))
        return old


@dataclass(frozen=True)
class Target:
    """`TARGET[view, key, site] = value` stores wherever Python allows a target, in Python's order of evaluation."""

    casts: bool

    def __setitem__(self, where: tuple[View, Any, Site], value: Any) -> None:
        where[0].store(where[1], where[2], value, self.casts)
