"""Level 1."""

import itertools
import math

import numpy as np

import hal_core as hal
from hal_core import blas
from hal_core.conformance.cases.blas.operands import DTYPES, STEPS, Operand, matrix, number, same, vector
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import close, equal, raises
from hal_core.conformance.samples import uniform
from hal_core.conformance.workloads import huge, need_speed
from hal_core.dtypes import DType

_SINGLE = "float32"


def _updates(x: Operand, y: Operand) -> None:
    alpha = number(2 - 1j, x.host.dtype)
    assert blas.axpy(alpha, x.array, y.array) is y.array
    y.host += alpha * x.host
    y.check("y of axpy")
    blas.scal(alpha, x.array)
    x.host *= alpha
    x.check("x of scal")
    blas.swap(x.array, y.array)
    x.host[...], y.host[...] = y.host.copy(), x.host.copy()
    x.check("x of swap")
    y.check("y of swap")
    blas.copy(x.array, y.array)
    y.host[...] = x.host
    y.check("y of copy")


def _numbers(x: Operand, y: Operand) -> None:
    wide = x.host.astype(np.complex128 if x.host.dtype.kind == "c" else np.float64)
    sizes, real = abs(wide.real) + abs(wide.imag), np.finfo(x.host.dtype).dtype
    results = blas.dot(x.array, y.array), blas.vdot(x.array, y.array), blas.asum(x.array), blas.nrm2(x.array)
    assert [(r.shape, r.dtype) for r in results] == [((), x.host.dtype)] * 2 + [((), real)] * 2, results
    same(results[0], np.sum(wide * y.host), "dot")
    same(results[1], np.sum(wide.conj() * y.host), "vdot")
    same(results[2], sizes.sum(), "asum")
    close(results[3], np.linalg.norm(wide.ravel()), 4, "nrm2")
    position = blas.iamax(x.array)
    assert (position.dtype, position.device) == (np.dtype(np.int64), x.array.device)
    equal(position, sizes.argmax(), "iamax")


@case(dtypes=DTYPES)
def every_routine_on_every_type(device: hal.Device, dtype: DType) -> None:
    for length, steps in ((37, (2, -3)), (2, (-2, 3))):
        x, y = (vector(length, dtype, step) for step in steps)
        _numbers(x, y)
        _updates(x, y)


@case()
def every_pair_of_steps(device: hal.Device) -> None:
    for steps in itertools.product(STEPS, repeat=2):
        x, y = (vector(11, _SINGLE, step) for step in steps)
        _numbers(x, y)
        _updates(x, y)


@case()
def lengths_around_the_sizes_of_blocks(device: hal.Device) -> None:
    for length in (1, 63, 256, 257, 1025):
        x, y = vector(length, _SINGLE), vector(length, _SINGLE)
        _numbers(x, y)
        x.host[-1] = -9
        equal(blas.iamax(x.set(x.host).array), length - 1)
        _updates(x, y)


@case()
def long_vectors(device: hal.Device) -> None:
    length = 3 * 65536 + 77
    x, y = vector(length, _SINGLE), vector(length, _SINGLE)
    x.host[[70000, 70001, 150000]] = 7, -7, 7
    _numbers(x.set(x.host), y)
    _updates(x, y)


@case()
def whole_matrices(device: hal.Device) -> None:
    for orders in (("dense", "dense"), ("rows", "reversed"), ("columns", "rows")):
        x, y = (matrix((4, 5), _SINGLE, order) for order in orders)
        _numbers(x, y)
        _updates(x, y)
    x, y = (Operand((3, 4, 5), _SINGLE, lambda each: each.T) for _ in range(2))
    _numbers(x, y)
    _updates(x, y)


@case()
def rows_of_one_matrix(device: hal.Device) -> None:
    a = Operand((5, 7), _SINGLE)
    for _ in range(2):
        blas.axpy(2, a.array[1], a.array[3])
        a.host[3] += 2 * a.host[1]
    a.check()


