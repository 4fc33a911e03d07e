"""Fills, casts and strided copies."""

from __future__ import annotations

from typing import Any

from hal_core import dtypes
from hal_core.arrays.array import Array
from hal_core.compiler.frontend.intrinsics import global_index
from hal_core.kernels.kernel import kernel


@kernel(checked=False)
def fill_kernel(dst: Any, value: Any) -> None:
    dst[global_index()] = value


@kernel(checked=False, math="exact")
def assign_kernel(dst: Any, src: Any) -> None:
    value = src[global_index()]
    dst[global_index()] = value if dst.dtype.kind in ("c", "b") else value.real


_BITS = {size: dtypes.named(f"uint{8 * size}") for size in (1, 2, 4, 8)}


def _as_bits(array: Array) -> Array:
    """Dtypes of one size then share a kernel, and every NaN keeps its bits."""
    bits = _BITS.get(array._dtype.itemsize)
    return array if bits is None else array._view(array._shape, array._strides, 0, bits)


def fill_by_kernel(dst: Array, value: Any) -> None:
    bits = _as_bits(dst)
    fill_kernel(bits, value.view(bits.dtype), ndrange=dst.shape)


def copy_by_kernel(dst: Array, src: Array) -> None:
    if dst.dtype is src.dtype:
        dst, src = _as_bits(dst), _as_bits(src)
    assign_kernel(dst, src, ndrange=dst.shape)
