"""A matrix times a vector: `gemv`, and a `gemm` whose result is one row or one column.

Memory bounds it, so each kernel reads the matrix once and in the order that it lies in. Sums have the type of `alpha`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import storage
from hal_core.arrays.array import Array
from hal_core.compiler.annotations import Const, Static
from hal_core.compiler.frontend.intrinsics import (
    global_id,
    global_index,
    global_size,
    group_id,
    group_size,
    group_sum,
    local_id,
    private,
)
from hal_core.kernels.kernel import Kernel, kernel
from hal_core.layout import Shape
from hal_core.plugin import capabilities
from hal_core.plugin.providers import BlasCall, DeviceInfo

__hal_library__ = True

_BATCH = 8
"""How many columns an item loads at a time."""


@functools.cache
def kernel_for(function: Callable[..., None], *use: object, math: str = "default") -> Kernel:
    """A kernel of `function` for each `use`, because a kernel is quickest on the signature that it saw last."""
    return kernel(function, checked=False, math=math)


def sum_type(call: BlasCall) -> Any:
    return np.float32 if call.dtype.itemsize == 2 else call.dtype.type


def update(out: Any, at: Any, total: Any, alpha: Any, beta: Any) -> None:
    """In a kernel: `out[at] = alpha * total + beta * out[at]`, which is not read if `beta` is 0."""
    total *= alpha
    if beta != 0:
        total += beta * type(alpha)(out[at])
    out[at] = total


def _last(vector: Any) -> int:
    """The last index. No vector is empty, but the `max` shows the compiler that it needs no wrapping."""
    return max(len(vector) - 1, 0)


def gemv_by_item(alpha: Any, beta: Any, a: Const, x: Const, y: Any) -> None:
    """An item does four rows. They are far apart, which gives a CPU's prefetcher four long streams to follow."""
    kind, first, apart, last = type(alpha), global_id(), global_size(), _last(y)
    second, third, fourth = min(first + apart, last), min(first + 2 * apart, last), min(first + 3 * apart, last)
    p = q = r = s = kind(0)
    for k in range(len(x)):
        factor = kind(x[k])
        p, q = p + kind(a[first, k]) * factor, q + kind(a[second, k]) * factor
        r, s = r + kind(a[third, k]) * factor, s + kind(a[fourth, k]) * factor
    for n in range(4):
        if first + n * apart < len(y):
            update(y, first + n * apart, p if n == 0 else q if n == 1 else r if n == 2 else s, alpha, beta)


def gemv_by_group(alpha: Any, beta: Any, a: Const, x: Const, y: Any, rows: Static, batch: Static) -> None:
    """A group does `rows` rows. No load is under a branch, so that a GPU has a `batch` from each row in flight."""
    kind, first, me, width = type(alpha), group_id() * rows, local_id(), group_size()
    mine = min(first + me, _last(y))
    writes = me < rows and first + me < len(y)
    old = kind(y[mine]) if writes and beta != 0 else kind(0)
    totals = private(rows, kind)
    for row in range(rows):
        totals[row] = 0
    for start in range(0, len(x), width * batch):
        for iteration in range(batch):
            k = start + iteration * width + me
            inside = min(k, _last(x))
            for row in range(rows):
                term = kind(a[min(first + row, _last(y)), inside]) * kind(x[inside])
                totals[row] += term if k < len(x) else kind(0)
    result = kind(0)
    for row in range(rows):
        total = group_sum(totals[row])
        result = total if me == row else result
    if writes:
        y[mine] = alpha * result + beta * old if beta != 0 else alpha * result


def _term(kind: Any, a: Any, x: Any, i: int, k: int) -> Any:
    return kind(a[i, k]) if x is None else kind(a[i, k]) * kind(x[k])


