"""An output with two indices for one element is refused by BLAS, elementwise functions and generators."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import hal_core as hal
from hal_core.arrays.aliasing import overlaps_itself

WRITERS = {
    "blas": lambda out: hal.blas.axpy(1, np.ones(out.shape), out),
    "elementwise": lambda out: hal.sigmoid(np.zeros(out.shape), out=out),
    "random": lambda out: hal.Generator(1, "cpu").random(out=out),
}


def test_the_check_is_exact():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        shape, strides = tuple(rng.integers(0, 5, 3).tolist()), tuple(rng.integers(-24, 25, 3).tolist())
        places = [np.dot(index, strides) + byte for index in itertools.product(*map(range, shape)) for byte in (0, 1)]
        assert overlaps_itself(shape, strides, 2) == (len(set(places)) < len(places)), (shape, strides)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dtype", [np.dtype(float), np.dtype(float).newbyteorder()])
@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (-8, 16)])
def test_it_is_refused_and_nothing_is_written(writer, dtype, strides):
    memory = np.zeros(20, dtype)
    with pytest.raises(ValueError, match=r"overlaps itself \(shape \(3, 2\)"):
        WRITERS[writer](as_strided(memory[5:], (3, 2), strides))
    assert not memory.any()


@pytest.mark.parametrize("writer", WRITERS)
def test_interleaved_rows_are_written(writer):
    memory = np.zeros(8)
    WRITERS[writer](as_strided(memory, (3, 2), (16, 24)))
    assert np.flatnonzero(memory).tolist() == [0, 2, 3, 4, 5, 7]


@hal.elementwise
def both(x):
    return x + 1, x + 2


PAIRS = {
    "swap": hal.blas.swap,
    "elementwise": lambda x, y: both(np.zeros(3), out=(x, y)),
}


@pytest.mark.parametrize("writer", PAIRS)
@pytest.mark.parametrize("dtype", [np.dtype(float), np.dtype(float).newbyteorder()])
def test_two_numpy_outputs_that_overlap_are_refused(writer, dtype):
    memory = np.arange(6).astype(dtype)
    PAIRS[writer](memory[:3], memory[3:])
    before = memory.copy()
    with pytest.raises(ValueError, match="overlap each other"):
        PAIRS[writer](memory[:3], memory[2:5])
    assert (memory == before).all()


@pytest.mark.parametrize("writer", PAIRS)
def test_an_output_that_overlaps_a_numpy_view_of_another_is_refused(writer):
    x = hal.zeros(4, device="cpu")
    for other in (
        np.asarray(x)[1:],
        hal.from_dlpack(np.asarray(x)[1:]),
        np.asarray(x).view(np.uint8)[1:25].view(float),
    ):
        with pytest.raises(ValueError, match="overlap each other"):
            PAIRS[writer](x[:3], other)
