"""The dtypes that arrays and kernels know, and how a user's spelling of one is read."""

from __future__ import annotations

import functools
import importlib
from typing import Any, TypeAlias

import numpy as np

from hal_core.system.forking import unforked

DType: TypeAlias = "np.dtype[Any]"
HostArray: TypeAlias = "np.ndarray[Any, Any]"

NAMES = (
    "bool",
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
    *("complex64", "complex128"),
)


@functools.cache
def named(name: str) -> DType:
    """The one dtype object that stands for `name`, so that dtypes compare by identity."""
    if name == "bfloat16":
        with unforked():
            importlib.import_module("ml_dtypes")  # It teaches NumPy the name. It is slow, and few programs need it.
    dtype: DType = np.dtype(name)
    return dtype


resolved: dict[Any, DType] = {}
"""The spellings met so far."""


def resolve(spec: Any) -> DType:
    """The supported dtype that `spec` names, in native byte order."""
    try:
        return resolved[spec]
    except (KeyError, TypeError):
        pass
    text = spec.lower() if isinstance(spec, str) else None
    name = text if text in NAMES else np.dtype(spec).name
    if name not in NAMES:
        raise TypeError(f"dtype {np.dtype(spec)} cannot live on a device: use one of {', '.join(NAMES)}")
    resolved[spec] = named(name)
    return named(name)


def convert(values: HostArray, dtype: DType) -> HostArray:
    """`values` as a dense, aligned array of `dtype`, copied only if need be."""
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        return values
    result = np.empty(values.shape, dtype)
    assign(result, values)
    return result


def assign(dst: HostArray, src: HostArray) -> None:
    """NumPy's assignment without its warnings, which a device could not give."""
    if np.may_share_memory(dst, src):
        src = src.copy()  # NumPy's own handling of overlap along one axis is right only for equal steps.
    if dst.dtype == src.dtype:
        dst[...] = src
        return
    if src.dtype.kind == "c" and dst.dtype.kind not in "cb":
        src = src.real
    with np.errstate(all="ignore"):
        dst[...] = src
