"""`ref` as an oracle: what it computes, what it diagnoses, and what it must let pass."""

import gc
import inspect
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import hal_core as hal


def zeros(shape, dtype=np.int64):
    return hal.zeros(shape, dtype, device="ref")


def on_ref(values, dtype=None):
    return hal.array(values, dtype, device="ref")


def failure(error, kernel, *args, **options):
    """The message of the fault that a launch raises at the next synchronisation, and only then."""
    kernel(*args, **options)
    with pytest.raises(error) as caught:
        hal.device("ref").synchronize()
    hal.device("ref").synchronize()
    assert type(caught.value) is error
    return str(caught.value)


def line_of(function, text):
    lines, first = inspect.getsourcelines(inspect.unwrap(function))
    return first + next(k for k, line in enumerate(lines) if text in line)


@hal.kernel
def tree_sum(out, x: hal.Const, synchronised: hal.Static = True):
    tile = hal.shared(hal.group_size(), x.dtype)
    me = hal.local_id()
    tile[me] = x[hal.global_id()] if hal.valid() else 0
    hal.barrier()
    step = hal.group_size() // 2
    while step > 0:
        if me < step:
            tile[me] += tile[me + step]
        if synchronised:
            hal.barrier()
        step //= 2
    if me == 0:
        out[hal.group_id()] = tile[0]


@hal.kernel
def shift(dst, src):
    i = hal.global_id()
    dst[i] = src[i]


@hal.kernel(ndrange=1)
def evaluate(out, function, a, b):
    out[0] = function(a, b)


