"""Makes copies of views that arrive one at a time, so that those that shared elements still do.

`pickle` and `copy.deepcopy` never say which view is the last. So each view gets memory for its own elements alone, and
when a later one overlaps it and reaches further, both move into the box around the two.
"""

from __future__ import annotations

import bisect
import math
import operator
from dataclasses import dataclass, field

import numpy as np

from hal_core import layout
from hal_core.arrays import aliasing, copying, storage
from hal_core.arrays.aliasing import View
from hal_core.arrays.array import Array
from hal_core.arrays.footprints import footprint, is_nested, line_through, locate, shadow
from hal_core.dtypes import DType, HostArray
from hal_core.runtime.device import Device

_CROWD = 64
_TEST, _MOVE = 256, 8192
"""The bytes that could be copied in the time of one test for overlap, and of the bookkeeping of one move."""


@dataclass
class _Member:
    view: View
    own: View
    """Its footprint."""
    array: Array

    def fits(self, cover: View) -> bool:
        return locate(self.view, cover) is not None and locate(self.own, cover) is not None


class _Block:
    """An allocation that stands for the elements of `cover`. Only those of its `members` are ever set or reached."""

    def __init__(self, cover: View, dtype: DType, device: Device) -> None:
        self.cover, self.shadow = cover, shadow(cover)
        self.memory = storage.allocate((math.prod(cover.shape),), dtype, device)
        self.members: list[_Member] = []
        self.base: Array | None = None

    def array(self, view: View) -> Array:
        found, size = locate(view, self.cover), self.memory.itemsize
        assert found is not None
        steps = zip(view.shape, found.strides, layout.dense_strides(view.shape, size), strict=True)
        strides = tuple(step * size if extent > 1 else dense for extent, step, dense in steps)
        return Array(self.memory._buffer, self.memory.dtype, view.shape, strides, found.address * size)

    def seat(self, member: _Member) -> None:
        """Point a member's array, which its owner may hold already, into this block."""
        array, place = member.array, self.array(member.view)
        Array.__init__(
            array, place._buffer, place.dtype, place.shape, place.strides, place.offset, self.base, array.writable
        )
        if self.base is None and array.size == math.prod(member.own.shape) == self.memory.size:
            self.base = array
        self.members.append(member)


@dataclass
class _Run:
    """The blocks of the views whose address ranges chain together, and the `work` spent on keeping them small."""

    low: int
    high: int
    blocks: list[_Block] = field(default_factory=list)
    views: int = 0
    work: int = 0


class Replica:
    """Stands on `device` for some memory of one dtype, and holds only what is added."""

    def __init__(self, dtype: DType, device: Device) -> None:
        self.dtype, self.device = dtype, device
        self._runs: list[_Run] = []

    def add(self, view: View, own: View, values: Array | HostArray | None, writable: bool) -> Array:
        """The copy of `view`. `values` are those of its footprint `own`, or None if an earlier view brought them."""
        member, run = _Member(view, own, Array.__new__(Array)), self._run(*own.ends())
        member.array._writable = writable
        elements = shadow(own)
        met = [block for block in run.blocks if np.shares_memory(block.shadow, elements)]
        run.views += 1
        run.work += _TEST * len(run.blocks)
        block = met[0] if len(met) == 1 and member.fits(met[0].cover) else self._join(run, met, member)
        block.seat(member)
        if values is not None:
            copying.copy(block.array(own), values)
        return member.array

    def _run(self, low: int, high: int) -> _Run:
        """The one run for a range of addresses, made of all that reach into it."""
        start = bisect.bisect_left(self._runs, low, key=operator.attrgetter("high"))
        stop = bisect.bisect_right(self._runs, high, key=operator.attrgetter("low"))
        run, *others = self._runs[start:stop] or [_Run(low, high)]
        for other in others:
            run.blocks += other.blocks
            run.views, run.work, run.high = run.views + other.views, run.work + other.work, other.high
        run.low, run.high = min(run.low, low), max(run.high, high)
        self._runs[start:stop] = [run]
        return run

    def _join(self, run: _Run, met: list[_Block], new: _Member) -> _Block:
        """A block with room for `new`, into which the members of those that it has `met` are moved."""
        members = [member for block in met for member in block.members]
        run.work += sum(_MOVE + math.prod(member.own.shape) * self.dtype.itemsize for member in members)
        if run.views > _CROWD and run.work > (run.high - run.low) * self.dtype.itemsize:
            # Thousands of columns or windows would take quadratic time. By now the gaps cost less than avoiding them.
            met = run.blocks
            cover = line_through([new.own, *(member.own for block in met for member in block.members)], spare=0.5)
        else:
            cover = _tight_cover([new, *members], [new.own, *(block.cover for block in met)])
        joined = _Block(cover, self.dtype, self.device)
        for block in met:
            for member in block.members:
                copying.copy(joined.array(member.own), block.array(member.own))
                joined.seat(member)
            block.memory.free()  # A view that a `__setstate__` took of it must raise, not go stale.
        if met:
            gone = set(met)
            run.blocks = [block for block in run.blocks if block not in gone]
        run.blocks.append(joined)
        return joined


def _tight_cover(members: list[_Member], parts: list[View]) -> View:
    """A small footprint that all the members fit, which lie within `parts`."""

    def holds_all(cover: View) -> bool:
        return is_nested(cover) and all(member.fits(cover) for member in members)

    if holds_all(parts[0]):
        return parts[0]
    return next(filter(holds_all, (footprint(box.cover) for box in aliasing.boxes(parts))), line_through(parts))
