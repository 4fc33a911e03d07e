"""Matrix and dot products through NumPy's BLAS, so that the process needs no second one with threads of its own.

The other routines, and large products with a few vectors, are bound by memory and are left to the portable kernels.
Those read it faster, and on the threads that the program's other kernels use.
"""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import Blas, BlasCall, BoundedCache, view_host
from hal_cpu import toolchain

_VIEWS_KEPT = 64
_LARGE_BY_ROWS, _LARGE_BY_COLUMNS, _LARGE_NARROW = 1 << 19, 1 << 21, 1 << 16
"""From this many elements in a matrix, kernels are as quick as NumPy. Narrow floats have 16 bits."""
_SHORTEST_SIDE = 64
_LARGE_DOT = 1 << 20

_Views = BoundedCache[tuple[int, int, int], tuple[NDArray[Any], ...]]
"""NumPy's views of a call's three arrays, by their addresses. They own nothing, so keeping them holds no memory."""

_quiet = contextvars.Context()
"""No device warns of overflow. Running in a copy of this is several times cheaper than entering `np.errstate`."""
_quiet.run(np.seterr, all="ignore")


def _scaled_product(alpha: complex, beta: complex, a: NDArray[Any], b: NDArray[Any], c: NDArray[Any]) -> None:
    """`c = alpha * a @ b + beta * c`. NumPy keeps 16-bit floats and backward vectors from its BLAS."""
    narrow = c.itemsize == 2
    if narrow:
        a, b = a.astype(np.float32), b.astype(np.float32)
    direct = not beta and not narrow and min(c.strides) > 0
    product = np.matmul(a, b.copy() if b.strides[0] < 0 else b, c if direct else None)
    if alpha != 1:
        product *= alpha
    if beta and not narrow:
        if beta != 1:
            c *= beta
        c += product
    elif not direct:
        c[...] = product + beta * c.astype(np.float32) if beta else product


def _product(call: BlasCall, views: _Views) -> Callable[..., None]:
    plain = call.dtype.itemsize > 2 and all(min(steps) > 0 for steps in call.strides)
    rows, columns = call.shapes[0][-2:]
    dense = call.strides[2] == (1,) and call.strides[0] in ((columns, 1), (1, rows))
    multiply: Callable[..., Any] = np.ndarray.dot if dense else np.matmul  # The former starts sooner.

    def run(stream: int, alpha: complex, beta: complex, a: hal.Array, b: hal.Array, c: hal.Array) -> None:
        key = a.handle + a.offset, b.handle + b.offset, c.handle + c.offset
        x, y, z = views.get(key) or views.put(key, (view_host(a), view_host(b), view_host(c)))
        if plain and alpha == 1 and not beta:
            _quiet.copy().run(multiply, x, y, z)
        else:
            _quiet.copy().run(_scaled_product, alpha, beta, x, y, z)

    return run


@hal.elementwise
def _widened(x: Any) -> Any:
    return np.float32(x)


@hal.elementwise
def _updated(alpha: Any, product: Any, beta: Any, old: Any) -> Any:
    return alpha * product + beta * np.float32(old) if beta != 0 else alpha * product


def _narrow_product(stream: int, alpha: float, beta: float, a: hal.Array, b: hal.Array, c: hal.Array) -> None:
    """Kernels convert 16-bit floats several times faster than NumPy. Each float32 copy lies as its original does."""

    def like(x: hal.Array) -> hal.Array:
        axes = (*range(x.ndim - 2), *((-2, -1) if x.strides[-1] == x.itemsize else (-1, -2)))
        return hal.empty([x.shape[axis] for axis in axes], np.float32, device=x.device).transpose(*axes)

    left, right, product = _widened(a, out=like(a)), _widened(b, out=like(b)), like(c)
    _quiet.copy().run(np.matmul, np.asarray(left), np.asarray(right), np.asarray(product))
    _updated(np.float32(alpha), product, np.float32(beta), c, out=c)


def _suits_kernels(call: BlasCall) -> bool:
    """Whether it multiplies a large real matrix and a dense vector, or a few such if the matrix lies the same way."""
    if call.dtype.kind == "c" or math.prod(call.shapes[2][:-2]) > 1:
        return False
    (a, b, c), (a_steps, b_steps, _) = call.shapes, call.strides
    if call.routine == "gemv":
        matrix, vectors, along_sums, along_vector = a, 1, a_steps[-1], b_steps[0]
    elif c[-1] <= c[-2]:
        matrix, vectors, along_sums, along_vector = a, c[-1], a_steps[-1], b_steps[-2]
    else:
        matrix, vectors, along_sums, along_vector = b, c[-2], b_steps[-2], a_steps[-1]
    few = 4 if call.dtype == np.float16 else 64  # The matrix is converted again for every few vectors.
    if vectors > 1 and (along_sums != 1 or vectors > few or not 512 <= a[-1] <= 8192):
        return False
    large = _LARGE_NARROW if call.dtype.itemsize == 2 else _LARGE_BY_ROWS if along_sums == 1 else _LARGE_BY_COLUMNS
    return math.prod(matrix) >= large and along_vector == 1 and min(matrix[-2:]) >= _SHORTEST_SIDE


def _builds_kernels() -> bool:
    """Whether kernels can be built and use all cores. If not, NumPy takes every product."""
    compiler = toolchain.available()
    return compiler is not None and compiler.openmp


def _dot(call: BlasCall, views: _Views) -> Callable[..., None]:
    dot: Callable[..., Any] = np.vdot if call.routine == "vdot" and call.dtype.kind == "c" else np.ndarray.dot

    def run(stream: int, x: hal.Array, y: hal.Array, out: hal.Array) -> None:
        key = x.handle + x.offset, y.handle + y.offset, out.handle + out.offset
        left, right, result = views.get(key) or views.put(key, (view_host(x), view_host(y), view_host(out)))
        result[()] = _quiet.copy().run(dot, left, right)

    return run


class HostBlas(Blas):
    def prepare(self, call: BlasCall) -> Callable[..., None] | None:
        if call.routine in ("gemv", "gemm"):
            if _suits_kernels(call) and _builds_kernels():
                return None
            if call.dtype.itemsize == 2 and max(map(math.prod, call.shapes)) >= _LARGE_NARROW and _builds_kernels():
                return _narrow_product
            return _product(call, BoundedCache(_VIEWS_KEPT))
        if call.routine in ("dot", "vdot") and call.strides[0][0] > 0 and call.strides[1][0] > 0:
            dense = call.strides[0] == call.strides[1] == (1,)
            if dense and call.shapes[0][0] >= _LARGE_DOT and call.dtype.kind != "c" and _builds_kernels():
                return None
            return _dot(call, BoundedCache(_VIEWS_KEPT))
        return None
