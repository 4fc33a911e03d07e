"""Containers, refusals, pullbacks and failures of tree moves, and random trees against NumPy."""

import collections
import dataclasses
import enum
import functools
import gc
import logging
import pickle
import random
import sys
import time
import types
import weakref

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.expect import equal, identical
from hal_core.conformance.samples import noise, ramp
from hal_core.plugin import capabilities
from hal_core.testing import simulate
from hal_core.trees import nodes

Pair = collections.namedtuple("Pair", "first second")


class Stack(list):
    def __init__(self, name, *items):
        super().__init__(items)
        self.name = name


class Labelled(tuple):
    def __new__(cls, label, item):
        self = super().__new__(cls, [item])
        self.label = label
        return self


class Frozen(dict):
    def __setitem__(self, key, value):
        raise TypeError("frozen")


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: object
    calls: list = dataclasses.field(init=False, default_factory=list)

    def __post_init__(self):
        self.calls.append("init")


@hal.node
class Module:
    __slots__ = ("__private", "unset")

    def __init__(self, x):
        self.__private = x

    @property
    def x(self):
        return self.__private


class Submodule(Module):
    pass


class Lookup(dict):
    __getattr__ = dict.__getitem__


class Unmarked:
    def __init__(self, x):
        self.x = x


def ordered(x):
    result = collections.OrderedDict(a=x, b=1)
    result.move_to_end("a")
    result._metadata = {"version": 1}
    return result


CONTAINERS = {
    "namedtuple": (lambda x: Pair(1, x), lambda c: c.second),
    "list subclass": (lambda x: Stack("s", x), lambda c: c[0] if c.name == "s" else None),
    "tuple subclass": (lambda x: Labelled("t", x), lambda c: c[0] if c.label == "t" else None),
    "immutable dict": (lambda x: Frozen(a=x), lambda c: c["a"]),
    "dict of attributes": (lambda x: Attributes(a=x), lambda c: c.a if c.a is c["a"] else None),
    "ordered dict": (ordered, lambda c: list(c.values())[1] if c._metadata == {"version": 1} else None),
    "defaultdict": (lambda x: collections.defaultdict(int, a=x), lambda c: c["a"] if c["new"] == 0 else None),
    "frozen dataclass": (Layer, lambda c: c.weight if c.calls == ["init"] else None),
    "node": (Module, lambda c: c.x),
    "node's subclass": (Submodule, lambda c: c.x),
    "struct sequence": (lambda x: time.struct_time([x] * 9), lambda c: c.tm_year),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_keeps_its_type_and_the_input_is_unchanged(name):
    make, get = CONTAINERS[name]
    tree = make(x := ramp(3))
    moved = hal.to(tree, "ref")
    assert type(moved) is type(tree) and get(tree) is x
    assert get(moved).device is hal.device_of(moved) is hal.device("ref")
    identical(get(hal.to_numpy(moved)), x)


def test_other_leaves_pass_through():
    others = [None, 3, np.float32(2), "text", b"", np.tanh, hal.sigmoid, np, Layer, {1, 2}, range(10**12), iter([1])]
    others += [enum.Enum("Mode", "A").A, logging.getLogger("x"), Unmarked(1), hal.device("cpu"), np.dtype("f4")]
    others += [sys.version_info, time.localtime(), Unmarked(Lookup())]
    assert all(a is b for a, b in zip(hal.to(others, "ref"), others, strict=True))
    assert hal.device_of(others) is None


def test_shared_containers_stay_shared_and_take_no_time():
    tree = [ramp(2)]
    for _ in range(150):
        tree = [tree, tree]
    moved = hal.to(tree, "ref")
    assert moved[0] is moved[1] and moved[0] is not tree[0]


@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        (np.array([None]), "dtype object"),
        (np.array(["a"]), "dtype <U1"),
        (np.zeros(1, "M8[s]"), "datetime64"),
        (np.ma.masked_array([1.0]), "masked"),
        (np.random.default_rng(0), "hal.Generator"),
        (np.random.RandomState(0), "hal.Generator"),
        (random.Random(0), "hal.Generator"),
        (Unmarked(ramp(1)), "@hal.node"),
        (Unmarked({"deep": Unmarked([ramp(1)])}), "@hal.node"),
        (types.SimpleNamespace(x=ramp(1)), "SimpleNamespace"),
        (collections.deque([ramp(1)]), "deque"),
        ({"a": ramp(1)}.values(), "dict_values"),
        ((x for x in [ramp(1)]), "list"),
        (functools.partial(np.add, ramp(1)), "partial"),
        (map(abs, [ramp(1)]), "map"),
        (Layer(ramp(1)).__post_init__, "method"),
        (collections.UserDict(a=ramp(1)), "UserDict"),
        (types.MappingProxyType({"a": ramp(1)}), "mappingproxy"),
    ],
)
def test_what_cannot_move_is_refused_with_its_path_before_any_copy(leaf, words):
    with simulate() as machine, pytest.raises(TypeError, match=rf"^tree\['a'\]\[1\]\.second: .*{words}"):
        try:
            hal.to({"good": np.zeros(1), "a": [0, Pair(ramp(1), leaf)]}, "ref")
        finally:
            assert not machine.calls["allocate"]


