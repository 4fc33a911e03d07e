"""Loops that the items of a group share out by a stride, which on a CPU become bounds on the lanes."""

import numpy as np
import pytest

import hal_core as hal


@hal.kernel
def shares(out, x: hal.Const, stop, stride: hal.Static, by_row: hal.Static):
    """The inner loop cuts the outer one's body into several regions."""
    total = 0
    for i in range(hal.local_id(0) if by_row else hal.local_id(), stop, stride):
        for k in range(x.shape[0]):
            total += x[k, i] * (k + 1)
    out[hal.global_index()] = total + 0 * hal.group_sum(total)


@pytest.mark.parametrize(("stride", "by_row"), [(48, False), (32, False), (3, True), (4, True)])
def test_each_item_visits_its_own_elements(stride, by_row):
    x, out = np.random.default_rng(0).integers(1, 99, (2, 200)), np.empty((3, 16), np.int64)
    starts = np.arange(48).reshape(3, 16) // (16 if by_row else 1)
    for stop in (-(2**63), -1, 0, 1, 2, 17, 47, 48, 49, 96, 200):
        shares(out, x, stop, stride, by_row, ndrange=out.shape, group=out.shape)
        assert out.ravel().tolist() == [(x[0] + 2 * x[1])[start : max(stop, 0) : stride].sum() for start in starts.flat]
    for stop in (201, 2**63 - 1):
        with pytest.raises(IndexError):
            shares(out, x, stop, stride, by_row, ndrange=out.shape, group=out.shape)


def test_no_lane_works_out_its_trips_inside_the_loop():
    @hal.kernel(group=64, checked=False)
    def double(x):
        for i in range(hal.local_id(), len(x), 64):
            x[i] *= 2

    lanes = double.compile_for("cpu", "native", np.ones(3), ndrange=64).source.split("  HAL_SIMD\n")[1:]
    assert lanes and not any("if (" in loop.partition("}")[0] for loop in lanes)


@hal.kernel
def running_sums(out, x: hal.Const, stops: hal.Const):
    """The loop runs in step or not by the strides of `x`. One result differs between items, and one does not."""
    i = hal.global_id()
    total = turns = 0
    if i % 5 != 3:
        for k in range(x.shape[1]):
            total, turns = 3 * total + x[i, k], turns + 2
    for k in range(stops[i]):
        total += x[i, k]
    out[i] = total + turns


@pytest.mark.parametrize("view", [lambda x: x[::2, ::3], lambda x: x[::3, ::2].T, lambda x: x[::-3, ::-2].T])
def test_a_view_with_gaps_gives_the_same_whichever_axis_is_denser(view):
    rng = np.random.default_rng(0)
    x = view(rng.integers(-9, 9, (70, 70)))
    rows, length = x.shape
    out, stops, taken = np.empty(rows, np.int64), rng.integers(0, length + 1, rows), np.arange(rows) % 5 != 3
    running_sums(out, x, stops, ndrange=rows)
    heads = (x * (np.arange(length) < stops[:, None])).sum(1)
    np.testing.assert_array_equal(out, taken * (x @ 3 ** np.arange(length)[::-1] + 2 * length) + heads)
    stops[2] = length + 1
    with pytest.raises(IndexError):
        running_sums(out, x, stops, ndrange=rows)
