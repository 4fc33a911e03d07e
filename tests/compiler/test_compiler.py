"""The IR's folding and bounds against plain integer arithmetic, and what the passes leave in generated code."""

import operator
import random

import numpy as np
import pytest

import hal_core as hal
from hal_core.compiler import ir
from hal_core.compiler.ir import ops
from hal_core.compiler.passes.affine import Comparison, Span
from hal_core.compiler.passes.facts import Facts
from hal_core.compiler.passes.simplify import simplify, substitute
from hal_core.compiler.passes.speculate import hoist_checks
from hal_core.plugin.codegen import host_source

MEANINGS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}
RANGES = [(0, 15), (1, 300), (-9, 9), (0, 2**31), (-(2**62), 2**62), ir.I64.range]


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def expression(rng, variables, depth):
    """A random value, and a function from the variables' values to what it must be."""
    if not depth or rng.random() < 0.2:
        if rng.random() < 0.6:
            var = rng.choice(variables)
            return var, lambda given: given[var]
        number = rng.choice([0, 1, -1, 2, 7, 16, 255, -(2**63), 2**63 - 1])
        return ops.integer(number), lambda given: number
    name = rng.choice([*MEANINGS, "select"])
    (a, first), (b, second) = (expression(rng, variables, depth - 1) for _ in range(2))
    if name == "select":
        test, then, otherwise = rng.choice(["lt", "le"]), rng.choice(list(MEANINGS)), rng.choice(list(MEANINGS))
        value = ops.select(ops.make(test, a, b), ops.make(then, a, b), ops.make(otherwise, b, a))

        def meaning(given):
            x, y = first(given), second(given)
            return wrapped(MEANINGS[then](x, y) if getattr(operator, test)(x, y) else MEANINGS[otherwise](y, x))

        return value, meaning
    return ops.make(name, a, b), lambda given: wrapped(MEANINGS[name](first(given), second(given)))


def point(rng, variables):
    return {var: rng.choice([var.low, var.high, rng.randint(var.low, var.high)]) for var in variables}


def evaluate(value, given):
    return ops.known(substitute(value, {var: ops.integer(number) for var, number in given.items()}))


@pytest.mark.parametrize("seed", range(4))
def test_operations_keep_their_meaning_and_stay_within_their_bounds(seed):
    rng = random.Random(seed)
    for _ in range(300):
        variables = [ir.Var(ir.I64, bounds=rng.choice(RANGES)) for _ in range(3)]
        value, meaning = expression(rng, variables, 3)
        for _ in range(4):
            given = point(rng, variables)
            assert evaluate(value, given) == meaning(given), (value, given)
            assert value.low <= meaning(given) <= value.high, (value, given)


@pytest.mark.parametrize("seed", range(4))
def test_facts_prove_nothing_false(seed):
    rng, proven = random.Random(seed), 0
    for _ in range(600):
        variables = [ir.Var(ir.I64, bounds=rng.choice(RANGES)) for _ in range(2)]
        premise, goal = (
            ops.make(rng.choice(["lt", "le", "eq", "ne"]), *(expression(rng, variables, 1)[0] for _ in range(2)))
            for _ in range(2)
        )
        facts = Facts()
        facts.assume(premise)
        refined = facts.refine(goal)
        proven += refined is not goal
        for given in (point(rng, variables) for _ in range(8)):
            if evaluate(premise, given):
                assert evaluate(refined, given) == evaluate(goal, given), (premise, goal, given)
    assert proven


def test_narrowing_a_range_keeps_exactly_the_indices_that_pass():
    rng = random.Random(0)
    index, limit = ir.Var(ir.I64, bounds=(0, 19)), ir.Var(ir.I64)
    span = Span(index, ops.ZERO, ops.integer(20), {index})
    for _ in range(300):
        moving = rng.choice([ops.add, ops.sub])(ops.integer(rng.randint(-9, 9)), index)
        condition = ops.make(rng.choice(["lt", "le"]), *rng.sample([moving, limit], 2))
        given = {limit: rng.choice([rng.randint(-30, 30), *ir.I64.range])}
        first, last = (evaluate(end, given) for end in Comparison.of(condition, span).narrow(span.start, span.stop))
        assert list(range(first, last)) == [k for k in range(20) if evaluate(condition, given | {index: k})]