def test_cycles_and_depth_are_refused_with_their_paths():
    tree = {"a": [1]}
    tree["a"].append(tree)
    with pytest.raises(ValueError, match=r"tree\['a'\]\[1\] contains itself"):
        hal.to(tree, "ref")
    deep = ramp(1)
    for _ in range(200):
        deep = [deep]
    assert hal.device_of(hal.to(deep, "ref")) is hal.device("ref")
    with pytest.raises(ValueError, match="more than 200 levels"):
        hal.to([deep], "ref")
    with pytest.raises(ValueError, match="precision must be"):
        hal.to([], "ref", precision="half")


def test_generators_carry_on_and_a_default_becomes_the_targets():
    generator, twin = hal.Generator(3, "cpu"), hal.Generator(3, "cpu")
    generator.bits(8)
    moved = hal.to([generator, hal.default_rng("cpu")], "ref")
    identical(moved[0].bits(8), twin.bits(16).numpy()[8:])
    assert moved[1] is hal.default_rng("ref")
    assert hal.to_numpy(moved)[1] is hal.default_rng("cpu")


def test_a_mirror_moves_as_its_current_values():
    mirror = hal.Mirrored(ramp(4), "ref")
    mirror[1] = 9
    assert hal.to(mirror, "ref") is mirror
    equal(hal.to(mirror, "ref:1"), [1, 9, 3, 4])


@pytest.mark.parametrize("operation", ["allocate", "upload", "fill", "download", "copy", "peer_copy"])
def test_a_move_that_fails_anywhere_leaks_nothing(operation):
    with simulate(links=[] if operation == "download" else None) as machine:
        big, devices = ramp(600, 600), hal.devices("ref")
        there = [hal.array(x, device="ref:1") for x in (ramp(2), ramp(3), ramp(4), big)]
        tree = [ramp(5), big, big[:2, 1:3], hal.Fill(3, 1), hal.OneElement(3, 1, 1), there, ramp(7).repeat(40_000)]
        before = [device.memory_stats().in_use for device in devices]
        for after in range(100):
            for device in devices:
                device.trim()
            machine.fail(operation, hal.BackendError(operation, 1, "injected"), after=after)
            try:
                moved = hal.to(tree, "ref:0")
                break
            except hal.BackendError:
                assert [device.memory_stats().in_use for device in devices] == before
        assert after > 0
        machine._injections.clear()
        identical(moved[5][3], ramp(600, 600))
        identical(big, ramp(600, 600))


def test_small_leaves_travel_as_one_copy_each_way():
    with simulate() as machine:
        moved = hal.to([ramp(k) for k in range(1, 300)], "ref")
        hal.to_numpy(moved)
        hal.to_numpy([hal.zeros(3, device="ref") for _ in range(20)])
        assert (machine.calls["upload"], machine.calls["download"]) == (1, 2)


def test_a_full_device_can_still_be_emptied():
    with simulate(memory=4096):
        arrays = [hal.array(ramp(64) + k, device="ref") for k in range(16)]
        identical(hal.to_numpy(arrays)[15], ramp(64) + 15)


def test_staging_stays_within_its_pinned_memory_and_is_trimmed():
    with simulate():
        device, data = hal.device("ref"), noise(80 << 20)
        x = hal.array(data, device=device)
        assert 0 < device._memory.used - device.memory_stats().in_use <= 64 << 20
        assert np.array_equal(x.numpy(), data)
        del x
        device.trim()
        assert device._memory.used == 0


