"""Finds the leaves that share memory, so that it is reduced once, and none is written before all have been read."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hal_core import layout
from hal_core.arrays.aliasing import View, clusters, footprint, locate
from hal_core.dtypes import DType, HostArray
from hal_core.layout import Shape
from hal_core.runtime.device import Device


class Spec(NamedTuple):
    """All about an array but its address and values. `device` is None for host memory."""

    device: Device | None
    shape: Shape
    strides: Shape
    dtype: DType
    writable: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dense(self) -> bool:
        return layout.is_dense(self.shape, self.strides, self.dtype.itemsize)

    @property
    def steps(self) -> Shape:
        """The strides of the axes that have more than one element."""
        return tuple(stride for stride, extent in zip(self.strides, self.shape, strict=True) if extent > 1)


class Aliases(NamedTuple):
    """`views` has each leaf that lies wholly in another, that other, and a text that says where.

    `overlaps` has each pair of the rest that shares a byte, and their distance.
    """

    views: tuple[tuple[int, int, str], ...] = ()
    overlaps: tuple[tuple[int, int, int], ...] = ()


NONE = Aliases()


class Finder:
    """Finds the aliases among leaves with given specs, at any addresses."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self.specs = specs
        self.leaves = np.array([k for k, spec in enumerate(specs) if spec.size], np.intp)
        spans = [layout.span(spec.shape, spec.strides, spec.dtype.itemsize) for spec in specs if spec.size]
        self.low, self.high = np.array(spans, np.int64).reshape(-1, 2).T

    def find(self, addresses: HostArray, views: bool) -> Aliases:
        """Without `views`, a leaf that lies wholly in another counts as an overlap."""
        starts = addresses[self.leaves]
        low, high = starts + self.low, starts + self.high
        if (np.sort(high)[:-1] <= np.sort(low)[1:]).all():
            return NONE
        intervals = list(zip(low.tolist(), (high - 1).tolist(), self.leaves.tolist(), strict=True))
        specs, places = self.specs, addresses.tolist()
        found = [
            _among(tuple((k, specs[k], places[k] - cluster[0][0]) for _, _, k in cluster), views)
            for device in {spec.device for spec in specs}
            for cluster in clusters([each for each in intervals if specs[each[2]].device is device])
            if len(cluster) > 1
        ]
        inside, overlaps = (view for x in found for view in x.views), (pair for x in found for pair in x.overlaps)
        return Aliases(tuple(sorted(inside)), tuple(sorted(overlaps)))


@functools.lru_cache(maxsize=256)
def _among(cluster: tuple[tuple[int, Spec, int], ...], find_views: bool) -> Aliases:
    """The aliases among leaves, each with its spec and offset. They recur at other addresses, and are slow to find."""
    specs = {k: spec for k, spec, _ in cluster}
    leaves = [View(offset, spec.shape, spec.strides, k) for k, spec, offset in cluster]
    leaves.sort(key=lambda x: (x.ends()[0], -x.ends()[1], -specs[x.key].size, x.key))  # An owner precedes its views.
    views, overlaps = [], []
    earlier: list[tuple[int, View, HostArray]] = []
    for x in leaves:
        dtype, (low, high) = specs[x.key].dtype, x.ends()
        phantom, earlier = x.phantom(dtype.itemsize), [each for each in earlier if each[0] > low]
        met = [other for _, other, theirs in earlier if np.shares_memory(phantom, theirs)]
        owners = (other for other in met if specs[other.key].dtype == dtype and _contains(other, x))
        if find_views and (owner := next(owners, None)):
            views.append((x.key, owner.key, _where(x, owner, specs)))
        else:
            overlaps += [(x.key, other.key, x.address - other.address) for other in met]
            earlier.append((high + dtype.itemsize, x, phantom))
    return Aliases(tuple(views), tuple(overlaps))


def _contains(owner: View, view: View) -> bool:
    outer, inner = footprint(owner), footprint(view)
    return inner == outer or locate(inner, outer) is not None


def _where(view: View, owner: View, specs: dict[int, Spec]) -> str:
    """Where a view is in its owner. The text depends on their layouts only if it runs past the end of an axis."""
    if found := locate(view, owner):
        return f"from its element {found.address} in steps of {found.strides}"
    return f"from byte {view.address - owner.address} with strides {specs[view.key].steps} and {specs[owner.key].steps}"
