"""The comparison operators of arrays and mirrors, against each kind of operand. NumPy is the judge."""

import enum
import operator
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.expect import identical
from hal_core.conformance.samples import ALL, edges
from hal_core.dtypes import named

TESTS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
VALUES = np.array([[1, 5, 3], [4, 2, 255]], np.uint8)

kinds = pytest.mark.parametrize("make", [hal.array, hal.Mirrored])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on comparing NaN and on 1e300 in float16.


@kinds
@pytest.mark.parametrize(
    "other",
    [
        3,
        300,
        -1,
        2**70,
        2.5,
        True,
        np.int8(-1),
        np.array(4),
        [1, 2, 3],
        ((1,), (2.5,)),
        range(3),
        enum.IntEnum("E", "a").a,
    ],
    ids=repr,
)
def test_numbers_and_sequences_on_either_side(make, other):
    x = make(VALUES, device="ref")
    for test in TESTS:
        for result, expected in ((test(x, other), test(VALUES, other)), (test(other, x), test(other, VALUES))):
            assert type(result) is hal.Array and result.device is x.device
            identical(result, expected, test.__name__)


@pytest.mark.parametrize("name", ALL)
def test_every_pair_of_dtypes_and_python_number(name):
    a = edges(named(name))
    x = hal.array(a, device="ref")
    for b in (edges(named(other))[::3, None] for other in ALL):
        identical(x <= hal.array(b, device="ref"), a <= b, str(b.dtype))
    for number in (-1, 2**53 + 1, 0.1, 1e300, 1 + 1j, *([] if name == "bool" else [2**63, -(2**70)])):
        identical(x != number, a != number, f"!= {number}")
        identical(x > number, a > number, f"> {number}")


@kinds
def test_arrays_and_mirrors_mix(make):
    x = make(VALUES, device="ref")
    for other in (hal.array(VALUES[0], device="ref"), hal.Mirrored(VALUES[0], "ref")):
        identical(x == other, VALUES == VALUES[0])
        identical(other < x, VALUES[0] < VALUES)
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2,\) do not broadcast"):
        operator.eq(x, [1, 2])


@kinds
@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_another_librarys_array_is_compared_where_it_is_and_never_moved(make, library):
    theirs = pytest.importorskip(library).asarray(np.array([1, 2, 3], np.uint8))
    if library != "numpy" and hal.device_of(theirs) is not hal.device("cpu"):
        pytest.skip(f"{library} puts its arrays on a GPU")
    x = make(VALUES, device="cpu")
    identical(x == theirs, VALUES == [1, 2, 3])
    identical(theirs < x, VALUES > [1, 2, 3])
    for pair in ((make(VALUES, device="ref"), theirs), (theirs, make(VALUES, device="ref"))):
        with pytest.raises(hal.DeviceMismatchError, match="ref:0 cannot be compared with one on cpu:0"):
            operator.eq(*pair)


@kinds
def test_what_is_no_number_equals_no_element(make):
    x = make(VALUES, device="ref")
    for other in (None, "text", object(), {}):
        identical(x == other, np.zeros((2, 3), bool))
        identical(other != x, np.ones((2, 3), bool))
        with pytest.raises(TypeError, match="not supported"):
            operator.lt(x, other)
    assert (x == mock.ANY) is True
    with pytest.raises(TypeError, match="Fraction 1/2"):
        operator.eq(x, Fraction(1, 2))


@kinds
def test_a_0d_array_still_stands_for_its_number(make):
    x, y = make(np.float64(3), device="ref"), make(np.float64(4), device="cpu")
    assert x == 3 and 2 < x <= 3 and not x != 3 and x in (None, 3) and max(x, y) is y
    assert y == pytest.approx(4 + 1e-9)
    identical(x < np.array([2, 4]), np.array([False, True]))
    identical(hal.array([3, 4], device="ref") == y, np.array([False, True]))


@kinds
def test_truth_membership_and_hashing(make):
    x, y = make(VALUES, device="ref"), make(VALUES, device="ref")
    with pytest.raises(ValueError, match=r"shape \(2, 3\) is neither true nor false"):
        bool(x == y)
    assert 255 in x and 7 not in x and None not in x and 1 not in x[:0]
    assert {x: 1, y: 2}[x] == 1 and len({x, y, x}) == 2


@pytest.mark.parametrize("other", [1, 300, None])
def test_a_freed_array_cannot_be_compared(other):
    x = hal.array(VALUES, device="ref")
    x.free()
    with pytest.raises(ValueError, match="freed"):
        operator.eq(x, other)