def test_transfers_work_at_exit_and_after_a_fork(sandbox):
    script = """
        import atexit, os, warnings
        warnings.simplefilter("error")
        data = np.arange(1 << 20)
        def travel():
            print((hal.to_numpy(hal.to(data, "ref")) == data).all(), flush=True)
        travel()
        if child := os.fork():
            os.waitpid(child, 0)
        atexit.register(travel)
    """
    assert sandbox.run(script).split() == ["True"] * 3


def test_a_pullback_restores_device_dtype_and_layout():
    w = np.asfortranarray(ramp(2, 3, dtype=np.float64))
    tree = {"w": w, "layer": Layer(hal.array(ramp(2, 3, 4), np.float16, device="ref:1").transpose(1, 2, 0)), "n": 3}
    moved, pullback = hal.to_with_pullback(tree, "ref:0", precision="single")
    alive = weakref.ref(w)
    del tree["w"], w
    assert alive() is None
    back = pullback({"w": moved["w"], "layer": Layer(moved["layer"].weight.astype(np.float32)), "n": None})
    identical(back["w"], ramp(2, 3, dtype=np.float64))
    assert back["w"].flags.f_contiguous and back["n"] is None
    gradient, original = back["layer"].weight, tree["layer"].weight
    assert (gradient.device, gradient.strides) == (original.device, original.strides)
    identical(gradient, original.numpy())
    equal(pullback({"w": hal.Fill((2, 3), 0)})["w"], np.zeros((2, 3)))
    with pytest.raises(ValueError, match=r"tree\['w'\]: the gradient has shape \(3, 2\)"):
        pullback({"w": moved["w"].T})
    with pytest.raises(ValueError, match=r"tree\['v'\]: the gradients do not match"):
        pullback({"v": moved["w"]})


def test_a_filters_gradient_is_flipped_back_however_it_is_given(monkeypatch):
    with simulate(capabilities=[capabilities.CROSS_CORRELATION]):
        monkeypatch.setattr(nodes, "_warned", set())
        monkeypatch.setattr(hal.device("ref").origin, "missing", lambda capability: "no library", raising=False)
        w = ramp(2, 3)
        with pytest.warns(RuntimeWarning, match="no library") as warned:
            (conv, plain), pullback = hal.to_with_pullback([hal.ConvWeight(w, 1), w], "ref")
            lazy = hal.to(hal.ConvWeight(hal.OneElement(3, 0, 5), 0), "ref")
        assert len(warned) == 1
        equal(lazy.weight, [0, 0, 5])
        identical(plain, w)
        identical(pullback([conv.weight])[0], w)
        identical(pullback([hal.ConvWeight(conv.weight, 1)])[0].weight, w)
        identical(hal.to_numpy(pickle.loads(pickle.dumps(conv))).weight, w)


def transposed(x):
    return x.T


def test_any_node_can_adapt_itself():
    @dataclasses.dataclass
    class Matrix:
        values: object
        by_column: bool = False

        def __hal_adapt__(self, device):
            if self.by_column == (wanted := device.backend == "ref"):
                return {}
            return {"values": hal.Adapted(self.values, transposed, transposed), "by_column": wanted}

    moved, pullback = hal.to_with_pullback(Matrix(ramp(2, 3)), "ref")
    assert moved.by_column and moved.values.contiguous
    identical(moved.values, ramp(2, 3).T)
    for back in (pullback(moved), hal.to_numpy(moved)):
        assert not back.by_column
        identical(back.values, ramp(2, 3))


def test_a_move_leaves_the_collector_as_it_was():
    with pytest.raises(TypeError):
        hal.to([np.array([None])], "ref")
    assert gc.isenabled()


def random_view(rng, base):
    """Slices, steps, transposes, diagonals, reshapes and broadcasts of a dense array."""
    x = base.reshape(rng.choice([(-1,), (12, -1), (4, 5, -1), (5, 4, 3, -1), base.shape]))
    for _ in range(rng.randrange(3)):
        key = []
        for extent in x.shape:
            low, high = sorted((rng.randrange(extent), rng.randrange(extent)))
            key.append(
                rng.choice([slice(None), slice(low, high + 1, rng.choice([1, 2, 3])), slice(high, None, -1), low])
            )
        x = x[(*key, ...)]
        x = x.transpose(rng.sample(range(x.ndim), x.ndim))
    if x.ndim >= 2 and rng.random() < 0.15:
        x = x.diagonal()
    return np.broadcast_to(x, (2, *x.shape)) if rng.random() < 0.1 else x


