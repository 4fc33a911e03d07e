"""Refuses an output that has two indices for one element, since its value would depend on the order of the writes."""

from __future__ import annotations

import numpy as np

from hal_core.arrays.layout import Shape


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
