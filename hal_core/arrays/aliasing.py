"""Which strided views share memory, and where one lies in another. Nothing here reads an element.

A `View`'s address and strides may count bytes or elements. In elements, its `itemsize` is 1.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from hal_core import host_memory, layout
from hal_core.arrays.array import Array, Exported
from hal_core.dtypes import HostArray
from hal_core.layout import Shape
from hal_core.plugin import capabilities
from hal_core.runtime.device import Device

_PHANTOM_ORIGIN = 1 << 60
"""Added to a phantom's address, which may be 0 or negative."""

Interval: TypeAlias = tuple[int, int, int]
"""Two ends, both included, and a key."""


class View(NamedTuple):
    """A non-empty array in some address space. `key` is the caller's."""

    address: int
    shape: Shape
    strides: Shape
    key: int = 0

    def ends(self) -> tuple[int, int]:
        """The addresses of its lowest and its highest element."""
        low, high = layout.span(self.shape, self.strides, 0)
        return self.address + low, self.address + high

    def addresses(self) -> HostArray:
        """The address of every element, in C order."""
        axes = (np.arange(extent) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return np.ravel(functools.reduce(np.add.outer, axes, np.array(self.address, np.int64)))

    def unbroadcast(self) -> View:
        """The view with one element along each axis whose stride is 0."""
        if 0 not in self.strides:
            return self
        return self._replace(shape=tuple(n if s else 1 for n, s in zip(self.shape, self.strides, strict=True)))

    def phantom(self, itemsize: int = 1) -> HostArray:
        """A NumPy array with this layout, for `np.shares_memory`. It has no memory, so it must never be read."""
        return np.asarray(Exported(_PHANTOM_ORIGIN + self.address, self.shape, self.strides, itemsize, False, None))


def has_addresses(device: Device) -> bool:
    """Whether the handles of a device's memory are addresses. Otherwise each buffer is an address space."""
    return device._host or capabilities.NATIVE in device.info.capabilities or bool(device.origin.dlpack_devices)


def address(array: Array | HostArray) -> int:
    """Where an array's first element is in its address space."""
    if isinstance(array, np.ndarray):
        return host_memory.address(array)
    return array._offset + (array._buffer.handle if has_addresses(array._buffer.device) else 0)


def overlap(a: Array, b: Array, exact: bool) -> bool:
    """Whether two arrays of one device share a byte. Unless `exact`, a hard case counts as sharing."""
    first, second = a._buffer, b._buffer
    by_address = first.foreign or second.foreign
    if first is not second and not by_address:
        return False
    a_low, a_high = layout.span(a._shape, a._strides, a._dtype.itemsize)
    b_low, b_high = layout.span(b._shape, b._strides, b._dtype.itemsize)
    distance = b._offset - a._offset + (second.handle - first.handle if by_address else 0)
    if a_high <= distance + b_low or distance + b_high <= a_low or 0 in a._shape or 0 in b._shape:
        return False
    x, y = View(0, a._shape, a._strides).phantom(a.itemsize), View(distance, b._shape, b._strides).phantom(b.itemsize)
    try:
        return bool(np.shares_memory(x, y, -1 if exact else 1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def is_nested(shape: Shape, strides: Shape, itemsize: int = 1) -> bool:
    """Whether each step along an axis passes all the axes with shorter strides, as a row passes its columns."""
    reach = itemsize
    for stride, extent in sorted((abs(s), n) for n, s in zip(shape, strides, strict=True) if n > 1):
        if stride < reach:
            return False
        reach += stride * (extent - 1)
    return True


def overlaps_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether two elements share a byte."""
    if is_nested(shape, strides, itemsize) or 0 in shape:
        return False
    # Two indices first differ on some axis, and may be shifted together to start at 0 there.
    whole = View(0, shape, strides).phantom(itemsize)
    return any(np.shares_memory(rest[:1], rest[1:]) for rest in (whole[(0,) * axis] for axis in range(len(shape))))


def clusters(intervals: list[Interval], reach: int | None = None) -> list[list[Interval]]:
    """The groups of intervals that chain together. The first is those that chain to one that ends at `reach`."""
    intervals.sort()
    groups: list[list[Interval]] = [[]]
    for interval in intervals:
        if reach is None or interval[0] > reach:
            groups.append([interval])
        else:
            groups[-1].append(interval)
        if reach is None or interval[1] > reach:
            reach = interval[1]
    return groups


def footprint(view: View) -> View:
    """The same elements by the fewest axes, from the lowest address up, without repeats such as a broadcast has."""
    axes: list[tuple[int, int]] = []
    for stride, extent in sorted((abs(s), n) for s, n in zip(view.strides, view.shape, strict=True) if s and n > 1):
        if axes and stride % (step := axes[0][1]) == 0 and stride <= axes[0][0] * step:
            axes[0] = axes[0][0] + (extent - 1) * stride // step, step
        else:
            axes.insert(0, (extent, stride))
    return View(view.ends()[0], tuple(n for n, _ in axes), tuple(s for _, s in axes))


def locate(view: View, cover: View) -> View | None:
    """`view` within a dense copy of `cover`, in elements, or None if it is no strided part of that."""
    moves = [stride * (extent > 1) for stride, extent in zip(view.strides, view.shape, strict=True)]
    # Find the first element, and the next along each axis. Within bounds, those settle all the others.
    origin = view.address - cover.ends()[0]
    rests, places = [origin + move for move in (0, *moves)], [0] * (1 + len(moves))
    for extent, stride, dense in _axes(cover.shape, cover.strides):
        indices = [rest // stride if stride > 0 else extent - 1 - rest // -stride for rest in rests]
        rests = [rest % abs(stride) for rest in rests]
        low, high = _through(indices, view.shape).ends()
        if low < 0 or high >= extent:
            return None
        places = [place + index * dense for place, index in zip(places, indices, strict=True)]
    return None if any(rests) else _through(places, view.shape)


@functools.lru_cache(maxsize=1024)
def _axes(shape: Shape, strides: Shape) -> list[tuple[int, int, int]]:
    """The extent, stride and stride in a dense copy of each axis that moves, from the longest stride."""
    axes = zip(shape, strides, layout.dense_strides(shape, 1), strict=True)
    return sorted((axis for axis in axes if axis[0] > 1 and axis[1]), key=lambda axis: -abs(axis[1]))


def _through(points: list[int], shape: Shape) -> View:
    """The view that starts at the first point, and whose axes lead from there to each of the others."""
    return View(points[0], shape, tuple([point - points[0] for point in points[1:]]))