def random_tree(rng, leaves, shared):
    if len(leaves) == 1:
        return leaves[0]
    cut = rng.randrange(1, len(leaves))
    a, b = random_tree(rng, leaves[:cut], shared), random_tree(rng, leaves[cut:], shared)
    shared.append(rng.choice([[a, b], (a, b), {"a": a, "b": b}, Pair(a, b), Stack("s", a, b), Layer((a, b))]))
    return shared[-1]


def in_order(tree):
    if isinstance(tree, Layer):
        return in_order(tree.weight)
    if isinstance(tree, dict | list | tuple):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in in_order(item)]
    return [tree]


@pytest.mark.parametrize("seed", range(4))
def test_random_trees_keep_their_values_and_what_they_share(seed):
    rng = random.Random(seed)
    for _ in range(60):
        bases = [
            ramp(6, 20, dtype=dtype, start=1000 * k) for k, dtype in enumerate(rng.choices(["f8", "i2", ">i4"], k=2))
        ]
        leaves = [random_view(rng, rng.choice(bases)) for _ in range(rng.randrange(2, 7))]
        containers = []
        tree = random_tree(rng, [*leaves, rng.choice(leaves)], containers)
        moved = tree = [tree, rng.choice(containers)]
        for device in rng.choices(["cpu", "ref:0", "ref:1"], k=2):
            moved = hal.to(moved, device)
        originals, results = in_order(tree), in_order(hal.to_numpy(moved))
        for original, result in zip(originals, results, strict=True):
            identical(result, original.astype(result.dtype))
        # Each element has a value of its own, so two places must share memory just where their values are equal.
        for k, written in enumerate(results):
            if written.flags.writeable and len(np.unique(written)) == written.size:
                saved = written.copy()
                written[...] = -1
                for original, result in zip(originals, results, strict=True):
                    equal(result == -1, np.isin(original, originals[k]))
                written[...] = saved


def test_the_columns_of_a_matrix_become_independent_and_dense():
    matrix = ramp(3, 2000)
    moved = hal.to(list(matrix.T), "cpu")
    assert all(column.contiguous and column.base is None for column in moved)
    identical(moved[1234], matrix[:, 1234])


def test_views_that_cross_without_meeting_move_alone():
    w, x = ramp(600, 600), ramp(200_000)
    trees = [w[1:, 0], w.diagonal()], [w.diagonal(), w[:, ::-1].diagonal()], [x[::1000], x[1::998]]
    for tree in (*trees, [view for i in range(100) for view in (w[i:, i], w[i, i + 1 :])]):
        for there, original in zip(hal.to(tree, "ref"), tree, strict=True):
            assert there.base is None and there.shape == original.shape
            identical(there, original)
    column, diagonal = hal.to([w[:, 0], w.diagonal()], "ref")
    column[0] = -1
    assert diagonal[0] == -1


def test_a_class_whose_contents_cannot_be_copied_is_no_container():
    with pytest.raises(TypeError, match="base deque"):
        hal.node(type("Queue", (collections.deque,), {}))
    error = dataclasses.dataclass(type("Failure", (Exception,), {}))()
    assert hal.to([error], "ref")[0] is error


@pytest.mark.parametrize("links", [None, []])
def test_small_leaves_cross_between_devices_as_one_copy(links):
    with simulate(links=links) as machine:
        tree = [hal.array(ramp(3, k, dtype=np.float64), device="ref:0").T for k in range(1, 30)]
        machine.calls.clear()
        moved = hal.to(tree, "ref:1", precision="single")
        assert (machine.calls["peer_copy"], machine.calls["download"]) == ((1, 0) if links is None else (0, 1))
        identical(moved[-1], ramp(3, 29, dtype=np.float32).T)


def test_a_label_that_is_kept_does_not_keep_its_batch():
    with simulate():
        _, label = hal.to([np.zeros(1 << 16), np.array(7)], "ref")
        del _
        assert label.device.memory_stats().in_use == 256


def test_one_gradient_for_two_arrays_comes_back_as_two():
    _, pullback = hal.to_with_pullback({"a": np.ones((2, 3)), "b": np.ones((2, 3), order="F")}, "ref")
    back = pullback(dict.fromkeys("ab", hal.ones((2, 3), device="ref")))
    assert not np.shares_memory(back["a"], back["b"]) and back["b"].flags.f_contiguous


def test_a_tree_that_is_there_already_needs_no_transfer():
    x = hal.zeros(1, device="ref")
    with hal.capture("ref"):
        assert hal.to({"x": x}, "ref")["x"] is x
