"""Random kernels give the same bits on `cpu` as on `ref`. `kernel_generator.py` runs more seeds, on any device."""

from collections import Counter

import pytest

from ..generator import against_ref
from ..generator.mixed_kernels import source

SEEDS = [*range(40), 71, 95, 176, 182, 250, 3281, 8025]  # Two that overflow, and five that once showed faults.


def judge(text, device):
    [verdict], _ = against_ref.judge(text, [device])
    return verdict


@pytest.mark.parametrize("seed", SEEDS)
def test_cpu_agrees_with_ref(seed):
    verdict = judge(source(seed), "cpu")
    assert verdict.agreed, f"{verdict.name}: {verdict.detail}\n{source(seed)}"


def test_the_seeds_reach_the_whole_language():
    text = "".join(map(source, SEEDS))
    features = "barrier group_sum group_scan group_broadcast atomic_cas atomic_add valid() private( helper elif while"
    assert [word for word in [*features.split(), "break", "continue", "return\n", "i3"] if word not in text] == []


def test_some_seeds_have_each_fault_and_most_have_none():
    counts = Counter(judge(source(seed), "ref").name for seed in SEEDS)
    assert counts.keys() == {"equal", "faulted alike (IndexError)", "faulted alike (OverflowError)"}
    assert counts["equal"] >= 0.8 * len(SEEDS)


UNEVEN = """
import numpy as np
import hal_core as hal

@hal.kernel
def unequal(out, on_cpu: hal.Static):
    spare = hal.global_id() + 1
    out[{index}] = {value}

def kernel(out):
    unequal(out, hal.current_device().backend == "cpu", ndrange=1)

ARRAYS, LAUNCH = {{"out": (np.float64, (1,), 0)}}, {{}}
"""


@pytest.mark.parametrize(
    ("index", "value", "verdict"),
    [
        ("0", "1 + on_cpu * 2.0**-52", "differs"),
        ("int(on_cpu)", "1", "raises IndexError"),
        ("int(not on_cpu)", "1", "misses IndexError (None)"),
        ("int(on_cpu)", "np.uint8(0) + spare * (1 if on_cpu else 300)", "misses OverflowError (IndexError)"),
        ("0", "1 // (spare - 1)", "ref raises ZeroDivisionError"),
    ],
)
def test_each_kind_of_mismatch_is_noticed(index, value, verdict):
    assert judge(UNEVEN.format(index=index, value=value), "cpu").name == verdict