def gemv_by_columns(alpha: Any, beta: Any, a: Const, x: Const, out: Any, depth: Static) -> None:
    """An item sums one chunk of a row, times `x` unless that is None. `out` is the result, or a column a chunk."""
    kind, (chunk, i) = type(alpha), global_index()
    first = chunk * depth
    count = max(min(a.shape[1] - first, depth), 0)
    total = kind(0)
    for step in range(count // _BATCH):
        for iteration in range(_BATCH):
            total += _term(kind, a, x, i, first + step * _BATCH + iteration)
    for iteration in range(count % _BATCH):
        total += _term(kind, a, x, i, first + count - count % _BATCH + iteration)
    if out.ndim == 1:
        update(out, i, total, alpha, beta)
    else:
        out[i, chunk] = total


@dataclass(frozen=True)
class VectorProduct:
    """A call as `y = a @ x`: the shape of `a`, and the strides of all three. If `swapped`, `x` is passed first."""

    shape: Shape
    strides: tuple[Shape, Shape, Shape]
    swapped: bool = False

    @staticmethod
    def of(call: BlasCall) -> VectorProduct | None:
        if call.routine == "gemv":
            return VectorProduct(call.shapes[0], (call.strides[0], call.strides[1], call.strides[2]))
        if call.routine != "gemm" or math.prod(call.shapes[2][:-2]) > 1:
            return None
        (m, k), n = call.shapes[0][-2:], call.shapes[2][-1]
        a, b, c = (steps[-2:] for steps in call.strides)
        if n == 1:
            return VectorProduct((m, k), (a, b[:1], c[:1]))
        return VectorProduct((n, k), (b[::-1], a[1:], c[1:]), swapped=True) if m == 1 else None

    @property
    def by_rows(self) -> bool:
        return self.shape[0] == 1 or (self.shape[1] > 1 and self.strides[0][1] == 1)


def _group_shape(rows: int, length: int, info: DeviceInfo) -> tuple[int, int, int]:
    """The width of a group, the rows that it does, and its batch."""
    width = min(info.max_group_size, max(info.wave_size, min(256, 1 << (length // 4).bit_length())))
    batch = next((n for n in (1, 2, 3, 4, 6, 8, 12) if width * n >= length), 8)
    return width, 2 if rows >= (512 if batch <= 4 else 2048) else 1, batch


def _by_rows(call: BlasCall, product: VectorProduct, info: DeviceInfo) -> Callable[..., None]:
    m, k = product.shape
    if not info.target.simt or capabilities.GROUPS not in info.capabilities:
        # Only if it may reorder the sum can a CPU's compiler use vectors along a row.
        return functools.partial(kernel_for(gemv_by_item, call.dtype, math="fast"), ndrange=-(-m // 4))
    width, rows, batch = _group_shape(m, k, info)
    launch, ndrange = kernel_for(gemv_by_group, call.dtype, width, rows, batch), -(-m // rows) * width
    return lambda alpha, beta, a, x, y: launch(alpha, beta, a, x, y, rows, batch, ndrange=ndrange, group=width)


def _by_columns(call: BlasCall, product: VectorProduct, info: DeviceInfo) -> Callable[..., None]:
    """Each pass leaves a narrower matrix of partial sums, until one item can finish a row."""
    (m, k), dtype = product.shape, dtypes.resolve(sum_type(call))
    depth = 256 if not info.target.simt else 64  # A GPU needs more items.
    passes: list[tuple[Kernel, tuple[int, int]]] = []
    while k > depth:
        k = -(-k // depth)
        passes.append((kernel_for(gemv_by_columns, call.dtype, depth, not passes, False), (k, m)))
    finish = kernel_for(gemv_by_columns, call.dtype, depth, not passes, True)

    def run(alpha: Any, beta: Any, a: Array, x: Array | None, y: Array) -> None:
        for launch, ndrange in passes:
            sums = storage.allocate(ndrange, dtype, y.device)._view(ndrange[::-1], (dtype.itemsize, m * dtype.itemsize))
            launch(alpha, beta, a, x, sums, depth, ndrange=ndrange)
            a, x = sums, None
        finish(alpha, beta, a, x, y, depth, ndrange=(1, m))

    return run


def prepare(call: BlasCall, product: VectorProduct, info: DeviceInfo) -> Callable[..., None]:
    """The function of the stream, the scalars and the call's own arrays."""
    kind = sum_type(call)
    multiply = _by_rows(call, product, info) if product.by_rows else _by_columns(call, product, info)
    if call.routine == "gemv":
        return lambda stream, alpha, beta, a, x, y: multiply(kind(alpha), kind(beta), a, x, y)
    shapes = product.shape, product.shape[1:], product.shape[:1]
    matrix, vector, result = (
        (shape, tuple(step * call.dtype.itemsize for step in steps))
        for shape, steps in zip(shapes, product.strides, strict=True)
    )

    def gemm(stream: Any, alpha: complex, beta: complex, a: Array, b: Array, c: Array) -> None:
        a, b = (b, a) if product.swapped else (a, b)
        multiply(kind(alpha), kind(beta), a._view(*matrix), b._view(*vector), c._view(*result))

    return gemm
