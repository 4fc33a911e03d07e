"""Views and copies against NumPy on seeded random cases, host arrays as kernel arguments, and pickles."""

import copy
import math
import pickle

import numpy as np
import pytest

import hal_core as hal
from hal_core import plugin
from hal_core.conformance.expect import equal, identical
from hal_core.conformance.samples import ALL, noise, ramp
from hal_core.conformance.workloads import add, double_into
from hal_core.dtypes import named

seeds = pytest.mark.parametrize("seed", range(3))


def random_shape(random, least=0):
    return tuple(random.integers(least, 6, random.integers(0, 5)).tolist())


def random_key(random, ndim):
    """Any basic index. Some are out of range or too long."""

    def bound():
        return None if random.random() < 0.5 else int(random.integers(-7, 8))

    def item():
        kind = random.integers(10)
        step = [None, 1, 2, -1, -2, 3, -7][random.integers(7)]
        return (
            None
            if kind == 0
            else ...
            if kind == 1
            else int(random.integers(-4, 4))
            if kind < 4
            else slice(bound(), bound(), step)
        )

    return tuple(item() for _ in range(random.integers(ndim + 2)))


def random_view(random, shape):
    """A function that takes a view of `shape`, with random steps and order of axes, from a long vector."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, -1, 2, -2], len(shape)).tolist()
    outer = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    start, key = int(random.integers(8)), (*[slice(None, None, step) for step in steps], ...)
    return lambda flat: flat[start : start + math.prod(outer)].reshape(outer)[key].transpose(np.argsort(order).tolist())


def same_view(view, expected):
    identical(view, np.array(expected))
    assert (view.size, view.nbytes, view.ndim) == (expected.size, expected.nbytes, expected.ndim)
    if expected.size:
        assert view.contiguous == expected.flags.c_contiguous
        assert all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, expected.strides, strict=True))


@seeds
def test_indexing_is_numpys(seed, hal_device):
    random = np.random.default_rng(seed)
    for _ in range(150):
        expected = ramp(*random_shape(random))
        view = hal.array(expected)
        for _ in range(2):
            key = random_key(random, expected.ndim)
            try:
                expected = expected[key if ... in key else (*key, ...)]
            except IndexError:
                with pytest.raises(IndexError):
                    view[key]
                break
            view = view[key]
            same_view(view, expected)


@seeds
def test_reshape_is_a_view_exactly_where_numpys_is(seed):
    random, flat = np.random.default_rng(seed), ramp(16384)
    base, outcomes = hal.array(flat, device="cpu"), set()
    for _ in range(500):
        take = random_view(random, shape := random_shape(random))
        wanted = [1] * int(random.integers(1, 5))
        for factor in (factor for extent in shape for factor in ((2, 2) if extent == 4 else (extent,))):
            wanted[random.integers(len(wanted))] *= factor
        if random.random() < 0.3:
            wanted[0] = -1
        try:
            expected = take(flat).reshape(wanted, copy=False)
        except ValueError:
            outcomes.add("refused")
            with pytest.raises(ValueError, match="reshape"):
                take(base).reshape(wanted)
        else:
            outcomes.add("view")
            same_view(take(base).reshape(wanted), expected)
    assert outcomes == {"view", "refused"}


@seeds
def test_copies_between_any_places_layouts_and_overlaps(seed):
    random = np.random.default_rng(seed)
    places = [np.array, *(lambda data, spec=spec: hal.array(data, device=spec) for spec in ("cpu", "ref:0", "ref:1"))]
    for _ in range(200):
        shape = random_shape(random)
        take_dst, take_src = random_view(random, shape), random_view(random, shape)
        expected = ramp(16384, dtype=random.choice(["int16", "int32", "float64"]))
        dst = places[random.integers(4)](expected)
        source = expected.copy() if (overlapping := random.random() < 0.4) else -ramp(16384)
        hal.copy(take_dst(dst), take_src(dst if overlapping else places[random.integers(4)](source)))
        take_dst(expected)[...] = take_src(source)
        identical(dst, expected)


@seeds
def test_assignment_broadcasts_or_refuses_as_numpys(seed, hal_device):
    random = np.random.default_rng(seed)
    for _ in range(150):
        expected = ramp(*random_shape(random))
        shape = [n if random.random() < 0.6 else random.choice([1, 1, 1, 2]) for n in (1, *expected.shape)]
        value, x = -ramp(*shape[random.integers(len(shape) + 1) :]), hal.array(expected)
        given = hal.array(value) if random.random() < 0.5 else value
        try:
            expected[...] = value
        except ValueError:
            with pytest.raises(ValueError, match="broadcast"):
                x[...] = given
        else:
            x[...] = given
        identical(x, expected)


@pytest.mark.parametrize("key", [[0, 1], np.array([0, 1]), True, 0.5, "a"], ids=repr)
def test_what_is_no_basic_index_is_refused(key):
    with pytest.raises(IndexError):
        hal.zeros(4, device="cpu")[key]


def test_there_are_no_arithmetic_operators():
    x = hal.ones(2, device="cpu")
    for operation in (lambda: x + 1, lambda: np.ones(2) * x, lambda: np.sin(x)):
        with pytest.raises(TypeError):
            operation()


def test_numpy_and_cpu_share_memory_both_ways():
    host = ramp(6)
    x = hal.asarray(host[::-2], copy=False)
    x[0] = 0
    np.asarray(x)[1] = -1
    hal.array(host, device="cpu").fill(9)
    equal(host, [1, 2, 3, -1, 5, 0])
    hal.copy(x, host[1:4])
    equal(host, [1, -1, 3, 3, 5, 2])


@hal.kernel
def accumulate(y, x):
    y[hal.global_index()] += x[hal.global_index()]


HOST_LAYOUTS = {
    "native": lambda data: data.copy(),
    "swapped": lambda data: data.astype(data.dtype.newbyteorder()),
    "unaligned": lambda data: np.frombuffer(bytearray(b"\0" + data.tobytes()), data.dtype, offset=1),
    "a field of packed records": lambda data: np.rec.fromarrays([data.astype(np.int8), data])["f1"],
}


@pytest.mark.parametrize("layout", HOST_LAYOUTS)
def test_host_arrays_of_any_layout_are_kernel_arguments(layout):
    random = np.random.default_rng(0)
    for _ in range(30):
        shape = tuple(random.integers(1, 6, 2).tolist())
        take_y, take_x = random_view(random, shape), random_view(random, shape)
        expected = ramp(256)
        y, x = HOST_LAYOUTS[layout](expected), HOST_LAYOUTS[layout](1000 * expected)
        accumulate(take_y(y), take_x(x), ndrange=shape)
        take_y(expected)[...] += take_x(x)
        equal(y, expected)


@pytest.mark.parametrize("layout", HOST_LAYOUTS)
def test_a_bound_launch_sees_later_changes_to_a_host_array(layout):
    x = HOST_LAYOUTS[layout](ramp(4))
    launch = double_into.bind(x, x, ndrange=4)
    launch()
    x[0] = 50
    launch()
    equal(x, [100, 8, 12, 16])


def test_a_read_only_host_array_can_be_read_but_not_written():
    frozen, out = np.broadcast_to(np.int32(4), 3), np.zeros(3, np.int32)
    double_into(out, frozen, ndrange=3)
    equal(out, 8)
    for write in (lambda: add(frozen, 1, ndrange=3), lambda: hal.asarray(frozen)[1:].fill(0)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert not np.asarray(hal.asarray(frozen)).flags.writeable


def test_a_host_array_does_not_go_to_another_device_unasked():
    with pytest.raises(hal.DeviceMismatchError):
        double_into(hal.zeros(3, device="ref"), np.ones(3), ndrange=3)


@pytest.mark.parametrize("data", [np.ma.masked_array([1, 2], [0, 1]), np.array(["a"]), np.zeros(1, "M8[s]")], ids=repr)
def test_host_data_that_a_device_cannot_hold_is_refused(data):
    for use in (lambda: hal.array(data, device="cpu"), lambda: add(data, 1, ndrange=1)):
        with pytest.raises(TypeError):
            use()


@pytest.mark.parametrize("name", ALL)
def test_a_pickle_keeps_every_bit(name):
    for shape in ((), (0, 2), (3, 5)):
        data = noise(*shape, dtype=named(name))
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            identical(pickle.loads(pickle.dumps(hal.array(data, device="cpu"), protocol)), data)


@seeds
def test_views_pickled_together_stay_views(seed, hal_device):
    random = np.random.default_rng(seed)
    for _ in range(20):
        expected = ramp(16384)
        base, (first, second) = hal.array(expected), (random_view(random, random_shape(random, 1)) for _ in range(2))
        written, read = pickle.loads(pickle.dumps((first(base), second(base))))
        written.fill(0)
        first(expected)[...] = 0
        identical(read, np.array(second(expected)))
        equal(base, ramp(16384))


def test_views_of_a_borrowed_array_pickled_together_stay_views():
    base = hal.asarray(np.asfortranarray(ramp(3, 4)))
    whole, row = pickle.loads(pickle.dumps((base, base[1])))
    row.fill(0)
    equal(whole, ramp(3, 4) * [[1], [0], [1]])


def test_a_pickle_from_the_first_release_loads():
    stored = b"chal_core.arrays.pickling\narray_v1\n(Vint16\n(I2\ntC\x04\x01\x00\xfe\xff(I2\nttR."
    identical(pickle.loads(stored), np.array([1, -2], np.int16))


def test_a_freed_array_cannot_be_pickled():
    x = hal.zeros(2, device="cpu")
    x.free()
    with pytest.raises(ValueError, match="freed"):
        pickle.dumps(x)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_the_copy_module_copies_on_the_same_device(duplicate, hal_device):
    x = hal.ones(3)
    y = duplicate(x)
    x.fill(0)
    assert y.device is hal_device
    equal(y, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_copies_that_threads_share_equal_numpys(dtype):
    values = np.random.default_rng(0).normal(0, 1000, (1103, 1001)).astype(np.float32)
    x, wide = hal.array(values, device="cpu"), hal.full((1001, 2206), 7, dtype, device="cpu")
    hal.copy(wide[::-1, ::2], x.T)
    expected = np.full(wide.shape, 7, dtype)
    expected[::-1, ::2] = values.T
    identical(wide, expected)
    identical(wide.T.astype(np.float32), expected.T.astype(np.float32))
    hal.copy(x[1:], x[:-1])
    identical(x[1:].copy(), values[:-1])


def test_a_fill_keeps_the_sign_of_zero():
    assert [math.copysign(1, hal.full(1, zero, np.float32, device="cpu").item()) for zero in (0.0, -0.0, 0)] == [
        1,
        -1,
        1,
    ]


def test_the_limit_on_axes_holds_for_copies_too():
    for make in (hal.array, lambda x: hal.to([x], None)):
        with pytest.raises(ValueError, match="33 axes"):
            make(np.ones((1,) * 33))


@pytest.mark.parametrize("wrong", [[1, 2, 3], b"abc", None, 7])
def test_the_plugin_helpers_refuse_what_is_no_array(wrong):
    host = np.zeros(3)
    for helper, arguments in (
        (plugin.host_address, [wrong]),
        (plugin.view_host, [wrong]),
        (plugin.assign_host, [wrong, host]),
        (plugin.assign_host, [host, wrong]),
    ):
        with pytest.raises(TypeError, match=type(wrong).__name__):
            helper(*arguments)


def test_the_plugin_helpers_give_no_address_that_cannot_be_used():
    x = hal.zeros(3, device="cpu")
    with pytest.raises(TypeError, match="not Array"):
        plugin.host_address(x)
    with pytest.raises(TypeError, match="not ndarray"):
        plugin.view_host(np.zeros(3))
    with pytest.raises(ValueError, match="ref:0, which has no host memory"):
        plugin.view_host(x.to("ref"))
    assert plugin.view_host(x).flags.writeable
    assert not plugin.view_host(hal.asarray(np.frombuffer(b"abc", np.uint8))).flags.writeable
    x.free()
    with pytest.raises(ValueError, match="freed"):
        plugin.view_host(x)
