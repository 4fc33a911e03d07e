"""Group operations for a CPU, in the kernel language. Lanes combine sixteen at a time; uniform code finishes."""

from __future__ import annotations

from typing import Any

import numpy as np

from hal_core.compiler.frontend.intrinsics import barrier, group_size, local_id, shared

__hal_library__ = True


def _gathered(value: Any) -> Any:
    tile = shared(group_size(), type(value))
    tile[local_id()] = value
    barrier()
    return tile


def _fold(tile: Any, count: int, width: int, combine: Any) -> int:
    """Combine the first `count` elements into the first `width`."""
    if count <= width:
        return count
    me = local_id()
    if me < width:
        total = tile[me]
        for row in range(1, count // width):
            total = combine(total, tile[row * width + me])
        if me < count % width:
            total = combine(total, tile[count - count % width + me])
        tile[me] = total
    barrier()
    return width


def group_reduce(value: Any, combine: Any) -> Any:
    tile = _gathered(value)
    count = _fold(tile, _fold(tile, group_size(), 16, combine), 4, combine)
    total = tile[0]
    for k in range(1, count):
        total = combine(total, tile[k])
    return total


def group_scan(value: Any) -> Any:
    """Four quarters are summed side by side, since each addition must wait for the one before it."""
    tile, me, quarter = _gathered(value), local_id(), group_size() // 4
    a = b = c = d = type(value)(0)
    for k in range(quarter):
        a, b, c, d = a + tile[k], b + tile[quarter + k], c + tile[2 * quarter + k], d + tile[3 * quarter + k]
        tile[k], tile[quarter + k], tile[2 * quarter + k], tile[3 * quarter + k] = a, b, c, d
    for k in range(4 * quarter, group_size()):
        tile[k] = d = d + tile[k]
    first, second, third = a, a + b, a + b + c
    barrier()
    place = np.int32(me)
    return tile[me] + (
        0 if place < quarter else first if place < 2 * quarter else second if place < 3 * quarter else third
    )


def group_broadcast(value: Any, source: Any) -> Any:
    return _gathered(value)[source]


FUNCTIONS = {f.__name__: f for f in (group_reduce, group_scan, group_broadcast)}
