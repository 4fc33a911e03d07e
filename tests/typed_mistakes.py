"""Mistakes that mypy must flag. Under `--strict`, an ignore that hides no error is an error. Nothing here runs."""

import hal_core as hal
from hal_core import blas


def mistakes(x: hal.Array, rng: hal.Generator, comm: hal.Communicator) -> None:
    hal.zeros(4, device=0)  # type: ignore[arg-type]
    hal.copy([0.0], x)  # type: ignore[arg-type]
    hal.kernel(checked="no")  # type: ignore[call-overload]
    hal.to(x, 0)  # type: ignore[call-overload]
    hal.to(x.numpy(), "cpu").tolist()  # type: ignore[attr-defined]
    hal.sigmoid(x).tolist()  # type: ignore[attr-defined]
    hal.share(x.numpy())  # type: ignore[arg-type]
    hal.Stream().wait(hal.Stream())  # type: ignore[arg-type]
    hal.arange(3)  # type: ignore[attr-defined]
    blas.axpy(x, 2.0, x)  # type: ignore[arg-type]
    blas.gemm(x, [[1.0]])  # type: ignore[arg-type]
    rng.normal(out=[0.0])  # type: ignore[arg-type]
    comm.send(x, "left")  # type: ignore[arg-type]
    x + x  # type: ignore[operator]
