"""The routines' parameters, and the dtypes and shapes that each accepts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.dtypes import DType
from hal_core.layout import Shape


@dataclass(frozen=True)
class Routine:
    """The last `written` of its `arrays` are outputs. If it `creates` the last one, that may be left out."""

    name: str
    scalars: tuple[str, ...]
    arrays: tuple[str, ...]
    written: int = 1
    creates: bool = False
    level: int = 1

    @property
    def reduces(self) -> bool:
        return self.creates and self.level == 1

    def __str__(self) -> str:
        return f"hal.blas.{self.name}"


ROUTINES = {
    routine.name: routine
    for routine in (
        Routine("copy", (), ("x", "y")),
        Routine("swap", (), ("x", "y"), written=2),
        Routine("scal", ("alpha",), ("x",)),
        Routine("axpy", ("alpha",), ("x", "y")),
        *(Routine(name, (), ("x", "y", "out"), creates=True) for name in ("dot", "vdot")),
        *(Routine(name, (), ("x", "out"), creates=True) for name in ("nrm2", "asum", "iamax")),
        Routine("gemv", ("alpha", "beta"), ("a", "x", "y"), creates=True, level=2),
        Routine("ger", ("alpha",), ("x", "y", "a"), level=2),
        Routine("gemm", ("alpha", "beta"), ("a", "b", "c"), creates=True, level=3),
    )
}

_FULL = ("float32", "float64", "complex64", "complex128")


def output_dtype(routine: Routine, given: Sequence[DType]) -> DType:
    """The dtype of the last array, once those of the arrays that were `given` are checked."""
    first = given[0]
    allowed = (*_FULL, "float16", "bfloat16") if routine.level == 3 else _FULL
    if first.name not in allowed:
        raise TypeError(f"{routine} works on {', '.join(allowed)}, and {routine.arrays[0]} is {first}: use .astype()")
    result = first
    if routine.name in ("nrm2", "asum", "iamax"):
        result = dtypes.named("int64" if routine.name == "iamax" else np.finfo(first).dtype.name)
    wanted = [*[first] * (len(routine.arrays) - 1), result]
    for name, dtype, needed in zip(routine.arrays, given, wanted, strict=False):
        if dtype != needed:
            raise TypeError(f"{name} of {routine} must be {needed} when {routine.arrays[0]} is {first}, not {dtype}")
    return result


def output_shape(routine: Routine, given: Sequence[Shape]) -> Shape:
    """The shape of the last array, once those of the arrays that were `given` are checked."""
    shapes = " and ".join(f"{name} has shape {shape}" for name, shape in zip(routine.arrays, given, strict=False))
    inputs: Any = (routine.name, *given[: max(len(routine.arrays) - 1, 1)])
    match inputs:
        case "gemv", (m, n), (length,) if n == length:
            result: Shape = (m,)
        case "ger", (m,), (n,):
            result = (m, n)
        case "gemm", (*left, m, k), (*right, inner, n) if k == inner and _broadcastable(left, right):
            result = (*np.broadcast_shapes(left, right), m, n)
        case _, first, *others if routine.level == 1 and all(shape == first for shape in others):
            result = () if routine.reduces else first
        case _:
            raise ValueError(f"{routine} needs {_NEEDS.get(routine.name, 'arrays of one shape')}, but {shapes}")
    if len(given) == len(routine.arrays) and given[-1] != result:
        raise ValueError(f"{routine.arrays[-1]} of {routine} must have shape {result}, but {shapes}")
    if routine.name == "iamax" and 0 in given[0]:
        raise ValueError(f"{routine} of no elements has no value: {shapes}")
    return result


_NEEDS = {
    "gemv": "a of shape (m, n) and x of shape (n,)",
    "ger": "x and y with one axis each",
    "gemm": "a of shape (m, k) and b of shape (k, n), or batches of them along one leading axis",
}


def _broadcastable(left: Sequence[int], right: Sequence[int]) -> bool:
    return len(left) <= 1 and len(right) <= 1 and len({*left, *right} - {1}) <= 1
