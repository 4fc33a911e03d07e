"""Defects that a BLAS shows only on unusual layouts and values."""

import dataclasses

import numpy as np

import hal_core as hal

from .blas import Rerouting
from .catalog import broken


@broken("blas.vectors.every_pair")
class AxpyWalksBackwardVectorsForwards(Rerouting):
    routine = "axpy"

    def run(self, right, stream, alpha, x, y):
        right(stream, alpha, x, y[::-1] if y.strides[0] < 0 else y)


@broken("blas.vectors.a_norm")
class NormSquaresWithoutScaling(Rerouting):
    routine = "nrm2"

    def run(self, right, stream, x, out):
        out.fill(abs(complex(hal.blas.vdot(x, x))) ** 0.5)


@broken("blas.matrices.gemv_and_ger")
class GemvIgnoresTheLeadingDimension(Rerouting):
    routine = "gemv"

    def run(self, right, stream, alpha, beta, a, x, y):
        dense = a._view(a.shape, (a.shape[1] * a.itemsize, a.itemsize)) if a.strides[1] == a.itemsize else a
        right(stream, alpha, beta, dense, x, y)


@broken("blas.matrices.batches")
class BatchesShareTheFirstRightFactor(Rerouting):
    routine = None

    def prepare(self, call):
        if call.routine == "gemm" and len(call.strides[1]) == 3:
            a, b, c = call.strides
            call = dataclasses.replace(call, strides=(a, (0, *b[1:]), c))
        return super().prepare(call)


@broken("blas.matrices.sixteen")
class HalfGemmRoundsBeforeItScales(Rerouting):
    routine = "gemm"

    def run(self, right, stream, alpha, beta, a, b, c):
        if c.dtype != np.float16 or beta:
            return right(stream, alpha, beta, a, b, c)
        right(stream, 1, 0, a, b, c)
        hal.copy(c, hal.blas.scal(alpha, c.astype(np.float32)))
