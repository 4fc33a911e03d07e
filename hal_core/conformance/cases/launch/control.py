"""Branches, loops, calls and joins mean what they mean in Python, though neighbouring items go different ways."""

from typing import Any, NamedTuple

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, raises
from hal_core.conformance.mapping import Function, agree
from hal_core.conformance.samples import ramp, uniform
from hal_core.plugin import capabilities as can


def _over_integers(function: Function) -> None:
    agree(function, ramp(70, start=-20))


class Pair(NamedTuple):
    low: Any
    high: Any


@case()
def branches_nest(device: hal.Device) -> None:
    def classify(n: Any) -> Any:
        extra = 0
        if n < 0:
            kind = 1
        elif n % 2 == 0:
            kind = 2
            if n % 3 == 0:
                extra = 10
        elif n > 30:
            kind, extra = 3, 20
        else:
            kind = 4
        return kind, extra, (5 if n & 4 else 6 if n & 8 else 7)

    _over_integers(classify)


@case()
def while_runs_a_different_number_of_times_for_each_item(device: hal.Device) -> None:
    def collatz(n: Any) -> Any:
        steps = 0
        while n > 1:
            n = 3 * n + 1 if n % 2 else n // 2
            steps += 1
        return n, steps

    _over_integers(collatz)


@case()
def an_inner_loop_counts_to_what_an_uneven_outer_loop_carries(device: hal.Device) -> None:
    def tally(out: Any, i: Any) -> None:
        rounds = 0
        for _ in range(i % 5):
            rounds += 2
            for j in range(rounds):
                out[i] += j
            left = rounds
            while left > 0:
                left -= 3
                out[i] += 100

    @hal.kernel
    def tally_all(out: Any) -> None:
        tally(out, hal.global_id())

    out, expected = hal.zeros(70, "int64"), np.zeros(70, np.int64)
    tally_all(out, ndrange=70)
    for i in range(70):
        tally(expected, i)
    equal(out, expected)


