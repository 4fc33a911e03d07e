"""Which leaves share memory, so that it is reduced once, and so that none is written before all have been read."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hal_core import layout
from hal_core.arrays.array import Exported
from hal_core.dtypes import DType, HostArray
from hal_core.layout import Shape
from hal_core.runtime.device import Device

_ORIGIN = 1 << 48
"""Where leaves are pretended to be, for NumPy to say if they overlap."""


class Form(NamedTuple):
    """An array but for its address. `device` is None for host memory."""

    device: Device | None
    shape: Shape
    strides: Shape
    dtype: DType
    writable: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        return layout.span(self.shape, self.strides, self.dtype.itemsize)

    @property
    def steps(self) -> tuple[tuple[int, int], ...]:
        """The stride and extent of each axis, without their order or direction."""
        return tuple(sorted((abs(s), extent) for s, extent in zip(self.strides, self.shape, strict=True) if extent > 1))

    @property
    def moves(self) -> Shape:
        """The strides of the axes that have more than one element."""
        return tuple(stride for stride, extent in zip(self.strides, self.shape, strict=True) if extent > 1)

    @property
    def on_grid(self) -> bool:
        """Whether the elements are whole elements apart."""
        return not any(stride % self.dtype.itemsize for stride in self.moves)

    @property
    def solid(self) -> bool:
        """Whether the elements fill their span, in any order."""
        steps = self.steps[::-1]
        return layout.is_dense(tuple(n for _, n in steps), tuple(s for s, _ in steps), self.dtype.itemsize)

    def index_at(self, distance: int) -> Shape:
        """The index of the element that lies `distance` bytes from the first."""
        rest, index = distance - self.span[0], [0] * len(self.shape)
        for axis, stride in sorted(enumerate(self.strides), key=lambda pair: -abs(pair[1])):
            if self.shape[axis] > 1 and stride:
                steps, rest = divmod(rest, abs(stride))
                index[axis] = steps if stride > 0 else self.shape[axis] - 1 - steps
        return tuple(index)


class _Placed(NamedTuple):
    """A leaf, with its address counted from the lowest byte of those that it is compared with."""

    leaf: int
    form: Form
    address: int


@dataclass(frozen=True)
class Ties:
    """`views` has each leaf that lies wholly in another, that other, and how.

    `overlaps` has each pair of the rest that shares a byte, and their distance.
    """

    views: tuple[tuple[int, int, str], ...] = ()
    overlaps: tuple[tuple[int, int, int], ...] = ()

    @property
    def tangled(self) -> frozenset[int]:
        return frozenset(leaf for pair in self.overlaps for leaf in pair[:2])


NONE = Ties()


class Spans:
    """The bytes that some leaves reach from their addresses."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.forms = forms
        self.filled = np.array([k for k, form in enumerate(forms) if form.size], np.intp)
        self.low, self.high = np.array([forms[k].span for k in self.filled], np.int64).reshape(-1, 2).T

    def ties(self, addresses: HostArray, find_views: bool) -> Ties:
        starts = addresses[self.filled]
        low, high = starts + self.low, starts + self.high
        if (np.sort(high)[:-1] <= np.sort(low)[1:]).all():
            return NONE
        spans = sorted(zip(low.tolist(), high.tolist(), self.filled.tolist(), starts.tolist(), strict=True))
        clusters: list[list[_Placed]] = []
        for device in {form.device for form in self.forms}:
            base = reach = -1
            for start, end, k, address in spans:
                if self.forms[k].device is device:
                    if start >= reach:
                        base = start
                        clusters.append([])
                    reach = max(reach, end)
                    clusters[-1].append(_Placed(k, self.forms[k], address - base))
        found = [_among(tuple(cluster), find_views) for cluster in clusters if len(cluster) > 1]
        views, overlaps = (view for x in found for view in x.views), (pair for x in found for pair in x.overlaps)
        return Ties(tuple(sorted(views)), tuple(sorted(overlaps)))


@functools.lru_cache(maxsize=256)
def _among(cluster: tuple[_Placed, ...], find_views: bool) -> Ties:
    """The ties of leaves whose spans run into each other. They recur at other addresses, and take a while to find."""
    spans = [(x.address + x.form.span[0], x.address + x.form.span[1], x) for x in cluster]
    spans.sort(key=lambda span: (span[0], -span[1], not span[2].form.solid, span[2].leaf))
    owners = _owners(spans) if find_views else {}
    overlaps = []
    reaching: list[tuple[int, _Placed, HostArray]] = []
    for start, end, x in spans:
        if x not in owners:
            form = x.form
            shadow = Exported(_ORIGIN + x.address, form.shape, form.strides, form.dtype.itemsize, False, None)
            elements, reaching = np.asarray(shadow), [earlier for earlier in reaching if earlier[0] > start]
            met = [other for _, other, theirs in reaching if np.shares_memory(elements, theirs)]
            overlaps += [(x.leaf, other.leaf, x.address - other.address) for other in met]
            reaching.append((end, x, elements))
    return Ties(tuple((view.leaf, owner.leaf, _how(view, owner)) for view, owner in owners.items()), tuple(overlaps))


def _owners(spans: list[tuple[int, int, _Placed]]) -> dict[_Placed, _Placed]:
    """For each leaf whose elements are all in an earlier one of `spans`, that leaf."""
    owners: dict[_Placed, _Placed] = {}
    twins: dict[object, _Placed] = {}
    solid: dict[object, tuple[int, _Placed]] = {}
    for start, end, x in spans:
        form = x.form
        grid = form.dtype, start % form.dtype.itemsize
        reach, owner = solid.get(grid, (-1, x))
        if end <= reach and form.on_grid:
            owners[x] = owner
        elif (twin := twins.setdefault((start, form.dtype, form.steps), x)) is not x:
            owners[x] = twin
        elif form.solid:
            solid[grid] = end, x
    return owners


def _how(view: _Placed, owner: _Placed) -> str:
    """The owner's index at the view's first element, and at the next along each axis.

    That settles all the others, whatever the owner's layout, unless the view runs on past the end of an axis.
    """
    first, *following = (owner.form.index_at(view.address - owner.address + step) for step in (0, *view.form.moves))
    counts = [extent - 1 for extent in view.form.shape if extent > 1]
    for axis, extent in enumerate(owner.form.shape):
        runs = [(index[axis] - first[axis]) * count for index, count in zip(following, counts, strict=True)]
        back, forth = sum(run for run in runs if run < 0), sum(run for run in runs if run > 0)
        if first[axis] + back < 0 or first[axis] + forth >= extent:
            return f"{[first, *following]} on, through its strides {owner.form.moves}"
    return str([first, *following])