@case()
def a_result_goes_into_out(device: hal.Device) -> None:
    x, outs, positions = vector(9, _SINGLE), vector(3, _SINGLE), Operand((3,), np.int64)
    out = outs.array[1]
    assert blas.dot(x.array, x.array, out) is out
    blas.asum(x.array, out=outs.array[2])
    blas.iamax(x.array, out=positions.array[1])
    outs.host[1:], positions.host[1] = (x.host @ x.host, abs(x.host).sum()), abs(x.host).argmax()
    outs.check()
    positions.check()


@case()
def empty_vectors(device: hal.Device) -> None:
    x, y = vector(0, _SINGLE), vector(0, _SINGLE)
    _updates(x, y)
    for result in (blas.dot(x.array, y.array, hal.ones((), _SINGLE)), blas.nrm2(x.array), blas.asum(x.array)):
        equal(result, 0.0)
    with raises(ValueError, "iamax", "no elements"):
        blas.iamax(x.array)


@case()
def a_zero_alpha_skips_axpy_but_not_scal(device: hal.Device) -> None:
    x, y = hal.array([math.nan, 2, math.inf], _SINGLE), vector(3, _SINGLE)
    blas.axpy(0, x, y.array)
    y.check()
    same(blas.scal(0, x), [math.nan, 0, math.nan])


@case(dtypes=DTYPES)
def a_norm_neither_overflows_nor_underflows(device: hal.Device, dtype: DType) -> None:
    kind = np.finfo(dtype)
    for power in np.linspace(kind.minexp + 4, kind.maxexp - 4, 23).astype(int).tolist():
        x = vector(2, dtype, 2).set([3 * 2.0**power, -4 * 2.0**power * (1j if dtype.kind == "c" else 1)])
        close(blas.nrm2(x.array), 5 * 2.0**power, 4, f"the norm of (3, 4) * 2**{power}")
    for values, norm in (([1e30, 1e30], 2**0.5 * 1e30), ([1e-30, 1e30], 1e30), ([math.inf, 1], math.inf)):
        close(blas.nrm2(vector(2, dtype, 2).set(values).array), norm, 4)
    equal(blas.nrm2(vector(2, dtype, 2).set([math.inf, math.nan]).array), math.nan)


@case()
def iamax_takes_the_first_of_equals_and_a_nan_only_at_the_start(device: hal.Device) -> None:
    nan = math.nan
    for values, position in (([0, 0, 0], 0), ([1, -4, 4], 1), ([1, nan, 2], 2), ([nan, 5, math.inf], 0)):
        for step in (1, -1):
            equal(blas.iamax(vector(3, _SINGLE, step).set(values).array), position, f"iamax of {values}")


@case(dtypes=DTYPES)
def scalars_and_sums_have_the_full_precision(device: hal.Device, dtype: DType) -> None:
    x = vector(20, dtype, 2).set(uniform(1, 2, 20, dtype=dtype))
    y = vector(20, dtype, 2).set(uniform(1, 2, 20, dtype=dtype, seed=1))
    close(blas.vdot(x.array, y.array), np.vdot(x.host.astype(np.promote_types(dtype, np.float64)), y.host), 8)
    close(blas.axpy(0.1, x.array, y.array), y.host + 0.1 * x.host, 2)


@case(large=True)
def over_two_billion_elements(device: hal.Device) -> None:
    length = 2**31 + 300
    need_speed(length)
    huge(4 * length).free()  # Skips the case unless there is room.
    x = hal.empty(length, _SINGLE)
    x.fill(0)
    x[5], x[-1] = 3, -4
    blas.scal(2, x)
    equal(blas.iamax(x), length - 1)
    for result, expected in ((blas.dot(x, x), 100), (blas.nrm2(x), 10), (blas.asum(x), 14)):
        same(result, expected)
    ends = hal.zeros(2, _SINGLE)
    same(blas.axpy(1, x[5 :: length - 6], ends), [6, -8])
