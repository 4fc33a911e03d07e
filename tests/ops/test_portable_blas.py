"""The portable products on devices that would not choose them: on `ref`, which finds races, and on `cpu`."""

import dataclasses

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.cases.blas.operands import matrix
from hal_core.ops.blas import PortableBlas
from hal_core.plugin import BlasCall


def check_product(device, dtype, m, k, n, orders, **info):
    with hal.device(device):
        a, b, c = operands = list(map(matrix, ((m, k), (k, n), (m, n)), [dtype] * 3, orders))
        shapes = tuple(x.host.shape for x in operands)
        strides = tuple(tuple(step // x.host.itemsize for step in x.host.strides) for x in operands)
        provider = PortableBlas(dataclasses.replace(hal.current_device().info, **info))
        provider.prepare(BlasCall("gemm", c.array.dtype, shapes, strides, None))(None, 2, -1, a.array, b.array, c.array)
        c.host[...] = 2 * a.host.astype(np.complex64 if "complex" in dtype else np.float32) @ b.host - c.host
        c.check()


ROWS, COLUMNS = ("rows",) * 3, ("columns",) * 3
DOTS = ("rows", "columns", "rows")


@pytest.mark.parametrize(
    ("dtype", "orders"),
    [("float32", ROWS), ("float32", ("rows", "rows", "columns")), ("float16", ("columns", "rows", "rows"))],
)
def test_tiles_cover_ragged_edges(dtype, orders):
    for m, k, n in ((32, 1, 33), (64, 16, 128), (131, 37, 70)):
        check_product("cpu", dtype, m, k, n, orders)


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
def test_dots_cover_ragged_edges(dtype):
    for m, k, n in ((2, 64, 2), (7, 83, 30), (30, 83, 7)):
        check_product("cpu", dtype, m, k, n, DOTS)


@pytest.mark.parametrize("wave_size", [1, 32])
def test_vector_products_cover_ragged_edges(wave_size):
    for m, k in ((2, 3), (2051, 70), (5, 66000)):
        for shape in ((m, k, 1), (1, k, m)):
            check_product("cpu", "float32", *shape, ["dense"] * 3, wave_size=wave_size)


@pytest.mark.parametrize(
    ("shape", "orders", "wave_size"),
    [
        ((33, 17, 32), ROWS, 1),
        ((4, 65, 5), DOTS, 1),
        ((5, 9, 1), ROWS, 1),
        ((3, 70, 1), ROWS, 32),
        ((3, 70, 1), COLUMNS, 32),
    ],
)
def test_ref_finds_no_race_or_stray_access(shape, orders, wave_size):
    check_product("ref", "float32", *shape, orders, wave_size=wave_size)
