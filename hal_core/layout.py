"""Arithmetic on shapes and strides. Strides and offsets are in bytes."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, TypeAlias

Shape: TypeAlias = tuple[int, ...]

MAX_AXES = 32
MAX_SIZE = 1 << 53
"""No array or range has more elements, which lets the compiler add indices without fear of overflow."""

SMALL = (1 << 30) - (1 << 21)
"""Kernels specialise on arrays and ranges having at most this many elements, since their indices then fit 32 bits."""


_INTEGER = frozenset({int})


def integers(spec: Any, what: str) -> Shape:
    """An integer or a sequence of them, as a tuple."""
    if type(spec) is int:
        return (spec,)
    if type(spec) is tuple and _INTEGER.issuperset(map(type, spec)):
        return spec
    try:
        items = tuple(spec) if hasattr(spec, "__iter__") and getattr(spec, "ndim", None) != 0 else (spec,)
        if not any(isinstance(item, bool) for item in items):
            return tuple(map(operator.index, items))
    except TypeError:
        pass
    raise TypeError(f"{what} must be an integer or a sequence of integers, not {spec!r}")


def extents(spec: Any, what: str) -> Shape:
    """A user's shape or range, checked."""
    shape = integers(spec, what)
    if any(extent < 0 for extent in shape):
        raise ValueError(f"{what} cannot be negative, got {spec!r}")
    if len(shape) > MAX_AXES:
        raise ValueError(f"{what} has {len(shape)} axes, and the limit is {MAX_AXES}")
    return shape


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= extent or 1
    return tuple(reversed(strides))


@functools.lru_cache(maxsize=4096)
def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether the elements lie in C order with no gaps."""
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != itemsize:
            return 0 in shape
        itemsize *= extent
    return True


@functools.lru_cache(maxsize=4096)
def span(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The range of bytes that a non-empty array touches, relative to its first element."""
    low, high = 0, itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def index(shape: Shape, strides: Shape, key: Any) -> tuple[Shape, Shape, int]:
    """NumPy's basic indexing: the view's shape, strides and offset."""
    items = key if isinstance(key, tuple) else (key,)
    used, ellipses = len(items), 0
    for item in items:
        if item is None or item is Ellipsis:
            used -= 1
            ellipses += item is Ellipsis
    if used > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, but {used} were indexed")
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    extents: Shape = ()
    steps: Shape = ()
    axis = offset = 0
    for item in items:
        if type(item) is slice:
            start, stop, step = item.indices(shape[axis])
            count = len(range(start, stop, step))
            offset += start * strides[axis] if count else 0
            extents, steps = (*extents, count), (*steps, strides[axis] * step if count > 1 else strides[axis])
            axis += 1
        elif item is None:
            extents, steps = (*extents, 1), (*steps, 0)
        elif item is Ellipsis:
            stop = axis + len(shape) - used
            extents, steps, axis = extents + shape[axis:stop], steps + strides[axis:stop], stop
        else:
            plain = type(item) is int and 0 <= item < shape[axis]
            offset += (item if plain else _position(item, axis, shape[axis])) * strides[axis]
            axis += 1
    return extents + shape[axis:], steps + strides[axis:], offset


def _position(item: Any, axis: int, extent: int) -> int:
    try:
        position = None if isinstance(item, bool) else operator.index(item)
    except TypeError:
        position = None
    if position is None:
        raise IndexError(
            f"a hal.Array takes integers, slices, None and ... as indices, not {type(item).__name__}: "
            "gather or mask in a kernel"
        )
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {extent}")
    return position % extent


def merge(shape: Shape, *layouts: Shape) -> tuple[Shape, list[Shape]]:
    """The fewest axes that walk the same elements in the same order under each of the stride tuples."""
    axes: list[tuple[int, Shape]] = []
    for extent, strides in zip(shape, zip(*layouts, strict=True), strict=True):
        if extent == 1:
            continue
        if axes and all(outer == inner * extent for outer, inner in zip(axes[-1][1], strides, strict=True)):
            extent *= axes.pop()[0]
        axes.append((extent, strides))
    return tuple(extent for extent, _ in axes), [tuple(s[k] for _, s in axes) for k in range(len(layouts))]


@functools.lru_cache(maxsize=4096)
def simplest(shape: Shape, dst: Shape, src: Shape, dst_size: int, src_size: int) -> tuple[Shape, Shape, Shape]:
    """A shape and two arrays' strides that pair the same elements: in `dst`'s memory order, and with the fewest axes.

    There is at least one. The last two arguments are the sizes of their elements.
    """
    order = sorted(range(len(shape)), key=lambda axis: -abs(dst[axis]))
    shape, (dst, src) = merge(*(tuple(each[k] for k in order) for each in (shape, dst, src)))
    return shape or (1,), dst or (dst_size,), src or (src_size,)


def reshape(shape: Shape, strides: Shape, itemsize: int, spec: Any) -> tuple[Shape, Shape]:
    """The shape and strides of a reshaped view, or `ValueError` if only a copy could have that shape."""
    return _reshape(shape, strides, itemsize, integers(spec, "a shape"))


@functools.lru_cache(maxsize=1024)
def _reshape(shape: Shape, strides: Shape, itemsize: int, spec: Shape) -> tuple[Shape, Shape]:
    size, wanted = math.prod(shape), spec
    known = -math.prod(wanted)
    if wanted.count(-1) == 1 and known > 0:
        wanted = tuple(size // known if extent == -1 else extent for extent in wanted)
    if any(extent < 0 for extent in wanted) or math.prod(extents(wanted, "a shape")) != size:
        raise ValueError(f"cannot reshape an array of shape {shape} into {spec}")
    if is_dense(shape, strides, itemsize):
        return wanted, dense_strides(wanted, itemsize)
    runs, (steps,) = merge(shape, strides)
    pending = list(zip(runs, steps, strict=True))
    left, step, result = 1, itemsize, []
    for extent in reversed(wanted):
        if left == 1 and extent != 1:
            left, step = pending.pop()
        if left % extent:
            raise ValueError(f"this view of shape {shape} cannot be reshaped into {wanted}: call .copy() first")
        result.append(step)
        left, step = left // extent, step * extent
    return wanted, tuple(reversed(result))


@functools.lru_cache(maxsize=1024)
def broadcast(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides that repeat an array to fill `target`, by the rules of NumPy's assignment."""
    extra = max(len(shape) - len(target), 0)
    axes = [(1, 0)] * (len(target) - len(shape)) + list(zip(shape[extra:], strides[extra:], strict=True))
    if any(extent != 1 for extent in shape[:extra]) or any(
        a[0] not in (1, t) for a, t in zip(axes, target, strict=True)
    ):
        raise ValueError(f"cannot broadcast an array of shape {shape} into shape {target}")
    return tuple(stride if extent != 1 else 0 for extent, stride in axes)
