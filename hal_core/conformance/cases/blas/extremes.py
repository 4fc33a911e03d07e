"""Sizes at which providers change their method, products inside graphs, and values at the ends of a dtype's range."""

import itertools
import math

import numpy as np

import hal_core as hal
from hal_core import blas
from hal_core.conformance.cases.blas.operands import DTYPES, Operand, matrix, number, same, vector
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import close, equal
from hal_core.dtypes import DType

_SINGLE = "float32"


def _replayed(device: hal.Device, a: Operand, b: Operand, c: Operand, beta: float) -> None:
    dtype = c.host.dtype
    alpha, routine = number(2 - 1j, dtype), blas.gemv if b.host.ndim == 1 else blas.gemm
    left, right, old = (x.host.astype(np.promote_types(dtype, np.float32)) for x in (a, b, c))
    if not beta:
        c.set(math.nan)
    with hal.capture(device) as graph:
        routine(a.array, b.array, c.array, alpha=alpha, beta=beta)
    c.check("the output, before the replay,")
    graph.replay()
    c.host[...] = alpha * (left @ right) + beta * old
    c.check(f"a replayed {routine.__name__} of shapes {a.host.shape} and {b.host.shape}")


@case(dtypes=("float32", "complex64"))
def a_graph_replays_gemv(device: hal.Device, dtype: DType) -> None:
    for order, (m, n), beta in itertools.product(("rows", "columns"), ((7, 5), (9, 301)), (0, 3)):
        _replayed(device, matrix((m, n), dtype, order), vector(n, dtype, -2), vector(m, dtype, 3), beta)


@case(dtypes=("float32", "float16"))
def a_graph_replays_a_gemm_of_one_row_or_column(device: hal.Device, dtype: DType) -> None:
    for order, (m, n) in itertools.product(("rows", "columns"), ((1, 5), (5, 1))):
        a, b, c = (matrix(shape, dtype, order) for shape in ((m, 7), (7, n), (m, n)))
        _replayed(device, a, b, c, 3)


@case(dtypes=("float32", "float16"))
def a_large_matrix_times_a_few_rows(device: hal.Device, dtype: DType) -> None:
    a = matrix((2051, 1027) if dtype.itemsize > 2 else (131, 517), dtype, "dense")
    for rows, array, host in ((1, a.array, a.host), (1, a.array.T, a.host.T), (4, a.array.T, a.host.T)):
        x, y = (matrix((rows, n), dtype, "dense") for n in host.shape)
        blas.gemm(x.array, array, y.array, alpha=2, beta=-1)
        y.host[...] = 2 * x.host.astype(np.float32) @ host.astype(np.float32) - y.host
        y.check()


@case()
def scalars_past_the_range_are_rounded_first(device: hal.Device) -> None:
    """So one that is too small is 0, whose operand is not read, and one that is too large is infinite."""
    for _ in range(2):
        nans, small, large = (hal.full((2, 2), value, _SINGLE) for value in (math.nan, 2.0**-100, 2.0**100))
        ones = hal.ones((2, 2), _SINGLE)
        equal(blas.axpy(1e-60, nans, ones.copy()), 1.0)
        equal(blas.gemm(ones, ones, nans.copy(), beta=1e-60), 2.0)
        equal(blas.gemm(large, ones, alpha=1e-60), 0.0)
        equal(blas.gemm(small, ones, alpha=1e50), math.inf)
        equal(blas.gemv(ones, ones[0], small[0].copy(), beta=-1e50), -math.inf)
        equal(blas.scal(-(10**50), small), -math.inf)


@case(dtypes=DTYPES)
def a_long_norm_neither_overflows_nor_underflows(device: hal.Device, dtype: DType) -> None:
    kind, unit = np.finfo(dtype), 3 + 4j if dtype.kind == "c" else 5
    for x in (vector(4900, dtype), vector(4900, dtype, -2)):
        for power in np.linspace(kind.minexp + 4, kind.maxexp - 10, 23).astype(int).tolist():
            close(blas.nrm2(x.set(unit * 2.0**power).array), 350 * 2.0**power, 4, f"a norm of {unit} * 2**{power}")
        for last in (0, math.inf, math.nan):
            equal(blas.nrm2(x.set([*[0] * 4899, last]).array), float(last))


@case(dtypes=("float32", "float64", "complex64"))
def iamax_of_a_long_vector_with_nans(device: hal.Device, dtype: DType) -> None:
    for x in (vector(9000, dtype), vector(9000, dtype, -2)):
        x.host[4096:8192], x.host[[5, 8192]], x.host[[8300, 8301, 8999]] = math.nan, math.nan, (-9, 9, 9)
        same(blas.iamax(x.set(x.host).array), 8300)
        x.host[0], x.host[7] = math.nan, math.inf
        same(blas.iamax(x.set(x.host).array), 0)


@case()
def a_large_ger_of_vectors_with_gaps(device: hal.Device) -> None:
    for order in ("rows", "columns"):
        x, y, a = vector(130, _SINGLE, 2), vector(140, _SINGLE, -1), matrix((130, 140), _SINGLE, order)
        blas.ger(x.array, y.array, a.array, alpha=2)
        a.host += 2 * np.outer(x.host, y.host)
        a.check()
