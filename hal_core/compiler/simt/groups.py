"""Group operations for a GPU, in the kernel language.

Shuffles work within runs of 32 items, which is right for waves of 32 and of 64. Shared memory joins the runs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hal_core.compiler.frontend.intrinsics import barrier, bitcast, group_size, local_id, shared, shuffle

__hal_library__ = True

RUN = 32


def _from_item(value: Any, item: int) -> Any:
    if value.dtype.itemsize == 4:
        return bitcast(shuffle(bitcast(value, np.uint32), item), value.dtype)
    bits = bitcast(value, np.uint64)
    low, high = shuffle(np.uint32(bits), item), shuffle(np.uint32(bits >> 32), item)
    return bitcast(np.uint64(high) << 32 | np.uint64(low), value.dtype)


def group_reduce(value: Any, combine: Any) -> Any:
    me, size = local_id(), group_size()
    for level in range(5):
        step = RUN // 2 >> level
        other = _from_item(value, me ^ step)
        if size % RUN == 0 or (me ^ step) < size:
            value = combine(value, other)
    parts = shared((size + RUN - 1) // RUN, value.dtype)
    if me % RUN == 0:
        parts[me // RUN] = value
    barrier()
    total = parts[0]
    for run in range(1, len(parts)):
        total = combine(total, parts[run])
    return total


def group_scan(value: Any) -> Any:
    me, size = local_id(), group_size()
    for level in range(5):
        other = _from_item(value, me - (1 << level))
        if me % RUN >= 1 << level:
            value += other
    parts = shared((size + RUN - 1) // RUN, value.dtype)
    if me % RUN == RUN - 1:
        parts[me // RUN] = value
    barrier()
    for run in range(len(parts) - 1):
        if run < me // RUN:
            value += parts[run]
    return value


def group_broadcast(value: Any, source: Any) -> Any:
    cell = shared(1, value.dtype)
    if local_id() == source:
        cell[0] = value
    barrier()
    return cell[0]


FUNCTIONS = {f.__name__: f for f in (group_reduce, group_scan, group_broadcast)}
