"""`hal.testing.compare` judges every element, by its own tolerance: lost values fail, and honest rounding passes."""

import dataclasses
import math

import numpy as np
import pytest

import hal_core as hal
from hal_core.testing import compare


def on_each(ours, theirs):
    """A function of arrays that NumPy computes in one way for `cpu`, and in another for `ref`."""
    return lambda *xs: hal.array((ours if hal.current_device().backend == "cpu" else theirs)(*(x.numpy() for x in xs)))


@pytest.mark.parametrize("large", [1, 500, 999])
@pytest.mark.parametrize(("dtype", "size"), [("float16", 6e4), ("float32", 1e6), ("complex64", 1e9), ("float64", 1e15)])
def test_small_values_that_are_lost_beside_large_ones_fail(large, dtype, size):
    x = (np.arange(1000) % 9 + 1).astype(dtype)
    x[:large] = size
    lost = np.where(abs(x) < 10, 0, x)
    for theirs in (lambda x: x, lambda x: np.floor(x.real).astype(dtype), lambda _: x):
        with pytest.raises(AssertionError, match=f"{1000 - large} of 1000 elements"):
            compare(on_each(lambda _: lost, theirs), x, device="cpu")


def test_a_run_that_the_noise_breaks_excuses_nothing():
    def whole(x):
        assert (x % 1 == 0).all()
        return x

    with pytest.raises(AssertionError, match="1 of 2 elements"):
        compare(on_each(lambda x: x * (x > 5), whole), np.array([1e6, 5], np.float32), device="cpu")


@pytest.mark.parametrize("seed", range(5))
def test_sums_in_another_order_pass_where_they_cancel_and_whatever_their_scale(seed):
    random = np.random.default_rng(seed)
    scales = 10.0 ** random.uniform(-4, 6, (100, 1))
    a, b = (
        (random.normal(size=(100, 300)) * scales).astype(np.float32),
        random.normal(size=(300, 100)).astype(np.float32),
    )
    in_order = on_each(lambda a, b: sum(np.outer(a[:, k], b[k]) for k in range(300)), np.matmul)
    compare(in_order, a, b, device="cpu")


@pytest.mark.parametrize("formula", [lambda x, y: y * (1 + np.tanh(2 * x)), lambda x, y: np.exp(x) - 1])
def test_a_cancellation_against_a_constant_passes(formula):
    x, y = np.random.default_rng(0).normal(size=(2, 50_000)).astype(np.float32)
    wider = on_each(lambda x, y: formula(x.astype(float), y).astype(np.float32), formula)
    compare(wider, x, 1000 * y, device="cpu")


def test_small_values_that_are_slightly_off_fail_beside_one_that_is_rounded():
    x = np.array([1e6, *range(1, 10)], np.float32)
    with pytest.raises(AssertionError, match="9 of 10 elements"):
        compare(on_each(lambda x: x * np.where(x > 10, 1 + 1e-6, 1.001).astype(x.dtype), lambda x: x), x, device="cpu")


def test_fused_products_and_another_math_library_pass():
    @hal.kernel
    def mix(difference, gelu, x, y):
        i = hal.global_id()
        difference[i] = x[i] * y[i] - (x[i] + np.float32(0.01)) * y[i] * np.float32(0.99)
        gelu[i] = x[i] * (1 + math.tanh(x[i] + x[i] ** 3 * np.float32(0.04))) / 2

    x, y = np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32)
    compare(mix, np.zeros_like(x), np.zeros_like(x), 2 * x, 1000 * y, ndrange=len(x), device="cpu")


def test_arrays_in_a_dataclass_are_copied_and_compared():
    @dataclasses.dataclass
    class State:
        speed: object

    def step(state, cpu_value):
        state.speed[0] = cpu_value if hal.current_device().backend == "cpu" else 1
        return State(hal.Mirrored(state.speed[1:]))

    state = State(hal.zeros(3, device="cpu"))
    assert compare(step, state, 1, device="cpu").speed.tolist() == [0, 0]
    with pytest.raises(AssertionError, match=r"args\[0\]\.speed: 1 of 3"):
        compare(step, state, 2, device="cpu")
    assert not state.speed.numpy().any()
