"""Refuses outputs that would give one element two values, since it would depend on the order of the writes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hal_core import host_memory
from hal_core.arrays import storage
from hal_core.arrays.array import Array
from hal_core.dtypes import HostArray
from hal_core.layout import Shape


def overlaps_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether two elements share a byte."""
    axes = sorted((abs(stride), extent) for extent, stride in zip(shape, strides, strict=True) if extent > 1)
    reach, nested = itemsize, True
    for stride, extent in axes:
        nested &= stride >= reach
        reach += stride * (extent - 1)
    if nested or 0 in shape:
        return False
    # Two indices first differ on some axis, and may be shifted together to start at 0 there. Nothing is read.
    view = np.lib.stride_tricks.as_strided(np.empty(1, f"V{itemsize}"), shape, strides)
    return any(np.shares_memory(rest[:1], rest[1:]) for rest in (view[(0,) * axis] for axis in range(len(shape))))


def check_distinct(writer: str, name: str, shape: Shape, strides: Shape, itemsize: int) -> None:
    """Raise `ValueError` if `writer` would write some element of its argument `name` twice."""
    if overlaps_itself(shape, strides, itemsize):
        raise ValueError(
            f"{writer} writes to {name}, which is broadcast or overlaps itself (shape {shape}, strides {strides}): "
            "pass a copy"
        )


def check_apart(writer: str, given: Sequence[Any], arrays: Sequence[Array]) -> None:
    """Raise `ValueError` if two of the outputs that a user has `given`, which have become `arrays`, share a byte."""
    for (i, a), (j, b) in itertools.combinations(enumerate(_in_place(given, arrays)), 2):
        if _overlap(a, b):
            raise ValueError(
                f"{writer} writes to out[{i}] and out[{j}], which overlap each other: give each result its own memory"
            )


def check_exchange(writer: str, given: Sequence[Any], arrays: Sequence[Array]) -> None:
    """Raise `ValueError` unless each element that two arrays share is to be exchanged with one and the same element.

    That lets a row change places with itself, or with the column that crosses it on the diagonal.
    """
    x, y = _in_place(given, arrays)
    if not _overlap(x, y):
        return
    by_address = any(isinstance(each, np.ndarray) or each._buffer.foreign for each in (x, y))
    distance = _start(y, by_address) - _start(x, by_address)
    if not distance and x.strides == y.strides:
        return
    first, second = _offsets(x), _offsets(y) + distance
    _, i, j = np.intersect1d(first, second, assume_unique=True, return_indices=True)
    if not i.size or (second[i] != first[j]).any():
        raise ValueError(f"{writer} writes to x and y, which overlap each other: pass views that share no element")


def _in_place(given: Sequence[Any], arrays: Sequence[Array]) -> list[Array | HostArray]:
    """The memory that is written in the end. An unaligned NumPy array has become a copy, which overlaps nothing."""
    return [x if isinstance(x, np.ndarray) else array for x, array in zip(given, arrays, strict=True)]


def _overlap(a: Array | HostArray, b: Array | HostArray) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return storage.overlap(a, b, exact=True)
    first, second = (host_memory.view(x) if isinstance(x, Array) else x for x in (a, b))
    return bool(np.shares_memory(first, second))


def _start(x: Array | HostArray, by_address: bool) -> int:
    return host_memory.address(x) if isinstance(x, np.ndarray) else x.offset + (x.handle if by_address else 0)


def _offsets(x: Array | HostArray) -> HostArray:
    """The bytes from the first element to each, in C order."""
    axes = (np.arange(extent) * stride for extent, stride in zip(x.shape, x.strides, strict=True))
    return np.ravel(functools.reduce(np.add.outer, axes, np.zeros((), np.int64)))
