"""Each pass that all targets share fires where it should, and holds back where it must."""

import math

import numpy as np
import pytest

import hal_core as hal
from hal_core.compiler import ir
from hal_core.compiler.ir import LoopMode, ops
from hal_core.compiler.passes import affine, speculate
from hal_core.compiler.passes.expand import expand
from hal_core.compiler.passes.facts import Facts
from hal_core.compiler.passes.polling import poll_for_faults
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.simt import groups

from .programs import find, operations, simplified, traced

INDEX, BASE = ir.Var(ir.I64, "index", (0, 99)), ir.Var(ir.I64, "base", (0, 99))


def test_affine_finds_the_base_and_slope_of_a_linear_index():
    offset = ops.sub(BASE, ops.mul(INDEX, ops.integer(3)))
    assert affine.line(offset, INDEX, {INDEX}) == (BASE, ops.integer(-3))


def test_affine_finds_no_line_in_a_square_or_in_another_changing_value():
    assert affine.line(ops.mul(INDEX, INDEX), INDEX, {INDEX}) is None
    assert affine.line(ops.add(BASE, INDEX), INDEX, {INDEX, BASE}) is None


def test_facts_hold_only_within_their_scope():
    facts, weaker = Facts(), ops.le(INDEX, BASE)
    with facts.scope():
        facts.assume(ops.lt(INDEX, BASE))
        assert facts.refine(weaker) is ops.TRUE
    assert facts.refine(weaker) is weaker


def test_facts_prove_nothing_from_a_sum_that_may_wrap():
    facts, anything = Facts(), ir.Var(ir.I64)
    facts.assume(ops.lt(ops.add(anything, ops.ONE), BASE))
    assert facts.refine(ops.lt(anything, BASE)) is not ops.TRUE


def test_expand_replaces_an_operation_only_for_the_type_that_it_is_given():
    def kernel(x, y):
        x[0], y[0] = math.exp(x[0]), math.exp(y[0])

    body, _ = expand(traced(kernel, y=np.float64), {"exp.float32": lambda a: math.sqrt(a)})
    assert {"sqrt.float32", "exp.float64"} <= operations(body)
    assert "exp.float32" not in operations(body)


def test_expand_adds_a_barrier_after_a_group_operation_only_in_a_loop():
    def once(x):
        x[0] = hal.group_sum(x[0])

    def repeated(x, n):
        for _ in range(n):
            once(x)

    for kernel, barriers in ((once, 1), (repeated, 2)):
        body, arrays = expand(traced(kernel), groups.FUNCTIONS)
        assert (len(find(body, ir.Barrier)), len(arrays), find(body, ir.Collective)) == (barriers, 1, [])


@pytest.mark.parametrize(("trips", "loops", "stores"), [(4, 0, 4), (400, 1, 1)])
def test_simplify_unrolls_only_short_loops(trips, loops, stores):
    def kernel(x):
        for k in range(trips):
            x[k] = 0

    body = simplified(kernel)
    assert (len(find(body, ir.Loop)), len(find(body, ir.Store))) == (loops, stores)


@pytest.mark.parametrize(("step", "checks"), [(0, 0), (1, 1)])
def test_simplify_drops_only_the_checks_that_a_guard_proves(step, checks):
    def kernel(x):
        if hal.global_id() < len(x):
            x[hal.global_id() + step] = 0

    assert len(find(simplified(kernel), ir.Check)) == checks


@pytest.mark.parametrize(("limit", "branches"), [(255, 0), (254, 1)])
def test_simplify_folds_only_the_conditions_that_ranges_decide(limit, branches):
    def kernel(x):
        if x[0] <= limit:
            x[0] = 0

    assert len(find(simplified(kernel, x=np.uint8), ir.If)) == branches


def test_prune_removes_what_nothing_needs():
    def kernel(x):
        needed = spare = np.float32(0)
        for k in range(len(x)):
            needed, spare = needed + 1, spare + x[k]
        x[0] = needed if x.ndim == 1 else spare

    before = simplified(kernel)
    assert [len(loop.results) for loop in find(before, ir.Loop) + find(prune(before), ir.Loop)] == [2, 1]
    assert find(prune(before), ir.Load) == []


def test_prune_keeps_effects_whose_results_are_unused():
    def kernel(x, y, n):
        x[n]
        hal.atomic_add(y, 0, 1)

    body = prune(simplified(kernel))
    assert [len(find(body, kind)) for kind in (ir.Check, ir.Atomic, ir.Load)] == [2, 1, 0]


def polls(kernel):
    program = traced(kernel)
    return len(find(poll_for_faults(program, program.body), ir.Poll))


def test_polling_is_added_to_a_loop_that_waits_for_another_item():
    def kernel(flag):
        while hal.atomic_add(flag, 0, 0) == 0:
            pass

    assert polls(kernel) == 1


def test_polling_is_not_added_to_a_loop_that_only_inputs_end():
    def kernel(total, x):
        while x[0] > 0:
            hal.atomic_add(total, 0, 1)

    assert polls(kernel) == 0


def loops(block):
    """The mode of each loop, with the number of checks in it."""
    return [(loop.mode, len(find(loop.block, ir.Check))) for loop in find(block, ir.Loop)]


def copy(x, y, n):
    for k in range(n):
        x[k] = y[k + 1]


def scatter(x, y):
    for k in range(len(y)):
        x[y[k]] = 0


def test_speculate_gives_a_loop_with_linear_indices_a_body_without_checks():
    body = simplified(copy)
    for fired in (speculate.hoist_checks(body), ir.Block(speculate.split(*body.body, speculate.Landmarks()))):
        assert loops(fired) == [(LoopMode.PLAIN, 0), (LoopMode.COLD, 2)]


def test_speculate_leaves_the_check_of_a_loaded_index():
    body = simplified(scatter, y=np.int32)
    for held in (speculate.hoist_checks(body), ir.Block(speculate.split(*body.body, speculate.Landmarks()))):
        assert loops(held) == [(LoopMode.PLAIN, 1)]


def test_speculate_leaves_a_loop_with_a_barrier():
    def kernel(x, n):
        for k in range(n):
            x[k] = 0
            hal.barrier()

    assert loops(speculate.hoist_checks(simplified(kernel))) == [(LoopMode.PLAIN, 1)]


def test_speculate_tests_before_a_loop_that_its_ints_are_exact_as_floats():
    def kernel(x, n):
        for k in range(len(x)):
            x[k] *= k / n + np.float32(k + n)

    usual, rare = find(speculate.hoist_checks(simplified(kernel)), ir.Loop)
    long_ways = {"rint.float64", "bitcast.uint32"}
    assert long_ways <= operations(rare.block)
    assert long_ways.isdisjoint(operations(prune(usual.block)))
    assert find(usual.block, ir.If) == []


def test_ids_shapes_and_small_tables_become_floats_with_no_test():
    table = tuple(range(-9, 9))

    def kernel(x, n):
        x[0] = hal.global_id() / len(x) + np.float32(hal.global_id()) * table[n]

    assert not any(map(ops.is_double_limit, ir.operations(traced(kernel).body)))
