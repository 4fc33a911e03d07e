"""Each pass for GPUs fires where it should, and holds back where it must."""

import numpy as np
import pytest

import hal_core as hal
from hal_core.compiler import ir
from hal_core.compiler.ir import LoopMode
from hal_core.compiler.passes.expand import expand
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.passes.speculate import Landmarks
from hal_core.compiler.render.dialect import Dialect
from hal_core.compiler.simt import coarsen, groups
from hal_core.compiler.simt.defer import defer_checks
from hal_core.compiler.simt.lower import gpu_source
from hal_core.compiler.simt.narrow import narrow
from hal_core.compiler.target import GPU

from .programs import find, operations, simplified, traced

DIALECT = Dialect("plain", "void", "static", operations={"atomic_cas.uint32": "cas({0}, {1}, {2})"})


def copy(x, y):
    x[hal.global_id()] = y[hal.global_id()]


def test_coarsen_puts_all_of_a_threads_loads_before_its_stores():
    program, item = traced(copy), ir.Var(ir.I64, "item", (0, coarsen.ITEMS - 1))
    body = simplify(program.body, {program.ids.position[0]: item})
    (choice,) = coarsen.coarsen(body, item, ir.Var(ir.I64), Landmarks()).body
    interleaved, one_by_one = choice.blocks
    assert list(map(type, interleaved.body)) == [ir.Load] * coarsen.ITEMS + [ir.Store] * coarsen.ITEMS
    assert len(find(one_by_one, ir.Check)) == 2


def test_coarsen_takes_no_kernel_with_a_loop_an_atomic_or_a_group():
    def looping(x, n):
        for k in range(n):
            x[k] = 0

    def counting(x):
        hal.atomic_add(x, 0, 1)

    def grouped(x):
        x[hal.local_id()] = 0

    coarse = [gpu_source(traced(kernel), DIALECT, False).coarse for kernel in (copy, looping, counting, grouped)]
    assert coarse == [True, False, False, False]


def gather(x, y, writes):
    total = x[0]
    for k in range(len(y)):
        total += x[y[k]]
        if writes:
            x[0] = total
    x[0] = total


@pytest.mark.parametrize(
    ("writes", "expected"), [(False, [(LoopMode.PLAIN, 0), (LoopMode.COLD, 1)]), (True, [(LoopMode.PLAIN, 1)])]
)
def test_defer_takes_the_checks_only_out_of_a_loop_that_writes_nothing(writes, expected):
    body = defer_checks(simplified(lambda x, y: gather(x, y, writes), y=np.int32))
    assert [(loop.mode, len(find(loop.block, ir.Check))) for loop in find(body, ir.Loop)] == expected


@pytest.mark.parametrize(("small", "type"), [(True, ir.I32), (False, ir.I64)])
def test_narrow_counts_and_indexes_in_32_bits_only_in_small_arrays(small, type):
    def kernel(x, n):
        for k in range(len(x)):
            x[k * n] = 0

    program = traced(kernel, small=small)
    body = narrow(program, simplify(program.body))
    assert find(body, ir.Loop)[0].index.type is type
    assert ("cast.int32" in operations(ir.Block((), (find(body, ir.Store)[0].offset,)))) is small


def test_narrow_keeps_a_value_that_may_need_64_bits():
    def kernel(x):
        x[0] = hal.global_id() * len(x)

    program = traced(kernel, x=np.int64)
    assert "mul.int64" in operations(narrow(program, program.body))


def test_narrow_runs_only_for_a_target_with_32_bit_indices():
    def kernel(x):
        for k in range(len(x)):
            x[k] = 0

    for bits in (32, 64):
        assert f"for (i{bits} " in gpu_source(traced(kernel), DIALECT, False, GPU._replace(index_bits=bits)).text


@pytest.mark.parametrize(
    ("operation", "dtype", "shuffles"),
    [
        (hal.group_sum, np.float32, 5),
        (hal.group_scan, np.float32, 5),
        (hal.group_max, np.int64, 10),
        (hal.group_broadcast, np.float32, 0),
    ],
)
def test_groups_shuffle_each_word_five_times_unless_they_only_broadcast(operation, dtype, shuffles):
    def kernel(x):
        x[0] = operation(x[0])

    body = simplify(expand(traced(kernel, x=dtype), groups.FUNCTIONS)[0])
    assert (len(find(body, ir.Shuffle)), len(find(body, ir.Barrier))) == (shuffles, 1)


def test_a_dialect_can_respell_the_ids():
    own = {"thread_id": "thread_{0}()", "block_id": "block_{0}()", "block_size": "size_{0}()"}
    usual = gpu_source(traced(copy), DIALECT, False).text
    respelled = gpu_source(traced(copy), Dialect("own", "void", "static", operations=DIALECT.operations | own), False)
    for builtin, spelling in zip(("threadIdx.x", "blockIdx.x", "blockDim.x"), own.values(), strict=True):
        assert builtin in usual
        usual = usual.replace(builtin, spelling.format("x"))
    assert respelled.text == usual
