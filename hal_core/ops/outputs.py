"""Refuses outputs that would give one element two values, since it would depend on the order of the writes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hal_core.arrays import storage
from hal_core.arrays.aliasing import View, address, overlap, overlaps_itself
from hal_core.arrays.array import Array
from hal_core.layout import Shape
from hal_core.runtime.selection import target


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
        if overlap(a, b, exact=True):
            raise ValueError(
                f"{writer} writes to out[{i}] and out[{j}], which overlap each other: give each result its own memory"
            )


def check_exchange(writer: str, given: Sequence[Any], arrays: Sequence[Array]) -> None:
    """Raise `ValueError` unless each element that two arrays share is to be exchanged with one and the same element.

    That lets a row change places with itself, or with the column that crosses it on the diagonal.
    """
    x, y = _in_place(given, arrays)
    if not overlap(x, y, exact=True) or (address(x) == address(y) and x.strides == y.strides):
        return
    first, second = (View(address(each), each.shape, each.strides).addresses() for each in (x, y))
    _, i, j = np.intersect1d(first, second, assume_unique=True, return_indices=True)
    if not i.size or (second[i] != first[j]).any():
        raise ValueError(f"{writer} writes to x and y, which overlap each other: pass views that share no element")


def _in_place(given: Sequence[Any], arrays: Sequence[Array]) -> list[Array]:
    """The memory that is written in the end. An unaligned NumPy array has become a copy, which overlaps nothing."""
    pairs = zip(given, arrays, strict=True)
    return [storage.borrow(x, target("cpu")) if isinstance(x, np.ndarray) else array for x, array in pairs]
