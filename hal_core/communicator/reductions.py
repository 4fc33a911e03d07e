"""Which MPI datatype and operation give NumPy's answer for each reduction of each dtype."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays.array import Array
from hal_core.communicator.library import mpi
from hal_core.compiler.frontend.intrinsics import global_id
from hal_core.dtypes import DType, HostArray
from hal_core.kernels.kernel import kernel

OPERATIONS: dict[str, tuple[str, str, np.ufunc]] = {
    "sum": ("SUM", "LOR", np.add),
    "mean": ("SUM", "LOR", np.add),
    "prod": ("PROD", "LAND", np.multiply),
    "min": ("MIN", "LAND", np.minimum),
    "max": ("MAX", "LOR", np.maximum),
}
"""MPI's operation for numbers and for bools, and NumPy's."""


@dataclass(frozen=True)
class Reduction:
    """Values travel as `wire`. Only a `builtin` operation can work on device memory."""

    wire: DType
    datatype: Any
    op: Any
    builtin: bool

    def over(self, comm: Any, buffer: Any) -> None:
        comm.Allreduce(mpi().IN_PLACE, [buffer, self.datatype], self.op)


@functools.cache
def _from_ufunc(ufunc: np.ufunc) -> Any:
    def combine(source: Any, target: Any, datatype: Any) -> None:
        dtype = mpi_dtypes[datatype.handle]
        result = np.frombuffer(target, dtype)
        with np.errstate(all="ignore"):
            ufunc(np.frombuffer(source, dtype), result, out=result)

    mpi_dtypes = {_datatype(dtype).handle: dtype for dtype in map(np.dtype, "bBhHiIlLfdFD")}
    return mpi().Op.Create(combine, commute=True)


def _datatype(dtype: DType) -> Any:
    names = {"?": "C_BOOL", "f": "FLOAT", "d": "DOUBLE", "F": "C_FLOAT_COMPLEX", "D": "C_DOUBLE_COMPLEX"}
    return getattr(mpi(), names.get(dtype.char) or f"{dtype.name.upper()}_T")


@functools.cache
def reduction(op: str, dtype: DType) -> Reduction:
    numeric, logical, ufunc = OPERATIONS[op]
    wire = dtypes.named("float32") if dtype.name in ("float16", "bfloat16") else dtype
    if op in ("min", "max"):  # MPI leaves NaN undefined, and some libraries compare unsigned integers as signed.
        builtin = wire.kind in "bi"
    else:  # Open MPI's vector code saturates short integers, where NumPy wraps.
        builtin = wire.kind not in "iu" or wire.itemsize >= 4
    chosen = getattr(mpi(), logical if wire.kind == "b" else numeric) if builtin else _from_ufunc(ufunc)
    return Reduction(wire, _datatype(wire), chosen, builtin)


@kernel(checked=False, math="exact")
def _divide(values: Any, count: Any) -> None:
    values[global_id()] /= values.dtype.type(count)


def divide(values: Array | HostArray, count: int) -> None:
    """Turn flat sums into means. The parts of a complex number go separately, so every device gives the same bits."""
    real = dtypes.named(np.finfo(values.dtype).dtype.name)
    if isinstance(values, Array):
        length = values.nbytes // real.itemsize
        _divide(values._view((length,), (real.itemsize,), dtype=real), count, ndrange=length)
    else:
        parts = values.view(real)
        with np.errstate(all="ignore"):
            parts /= count
