"""The passes for CPUs fire where they should, and hold back where they must."""

import numpy as np
import pytest

import hal_core as hal
from hal_core.compiler import ir
from hal_core.compiler.cpu.converge import Converger
from hal_core.compiler.cpu.lower import host_source
from hal_core.compiler.cpu.privatize import privatize
from hal_core.compiler.ir import LoopMode, dependence
from hal_core.compiler.passes.simplify import simplify

from .programs import find, traced


def converged(kernel):
    program = traced(kernel)
    body, lane = simplify(program.body), program.ids.position[0]
    varying = dependence.varying(body, [lane])
    return Converger(lane, varying, varying).block(body)


@pytest.mark.parametrize(
    ("element", "mode"),
    [
        (lambda x, i, k: x[k * 100 + i], LoopMode.LOCKSTEP),
        (lambda x, i, k: x[i * 100 + k], LoopMode.PLAIN),
        (lambda x, i, k: np.tan(x[k * 100 + i]), LoopMode.PLAIN),
        (lambda x, i, k: x[k], LoopMode.PLAIN),
        (lambda x, i, k: hal.group_sum(x[i * 100 + k]), LoopMode.LOCKSTEP),
    ],
    ids=["columns", "rows", "no vector operation", "alike for all items", "rows with a barrier"],
)
def test_converge_runs_a_loop_in_step_only_for_a_barrier_or_to_vectorise(element, mode):
    def kernel(x):
        total = np.float32(0)
        for k in range(100):
            total += element(x, hal.global_id(), k)
        x[0] = total

    assert [loop.mode for loop in find(converged(kernel), ir.Loop)] == [mode]


def test_converge_gives_items_with_different_trip_counts_the_longest():
    def kernel(x):
        for _ in range(hal.global_id()):
            x[hal.global_id()] += 1

    body = converged(kernel)
    (longest,), (loop,) = find(body, ir.Reduce), find(body, ir.Loop)
    assert (longest.operation, loop.stop, loop.mode) == ("max", *longest.results, LoopMode.LOCKSTEP)


def privatized(kernel, dtype=np.int32):
    program = traced(kernel, x=dtype, y=dtype)
    return privatize(program, program.body, ir.Var(ir.I64))


def counts(x, y):
    hal.atomic_add(x, 0, y[0])
    hal.atomic_sub(x, 1, 1)


def test_privatize_gathers_atomics_in_a_copy():
    body, (copy,) = privatized(counts)
    assert [stmt.operation for stmt in find(body, ir.Atomic) if stmt.pointer is copy] == ["add", "sub"]


def uses_the_old_value(x, y):
    y[0] = hal.atomic_add(x, 0, 1)


def reads_the_target(x, y):
    hal.atomic_add(x, 0, x[1])


def mixes_operations(x, y):
    hal.atomic_add(x, 0, 1)
    hal.atomic_max(x, 0, 1)


def exchanges(x, y):
    hal.atomic_exchange(x, 0, 1)


@pytest.mark.parametrize("kernel", [uses_the_old_value, reads_the_target, mixes_operations, exchanges])
def test_privatize_leaves_atomics_whose_order_can_be_seen(kernel):
    assert privatized(kernel)[1] == {}


def test_privatize_leaves_sums_of_16_bit_floats():
    assert privatized(counts, np.float16)[1] == {}


def test_a_quotient_of_an_id_and_an_argument_gets_a_vector_loop_with_no_branch():
    def ramp(x, n):
        x[hal.global_id()] = hal.global_id() / n

    loop = host_source(traced(ramp)).text.partition("  HAL_SIMD\n")[2].partition("}")[0]
    assert "_x[" in loop
    assert not any(word in loop for word in ("goto", "if (", "?"))
