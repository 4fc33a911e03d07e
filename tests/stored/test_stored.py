"""The pickles of every release open whole, and its seeds give the same numbers."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.expect import equal, identical

from .write import DTYPES, draws

STORED = Path(__file__).parent


def each_file(topic):
    paths = sorted(STORED.glob(f"*/{topic}.*.pickle"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=[f"{path.parent.name}/{path.name}" for path in paths])


@each_file("arrays")
def test_arrays(path):
    stored = pickle.loads(path.read_bytes())
    for name in DTYPES:
        identical(stored["dtypes"][name], np.arange(6).reshape(2, 3).astype(name))
    identical(stored["special"], np.array([-0.0, np.inf, np.nan, 5e-324]))
    identical(stored["number"], np.array(2.5))
    identical(stored["empty"], np.empty((0, 3), np.uint16))
    identical(stored["reversed"], np.array([7.0, 5, 3, 1]))
    equal(stored["broadcast"], [[0, 1, 2]] * 2)
    identical(stored["from ref"], np.array([2, 3]))
    assert stored["from ref"].device is hal.device("cpu")
    assert stored["devices"] == [hal.device("cpu"), hal.device("ref:1")]


@each_file("arrays")
def test_views_are_still_tied(path):
    stored, base = pickle.loads(path.read_bytes()), np.arange(24, dtype=np.int32).reshape(4, 6)
    expected = [base, base.T, base[1], base[::-1, 1::2], base.reshape(2, 12)[:, None, 3]]
    stored["tied"][3].fill(-1)
    expected[3].fill(-1)
    for view, values in zip(stored["tied"], expected, strict=True):
        identical(view, values.copy())
    stored["without their base"][0].fill(0)
    equal(stored["without their base"][1], [0, 0, 6, 7])
    stored["borrowed"][1].fill(9)
    equal(stored["borrowed"][0], [[0, 1, 2], [9, 9, 9]])


@each_file("generators")
def test_generators_carry_on_with_the_same_numbers(path):
    stored = pickle.loads(path.read_bytes())
    assert len(stored) == 4
    for rng, state, expected in stored.values():
        assert rng.state == state and rng.device is hal.device("cpu")
        assert draws(rng) == expected
    assert draws(hal.Generator(42, "cpu")) == stored["seed 42"][2]


@each_file("nodes")
def test_tree_nodes(path):
    stored, w = pickle.loads(path.read_bytes()), np.arange(6.0).reshape(2, 3)
    adapted = stored.pop("adapted")
    assert type(adapted) is hal.Adapted and adapted.array is stored["conv"].weight
    assert (adapted.forward, adapted.backward, adapted.args) == (np.flip, np.flip, (0,))
    moved = hal.to_numpy(stored)
    identical(moved["fill"], np.full((2, 3), 1.5, np.float32))
    identical(moved["one"], np.array([[0, 0, 0], [0, 0, 7]], np.int16))
    identical(moved["conv"].weight, w)
    identical(moved["flipped"].weight, np.flip(w).copy())
    assert type(moved["conv"]) is hal.ConvWeight and moved["conv"].spatial_axes == (1,)