def program_of(kernel, *arguments, ndrange):
    dispatcher = kernel._dispatcher
    return dispatcher._prepare([hal.asarray(x) for x in arguments], ndrange, None)[0].program


def checks(block):
    return sum(isinstance(stmt, ir.Check) for stmt in ir.walk(block.body))


def test_guards_and_loop_bounds_prove_indices():
    @hal.kernel(group=64)
    def guarded(out, x):
        tile = hal.shared(64, x.dtype)
        i, me = hal.global_id(), hal.local_id()
        total = 0.0
        for j in range(len(x)):
            total += x[j]
        tile[me] = x[i - 1] + x[i + 1] if 0 < i < len(x) - 1 else total
        hal.barrier()
        out[i] = tile[me + 32] if me < 32 else tile[me - 32]

    program = program_of(guarded, np.ones(64), np.ones(64), ndrange=64)
    assert checks(program.body) > 4
    assert checks(simplify(program.body)) == 1  # Nothing is known of the size of `out`.


def test_a_stencil_gets_a_vector_loop_with_no_check_and_no_branch():
    @hal.kernel
    def smooth(out, u):
        i, j = hal.global_index()
        out[i, j] = u[i, max(j - 1, 0)] + u[i, (j + 1) % u.shape[1]] if i > 0 else 0

    text = host_source(program_of(smooth, np.ones((4, 4)), np.ones((4, 4)), ndrange=(4, 4))).text
    head, _, rest = text.partition("  HAL_SIMD\n")
    loop = rest[: rest.index("\n" + head.rpartition("\n")[2] + "  }")]
    assert "_out[" in loop
    assert not any(word in loop for word in ("goto", "if (", "?", "hal_mod"))


def clamped(v):
    if v < 0:
        v = 0
    elif v > 255:
        v = 255
    return v


@pytest.mark.parametrize(
    "function",
    [
        lambda i, x, n: i,
        lambda i, x, n: x[i] + n,
        lambda i, x, n: max(x[i], n),
        lambda i, x, n: np.clip(x[i], -n, n),
        lambda i, x, n: x[i] if x[i] > 9 else n,
        lambda i, x, n: min(abs(int(x[i]) - 300), 255),
        lambda i, x, n: clamped(int(x[i]) * n),
    ],
)
def test_overflow_checks_stay_out_of_vector_loops(function):
    @hal.kernel
    def apply(out, x, n):
        out[hal.global_id()] = function(hal.global_id(), x, n)

    x = hal.zeros(4, np.uint8, device="cpu")
    assert "  HAL_SIMD\n" in apply.compile_for("cpu", "native", x, x, 1).source


def test_a_carried_index_is_checked_before_its_loop():
    @hal.kernel
    def last_positive(out, x):
        best = out[0]
        for j in range(len(x)):
            if x[j] > 0:
                best = j
        out[0] = best

    body = simplify(program_of(last_positive, np.zeros(1, np.uint8), np.ones(4), ndrange=1).body)
    loops = [stmt for stmt in ir.walk(hoist_checks(body).body) if isinstance(stmt, ir.Loop)]
    assert [(loop.mode, checks(loop.block)) for loop in loops] == [(ir.LoopMode.PLAIN, 0), (ir.LoopMode.COLD, 1)]


def test_generated_code_grows_in_step_with_the_kernel(sandbox):
    script = """
        import importlib, pathlib
        for count in (30, 300):
            steps = "".join(
                f"    v = v * 0.5 + x[i + {k}]\\n    if v > {k}:\\n        h = (h * 31 + {k}) ^ (h >> 3)\\n"
                for k in range(count)
            )
            pathlib.Path(f"long{count}.py").write_text(
                "import hal_core as hal\\n@hal.kernel\\ndef long(out, x):\\n    i = h = hal.global_id()\\n"
                f"    v = x[i]\\n{steps}    out[i] = v + h\\n"
            )
            importlib.invalidate_caches()
            long = importlib.import_module(f"long{count}").long
            print(len(long.compile_for("cpu", "native", np.ones(1), np.ones(1)).source))
    """
    short, long = map(int, sandbox.run(script).split())
    assert long < 12 * short
