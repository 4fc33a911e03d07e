"""Random integer kernels do on `cpu` and `ref` what CPython does, and the judge that says so can be trusted."""

import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ..generator.against_cpython import judge, plan
from ..generator.cpython import Oracle
from ..generator.integer_kernels import source
from ..generator.joins import LeftOut
from ..generator.shrinking import shrink

SEEDS = range(40)
TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize("seed", SEEDS)
def test_cpu_and_ref_agree_with_cpython(seed):
    verdicts, _ = judge(source(seed), ["cpu", "ref"])
    assert all(verdict.agreed for verdict in verdicts), f"{verdicts}\n{source(seed)}"


def test_most_items_are_held_to_cpythons_values_and_few_are_left_out():
    counts = sum((plan(source(seed))[1] for seed in SEEDS), Counter())
    assert counts["values as in CPython"] > 0.6 * counts.total()
    assert counts["left out: a Python int passes 64 bits"] < 0.05 * counts.total()
    errors = [f"{name}Error as in CPython" for name in ("Overflow", "ZeroDivision", "Index")]
    assert {*errors, "OverflowError as a Python int does not fit a join"} <= counts.keys()


def test_the_judge_imports_nothing_of_hal_core(sandbox):
    script = "import sys, generator.integer_kernels as k; k.source(0); print(*(m for m in sys.modules if 'hal_' in m))"
    done = sandbox.python("-c", script, PYTHONPATH=TESTS)
    assert done.returncode == 0, done.stderr
    assert [name for name in done.stdout.split() if name.startswith("hal_")] == []


def outcome(body):
    """What the judge asks of a body that leaves its result in `v`."""
    text = f"""
def either(c, a, b):
    if c:
        return a
    return b

def kernel(on, out_int64, u8, i32, n, yes, no):
{textwrap.indent(body, "    ")}
    out_int64[0, 0] = v
"""
    arguments = {"on": np.ones(1, bool), "out_int64": np.zeros((1, 1), np.int64), "yes": 1, "no": 0}
    arguments |= {"u8": np.uint8(200), "i32": np.int32(7), "n": 300}
    try:
        found = Oracle(text, arguments).outcome(0, arguments)
    except LeftOut:
        return LeftOut
    result = found.error or found.columns["out_int64"][0]
    return (result, OverflowError) if found.may_overflow else result


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v = u8 + u8", 144),
        ("v = u8 // n", OverflowError),
        ("v = u8 // no", ZeroDivisionError),
        ("v = np.uint8(n)", 44),
        ("v = u8\nfor k in range(n):\n    if no:\n        v = i32\n        break\n    v = k", LeftOut),
        ("v = n ** 8 % 7", LeftOut),
        ("v = u8 if no else n", OverflowError),
        ("v = u8 if yes else n", 200),
        ("v = i32 if no else n", 300),
        ("v = (u8 if no else n - 100) + 100", 44),
        ("v = (u8 if yes else i32) + n", 500),
        ("v = u8 and n", OverflowError),
        ("v = (u8, n)[yes]", OverflowError),
        ("v = n if u8 and n else no", 300),
        ("v = either(no, u8, n)", OverflowError),
        ("v = min(u8, n)", 200),
        ("v = max(u8, n)", OverflowError),
        ("v = np.clip(u8, -n, n)", 200),
        ("v = np.clip(u8, n, n)", OverflowError),
        ("v = np.clip(n, u8, n)", 300),
        ("v = u8\nif yes: v = n", OverflowError),
        ("v = u8\nif yes: v = n\nv = no", 0),
        ("w = u8\nif yes: w = n\nv = w if no else i32", (7, OverflowError)),
        ("if no: v = i32\nelif no: v = u8\nelse: v = n", (300, OverflowError)),
        ("v = u8\nfor k in range(256): v = k", 255),
        ("v = u8\nfor k in range(257): v = k", OverflowError),
        ("v = u8\nfor k in range(n, 0, -1): v = k", (1, OverflowError)),
        ("v = u8\nfor k in range(n):\n    if k == 256:\n        v = k\n        break", OverflowError),
        ("v, w = u8, u8\nfor k in range(2):\n    v = w\n    if yes:\n        w = n\n        continue", OverflowError),
        ("v, w = u8, u8\nfor k in range(1):\n    v = w + w\n    w = i32", 400),
    ],
)
def test_what_the_judge_asks_for(body, expected):
    assert outcome(body) == expected


# The judge reads only the definitions, so the assignment gives the device another function than it gives CPython.
UNEVEN = """
import numpy as np
import hal_core as hal

def helper(x, n):
    return {in_cpython}

def other(x, n):
    return {on_device}

helper = other

@hal.kernel
def kernel(on, x_uint8, out_int64, n):
    i = hal.global_id()
    if not on[i]:
        return
    spare = n * 2
    out_int64[0, i] = helper(x_uint8[i], n + i)

ARRAYS = {{"x_uint8": ("uint8", (8,), 0), "out_int64": ("int64", (1, 8), 0)}}
ITEMS, NUMBERS = 8, [{{"n": 250}}]
"""


@pytest.mark.parametrize(
    ("in_cpython", "on_device", "verdict"),
    [
        ("x + n", "x + n", "equal, and on other inputs faulted alike"),
        ("x + n", "x + np.uint8(n)", "misses OverflowError"),
        ("x if n < 0 else n", "np.uint8(n)", "misses OverflowError"),
        ("x + n", "x + n % 256 + 0 // (n - 256)", "raises ZeroDivisionError for OverflowError"),
        ("x + np.uint8(n)", "x + n", "raises OverflowError"),
        ("x + n", "x + n + (n == 255)", "differs"),
    ],
)
def test_each_kind_of_mismatch_is_noticed(in_cpython, on_device, verdict):
    [found], _ = judge(UNEVEN.format(in_cpython=in_cpython, on_device=on_device), ["ref"])
    assert (found.name, found.agreed) == (verdict, in_cpython == on_device)


def test_shrinking_keeps_the_gate_and_the_mismatch():
    def still_fails(text):
        try:
            return judge(text, ["ref"])[0][0].name == "differs"
        except (LeftOut, NameError, TypeError, AttributeError):
            return False

    small = shrink(UNEVEN.format(in_cpython="(n + 1) * 3", on_device="n"), still_fails)
    assert still_fails(small) and "if not on[i]" in small and "spare" not in small and "* 3" not in small


def test_the_command_counts_every_kernel_on_every_device(sandbox):
    options = "--judge cpython --device cpu ref --seeds 0:3 --jobs 2".split()
    done = sandbox.python(TESTS / "kernel_generator.py", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    *lines, last = done.stdout[done.stdout.index("Kernels on cpu") :].splitlines()
    assert sum(int(line.split()[0]) for line in lines if line.startswith(" ")) == 6
    assert last == "0 of 3 kernels disagree with cpython"


def test_a_crash_costs_only_its_own_kernel(sandbox):
    script = f"""
        import os, sys
        sys.path.insert(0, {str(TESTS)!r})
        from generator.processes import Verdict, judge_apart

        def judge(text, devices):
            return os._exit(1) if text == "b" else ([Verdict(text)], None)

        print(*(verdict.name for [verdict], _ in judge_apart(judge, ["a", "b", "c"], ["ref"])))
    """
    assert sandbox.run(script) == "a crashes c"
