"""Reads the addresses and forms of many NumPy arrays at once, from the fields that NumPy's stable ABI fixes.

Asking 300 arrays for their attributes takes longer than reducing them does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hal_core.arrays.array import Exported
from hal_core.dtypes import HostArray

WORD = np.dtype(np.intp).itemsize
_HEADER = np.dtype(
    [
        ("data", np.intp),
        ("nd", np.intc),
        ("dimensions", np.intp),
        ("strides", np.intp),
        ("base", np.intp),
        ("descr", np.intp),
        ("flags", np.intc),
    ],
    align=True,
)


def _memory(start: int, itemsize: int) -> HostArray:
    """At index `k`: the item at `start` bytes past word `k + 1` of this process. NumPy would not take address 0."""
    return np.asarray(Exported(WORD + start, (1 << 56,), (WORD,), itemsize, False, None))


_HEADERS = _memory(object.__basicsize__, _HEADER.itemsize)
_WORDS = _memory(0, WORD).view(np.intp)


def identities(objects: Sequence[object]) -> bytearray:
    """The `id` of each, as words."""
    return bytearray(np.fromiter(objects, object, len(objects)).tobytes())


def read(arrays: Sequence[HostArray]) -> tuple[bytes, HostArray]:
    """Bytes that differ if a shape, stride, flag or dtype object does, and each array's address."""
    places = np.frombuffer(identities(arrays), np.intp)
    headers = _HEADERS[places // WORD - 1].view(_HEADER)
    axes = headers["nd"]
    ends = axes.cumsum()
    within = np.arange(-1, ends[-1] - 1) - (ends - axes).repeat(axes)
    extents, strides = (_WORDS[(headers[name] // WORD).repeat(axes) + within] for name in ("dimensions", "strides"))
    return np.concatenate([axes, headers["descr"], headers["flags"], extents, strides]).tobytes(), headers[
        "data"
    ].copy()
