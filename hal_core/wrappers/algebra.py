"""The BLAS routines in NumPy and double precision, and how far from those a right result can be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """A copy in float64 or complex128."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def ulp(values: NDArray[Any]) -> NDArray[Any]:
    """The gap from each magnitude to the next float of its own precision."""
    size = np.abs(values)
    return widened(np.nextafter(size, np.full_like(size, np.inf)) - size)


def _size(x: Any) -> Any:
    return abs(x.real) + abs(x.imag)


def _product(alpha: complex, beta: complex, a: Any, b: Any, c: Any) -> tuple[Any]:
    return (alpha * (a @ b) + (beta * c if beta else 0),)


ROUTINES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "copy": lambda x, y: (x,),
    "swap": lambda x, y: (y, x),
    "scal": lambda alpha, x: (alpha * x,),
    "axpy": lambda alpha, x, y: (alpha * x + y,),
    "dot": lambda x, y, out: (np.sum(x * y),),
    "vdot": lambda x, y, out: (np.vdot(x, y),),
    "nrm2": lambda x, out: (np.hypot.reduce(abs(x), axis=None),),
    "asum": lambda x, out: (np.sum(_size(x)),),
    "iamax": lambda x, out: (np.argmax(_size(x)),),
    "gemv": _product,
    "ger": lambda alpha, x, y, a: (a + alpha * np.outer(x, y),),
    "gemm": _product,
}
"""From a routine's scalars and arrays to the new values of its last arrays."""


def compare(
    routine: str, scalars: Sequence[complex], before: Sequence[NDArray[Any]], after: Sequence[NDArray[Any]]
) -> list[tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]]:
    """For each output: its values, the right ones, and where rounding cannot explain the difference.

    A sum's error goes with the sum of its terms' sizes, which is the same routine on absolute values. Where that
    overflows or is NaN, libraries differ, and anything passes.
    """
    function, first = ROUTINES[routine], before[0]
    summed = np.finfo(first.dtype if first.itemsize > 2 else np.float32)
    outputs = []
    with np.errstate(all="ignore"):
        wide = list(map(widened, before))
        results = function(*scalars, *wide)
        bounds = function(*map(abs, scalars), *map(_size, wide))
        terms = first.shape[-1] if routine in ("gemv", "gemm") else 1 if after[-1].ndim else first.size
        for found, result, bound in zip(after[-len(results) :], results, bounds, strict=True):
            expected = np.broadcast_to(result, found.shape).astype(found.dtype)
            if routine == "iamax":  # Elements may tie once their sizes are rounded.
                sizes = _size(wide[0]).ravel()
                slack = 2 * float(summed.eps) if first.dtype.kind == "c" else 0
                least = min(sizes[expected], float(summed.max)) * (1 - slack)
                wrong = not 0 <= found < sizes.size or sizes[found] < least
            else:
                allowed = ulp(expected) + 8 * math.sqrt(terms) * (float(summed.eps) * bound + float(summed.tiny))
                wrong = (bound < summed.max) & np.isfinite(allowed) & ~(abs(widened(found) - result) <= allowed)
            outputs.append((found, expected, np.asarray(wrong)))
    return outputs
