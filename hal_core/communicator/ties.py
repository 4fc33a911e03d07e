"""Which leaves share memory, so that it is reduced once, and so that none is written before all have been read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hal_core.arrays import layout
from hal_core.arrays.layout import Shape
from hal_core.dtypes import DType, HostArray
from hal_core.runtime.device import Device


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
    def solid(self) -> bool:
        """Whether the elements fill their span, in any order."""
        steps = self.steps[::-1]
        return layout.is_dense(tuple(n for _, n in steps), tuple(s for s, _ in steps), self.dtype.itemsize)

    def position(self, distance: int) -> int:
        """Where in C order the element is that lies `distance` bytes from the first."""
        rest, position = distance - self.span[0], 0
        axes = zip(self.strides, self.shape, layout.dense_strides(self.shape, 1), strict=True)
        for stride, extent, weight in sorted(axes, key=lambda axis: -abs(axis[0])):
            if extent > 1 and stride:
                index, rest = divmod(rest, abs(stride))
                position += weight * (index if stride > 0 else extent - 1 - index)
        return position


@dataclass(frozen=True)
class Ties:
    """`views` has each leaf that lies wholly in another, that other, and how. `tangled` leaves may overlap otherwise.

    How is the position in the other leaf of the view's first element and of the next along each axis, which is the
    same whatever that leaf's layout.
    """

    views: tuple[tuple[int, int, Shape], ...] = ()
    tangled: frozenset[int] = frozenset()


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
        spans = list(zip(low.tolist(), high.tolist(), self.filled.tolist(), strict=True))
        views, tangled = [], set()
        for device in {form.device for form in self.forms}:
            mine = [span for span in spans if self.forms[span[2]].device is device]
            mine.sort(key=lambda span: (span[0], -span[1], not self.forms[span[2]].solid, span[2]))
            owners = self._owners(mine) if find_views else {}
            views += [(k, j, self._how(k, j, int(addresses[k] - addresses[j]))) for k, j in owners.items()]
            reach, furthest = -1, 0
            for start, end, k in mine:
                if k not in owners:
                    if start < reach:
                        tangled |= {k, furthest}
                    if end > reach:
                        reach, furthest = end, k
        return Ties(tuple(sorted(views)), frozenset(tangled))

    def _owners(self, spans: list[tuple[int, int, int]]) -> dict[int, int]:
        """For each leaf whose elements are all in an earlier one of `spans`, that leaf."""
        owners: dict[int, int] = {}
        twins: dict[object, int] = {}
        solid: dict[object, tuple[int, int]] = {}
        for start, end, k in spans:
            form = self.forms[k]
            grid = form.dtype, start % form.dtype.itemsize
            reach, owner = solid.get(grid, (-1, 0))
            if end <= reach and not any(stride % form.dtype.itemsize for stride, _ in form.steps):
                owners[k] = owner
            elif (twin := twins.setdefault((start, form.dtype, form.steps), k)) != k:
                owners[k] = twin
            elif form.solid:
                solid[grid] = end, k
        return owners

    def _how(self, view: int, owner: int, distance: int) -> Shape:
        form = self.forms[view]
        strides = [stride for stride, extent in zip(form.strides, form.shape, strict=True) if extent > 1]
        return tuple(self.forms[owner].position(distance + step) for step in (0, *strides))
