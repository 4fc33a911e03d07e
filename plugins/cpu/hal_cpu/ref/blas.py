"""BLAS as plain NumPy in double precision, on the operands' own layouts, run late like all else on `ref`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import Blas, BlasCall
from hal_cpu.ref.memory import Region
from hal_cpu.ref.streams import Simulated, Stream


def _read(region: Region) -> NDArray[Any]:
    values, written = region.open()
    if not written.all():
        raise hal.KernelError(
            f"a BLAS call on ref read unwritten memory in a {region.dtype} array of shape {region.shape}: "
            "set its values first, or pass beta=0 if it is the output"
        )
    return values.astype(np.complex128 if region.dtype.kind == "c" else np.float64)


def _magnitudes(x: Region) -> NDArray[Any]:
    values = _read(x)
    sizes: NDArray[Any] = abs(values.real) + abs(values.imag)
    return sizes.astype(np.finfo(x.dtype).dtype)


def _swap(x: Region, y: Region) -> None:
    values, flags = (part.copy() for part in x.open())
    x.copy(y)
    y.write(values, flags)


def _nrm2(x: Region, out: Region) -> None:
    values = _read(x)
    out.write(np.array(math.nan if np.isnan(values).any() else math.hypot(*values.real, *values.imag)))


def _iamax(x: Region, out: Region) -> None:
    sizes = _magnitudes(x)
    out.write(np.array(0 if np.isnan(sizes[0]) else np.nanargmax(sizes)))


def _product(alpha: complex, beta: complex, a: Region, b: Region, c: Region) -> None:
    product = alpha * (_read(a) @ _read(b))
    c.write(product + beta * _read(c) if beta else product)


_ROUTINES: dict[str, Callable[..., None]] = {
    "copy": lambda x, y: y.copy(x),
    "swap": _swap,
    "scal": lambda alpha, x: x.write(alpha * _read(x)),
    "axpy": lambda alpha, x, y: y.write(alpha * _read(x) + _read(y)),
    "dot": lambda x, y, out: out.write(np.array(np.sum(_read(x) * _read(y)))),
    "vdot": lambda x, y, out: out.write(np.array(np.sum(_read(x).conj() * _read(y)))),
    "nrm2": _nrm2,
    "asum": lambda x, out: out.write(np.array(_magnitudes(x).sum(dtype=np.float64))),
    "iamax": _iamax,
    "gemv": _product,
    "ger": lambda alpha, x, y, a: a.write(alpha * np.outer(_read(x), _read(y)) + _read(a)),
    "gemm": _product,
}


class RefBlas(Simulated, Blas):
    def prepare(self, call: BlasCall) -> Callable[..., None]:
        routine = np.errstate(all="ignore")(_ROUTINES[call.routine])

        def run(stream: Stream, *operands: Any) -> None:
            self.attempt("launch")
            stream.submit(
                functools.partial(routine, *[Region.of(x) if isinstance(x, hal.Array) else x for x in operands])
            )

        return run
