"""`gemm` on batches of matrices: in tiles where the device has groups, else an element for each item.

On a CPU, rows that are dense along the sum are multiplied where they lie, a few by a few.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from hal_core.arrays.array import Array
from hal_core.compiler.annotations import Const, Static
from hal_core.compiler.frontend.intrinsics import barrier, global_index, group_id, local_id, private, shared
from hal_core.ops.blas_vector_products import kernel_for, sum_type, update
from hal_core.plugin import capabilities
from hal_core.plugin.providers import BlasCall, DeviceInfo

__hal_library__ = True

_SIDE, _EACH = 16, 4
"""A group is a square of items. Each item keeps a square of the result in registers."""
_TILE = _SIDE * _EACH
_ROWS, _COLUMNS = 3, 4
"""The block of `gemm_by_dots`. Its sums and their factors fill sixteen vector registers."""
_CACHED = 1 << 18
"""So many elements stay in a core's own cache."""


def gemm_by_element(alpha: Any, beta: Any, a: Const, b: Const, c: Any) -> None:
    batch, i, j = at = global_index()
    kind = type(alpha)
    total = kind(0)
    for k in range(a.shape[2]):
        total += kind(a[batch, i, k]) * kind(b[batch, k, j])
    update(c, at, total, alpha, beta)


def gemm_by_dots(alpha: Any, beta: Any, a: Const, b: Const, c: Any) -> None:
    """An item keeps a few columns of `b` in the cache, and passes all of `a` over them. Build it to reorder sums."""
    kind, (batch, block) = type(alpha), global_index()
    left, last_row, last_column = block * _COLUMNS, max(c.shape[1] - 1, 0), max(c.shape[2] - 1, 0)
    totals = private((_ROWS, _COLUMNS), kind)
    for top in range(0, c.shape[1], _ROWS):
        for i in range(_ROWS):
            for j in range(_COLUMNS):
                totals[i, j] = 0
        for k in range(a.shape[2]):
            for i in range(_ROWS):
                for j in range(_COLUMNS):
                    row, column = min(top + i, last_row), min(left + j, last_column)
                    totals[i, j] += kind(a[batch, row, k]) * kind(b[batch, k, column])
        for i in range(_ROWS):
            for j in range(_COLUMNS):
                if top + i < c.shape[1] and left + j < c.shape[2]:
                    update(c, (batch, top + i, left + j), totals[i, j], alpha, beta)


def _stage(tile: Any, x: Any, top: int, left: int, by_columns: bool) -> None:
    """The group copies a block of `x`, with zeros past its edges. Neighbouring items read neighbouring elements."""
    if by_columns:
        return _stage(tile.T, x.T, left, top, False)
    for down in range(0, tile.shape[0], _SIDE):
        for across in range(0, tile.shape[1], _SIDE):
            i, j = down + local_id(1), across + local_id(2)
            tile[i, j] = x[top + i, left + j] if top + i < x.shape[0] and left + j < x.shape[1] else 0


def gemm_by_tile(alpha: Any, beta: Any, a: Const, b: Const, c: Any, a_by_columns: Static, b_by_columns: Static) -> None:
    kind, row, column = type(alpha), local_id(1), local_id(2)
    batch, top, left = group_id(0), group_id(1) * _TILE, group_id(2) * _TILE
    lefts = shared((_SIDE, _TILE), kind).T if a_by_columns else shared((_TILE, _SIDE), kind)
    rights, totals = shared((_SIDE, _TILE), kind), private((_EACH, _EACH), kind)
    for i in range(_EACH):
        for j in range(_EACH):
            totals[i, j] = 0
    for start in range(0, a.shape[2], _SIDE):
        _stage(lefts, a[batch], top, start, a_by_columns)
        _stage(rights, b[batch], start, left, b_by_columns)
        barrier()
        for k in range(_SIDE):
            for i in range(_EACH):
                for j in range(_EACH):
                    totals[i, j] += lefts[row + i * _SIDE, k] * rights[k, column + j * _SIDE]
        barrier()
    for i in range(_EACH):
        for j in range(_EACH):
            rights[row, column + j * _SIDE] = totals[i, j]
        # An item reads back its own elements. Not unrolling this loop halves the time to compile.
        for j in range(column, min(c.shape[2] - left, _TILE), _SIDE):
            if top + row + i * _SIDE < c.shape[1]:
                update(c, (batch, top + row + i * _SIDE, left + j), rights[row, j], alpha, beta)


def prepare(call: BlasCall, info: DeviceInfo) -> Callable[..., None]:
    """The function of the stream, the scalars and the arrays."""
    kind, batch = sum_type(call), math.prod(call.shapes[2][:-2])
    layouts = []
    for shape, steps in zip(call.shapes, call.strides, strict=True):
        shape, steps = (1, *shape)[-3:], (0, *steps)[-3:]
        strides = tuple(step * call.dtype.itemsize * (n > 1) for n, step in zip(shape, steps, strict=True))
        layouts.append(((batch, *shape[1:]), strides))
    ((_, m, n), (_, down, across)), terms = layouts[2], call.shapes[0][-1]
    dense = call.strides[0][-1] == call.strides[1][-2] == 1
    dots = not info.target.simt and dense and _TILE <= terms and (min(m, n) * terms <= _CACHED or min(m, n) <= _TILE)
    # The transpose is computed if that gives more items dots to do, or lets neighbouring items write neighbours.
    if swapped := m > n if dots else 0 < abs(down) < (abs(across) or math.inf):
        layouts, m, n = [tuple((axes[0], axes[2], axes[1]) for axes in layouts[k]) for k in (1, 0, 2)], n, m  # type: ignore[misc]
    left, right, result = layouts
    fits = info.max_group_size >= _SIDE**2 and info.max_shared_memory >= 2 * _SIDE * _TILE * kind(0).itemsize
    options: dict[str, Any]
    flags: tuple[bool, ...] = ()
    if dots:
        launch, options = kernel_for(gemm_by_dots, call.dtype, math="fast"), {"ndrange": (batch, -(-n // _COLUMNS))}
    elif fits and capabilities.GROUPS in info.capabilities and min(m, n) >= _TILE // 2:
        flags = tuple(strides[2] != call.dtype.itemsize for _, strides in (left, right))
        launch = kernel_for(gemm_by_tile, call.dtype, flags)
        options = {"ndrange": (batch, -(-m // _TILE) * _SIDE, -(-n // _TILE) * _SIDE), "group": (1, _SIDE, _SIDE)}
    else:
        launch, options = kernel_for(gemm_by_element, call.dtype), {"ndrange": result[0]}

    def gemm(stream: Any, alpha: complex, beta: complex, a: Array, b: Array, c: Array) -> None:
        a, b = (b, a) if swapped else (a, b)
        launch(kind(alpha), kind(beta), a._view(*left), b._view(*right), c._view(*result), *flags, **options)

    return gemm
