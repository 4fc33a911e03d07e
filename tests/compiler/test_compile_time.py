"""Long chains and deep nests compile with work in proportion to their size, and mean what they do in Python."""

import cProfile
import runpy

import numpy as np
import pytest

import hal_core as hal
from hal_core.compiler.simt.lower import gpu_source
from hal_core.plugin.codegen import host_source
from hal_cuda.dialect import DIALECT


def elifs(n):
    links = "".join(f"    elif x[i] < {k}:\n        v = x[i] * {k}\n" for k in range(1, n))
    return f"    if x[i] < 0:\n        v = 0\n{links}    else:\n        v = -1\n    return v\n"


def assigning_elifs(n):
    links = "".join(f"    elif (w := w - x[i] / 64) < {k - n}:\n        return w\n" for k in range(n))
    return f"    if (w := x[i]) < 0:\n        w = 7\n{links}    return w + 1\n"


def early_returns(n):
    steps = "".join(f"    v = v + 1\n    if x[i] < {k}:\n        return v\n" for k in range(n))
    return f"    v = x[0]\n{steps}    return -v\n"


def continues(n):
    steps = "".join(f"        if x[j] < {k}:\n            continue\n        v += 1\n" for k in range(n))
    return f"    v = 0\n    for j in range(i):\n{steps}    return v\n"


def conditional_expressions(n):
    return f"    return {''.join(f'x[0] + {k} if x[i] < {k} else ' for k in range(n))}-1\n"


def nest(n, header, core="s{n} += x[i]"):
    """Each loop has a sum of its own, which starts as a Python int and becomes a float32."""
    lines = [(k, line) for k in range(n) for line in (f"s{k + 1} = 0", header.format(k=k) + ":")]
    lines += [(n, line) for line in core.format(n=n).splitlines()]
    lines += [(k, f"s{k} += s{k + 1}") for k in reversed(range(1, n))]
    return "".join(f"{'    ' * (depth + 1)}{line}\n" for depth, line in [*lines, (0, "return s1")])


def loops(n):
    return nest(n, "for j{k} in range(len(x) // 4)")


def counted_loops(n):
    return nest(n, "for j{k} in range(2 if {k} == 0 else 1, 3 if {k} % 8 == 0 else 2)", "s{n} += x[i]\n" * 90)


def returning_loops(n):
    return nest(n, "for j{k} in range(len(x) // 4)", "s{n} += x[i]\nif x[i] > 50:\n    return x[0]")


def loops_with_a_barrier(n):
    return nest(n, "for j{k} in range(len(x) // 4)", "s{n} += x[i]\nbarrier()")


def loops_in_calls(n):
    return "    return level(x, i, 0)\n" + (
        "def level(x, i, depth):\n    s = 0\n    for _ in range(len(x) // 4):\n"
        f"        s += level(x, i, depth + 1) if depth < {n} else x[i]\n"
        "    if s < 0:\n        return 0\n    return s\n"
    )


CHAINS = (elifs, assigning_elifs, early_returns, continues, conditional_expressions)
NESTS = (loops, counted_loops, returning_loops, loops_with_a_barrier, loops_in_calls)
SIZES = dict.fromkeys(CHAINS, 200) | dict.fromkeys(NESTS, 16)

X = np.array([-3, 16.5, 40.5, 1000], np.float32)


def module(folder, shape, n):
    path = folder / f"sized{n}.py"
    path.write_text(
        f"import hal_core as hal\nfrom hal_core import barrier\ndef function(x, i):\n{shape(n)}"
        "@hal.kernel(ndrange=4, group=4)\ndef kernel(out, x):\n"
        "    out[hal.global_id()] = function(x, hal.global_id())\n"
    )
    return runpy.run_path(str(path))


def calls_to_compile(kernel):
    """The Python calls that it takes to trace a kernel, load it on `ref`, and generate C and CUDA."""
    x = hal.array(X, device="ref")
    with cProfile.Profile() as profile:
        program = kernel._dispatcher._prepare([x, x], None, None)[0].program
        kernel.bind(x, x)
        host_source(program), gpu_source(program, DIALECT, False)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", SIZES)
def test_twice_the_size_takes_twice_the_work_in_a_chain_and_four_times_in_a_nest(tmp_path, shape):
    sizes, most = ((3, 40, 80), 2.5) if shape in CHAINS else ((1, 5, 10), 5)
    _, half, whole = (calls_to_compile(module(tmp_path, shape, n)["kernel"]) for n in sizes)  # The first imports.
    assert whole < half * most


@pytest.mark.parametrize(
    ("shape", "n", "device"),
    [
        *[(shape, n, "ref") for shape, n in SIZES.items()],
        *[(shape, n if shape in (elifs, loops) else n // 4, "cpu") for shape, n in SIZES.items()],
    ],
)
def test_the_values_are_pythons(tmp_path, shape, n, device):
    made, out = module(tmp_path, shape, n), hal.zeros(4, np.float32, device=device)
    made["kernel"](out, hal.array(X, device=device))
    made["function"].__globals__["barrier"] = lambda: None
    assert out.numpy().tolist() == [made["function"](X, i) for i in range(4)]