class TestMeaning:
    @pytest.mark.parametrize(
        ("function", "a", "b", "expected"),
        [
            (lambda a, b: a * b, 2**62, 6, np.int64(-(2**63))),
            (lambda a, b: a * b // 4, 2**62, 4, np.int64(0)),
            (lambda a, b: (a << b) > 0, 1, 63, np.False_),
            (lambda a, b: a**b, 3, 41, np.int64(3**41 - 2**65)),
            (lambda a, b: a**-1 + b, 4, 0, np.float64(0.25)),
            (lambda a, b: a + np.uint8(b), np.uint8(200), 300, np.int64(244)),
            (lambda a, b: np.minimum(a, np.int8(b)), np.int8(5), 255, np.int64(-1)),
            (lambda a, b: a * ((1 << 70) >> 69) + b, 3, 0, np.int64(6)),
            (lambda a, b: a / b, 1, 0, np.float64(np.inf)),
            (lambda a, b: a % b, 1.0, 0.0, np.float64(np.nan)),
            (lambda a, b: a**b, -8.0, 0.5, np.float64(np.nan)),
            (lambda a, b: a**b, 10.0, 400, np.float64(np.inf)),
            (lambda a, b: math.sqrt(a) + math.log(b), -1, 0, np.float64(np.nan)),
            (lambda a, b: type(math.floor(a)) is float, 2.5, 0, np.True_),
            (lambda a, b: math.sqrt(a) * b, 2.0, np.float32(3), np.float64(np.float32(2**0.5) * np.float32(3))),
            (lambda a, b: math.gamma(a) - math.gamma(b), 0.0, 4, np.float64(np.inf)),
            (lambda a, b: int(np.uint8(a)) + int(b), -1, -2.9, np.int64(253)),
            (lambda a, b: round(a, 1) + round(b), ml_dtypes.bfloat16(2.52), 2.5, np.float64(4.5)),
            (lambda a, b: np.uint8(a), 257, 0, np.uint8(1)),
            (lambda a, b: (a if b else np.float32(0)) * 1, 0.1, True, np.float64(np.float32(0.1))),
            (lambda a, b: (a or b) + 100, np.int8(100), np.int16(0), np.int64(200)),
            (lambda a, b: max(a, b) + 100, np.int8(100), np.int16(0), np.int64(200)),
            (lambda a, b: (a, np.int16(0))[b] + 100, np.int8(100), 0, np.int64(200)),
            (lambda a, b: hal.fma(a, a, b), 1 + 2.0**-30, -1 - 2.0**-29, np.float64(2.0**-60)),
            (lambda a, b: hal.fma(a, a, b), np.float32(1 + 2**-12), 2.0**-80, np.float32(1 + 2**-11 + 2**-23)),
            (lambda a, b: hal.bitcast(a, np.uint32) + b, np.float32(1), 1, np.uint32(0x3F800001)),
        ],
    )
    def test_departures_from_cpython(self, function, a, b, expected):
        out = zeros(1, expected.dtype)
        evaluate(out, function, a, b)
        np.testing.assert_array_equal(out.numpy()[0], expected)

    def test_variables_take_the_promoted_type_where_paths_join(self):
        def either(first):
            if first:
                return np.int8(100)
            return np.int16(0)

        @hal.kernel(ndrange=1)
        def joins(out, yes, none):
            a = np.int16(0)
            if yes:
                a = np.int8(100)
            b = c = np.int8(100)
            for _ in range(none):
                b = np.int16(0)
            while yes:
                out[3] = c + c
                c, yes = np.int16(0), False
            out[0], out[1], out[2] = a + a, b + b, either(none == 0) * 2

        out = zeros(4)
        joins(out, True, 0)
        assert out.numpy().tolist() == [200] * 4

    def test_group_sums_count_bools_and_sum_halves_wide(self):
        @hal.kernel(ndrange=300, group=300)
        def sums(out, one):
            i = hal.local_id()
            out[i, 0], out[i, 1] = hal.group_sum(i % 3 == 0), hal.group_scan(one)
            out[i, 2] = hal.group_broadcast(i, -1) - hal.group_min(i + 1) + hal.group_max(-i)

        out = zeros((300, 3))
        sums(out, ml_dtypes.bfloat16(1))
        assert out.numpy()[-1].tolist() == [100, 300, 298]

    def test_views_tuples_keywords_and_defaults(self):
        class Pair(NamedTuple):
            array: object
            scale: int

        def pick(row, at=-1):
            return row[at]

        @hal.kernel
        def gather(out, pair, *, extra):
            i = hal.global_id()
            out[i, ...] += pick(pair.array.T[i, ::-2]) * pair.scale + pick(pair.array[..., i], at=0) + extra

        x, out = np.arange(15).reshape(5, 3), zeros(3)
        gather(out, Pair(on_ref(x)[::-1], 10), extra=1, ndrange=3)
        assert out.numpy().tolist() == (x[-1] * 11 + 1).tolist()

    def test_a_launch_keeps_the_constants_that_it_was_made_with(self):
        value = 1

        @hal.kernel(ndrange=1)
        def put(out, at):
            out[at] = value

        out = zeros(2)
        put(out, 0)
        value = 2
        put(out, 1)
        assert out.numpy().tolist() == [1, 2]

    def test_a_long_expression(self, sandbox):
        source = f"""
            @hal.kernel(ndrange=1)
            def long(x):
                x[0] = {" + ".join(["x[1]"] * 700)}
            x = hal.ones(2, device="ref")
            long(x)
            print(x[0].item())
        """
        assert sandbox.run(source) == "700.0"


class TestFaults:
    @pytest.mark.parametrize(
        ("function", "a", "error"),
        [
            (lambda x, a: x[a], 3, IndexError),
            (lambda x, a: x[a], -4, IndexError),
            (lambda x, a: (1, 2)[a], 2, IndexError),
            (lambda x, a: hal.atomic_add(x, a, 1), np.uint8(7), IndexError),
            (lambda x, a: hal.group_broadcast(1, a), 1, IndexError),
            (lambda x, a: 1 // a, 0, ZeroDivisionError),
            (lambda x, a: np.uint8(x[0]) % np.uint8(a), 256, ZeroDivisionError),
            (lambda x, a: np.uint8(x[0]) % a, 256, OverflowError),
            (lambda x, a: np.fmod(x[0], a), 0, ZeroDivisionError),
            (lambda x, a: 2**a, -1, ValueError),
            (lambda x, a: x[0] ** a, -1, ValueError),
        ],
    )
    def test_a_fault_reads_as_on_cpu(self, function, a, error):
        with pytest.raises(error) as on_cpu:
            evaluate(np.zeros(1), function, np.zeros(3, int), a)
        message = failure(error, evaluate, zeros(1), function, zeros(3), a)
        assert message.startswith(str(on_cpu.value).replace("cpu:0", "ref:0") + "\n  in work-item 0")

    @pytest.mark.parametrize(
        ("case", "error"), [(0, AssertionError), (1, ValueError), (2, UnboundLocalError), (3, IndexError)]
    )
    def test_a_fault_of_a_statement_reads_as_on_cpu(self, case, error):
        @hal.kernel(ndrange=1)
        def faulty(x, case):
            assert case != 0, f"case {case:02d}"
            for k in range(0, 3, case - 1):
                x[0] = k
            if case != 2:
                late = 1
            scratch = hal.private(2, x.dtype)
            scratch[case] = late

        with pytest.raises(error) as on_cpu:
            faulty(np.zeros(1), case)
        assert failure(error, faulty, zeros(1), case).startswith(str(on_cpu.value).replace("cpu:0", "ref:0"))

    def test_the_first_fault_is_kept_and_names_its_item(self):
        x = zeros(8)
        shift(zeros(5), x, ndrange=8)
        message = failure(IndexError, shift, zeros(2), x, ndrange=8)
        assert "index 5 is out of bounds for axis 0 of dst" in message and message.endswith("work-item 5")

    def test_an_unchecked_kernel_drops_asserts_but_not_index_checks(self):
        @hal.kernel(checked=False, ndrange=1)
        def unchecked(x, at):
            assert at < 0
            x[at] = 1

        x = zeros(1)
        unchecked(x, 0)
        assert x.item() == 1
        failure(IndexError, unchecked, x, 1)


class TestDiagnoses:
    def test_a_race_in_shared_memory_names_both_items_and_lines(self):
        message = failure(hal.KernelError, tree_sum, zeros(1), zeros(4), False, ndrange=4, group=4)
        line = line_of(tree_sum, "+=")
        assert "data race on tile[1]: work-item 1 (item 1 of group 0) writes it and work-item 0" in message
        assert f"reads it at {__file__}:{line}" in message and f'File "{__file__}", line {line}' in message

    def test_a_missing_barrier_is_a_race_even_if_the_read_comes_first(self):
        @hal.kernel(ndrange=4, group=4)
        def reverse(x):
            tile = hal.shared(4, x.dtype)
            tile[hal.local_id()] = 1
            x[hal.local_id()] = tile[3 - hal.local_id()]

        assert "data race on tile" in failure(hal.KernelError, reverse, zeros(4))

    @pytest.mark.parametrize(("barrier", "other"), [(False, 1), (False, 2), (True, 2)])
    @pytest.mark.parametrize("second", ["read", "write", "atomic"])
    @pytest.mark.parametrize("first", ["read", "write", "atomic"])
    def test_which_unordered_accesses_race(self, first, second, barrier, other):
        x = zeros(1)
        if first == second != "write":
            two_accesses(x, zeros(4), first, second, barrier, other)
            assert x.item() == 2 * (first == "atomic")
        else:
            message = failure(hal.KernelError, two_accesses, x, zeros(4), first, second, barrier, other)
            assert "data race on x[0]" in message and ("another group" if other == 2 else "no barrier") in message

    @pytest.mark.parametrize("second", ["read", "write", "atomic"])
    @pytest.mark.parametrize("first", ["read", "write", "atomic"])
    def test_a_barrier_orders_its_own_group(self, first, second):
        x = zeros(1)
        two_accesses(x, zeros(4), first, second, True, 1)
        assert (
            x.item()
            == {"read": 0, "write": 7, "atomic": 1}[first] * (second != "write")
            + ({"read": 0, "write": 7, "atomic": 1}[second])
        )

    @pytest.mark.parametrize(("ndrange", "writer"), [(3, 2), (6, 5)])
    def test_an_items_own_read_does_not_hide_another(self, ndrange, writer):
        @hal.kernel(group=3)
        def last_writes(x, writer):
            seen = x[0]
            if writer > 2:
                hal.barrier()
            if hal.global_id() == writer:
                x[0] = seen + x[0]

        assert "data race" in failure(hal.KernelError, last_writes, zeros(1), writer, ndrange=ndrange)

    def test_a_race_through_aliased_arguments(self):
        x = zeros(9)
        assert "data race on src[1]" in failure(hal.KernelError, shift, x[1:], x, ndrange=8)
        assert "data race" in failure(hal.KernelError, shift, x[::-1], x, ndrange=9)

    @pytest.mark.parametrize("leaver", [0, 3])
    def test_part_of_a_group_returns_before_a_barrier(self, leaver):
        @hal.kernel(ndrange=4, group=4)
        def partial(x, leaver):
            if hal.local_id() == leaver:
                return
            hal.barrier()

        message = failure(hal.KernelError, partial, zeros(1), leaver)
        assert "divergent barrier" in message and f"(item {leaver} of group 0) has returned" in message
        assert f"line {line_of(partial, 'hal.barrier')}" in message

    def test_items_wait_at_different_barriers(self):
        def wait():
            hal.barrier()

        @hal.kernel(ndrange=2, group=2)
        def forked(x):
            if hal.local_id():
                wait()
            else:
                wait()

        assert "waits at another" in failure(hal.KernelError, forked, zeros(1))

    def test_items_reach_one_barrier_in_different_rounds(self):
        @hal.kernel(ndrange=2, group=2)
        def staggered(x):
            for k in range(2):
                if k == hal.local_id():
                    x[k] = hal.group_sum(1)

        assert "different rounds" in failure(hal.KernelError, staggered, zeros(2))

    @pytest.mark.parametrize(
        "read",
        [
            lambda x, _: x[1],
            lambda x, _: hal.atomic_add(x, 1, 1),
            lambda x, _: hal.shared(2, np.int32)[1],
            lambda x, _: hal.private(2, np.int32)[1],
        ],
    )
    def test_a_read_of_unwritten_memory(self, read):
        x = hal.empty(2, device="ref")
        x[0] = 1
        assert "read of unwritten memory" in failure(hal.KernelError, evaluate, zeros(1), read, x, 0)

    def test_memory_from_the_pool_is_unwritten_again(self):
        gc.collect()  # Else the pool may hand out the block of an earlier test's array.
        hal.device("ref").trim()
        used = zeros(4, np.float32)
        handle = used.handle
        used.free()
        fresh = hal.empty(4, np.float32, device="ref")
        assert fresh.handle is handle and np.isnan(fresh.numpy()).all()
        assert "nothing has written src[0]" in failure(hal.KernelError, shift, zeros(4), fresh, ndrange=4)

    def test_a_copy_of_unwritten_memory_is_unwritten(self):
        x = hal.empty(4, device="ref")
        x[:3] = 1
        for copy in (x.copy(), x[::-1].astype(np.float32)[::-1]):
            assert "src[3]" in failure(hal.KernelError, shift, zeros(4), copy, ndrange=4)

    def test_memory_that_is_freed_under_a_queued_kernel(self):
        with hal.testing.simulate():
            x, out = zeros(4), zeros(4)
            out.device.synchronize()
            shift(out, x, ndrange=4)
            x.device.provider("hal_memory").free(x.handle, "device")
            with pytest.raises(hal.KernelError, match=r"use after free: the memory of src(.|\n)*dst\[i\] = src\[i\]"):
                out.numpy()


def access(x, seen, way):
    if way == "read":
        seen[hal.global_id()] = x[0]
    elif way == "write":
        x[0] = 7
    else:
        hal.atomic_add(x, 0, 1)


@hal.kernel(ndrange=4, group=2)
def two_accesses(x, seen, first, second, barrier: hal.Static, other):
    if hal.global_id() == 0:
        access(x, seen, first)
    if barrier:
        hal.barrier()
    if hal.global_id() == other:
        access(x, seen, second)


def atomic_load(x, at):
    return hal.atomic_add(x, at, 0)


class TestNoFalseAlarms:
    def test_a_padded_tree_sum(self):
        out = hal.empty(3, np.int64, device="ref")
        tree_sum(out, on_ref(np.arange(20)), ndrange=20, group=8)
        assert out.numpy().tolist() == [28, 92, 70]

    def test_aliased_arguments_that_share_no_element_across_items(self):
        x = on_ref(np.arange(8))
        shift(x, x, ndrange=8)
        shift(x[::2], x[1::2], ndrange=4)
        assert x.numpy().tolist() == [1, 1, 3, 3, 5, 5, 7, 7]

    def test_a_whole_group_returns_before_a_barrier(self):
        @hal.kernel(ndrange=6, group=2)
        def skip(x):
            if hal.group_id() == 1:
                return
            x[hal.global_id()] = hal.group_sum(1)

        x = zeros(6)
        skip(x)
        assert x.numpy().tolist() == [2, 2, 0, 0, 2, 2]

    def test_a_spin_lock_that_is_held_across_a_barrier(self):
        @hal.kernel(ndrange=12, group=3)
        def locked(state):
            hal.atomic_add(state, 2, 1)
            hal.barrier()
            while atomic_load(state, 2) < hal.global_size():  # Makes all groups contend.
                pass
            if hal.local_id() == 0:
                while hal.atomic_cas(state, 0, 0, 1) != 0:
                    pass
            hal.barrier()
            if hal.local_id() == 1:
                count = 0
                for _ in range(20):
                    count = atomic_load(state, 1)
                hal.atomic_exchange(state, 1, count + 1)
                hal.atomic_exchange(state, 0, 0)

        state = zeros(3)
        locked(state)
        assert state.numpy().tolist() == [0, 4, 12]

    def test_each_group_waits_for_the_next(self):
        @hal.kernel(ndrange=20, group=1)
        def chain(x):
            i = hal.global_id()
            while (after := atomic_load(x, i + 1)) == 0:
                pass
            hal.atomic_exchange(x, i, after + 1)

        x = on_ref([0] * 20 + [1])
        chain(x)
        assert x.numpy().tolist() == list(range(21, 0, -1))

    def test_the_last_group_to_finish_may_gather_only_with_atomics(self):
        @hal.kernel(ndrange=12, group=4)
        def total(out, partial, done, plain: hal.Static):
            mine = hal.group_sum(hal.global_id())
            if hal.local_id() == 0:
                hal.atomic_exchange(partial, hal.group_id(), mine)
                if hal.atomic_add(done, 0, 1) == hal.num_groups() - 1:
                    for k in range(hal.num_groups()):
                        out[0] += partial[k] if plain else atomic_load(partial, k)

        out, partial = zeros(1), hal.empty(3, np.int64, device="ref")
        total(out, partial, zeros(1), False)
        assert out.item() == 66
        assert "data race on partial[0]" in failure(hal.KernelError, total, out, partial, zeros(1), True)


class TestTools:
    def test_breakpoint_stops_in_the_kernels_own_source(self, sandbox):
        source = r"""
            import io, sys
            sys.stdin = io.StringIO("p ('seen', i, int(x[0]), hal.__name__)\ncontinue\n")
            @hal.kernel(group=2)
            def double(x):
                i = hal.global_id()
                hal.barrier()
                if i == 3:
                    breakpoint()
                    x[i] *= 2
            x = hal.array([5, 6, 7, 8], device="ref")
            double(x, ndrange=4)
            print(x.numpy())
        """
        output = sandbox.run(source, PYTHONBREAKPOINT=None)
        assert "script.py(" in output and ")double()" in output
        assert "('seen', 3, 5, 'hal_core')" in output and "[ 5  6  7 16]" in output

    def test_it_needs_no_compiler_and_is_imported_late(self, sandbox):
        source = """
            import sys
            assert hal.device().backend != "ref" and len(hal.devices("ref")) == 2
            print("greenlet" in sys.modules, "hal_cpu.ref.instrument" in sys.modules)
            @hal.kernel
            def show(x):
                print(f"{x[hal.global_id()]:.1f}", end=" ")
            show(hal.ones((2, 2), np.int8, device="ref")[:, 0].astype(float), ndrange=2)
            hal.device("ref").synchronize()
        """
        missing = sandbox.folder / "missing"
        assert sandbox.run(source, CC=missing, PATH=missing) == "False False\n1.0 1.0"
