"""What holds for every routine: overlap, refusals, streams, threads and graphs."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import hal_core as hal
from hal_core import blas
from hal_core.conformance.cases.blas.operands import Operand, matrix, same, vector
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import raises

_SINGLE = "float32"


@case()
def vectors_may_overlap(device: hal.Device) -> None:
    v = Operand((40,), _SINGLE)
    for x, y in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), (np.s_[:], np.s_[:])) * 2:
        blas.axpy(-2, v.array[x], v.array[y])
        v.host[y] += -2 * v.host[x]
        v.check("axpy")
        blas.copy(v.array[x], v.array[y])
        v.host[y] = v.host[x].copy()
        v.check("copy")
    v = Operand((40,), _SINGLE)
    blas.dot(v.array, v.array, v.array[3])
    v.host[3] = v.host @ v.host
    v.check("dot")


@case()
def swap_refuses_an_overlap_that_gives_an_element_two_values(device: hal.Device) -> None:
    a = matrix((6, 6), _SINGLE)
    at: Any = np.s_
    for x, y in ((at[0, :3], at[0, 3:]), (at[2], at[:, 2]), (at[1], at[1]), (at[:], at[::-1])):
        blas.swap(a.array[x], a.array[y])
        a.host[x], a.host[y] = a.host[y].copy(), a.host[x].copy()
        a.check("swap")
    for x, y in ((at[0, :3], at[0, 2:5]), (at[2], at[:, 3])):  # The layouts of the first two above.
        with raises(ValueError, "swap", "overlap"):
            blas.swap(a.array[x], a.array[y])
        with hal.capture(device), raises(ValueError, "swap", "overlap"):
            blas.swap(a.array[x], a.array[y])
    a.check("a refused swap")


@case()
def a_product_may_overwrite_its_inputs(device: hal.Device) -> None:
    for beta in (0, 2):
        a = matrix((9, 9), _SINGLE)
        blas.gemm(a.array, a.array, a.array, beta=beta)
        a.host[...] = a.host @ a.host + beta * a.host
        blas.gemv(a.array, a.array[2], a.array[2], beta=beta)
        a.host[2] = a.host @ a.host[2] + beta * a.host[2]
        a.check()
    a = matrix((9, 9), _SINGLE)
    blas.ger(a.array[:, 0], a.array[0], a.array)
    a.host += np.outer(a.host[:, 0], a.host[0])
    a.check()


@case()
def a_refused_call_writes_nothing(device: hal.Device) -> None:
    x, y, a = vector(4, _SINGLE), vector(4, _SINGLE), matrix((4, 4), _SINGLE)
    freed = hal.zeros(4, _SINGLE)
    blas.swap(freed, hal.zeros(4, _SINGLE))
    freed.free()
    with raises(ValueError, "freed"):
        blas.swap(y.array, freed)
    with raises(ValueError, "axpy", "(3,)", "(4,)"):
        blas.axpy(2, x.array[1:], y.array)
    with raises(ValueError, "gemv", "(4, 3)"):
        blas.gemv(a.array[:, 1:], x.array, y.array)
    with raises(ValueError, "c of", "(4, 4)", "(3, 4)"):
        blas.gemm(a.array, a.array, a.array[1:])
    with raises(TypeError, "float32", "complex64"):
        blas.axpy(2, hal.zeros(4, "complex64"), y.array)
    with raises(TypeError, "int32"):
        blas.scal(2, hal.zeros(4, "int32"))
    with raises(TypeError, "alpha", "real"):
        blas.axpy(2j, x.array, y.array)
    with raises(hal.DeviceMismatchError, str(device)):
        blas.axpy(2, hal.zeros(4, _SINGLE, device="ref" if device.backend == "cpu" else "cpu"), y.array)
    for each in (x, y, a):
        each.check()


@case(rounds=2)
def calls_are_ordered_across_streams(device: hal.Device) -> None:
    a, x, y = matrix((16, 16), _SINGLE), vector(16, _SINGLE), vector(16, _SINGLE)
    streams = [hal.Stream(device) for _ in range(3)]
    for stream in streams * 2:
        with stream:
            blas.gemv(a.array, x.array, y.array, beta=1)
            total = blas.dot(x.array, y.array)
        blas.scal(-2, x.array)
        y.host += a.host @ x.host
        expected = x.host @ y.host
        x.host *= -2
    same(total, expected)
    y.check()


@case()
def threads_call_at_once(device: hal.Device) -> None:
    shared, x = hal.Stream(device), vector(50, _SINGLE)
    ys = [vector(50, _SINGLE) for _ in range(4)]

    def work(k: int) -> None:
        with shared if k % 2 else hal.current_stream(device):
            for _ in range(20):
                total = blas.dot(x.array, blas.axpy(k + 1, x.array, ys[k].array))
            same(total, x.host @ (ys[k].host + 20 * (k + 1) * x.host))

    with ThreadPoolExecutor(len(ys)) as pool:
        list(pool.map(work, range(len(ys))))


@case()
def a_graph_replays_calls(device: hal.Device) -> None:
    a, x, y = matrix((4, 4), _SINGLE, "steps"), vector(4, _SINGLE), vector(4, _SINGLE)
    blas.axpy(0.5, x.array, vector(4, _SINGLE).array)
    with hal.capture(device) as graph:
        blas.axpy(2, x.array, y.array)
        total = blas.dot(blas.gemv(a.array, y.array), x.array)
    y.check("y, before the replay,")
    for stream in (hal.current_stream(device), hal.Stream(device)):
        with stream:
            graph.replay()
        y.host += 2 * x.host
        same(total, a.host @ y.host @ x.host)
