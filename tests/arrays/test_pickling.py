"""A pickle or a deep copy of a view has its own elements alone, and views copied together stay tied."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import hal_core as hal
from hal_core.arrays import replica
from hal_core.conformance.expect import equal, identical
from hal_core.conformance.samples import ramp

SECRET = 0x5EC2E75A
"""Fills the memory around the views."""


def out_of_band(tree):
    buffers = []
    stored = pickle.dumps(tree, 5, buffer_callback=buffers.append)
    return stored + b"".join(buffers), pickle.loads(stored, buffers=buffers)


def through(dumps):
    return lambda tree: (stored := bytes(dumps(tree)), pickle.loads(stored))


WAYS = {
    **{f"protocol {k}": through(lambda tree, k=k: pickle.dumps(tree, k)) for k in range(pickle.HIGHEST_PROTOCOL + 1)},
    "out of band": out_of_band,
    "multiprocessing": through(ForkingPickler.dumps),
    "deep copy": lambda tree: (b"", copy.deepcopy(tree)),
}
VIEWS = {
    "start": lambda x: x[0, :4],
    "gaps": lambda x: x[::100, 3::200],
    "column": lambda x: x[:, 7],
    "reversed": lambda x: x[:-4:-1, 5:2:-1].T,
    "element": lambda x: x[3, 3, ...],
    "reshaped": lambda x: x.reshape(-1)[::5001, None],
}

both_ways = pytest.mark.parametrize("way", ["protocol 5", "deep copy"])


def measured(way, tree):
    """The stored bytes, the copy, and the memory that it takes."""
    before = hal.device("cpu").memory_stats().in_use
    stored, copied = WAYS[way](tree)
    return stored, copied, hal.device("cpu").memory_stats().in_use - before


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [hal.array, hal.asarray, lambda x, device: hal.asarray(hal.Mirrored(x, device))])
def test_a_view_takes_its_own_elements_alone(way, make):
    for view in VIEWS.values():
        host = np.full((500, 500), SECRET, np.int32)
        view(host)[...] = values = ramp(*view(host).shape)
        stored, copied, used = measured(way, {"in a tree": [view(make(host, device="cpu"))]})
        identical(copied["in a tree"][0], values)
        assert len(stored) < 6 * values.nbytes + 600 and SECRET.to_bytes(4, "little") not in stored
        assert used <= values.nbytes + 256 and copied["in a tree"][0].writable


@both_ways
def test_broadcasts_and_windows_take_each_element_once(way):
    for host in (np.broadcast_to(ramp(100), (1000, 100)), sliding_window_view(ramp(1000), 500)):
        stored, copied, used = measured(way, hal.asarray(host))
        equal(copied, host)
        assert len(stored) < 4500 and used <= 4096 and not copied.writable


@both_ways
def test_views_that_overlap_take_the_box_around_them_and_others_nothing_more(way):
    x = hal.array(ramp(500, 500), device="cpu")
    _, (left, right, far, top), used = measured(way, [x[1:9, 4:7], x[5:12, 2:5], x[:, 400], x[0, :400]])
    assert used <= 256 + 2 * 2048
    left.fill(0)
    assert right.numpy()[:, 2].tolist() == [0, 0, 0, 0, 4505, 5005, 5505]
    identical(far, ramp(500, 500)[:, 400].copy())
    identical(top, ramp(400))


def test_views_after_their_base_add_no_values():
    x = hal.array(ramp(100, 100), device="cpu")
    stored, (whole, turned, rows) = WAYS["protocol 5"]([x, x.T, x[1:]])
    assert len(stored) < x.nbytes + 500 and turned.base is whole and rows.base is whole
    identical(rows, ramp(100, 100)[1:])


def test_two_picklers_at_once_each_store_what_they_need():
    x, files = hal.array(ramp(8), device="cpu"), [io.BytesIO(), io.BytesIO()]
    first, second = map(pickle.Pickler, files)
    first.dump(x[:1])
    second.dump(x)
    first.dump(x[4:])
    files[0].seek(0)
    reader = pickle.Unpickler(files[0])
    assert [reader.load().numpy().tolist() for _ in range(2)] == [[1], [5, 6, 7, 8]]


def random_view(random):
    """A function of a vector of 360 elements."""
    shape = [(360,), (18, 20), (20, 18), (6, 6, 10)][random.integers(4)]
    key = []
    for extent in shape:
        start, step = int(random.integers(extent)), int(random.choice([1, 1, 2, 3, -1, -2]))
        key.append(start if random.random() < 0.2 else slice(start, int(random.integers(extent)) or None, step))
    turned = random.random() < 0.3
    return lambda x: x.reshape(shape)[(*key, ...)].T if turned else x.reshape(shape)[(*key, ...)]


@both_ways
@pytest.mark.parametrize("borrowed", [False, True])
def test_random_views_share_exactly_the_elements_that_they_did(way, borrowed):
    random = np.random.default_rng(0)
    for count in [2, 3, 5, 8] * 25 + [300]:
        views, expected, host = [random_view(random) for _ in range(count)], ramp(360), ramp(360)
        whole = hal.array(host, device="cpu")
        _, copies = WAYS[way]([hal.asarray(view(host)) if borrowed else view(whole) for view in views])
        for k in random.integers(count, size=2):
            copies[k].fill(-k)
            views[k](expected)[...] = -k
        for view, copied in zip(views, copies, strict=True):
            identical(copied, view(expected).copy())
        assert (host == ramp(360)).all() and (whole.numpy() == host).all()


@both_ways
def test_a_view_whose_axes_interleave_keeps_its_repeats(way):
    host = as_strided(ramp(20), (4, 3), (8, 12))
    copied = WAYS[way](hal.asarray(host))[1]
    identical(copied, host.copy())
    copied[3, 0] = 0
    assert copied[0, 2] == 0


@pytest.mark.parametrize("split", [list, lambda x: list(x.T), lambda x: [x[k : k + 3] for k in range(len(x))]])
def test_the_work_for_many_views_grows_in_proportion(split, monkeypatch):
    steps = []
    for owner, name in ((np, "shares_memory"), (replica._Block, "attach")):
        inner = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, inner=inner: steps.append(0) or inner(*arguments))
    host, counts = ramp(400, 400, dtype=np.int8), []
    for size in (200, 400):
        steps.clear()
        copies = pickle.loads(pickle.dumps(split(hal.array(host[:size, :size], device="cpu"))))
        counts.append(len(steps))
        for copied, expected in zip(copies, split(host[:size, :size]), strict=True):
            identical(copied, expected.copy())
    assert counts[1] <= 2.2 * counts[0]


class Halves:
    def __init__(self, whole):
        self.whole, self.first = whole, whole[:2]

    def __reduce__(self):
        return Halves, (self.whole,)


def test_a_view_taken_while_loading_is_tied_or_raises_but_is_never_stale():
    x = hal.array(ramp(8), device="cpu")
    whole, halves = pickle.loads(pickle.dumps([x, Halves(x[:4])]))
    whole.fill(0)
    equal(halves.first, 0)
    halves, whole = pickle.loads(pickle.dumps([Halves(x[:4]), x]))
    whole.fill(0)
    equal(halves.whole, 0)
    with pytest.raises(ValueError, match="freed"):
        halves.first.numpy()
