"""The BLAS of a backend that has none, and of any call that a backend's own declines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hal_core.arrays import storage
from hal_core.arrays.array import Array
from hal_core.compiler.annotations import Const
from hal_core.compiler.frontend.intrinsics import global_index
from hal_core.ops import blas_folds, blas_matrix_products, blas_vector_products
from hal_core.ops.blas_vector_products import VectorProduct, kernel_for
from hal_core.plugin.providers import Blas, BlasCall, DeviceInfo, Replaceable

__hal_library__ = True


def blas_copy(x: Const, y: Any) -> None:
    y[global_index()] = x[global_index()]


def blas_swap(x: Any, y: Any) -> None:
    at = global_index()
    x[at], y[at] = y[at], x[at]


def blas_scal(alpha: Any, x: Any) -> None:
    x[global_index()] *= alpha


def blas_axpy(alpha: Any, x: Const, y: Any) -> None:
    y[global_index()] += alpha * x[global_index()]


def blas_ger(alpha: Any, x: Const, y: Const, a: Any) -> None:
    i, j = global_index()
    a[i, j] += alpha * x[i] * y[j]


_ELEMENTWISE: dict[str, Callable[..., None]] = {
    "copy": blas_copy,
    "swap": blas_swap,
    "scal": blas_scal,
    "axpy": blas_axpy,
}


def _elementwise(call: BlasCall) -> Callable[..., None]:
    launch, kind, shape = kernel_for(_ELEMENTWISE[call.routine], call.dtype), call.dtype.type, call.shapes[0]
    if call.routine == "axpy":
        return lambda stream, alpha, x, y: launch(kind(alpha), x, y, ndrange=shape)
    if call.routine == "scal":
        return lambda stream, alpha, x: launch(kind(alpha), x, ndrange=shape)
    return lambda stream, x, y: launch(x, y, ndrange=shape)


def _outer(call: BlasCall, info: DeviceInfo) -> Callable[..., None]:
    launch, copy, kind = kernel_for(blas_ger, call.dtype), kernel_for(blas_copy, call.dtype, "ger"), call.dtype.type
    transposed = call.strides[2][0] == 1
    rows, length = shape = call.shapes[2][::-1] if transposed else call.shapes[2]
    # A CPU would gather a vector with gaps once for each row.
    gathers = not info.target.simt and call.strides[not transposed] != (1,) and rows >= 8 and rows * length >= 1 << 14

    def run(stream: Any, alpha: complex, x: Array, y: Array, a: Array) -> None:
        if transposed:
            x, y, a = y, x, a.T
        if gathers:
            given, y = y, storage.allocate((length,), call.dtype, y.device)
            copy(given, y, ndrange=length)
        launch(kind(alpha), x, y, a, ndrange=shape)

    return run


def prepare(call: BlasCall, info: DeviceInfo) -> Callable[..., None]:
    """As `Blas.prepare`. The kernels go to the current stream, which is the one that the core passes."""
    if call.routine in _ELEMENTWISE:
        return _elementwise(call)
    if call.routine == "ger":
        return _outer(call, info)
    if product := VectorProduct.of(call):
        return blas_vector_products.prepare(call, product, info)
    if call.routine == "gemm":
        return blas_matrix_products.prepare(call, info)
    return blas_folds.prepare(call, info)


class PortableBlas(Blas):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info

    def prepare(self, call: BlasCall) -> Callable[..., None]:
        return Replaceable(prepare(call, self.info), always=True)


def rivals_a_library(call: BlasCall) -> bool:
    """Whether on a GPU these kernels are about as fast as a vendor's. Memory or latency bounds such calls."""
    if product := VectorProduct.of(call):
        rows, length = product.shape
        return length <= 8192 or rows >= 1024
    return call.routine in (*_ELEMENTWISE, "ger") or (call.routine != "gemm" and call.shapes[0][0] <= 1 << 16)
