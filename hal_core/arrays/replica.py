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
from hal_core.arrays import copying, storage
from hal_core.arrays.aliasing import View, footprint, is_nested, locate
from hal_core.arrays.array import Array
from hal_core.arrays.boxes import find_boxes
from hal_core.dtypes import DType, HostArray
from hal_core.runtime.device import Device

_MANY_VIEWS = 64
_TEST_COST, _MOVE_COST = 256, 8192
"""The bytes that could be copied in the time of one test for overlap, and of the bookkeeping of one move."""


@dataclass
class _Member:
    view: View
    footprint: View
    array: Array

    def fits(self, cover: View) -> bool:
        return locate(self.view, cover) is not None and locate(self.footprint, cover) is not None


class _Block:
    """An allocation that stands for the elements of `cover`. Only those of its `members` are ever set or reached."""

    def __init__(self, cover: View, dtype: DType, device: Device) -> None:
        self.cover, self.phantom = cover, cover.phantom()
        self.memory = storage.allocate((math.prod(cover.shape),), dtype, device)
        self.members: list[_Member] = []
        self.base: Array | None = None

    def array(self, view: View) -> Array:
        found, size = locate(view, self.cover), self.memory.itemsize
        assert found is not None
        steps = zip(view.shape, found.strides, layout.dense_strides(view.shape, size), strict=True)
        strides = tuple(step * size if extent > 1 else dense for extent, step, dense in steps)
        return Array(self.memory._buffer, self.memory.dtype, view.shape, strides, found.address * size)

    def attach(self, member: _Member) -> None:
        """Point a member's array, which its owner may hold already, into this block."""
        array, place = member.array, self.array(member.view)
        Array.__init__(
            array, place._buffer, place.dtype, place.shape, place.strides, place.offset, self.base, array.writable
        )
        if self.base is None and array.size == math.prod(member.footprint.shape) == self.memory.size:
            self.base = array
        self.members.append(member)


@dataclass
class _Cluster:
    """The blocks of the views whose address ranges chain together, and the `work` spent on keeping them small."""

    low: int
    high: int
    blocks: list[_Block] = field(default_factory=list)
    views: int = 0
    work: int = 0


class Replica:
    """A copy on `device` of some memory of one dtype. It holds only the views that are added."""

    def __init__(self, dtype: DType, device: Device) -> None:
        self.dtype, self.device = dtype, device
        self._clusters: list[_Cluster] = []

    def add(self, view: View, own: View, values: Array | HostArray | None, writable: bool) -> Array:
        """The copy of `view`. `values` are those of its footprint `own`, or None if an earlier view brought them."""
        member, cluster = _Member(view, own, Array.__new__(Array)), self._cluster(*own.ends())
        member.array._writable = writable
        phantom = own.phantom()
        met = [block for block in cluster.blocks if np.shares_memory(block.phantom, phantom)]
        cluster.views += 1
        cluster.work += _TEST_COST * len(cluster.blocks)
        block = met[0] if len(met) == 1 and member.fits(met[0].cover) else self._join(cluster, met, member)
        block.attach(member)
        if values is not None:
            copying.copy(block.array(own), values)
        return member.array

    def _cluster(self, low: int, high: int) -> _Cluster:
        """The one cluster for a range of addresses, made of all that reach into it."""
        start = bisect.bisect_left(self._clusters, low, key=operator.attrgetter("high"))
        stop = bisect.bisect_right(self._clusters, high, key=operator.attrgetter("low"))
        cluster, *others = self._clusters[start:stop] or [_Cluster(low, high)]
        for other in others:
            cluster.blocks += other.blocks
            cluster.views, cluster.work, cluster.high = (
                cluster.views + other.views,
                cluster.work + other.work,
                other.high,
            )
        cluster.low, cluster.high = min(cluster.low, low), max(cluster.high, high)
        self._clusters[start:stop] = [cluster]
        return cluster

    def _join(self, cluster: _Cluster, met: list[_Block], new: _Member) -> _Block:
        """A block with room for `new`, into which the members of those that it has `met` are moved."""
        members = [member for block in met for member in block.members]
        cluster.work += sum(_MOVE_COST + math.prod(member.footprint.shape) * self.dtype.itemsize for member in members)
        if cluster.views > _MANY_VIEWS and cluster.work > (cluster.high - cluster.low) * self.dtype.itemsize:
            # Thousands of columns or windows would take quadratic time. By now the gaps cost less than avoiding them.
            met = cluster.blocks
            cover = _line_through(
                [new.footprint, *(member.footprint for block in met for member in block.members)], spare=0.5
            )
        else:
            cover = _tight_cover([new, *members], [new.footprint, *(block.cover for block in met)])
        joined = _Block(cover, self.dtype, self.device)
        for block in met:
            for member in block.members:
                copying.copy(joined.array(member.footprint), block.array(member.footprint))
                joined.attach(member)
            block.memory.free()  # A view that a `__setstate__` took of it must raise, not go stale.
        if met:
            gone = set(met)
            cluster.blocks = [block for block in cluster.blocks if block not in gone]
        cluster.blocks.append(joined)
        return joined


def _line_through(parts: list[View], spare: float = 0) -> View:
    """One axis that has all the elements of some footprints, and at each end `spare` times as many more."""
    low, high = min(part.address for part in parts), max(part.ends()[1] for part in parts)
    step = math.gcd(*(n for part in parts for n in (part.address - low, *part.strides))) or 1
    count = (high - low) // step + 1
    extra = int(count * spare)
    return View(low - extra * step, (count + 2 * extra,), (step,))


def _tight_cover(members: list[_Member], parts: list[View]) -> View:
    """A small footprint that all the members fit, which lie within `parts`."""

    def holds_all(cover: View) -> bool:
        return is_nested(cover.shape, cover.strides) and all(member.fits(cover) for member in members)

    if holds_all(parts[0]):
        return parts[0]
    return next(filter(holds_all, (footprint(box.cover) for box in find_boxes(parts))), _line_through(parts))