@case()
def range_takes_any_start_stop_and_step(device: hal.Device) -> None:
    def sums(n: Any) -> Any:
        up = down = either = 0
        for k in range(-3, n, 4):
            up = up * 3 % 1001 + k
        for k in range(n, 2, -3):
            down = down * 3 % 1001 + k
        for k in range(n // 3, 5, 2 if n % 2 else -2):
            either += k
        return up, down, either

    _over_integers(sums)


@case()
def range_ends_near_the_largest_integer(device: hal.Device) -> None:
    def count(stop: Any) -> Any:
        turns = 0
        for _ in range(stop - 10, stop, 4):
            turns += 1
        return (turns,)

    agree(count, np.array([2**31 - 1, 2**31 + 3, 2**63 - 1]))


@case()
def range_is_evaluated_once_and_its_variable_survives(device: hal.Device) -> None:
    def meddle(n: Any) -> Any:
        k, turns, stop = -1, 0, int(n)
        for k in range(stop):
            stop -= 1
            k += 100
            turns += 1
        return k, turns, stop

    _over_integers(meddle)


@case()
def break_and_continue_affect_the_inner_loop(device: hal.Device) -> None:
    def search(n: Any) -> Any:
        total = 0
        for i in range(6):
            if i == n % 5:
                continue
            for j in range(6):
                if (i + j + n) % 7 == 0:
                    break
                if j % 2:
                    continue
                total += i * j + 1
            if total > 30 + n:
                break
        return (total,)

    _over_integers(search)


@case()
def continue_in_while_tests_the_condition_again(device: hal.Device) -> None:
    def odd_sum(n: Any) -> Any:
        k = total = 0
        while k < n:
            k += 1
            if k % 2 == 0:
                continue
            total += k
        while True:
            k += 3
            if k % 5 == 0:
                break
        return k, total

    _over_integers(odd_sum)


@case()
def return_leaves_nested_loops(device: hal.Device) -> None:
    def factors(n: Any) -> Any:
        for a in range(2, 8):
            b = a
            while b < 9:
                if a * b == n:
                    return a, b
                b += 1
        return 0, 0

    _over_integers(factors)


@case()
def return_ends_only_its_own_item(device: hal.Device) -> None:
    @hal.kernel
    def mark(out: Any) -> None:
        i = hal.global_id()
        out[i] = 1
        if i % 3 == 0:
            return
        out[i] = 2

    out = hal.zeros(100, np.int32)
    mark(out, ndrange=100)
    equal(out, 1 + (np.arange(100) % 3 != 0))


@case()
def and_or_and_not_give_pythons_values(device: hal.Device) -> None:
    def logic(n: Any) -> Any:
        a, b = n % 3, n % 4
        return a and b, a or b, not a, (a and b) or n, -5 < n <= 7 != b, n in (1, 5, 8), n not in (2, 3)

    _over_integers(logic)


@case()
def what_is_skipped_cannot_fault(device: hal.Device) -> None:
    @hal.kernel
    def guarded(out: Any, x: Any) -> None:
        i = hal.global_id()
        out[i, 0] = i < len(x) and x[i] > 2
        out[i, 1] = i >= len(x) or x[i] > 2
        out[i, 2] = 60 // i if i else -1
        out[i, 3] = 0 <= i < len(x) <= x[i]
        for _ in range(len(x) - 5):
            out[i, 0] = x[1000]

    out = hal.zeros((40, 4), np.int32)
    guarded(out, hal.array(ramp(5)), ndrange=40)
    equal(out, [[2 <= i < 5, i >= 2, 60 // i if i else -1, i == 4] for i in range(40)])


@case()
def side_effects_come_in_pythons_order(device: hal.Device) -> None:
    def tick(row: Any) -> Any:
        row[0] += 1
        return row[0]

    def steps(row: Any) -> None:
        row[tick(row)] = tick(row) * 10
        row[tick(row)] += tick(row) - 2 * tick(row)
        row[5] = row[0] + tick(row) + row[0]
        row[6] = tick(row) < 0 and tick(row) > 0
        row[0], row[7] = row[2], row[0]

    @hal.kernel
    def each_row(x: Any) -> None:
        steps(x[hal.global_id()])

    expected, x = np.zeros(8, np.int32), hal.zeros((20, 8), np.int32)
    steps(expected)
    each_row(x, ndrange=20)
    equal(x, np.tile(expected, (20, 1)))


@case()
def carried_variables_swap_at_once(device: hal.Device) -> None:
    def fibonacci(n: Any) -> Any:
        a, b, x, y, z = 0, 1, 1, 2, 3
        for _ in range(n):
            a, b = b, a + b
            x, y, z = y, z, x
        return a, b, x, y, z

    _over_integers(fibonacci)


@case()
def augmented_assignment_has_every_operator(device: hal.Device) -> None:
    def steps(n: Any) -> Any:
        n += 40
        n *= 7
        n -= 3
        n **= 2
        n //= 5
        n %= 1000
        n <<= 3
        n |= 5
        n ^= 0x55
        n &= 0xFFE
        n >>= 1
        return ((twice := 2 * n), twice + 1)

    _over_integers(steps)


@case()
def tuples_unpack_compare_and_index(device: hal.Device) -> None:
    def shuffle(n: Any) -> Any:
        (a, b), c = (n, n + 1), (10, 20, 30)
        span = Pair(min(a, 3), high=max(b, 3, -n))
        return c[n % 3], c[-1 - n % 2], len(c + span), span.high - span.low, (a, b) == (4, 5), *c[1:]

    _over_integers(shuffle)


@case()
def helpers_take_defaults_keywords_and_functions(device: hal.Device) -> None:
    def scale(x: Any, by: Any = 2, *, plus: Any = 0) -> Any:
        x *= by
        return x + plus

    def twice(function: Any, x: Any) -> Any:
        return function(function(x))

    _over_integers(lambda n: (scale(n), scale(n, plus=n, by=3), twice(scale, n), scale(np.float32(n), 0.5), n))


@case()
def a_branch_joins_to_the_promoted_type(device: hal.Device) -> None:
    def join(n: Any) -> Any:
        if n % 2:
            x: Any = np.int8(100)
        else:
            x = np.int32(n)
        y = 100 if n % 3 else np.uint8(n & 63)
        return x + x, y * 3

    def model(n: Any) -> Any:
        return np.int32(100 if n % 2 else n) * 2, np.uint8(100 if n % 3 else n & 63) * 3

    agree(join, ramp(30), model=model)


@case()
def returns_join_to_the_promoted_type(device: hal.Device) -> None:
    def tenth(x: Any) -> Any:
        if x < 0:
            return 0.1
        return x

    agree(lambda x: (tenth(x) * 3,), uniform(-1, 1, 30), model=lambda x: (np.float32(tenth(x)) * 3,))


@case()
def an_accumulator_takes_the_type_of_its_terms(device: hal.Device) -> None:
    def total(x: Any) -> Any:
        result = 0
        for _ in range(50):
            result += x
        return (result,)

    agree(total, uniform(0, 1, 30))


@case(can.FLOAT64)
def a_loop_widens_a_variable_from_its_first_turn(device: hal.Device) -> None:
    def widen(n: Any) -> Any:
        for _ in range(3):
            n = n * 100_000 + np.float64(0.5)
        return (n,)

    agree(widen, ramp(8, start=100_000), model=lambda n: widen(np.float64(n)))


@case()
def a_narrow_accumulator_must_be_asked_for(device: hal.Device) -> None:
    @hal.kernel(ndrange=1)
    def total(out: Any, x: Any, start: hal.Static) -> None:
        result = start
        for k in range(len(x)):
            result += x[k]
        out[0] = result

    out, x = hal.zeros(1, np.int32), hal.full(3, 100, np.uint8)
    with raises(hal.CompileError, "result", "uint8"):
        total(out, x, 0)
    for start, expected in ((np.uint8(0), 44), (np.int32(0), 300)):
        total(out, x, start)
        equal(out, expected)


@case()
def a_variable_may_hold_either_of_two_arrays(device: hal.Device) -> None:
    @hal.kernel
    def alternate(a: Any, b: Any) -> None:
        i = hal.global_id()
        for _ in range(i % 4):
            a, b = b, a
        a[i] = 1
        (a if i < 8 else b)[i] += 2

    a, b, i = hal.zeros(16, np.int32), hal.zeros(32, np.int32), np.arange(16)
    alternate(a, b[::2], ndrange=16)
    first, second = 1 + 2 * (i < 8), 2 * (i >= 8)
    equal(a, np.where(i % 2, second, first))
    equal(b[::2], np.where(i % 2, first, second))


@case()
def any_python_name_is_allowed(device: hal.Device) -> None:
    @hal.kernel
    def main(double: Any, größe: Any, __global__: Any) -> None:
        threadIdx, float, int, _ = hal.global_id(), 2, 3, 4
        blockDim, register, NULL, errno, 変数, expf = 5, 6, 7, 8, 9, 10
        for auto in range(threadIdx):
            größe += auto
        double[threadIdx] = größe + __global__ + float + int + _ + blockDim + register + NULL + errno + 変数 + expf

    out = hal.zeros(3, np.int32)
    main(out, 100, 1000, ndrange=3)
    equal(out, [1154, 1154, 1155])


@case()
def what_is_not_in_the_language_is_refused_at_its_line(device: hal.Device) -> None:
    @hal.kernel
    def listing(out: Any) -> None:
        out[0] = [1, 2][hal.global_id()]

    with raises(hal.CompileError, __file__, "out[0] = [1, 2][hal.global_id()]"):
        listing(hal.zeros(1, np.int32), ndrange=1)
