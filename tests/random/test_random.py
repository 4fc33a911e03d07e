"""Generators, apart from any one device: arguments, states, spawning, defaults and forks."""

import copy
import math
import pickle

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.cases.rng.stream import ONES, ZEROS
from hal_core.ops import distributions
from hal_core.random import State
from hal_cpu.ref import rng as oracle


def generator(state, device="cpu"):
    made = hal.Generator(device=device)
    made.state = state
    return made


def test_the_documented_first_values():
    def first(method, *arguments, dtype):
        return getattr(hal.Generator(0, "cpu"), method)(*arguments, 2, dtype).numpy().tolist()

    assert first("random", dtype=np.float32) == [0.3990464210510254, 0.8805201649665833]
    assert first("random", dtype=np.float64) == [0.8805201978886142, 0.6054818538799213]
    assert first("normal", dtype=np.float32) == [0.9246625900268555, -0.991137683391571]
    assert first("normal", dtype=np.float64) == [-0.3976675384441822, -0.31039547880173834]
    assert first("integers", 0, 1000, dtype=np.int64) == [880, 605]


@pytest.mark.filterwarnings("error")
def test_philox_works_outside_a_kernel():
    assert hal.philox(0, 0) == ZEROS and hal.philox(2**64 - 1, (2**32 - 1,) * 4) == ONES
    assert hal.philox(5 << 32 | 4, 7 << 32 | 6) == hal.philox((4, 5), (6, 7, 0, 0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("method", ["random", "normal"])
def test_a_million_values_have_the_same_bits_on_ref(method, dtype):
    ours, theirs = (getattr(generator(State(9, 8, 7), on), method)(1_000_003, dtype) for on in ("cpu", "ref"))
    assert ours.numpy().tobytes() == theirs.numpy().tobytes()


@pytest.mark.parametrize(("dtype", "high"), [("int8", 100), ("int32", 2**31 - 9), ("int64", 2**63 - 9)])
def test_many_integers_are_the_same_on_ref(dtype, high):
    ours, theirs = (hal.Generator(1, on).integers(-99, high, 70_001, dtype).numpy() for on in ("cpu", "ref"))
    assert (ours == theirs).all()


@hal.kernel(math="exact")
def box_muller(out, units, real: hal.Static, signed: hal.Static):
    i = hal.global_id()
    out[i, 0], out[i, 1] = distributions._box_muller(units[i, 0], units[i, 1], real, signed, 8 * out.dtype.itemsize)


@pytest.mark.parametrize(("real", "signed", "widest"), [(np.float32, np.int32, 40), (np.float64, np.int64, 72)])
def test_normals_from_the_most_extreme_words(real, signed, widest):
    width = 8 * real().itemsize
    edges = [0, 1, 255, *[(k << (width - 3)) - d for k in range(1, 8) for d in (0, 1)], 2**width - 1]
    units = np.array([(a, b) for a in edges for b in edges], f"u{width // 8}")
    out = np.empty(units.shape, real)
    box_muller(out, units, real, signed, ndrange=len(out))
    assert out.tobytes() == oracle._normal(units.ravel()).tobytes()
    assert out.all() and abs(out).max() == pytest.approx(math.sqrt(2 * widest * math.log(2)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_no_uniform_among_many_is_one(dtype):
    bits = f"u{dtype().itemsize}"  # They order positive floats, and NumPy compares float16 slowly.
    assert np.asarray(hal.Generator(0, "cpu").random(1 << 26, dtype)).view(bits).max() < dtype(1).view(bits)


def test_one_thread_gives_the_same_bits(sandbox):
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(hal.Generator(3, "cpu").normal(1 << 20, np.float32).numpy().view(np.uint32).sum())
    """
    expected = hal.Generator(3, "cpu").normal(1 << 20, np.float32).numpy().view(np.uint32).sum()
    assert sandbox.run(script) == str(expected)


def test_numpy_outputs_of_every_kind():
    expected = hal.Generator(2, "cpu").random(70_000, np.float32).numpy()
    unaligned = np.zeros(280_001, np.uint8)[1:].view(np.float32)
    whole = np.zeros(140_000, np.float32)
    for out in (whole[:70_000], whole[1:70_001], whole[::-2], unaligned, np.zeros(70_000, ">f4")):
        out[...] = 0
        assert hal.Generator(2, "cpu").random(out=out) is out and (out == expected).all()


def test_defaults_for_shape_dtype_and_bounds():
    rng = hal.Generator(0, "ref")
    assert [(x.shape, x.dtype) for x in (rng.random(), rng.normal(2), rng.integers(5), rng.bits((1, 2)))] == [
        ((), np.float64),
        ((2,), np.float64),
        ((), np.int64),
        ((1, 2), np.uint32),
    ]
    assert set(rng.integers(3, shape=99).numpy()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda rng: hal.Generator(-1), ValueError, "seed"),
        (lambda rng: hal.Generator(2**64), ValueError, "seed"),
        (lambda rng: hal.Generator(1.5), TypeError, "seed"),
        (lambda rng: hal.seed(True), TypeError, "seed"),
        (lambda rng: hal.Generator(engine="mt"), ValueError, "'philox' or 'vendor'"),
        (lambda rng: hal.Generator(0, "cpu", engine="vendor"), hal.UnsupportedError, "cpu:0 has no vendor"),
        (lambda rng: rng.random(-1), ValueError, "negative"),
        (lambda rng: rng.random(2, np.complex64), TypeError, "complex64"),
        (lambda rng: rng.random(2, np.float32, out=np.zeros(2)), TypeError, "out is float64"),
        (lambda rng: rng.random(out=[0.0]), TypeError, "not list"),
        (lambda rng: rng.random(out=np.broadcast_to(0.0, 3)), ValueError, "read-only"),
        (lambda rng: rng.random(out=np.ma.zeros(3)), TypeError, "masked"),
        (lambda rng: rng.random(out=hal.empty(3, device="ref")), hal.DeviceMismatchError, "cpu:0.*ref:0"),
        (lambda rng: rng.random(1 << 60), hal.OutOfMemoryError, "limit"),
        (lambda rng: rng.integers(3, 3), ValueError, "no integers"),
        (lambda rng: rng.integers(0, 257, 1, np.uint8), ValueError, "uint8"),
        (lambda rng: rng.integers(0, 3, 1, bool), ValueError, "bool"),
        (lambda rng: rng.integers(0, 2.5), TypeError, "high"),
        (lambda rng: rng.reserve(-1), ValueError, "counters"),
        (lambda rng: rng.spawn(-1), ValueError, "generators"),
        (lambda rng: setattr(rng, "state", (1, 2)), TypeError, "State"),
        (lambda rng: State(0, 2**56), ValueError, "stream"),
    ],
)
def test_refusals(call, error, words):
    rng = hal.Generator(0, "cpu")
    with pytest.raises(error, match=words):
        call(rng)
    assert rng.state == State(0)


def test_a_failure_on_the_device_moves_nothing_and_keeps_no_memory():
    with hal.testing.simulate(without=["float64"]) as simulation:
        rng, out = hal.Generator(0, "ref"), hal.empty(8, np.float32, device="ref")
        before = rng.device.memory_stats().in_use
        for operation in ("draw", "copy"):
            simulation.fail(operation, RuntimeError("lost"))
            with pytest.raises(RuntimeError, match="lost"):
                rng.random(out=out[::2])
        with pytest.raises(hal.UnsupportedError, match="float64"):
            rng.normal(1)
        assert rng.state == State(0) and rng.device.memory_stats().in_use == before


def test_a_reservation_is_refused_in_a_capture():
    with hal.capture("cpu"), pytest.raises(hal.UnsupportedError, match="capture"):
        hal.Generator(0, "cpu").reserve(1)


def test_a_stream_ends_and_never_runs_into_another():
    rng = generator(State(0, position=2**64 - 2))
    with pytest.raises(OverflowError, match="spawn"):
        rng.bits(5)
    rng.bits(4)
    with pytest.raises(OverflowError):
        rng.reserve(1)


def test_a_pickle_of_format_one_loads_for_good():
    saved = (
        b"\x80\x02chal_core.random.generator\nresume\nq\x00chal_core.random.state\nrestore\n"
        b"q\x01(K\x01K\x05K\nK\x07K\x02tq\x02Rq\x03\x85q\x04Rq\x05."
    )
    with hal.device("ref"):
        rng = pickle.loads(saved)
        assert rng.state == State(5, 10, 7, 2) and rng.device is hal.device("cpu")
        assert pickle.dumps(rng.to("ref"), 2) == saved
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(saved.replace(b"(K\x01", b"(K\x02"))


def test_moves_and_copies():
    rng = hal.Generator(1, "ref:1")
    assert rng.to("ref:1") is rng and copy.deepcopy(rng).device is rng.device
    rng.to("cpu").bits(1)
    assert rng.state == State(1)
    with pytest.raises(hal.DeviceMismatchError):
        hal.device_of({"rng": rng, "x": np.zeros(1)})


def test_spawned_streams_are_the_documented_ones():
    rng = hal.Generator(5, "cpu")
    rng.bits(9)
    children = [*rng.spawn(1), *pickle.loads(pickle.dumps(rng)).spawn(3)]
    assert [child.state for child in children] == [State(5, stream) for stream in (2, 9, 10, 35)]
    assert children[1].spawn(1)[0].state == State(5, 20) and rng.state == State(5, 0, 3, 1)
    assert State(0, 2**56 - 1).child(0) == State(9354106043170562467)


def test_no_two_descendants_share_a_stream():
    family = level = [State(1)]
    for _ in range(4):
        level = [state.child(k) for state in level for k in range(9)]
        family = family + level
    assert len({state.stream for state in family}) == len(family) and {state.key for state in family} == {1}


def test_spawning_goes_to_any_depth():
    rng, states = hal.Generator(1, "cpu"), []
    for _ in range(300):
        other, rng = rng.spawn(2)
        states += [other.state, rng.state]
    assert len(set(states)) == 600


def test_default_generators(sandbox):
    sandbox.run("""
        held = hal.default_rng("cpu")
        assert held is hal.default_rng("CPU:0") and held.state != hal.default_rng("ref").state
        for _ in range(2):
            hal.seed(4)
            for rng in (held, hal.default_rng("ref:1")):
                assert rng.bits(1).item() == hal.Generator(4, "cpu").bits(1).item()
        hal.seed(None)
        assert held.state.key != 4
    """)


def test_a_forked_child_gets_new_defaults_unless_they_were_seeded(sandbox):
    sandbox.run("""
        import os, signal, threading

        def same_in_child(rng):
            state = rng.state
            if not (child := os.fork()):
                signal.alarm(20)
                same = rng.state == state
                rng.reserve(1)
                os._exit(same)
            return {0: False, 1: True}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]

        own, default = hal.Generator(device="cpu"), hal.default_rng("cpu")
        holder = threading.Thread(target=own._lock.__enter__)
        holder.start()
        holder.join()
        assert same_in_child(own) and not same_in_child(default)
        hal.seed(1)
        assert same_in_child(default)
    """)


def test_importing_hal_core_leaves_random_numbers_out(sandbox):
    sandbox.run("""
        import sys
        assert not {"hal_core.random", "hal_core.ops.philox"} & set(sys.modules)
    """)


def test_an_array_for_an_integer_is_named():
    with pytest.raises(TypeError, match="a seed must be an integer"):
        hal.Generator(np.array([1, 2]))
    with pytest.raises(TypeError, match="high must be an integer"):
        hal.Generator(1, "cpu").integers(0, np.array([1, 2]))
