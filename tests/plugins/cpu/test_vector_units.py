"""Code that `cpu` spells differently for each vector unit gives what Python gives, on each of them."""

import platform

import pytest

EACH_UNIT = pytest.mark.parametrize("flags", ["", *["-mno-avx512f", "-mno-avx2"] * (platform.machine() == "x86_64")])

PRODUCTS = """
from hal_cpu import launcher

sources, generate = [], launcher.generate
launcher.generate = lambda *given: sources.append(generate(*given)) or sources[-1]

def scrambled(seed, number):
    x = np.uint64(number) + seed
    for _ in range(9):
        x = (x & 0xFFFFFFFF) * 0xD2511F53 ^ (x >> 32) * (seed >> 32) - (x << 7)
    return x

@hal.kernel
def scramble(out, words, seed, low, high):
    i, j = hal.global_index()
    if low <= j < high:
        out[i, j] += scrambled(seed, j - 100 * i)
        words[i, j] = hal.philox(seed, np.uint64(j) + seed)[i % 4]

seed = np.uint64(0xFEDCBA98FFFFFFF0)  # Adding to it carries into the high half.
with np.errstate(over="ignore"):
    mixed = np.array([[scrambled(seed, np.int64(j - 100 * i)) for j in range(203)] for i in range(3)])
    drawn = np.array([hal.philox(seed, np.uint64(j) + seed)[:3] for j in range(203)]).T
for low, high in (0, 203), (5, 6), (3, 67), (3, 68), (70, 9), (2**62, -2**62), (-5, 2**62):
    out, words = np.zeros_like(mixed), np.zeros_like(drawn, order="C")
    scramble(out, words, seed, low, high, ndrange=out.shape)
    inside = (low <= np.arange(203)) & (np.arange(203) < high)
    np.testing.assert_array_equal(out, mixed * inside)
    np.testing.assert_array_equal(words, drawn * inside)
print(sources[0][1].count("= hal_mul_wide(") >= 18)
"""


@EACH_UNIT
def test_chains_of_widening_products_in_every_lane_of_every_strip(sandbox, flags):
    assert sandbox.run(PRODUCTS, HAL_DEVICE="cpu", CC=f"cc {flags}") == "True"


CONVERSIONS = """
@hal.kernel(math="exact")
def convert(out, x):
    out[hal.global_id()] = np.float64(x[hal.global_id()])

ties = [(1 << top) + (odd << top - 53) + by for top in range(53, 64) for odd in (1, 3) for by in (-1, 0, 1)]
edges = [(1 << top) + by for top in range(64) for by in (-1, 0, 1)]
words = np.array([*ties, *edges, *np.random.default_rng(0).integers(0, 2**64, 999, np.uint64).tolist()], np.uint64)
for x in words, -words, words.view(np.int64), -words.view(np.int64):
    out = np.empty(len(x))
    convert(out, x, ndrange=len(x))
    assert out.tobytes() == np.array([float(number) for number in x.tolist()]).tobytes()
"""


@EACH_UNIT
def test_64_bit_integers_round_to_the_nearest_float64(sandbox, flags):
    sandbox.run(CONVERSIONS, HAL_DEVICE="cpu", CC=f"cc {flags}")
