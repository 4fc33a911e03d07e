"""Which elements of some memory a view has, and where they lie in a dense copy of a part of that memory.

Addresses and strides here count elements.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hal_core import layout
from hal_core.arrays.aliasing import View
from hal_core.arrays.array import Exported
from hal_core.dtypes import HostArray

_ORIGIN = 1 << 60
"""Where memory is pretended to be, for NumPy to say whether two views overlap."""


def footprint(view: View) -> View:
    """The same elements by the fewest axes, from the lowest address up, without repeats such as a broadcast has."""
    axes: list[tuple[int, int]] = []
    for stride, extent in sorted((abs(s), n) for s, n in zip(view.strides, view.shape, strict=True) if s and n > 1):
        if axes and stride % (step := axes[0][1]) == 0 and stride <= axes[0][0] * step:
            axes[0] = axes[0][0] + (extent - 1) * stride // step, step
        else:
            axes.insert(0, (extent, stride))
    return View(0, view.ends()[0], tuple(n for n, _ in axes), tuple(s for _, s in axes))


def is_nested(part: View) -> bool:
    """Whether each step along an axis of a footprint passes all the axes after it, as a row passes its columns."""
    return all(s > layout.span(part.shape[k + 1 :], part.strides[k + 1 :], 0)[1] for k, s in enumerate(part.strides))


def line_through(parts: Sequence[View], spare: float = 0) -> View:
    """One axis that has all the elements of some footprints, and at each end `spare` times as many more."""
    low, high = min(part.address for part in parts), max(part.ends()[1] for part in parts)
    step = math.gcd(*(n for part in parts for n in (part.address - low, *part.strides))) or 1
    count = (high - low) // step + 1
    extra = int(count * spare)
    return View(0, low - extra * step, (count + 2 * extra,), (step,))


def shadow(part: View) -> HostArray:
    """An array for `np.shares_memory`, which must never be read."""
    return np.asarray(Exported(_ORIGIN + part.address, part.shape, part.strides, 1, False, None))


def locate(view: View, cover: View) -> View | None:
    """`view` within a dense copy of the footprint `cover`, or None if it is no strided part of that."""
    moves = [stride * (extent > 1) for stride, extent in zip(view.strides, view.shape, strict=True)]
    rests = [view.address + move - cover.address for move in (0, *moves)]
    found = View(0, 0, view.shape, (0,) * len(moves))
    for extent, stride in zip(cover.shape, cover.strides, strict=True):
        first, *following = (rest // stride for rest in rests)
        rests = [rest % stride for rest in rests]
        steps = tuple(index - first for index in following)
        low, high = View(0, first, view.shape, steps).ends()
        if low < 0 or high >= extent:
            return None
        strides = tuple(outer * extent + step for outer, step in zip(found.strides, steps, strict=True))
        found = View(0, found.address * extent + first, view.shape, strides)
    return None if any(rests) else found
