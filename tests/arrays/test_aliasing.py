"""The analysis of overlap, against the addresses of the elements themselves."""

import numpy as np

from hal_core.arrays.aliasing import View, footprint, locate
from hal_core.communicator.aliases import Finder, Spec

MEMORY = np.arange(120, dtype=np.int32)
"""Each element is its own address, counted in elements."""


def random_part(random, array):
    """A transposed, reversed and strided part of an array."""
    steps = random.choice([1, 1, -1, 2, -2], array.ndim)
    return array[tuple(slice(random.integers(n), None, s) for n, s in zip(array.shape, steps, strict=True))].transpose(
        random.permutation(array.ndim)
    )


def view_of(array):
    return View(int(array.flat[0]), array.shape, tuple(stride // 4 for stride in array.strides))


def test_a_part_is_located_in_a_cover_of_any_layout():
    random = np.random.default_rng(0)
    for _ in range(500):
        cover = random_part(random, MEMORY.reshape(4, 5, 6))
        part, other = random_part(random, cover), random_part(random, MEMORY.reshape(10, 12))
        assert set(footprint(view_of(part)).addresses()) == set(part.flat)
        assert np.array_equal(cover.ravel()[locate(view_of(part), view_of(cover)).addresses()], part.ravel())
        if found := locate(view_of(other), view_of(cover)):
            assert np.array_equal(cover.ravel()[found.addresses()], other.ravel())


def test_every_leaf_is_a_view_of_an_owner_or_has_all_its_overlaps_listed():
    random, views = np.random.default_rng(1), 0
    for _ in range(300):
        leaves = [random_part(random, MEMORY.reshape(random.choice([4, 10]), -1)) for _ in range(4)]
        leaves.append(random_part(random, leaves[0]))
        elements = [set(leaf.flat) for leaf in leaves]
        finder = Finder([Spec(None, leaf.shape, leaf.strides, leaf.dtype, True) for leaf in leaves])
        found = finder.find(np.array([leaf.ctypes.data for leaf in leaves]), views=True)
        rest = set(range(5)) - {view for view, _, _ in found.views}
        assert all(owner in rest and elements[view] <= elements[owner] for view, owner, _ in found.views)
        sharing = {(j, k) for j in rest for k in rest if j < k and elements[j] & elements[k]}
        assert {tuple(sorted(pair[:2])) for pair in found.overlaps} == sharing
        views += len(found.views)
    assert views > 200
