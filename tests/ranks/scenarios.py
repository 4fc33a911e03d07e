"""What each rank runs: `mpiexec -n 4 python scenarios.py cpu,ref [SCENARIO ...]`, with at least two ranks.

Every rank can work out every other's data from its seed, so each checks its results against NumPy by itself.
A device named "numpy" stands for NumPy's own arrays.
"""

import contextlib
import dataclasses
import os
import pickle
import sys
import time
import weakref
from unittest import mock

import messages  # noqa: F401  (it adds its scenarios)
import numpy as np
import unified
from job import (
    LARGE,
    LAST,
    RANK,
    RANKS,
    SCENARIOS,
    SIZE,
    UFUNCS,
    Layer,
    Pair,
    arrays,
    comm,
    data,
    mine,
    model,
    put,
    real,
    scenario,
    total,
)
from mpi4py import MPI

import hal_core as hal
from hal_core import dtypes
from hal_core.communicator import allgather
from hal_core.communicator.channel import PIECE
from hal_core.conformance.expect import close, equal, identical, raises
from hal_core.conformance.workloads import add_late, poke


@scenario(True)
def gradients_agree(device):
    everyone = [arrays(model(rank, "numpy")) for rank in RANKS]
    for _ in range(2):  # The second tree is at other addresses, and finds the first one's plan.
        tree, spacer = model(RANK, device), mine(device, 8)
        before = arrays(tree)
        assert comm.allreduce(tree) is tree
        for leaf, same, *parts in zip(arrays(tree), before, *everyone, strict=True):
            assert leaf is same
            equal(leaf, np.add.reduce(parts) + 0)
        equal(spacer, data(RANK, 8))


@scenario(True)
def rounded_sums_have_the_same_bits_on_every_rank(device):
    rng = np.random.default_rng(RANK)
    tree = [put(rng.normal(size=size).astype(np.float32), device) for size in (3, 1000, LARGE)]
    for rows in comm.allgather(comm.allreduce(tree, "mean")):
        identical(rows[0], np.array(rows[RANK]) if device == "numpy" else rows[RANK].numpy())


@scenario(True)
def every_dtype_and_op(device):
    kinds = list(map(dtypes.named, dtypes.NAMES))
    for op in UFUNCS:
        tree = comm.allreduce([mine(device, 300, dtype) for dtype in kinds], op)
        for leaf, dtype in zip(tree, kinds, strict=True):
            got = leaf if device == "numpy" else leaf.numpy()
            assert got.dtype == dtype and np.array_equal(got, total(300, dtype, op=op)), (op, dtype)
    floats = [dtype for dtype in kinds if dtype.kind not in "biu"]
    for leaf, dtype in zip(comm.allreduce([mine(device, 9, dtype) for dtype in floats], "mean"), floats, strict=True):
        close(leaf, total(9, dtype).astype(complex if dtype.kind == "c" else float) / SIZE, 1)
    for leaf, dtype in zip(comm.broadcast([mine(device, 7, dtype) for dtype in kinds], LAST), kinds, strict=True):
        identical(leaf, data(LAST, 7, dtype))
    for leaf, dtype in zip(comm.allgather([mine(device, 7, dtype) for dtype in kinds]), kinds, strict=True):
        identical(leaf, np.stack([data(rank, 7, dtype) for rank in RANKS]))


@scenario(True)
def short_floats_accumulate_in_float32(device):
    for name, big in (("float16", 2048), ("bfloat16", 256)):
        dtype = dtypes.named(name)
        table = np.ones((SIZE, SIZE)) + (big - 1) * np.eye(SIZE)  # In 16 bits, big + 1 is big.
        identical(comm.allreduce(put(table[RANK].astype(dtype), device)), table.sum(0).astype(dtype))
    equal(comm.allreduce(put(np.full(3, 60000, np.float16), device), "mean"), 60000)


@scenario(True)
def nan_wins_min_and_max(device):
    for op in ("min", "max"):
        table = np.where(np.eye(SIZE, SIZE + 1), np.nan, np.arange(1.0, SIZE + 1)[:, None])
        kinds = [dtypes.named(name) for name in ("float16", "bfloat16", "float32", "float64")]
        for leaf in comm.allreduce([put(table[RANK].astype(dtype), device) for dtype in kinds], op):
            equal(leaf, UFUNCS[op].reduce(table))


@scenario(True)
def layouts_may_differ_between_ranks(device):
    for rows in (6, 400):
        whole = mine(device, (2 * rows, 2 * rows))
        views = (lambda x, n=rows: x.reshape(-1)[: n * n].reshape(n, n), lambda x: x[::-2, 1::2].T)
        parts = [views[rank % 2](data(rank, (2 * rows, 2 * rows))) for rank in RANKS]
        expected = data(RANK, (2 * rows, 2 * rows))
        views[RANK % 2](expected)[...] = np.add.reduce(parts)
        identical(comm.allgather({"x": views[RANK % 2](whole)})["x"], np.stack(parts))
        other = comm.allreduce([mine(device, 3), views[RANK % 2](whole), mine(device, 4)])[2]
        equal(whole, expected)
        equal(other, total(4))


@scenario(True)
def tied_leaves_reduce_once(device):
    for n in (4, 300):
        w, x, z = mine(device, (n, n)), mine(device, n * n, seed=1), mine(device, 2 * n * n, seed=2)
        if RANK % 2:  # The same values in column-major order.
            w = put(data(RANK, (n, n)).T.copy(), device).T
        shared = {"w": w}
        tree = {"a": w.T, "b": shared, "c": shared, "row": w[1], "head": x[:-2], "tail": x[2:], "z": [z[::2], z[::2]]}
        comm.allreduce(dict(sorted(tree.items(), reverse=bool(RANK % 2))))
        equal(w, total((n, n)))
        equal(x, total(n * n, seed=1))
        equal(z[::2], total(2 * n * n, seed=2)[::2])
        equal(z[1::2], data(RANK, 2 * n * n, seed=2)[1::2])
    y = mine(device, 12)  # The array that holds a view may have gaps on one rank and none on another.
    owner = y[::2] if RANK % 2 else y[:6]
    owner[...] = data(RANK, 6)
    equal(comm.allreduce([owner[::-1][1:4], owner])[1], total(6))
    w, v = mine(device, (3, 3)), mine(device, (3, 3), seed=1)
    comm.broadcast([w, w.T if RANK == 0 else v])
    equal(v if RANK else w.T, data(0, (3, 3)).T)
    equal(comm.allreduce([w, v])[0], SIZE * data(0, (3, 3)))
    equal(comm.allreduce([w, w])[0], SIZE * SIZE * data(0, (3, 3)))  # The same forms as before, but tied.


@scenario(True)
def overlaps_that_differ_give_no_wrong_value(device):
    x, apart = mine(device, 8), [mine(device, 4), mine(device, 4, seed=1)]
    for others in (apart, [x[:4], x[3:7]]):
        with raises(ValueError, "tree[1]", "overlapping tree[0] from byte 8"):
            comm.allreduce(others if RANK else [x[:4], x[2:6]])
    with raises(ValueError, "tree[1]", "a view of tree[0]"):  # The first steps of the view are alike, but not the rest.
        comm.allreduce([x.reshape(2, 2, 2).transpose((1, 0, 2) if RANK else (0, 1, 2)), x])
    bits = data(RANK, 4)
    with raises(ValueError, "int32", "element for element"):
        comm.allreduce([bits, bits.view(np.int32)])
    comm.allreduce(apart if RANK else [x[::2], x[1::2]])  # These share no element.
    equal(apart[0] if RANK else x[::2], data(0, 8)[::2] + total(4) - data(0, 4))
    same, nan = [put(np.full(4, np.nan, np.float32), device) for _ in range(2)], np.full(6, np.nan, np.float32)
    comm.broadcast([x[:4], x[2:6]] if RANK else same)
    identical(x[:6] if RANK else nan, nan)
    for tied in ([x[:4], x[:4]], [x[:4], x[2:6]]):
        with raises(ValueError, "tree[0] shares memory") if RANK else contextlib.nullcontext():
            comm.broadcast(tied if RANK else [same[0], apart[1]])
    if RANK == 0:
        comm.send([same[0], apart[1]], 1)
    if RANK == 1:
        with raises(ValueError, "tree[0] shares memory", "different values"):
            comm.recv([x[:4], x[:4]], 0)


@scenario(False)
def a_tree_is_not_taken_for_an_earlier_one(device):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        weight: object

    class Late(Unmarked):
        pass

    def leaves():
        return [mine(device, 2, seed=k) for k in range(3)]

    for arrange in [
        lambda a, b, c: [{"a": a, "b": b}, {"c": c}],
        lambda a, b, c: [{"a": a}, {"b": b, "c": c}],
        lambda a, b, c: [{"b": b}, {"c": c, "a": a}] if RANK else [{"b": b}, {"a": a, "c": c}],
        lambda a, b, c: [[a, b], [c]],
        lambda a, b, c: [[a], [b, c]],
        lambda a, b, c: [Layer(a, None), (Slotted(b),), Layer(None, Pair(c, None))],
        lambda a, b, c: [Layer(a, None), (Slotted(b),), Layer(Pair(c, None), None)],
    ]:
        comm.allreduce(arrange(*(parts := leaves())))
        for k, part in enumerate(parts):
            equal(part, total(2, seed=k))
        assert repr(comm.allgather(arrange(*parts))) == repr(arrange(*comm.allgather(parts)))
    assert [repr(*comm.allgather({key: mine(device, 2)})) for key in (1, True)] == ["1", "True"]
    late = Late(mine(device, 2))
    with raises(TypeError, "hal.node"):
        comm.allreduce([late])
    hal.node(Late)
    equal(comm.allreduce([late])[0].weight, total(2))


@scenario(True)
def many_leaves_that_change_between_calls(device):
    def check(tree):
        before = [np.array(hal.asarray(leaf).numpy()) for leaf in tree]
        for leaf, values in zip(comm.allreduce(tree), before, strict=True):
            equal(leaf, SIZE * values)

    def fresh(k):
        return put(data(0, (2, 3, 2)[: k % 4], seed=k), device)

    tree = list(map(fresh, range(50)))
    check(tree)
    check(tree)
    tree[7] = None  # The next array may take this one's id, or its memory.
    tree[7] = fresh(3)
    check(tree)
    tree[7] = tree[7].T if RANK else tree[7].T.copy()  # The same shape and address, with other strides.
    check(tree)
    if device == "numpy":  # NumPy's arrays can change in place.
        tree[2].shape, tree[6].dtype = (3, 2), np.int32
        check(tree)
        tree[1].resize(100_000)  # It moves. NumPy would refuse this if a call had kept any reference to the array.
        check(tree)
        tree[49].flags.writeable = False
    else:
        tree[49].free()
    with raises(ValueError, "tree[49]"):
        comm.allreduce(tree)


@scenario(True)
def arrays_of_several_pieces(device):
    n = PIECE // 4 + 5
    ramp = np.arange(n) % 251
    x, half = put((ramp + RANK).astype(np.float32), device), put(ramp.astype(np.float16), device)
    comm.allreduce([x, half], "mean")
    close(x, ramp + LAST / 2, 1)
    assert np.array_equal(half if device == "numpy" else half.numpy(), ramp)
    many = [put(np.full(60_000, RANK + k, np.int32), device) for k in range(20)]
    for k, leaf in enumerate(comm.broadcast(many, 1)):
        equal(leaf, 1 + k)
    with mock.patch.multiple(allgather, _MOST=1000, _SLICE=1000):  # As for gigabytes.
        identical(comm.allgather(mine(device, 333)), np.stack([data(rank, 333) for rank in RANKS]))


@scenario(True)
def broadcast_and_allgather_of_a_model(device):
    everyone = [arrays(model(rank, "numpy")) for rank in RANKS]
    tree = model(RANK, device)
    gathered = comm.allgather(tree)
    assert list(gathered) == list(tree) and gathered["layers"][0].stride == 2 and type(gathered["norm"]) is Pair
    for leaf, *parts in zip(arrays(gathered), *everyone, strict=True):
        identical(leaf, np.stack(parts))
        assert type(leaf) is type(tree["embedding"]) and hal.device_of(leaf) is real(device)
    assert comm.broadcast(tree, root=LAST) is tree
    for leaf, expected in zip(arrays(tree), everyone[LAST], strict=True):
        identical(leaf, expected)


@scenario(True)
def work_in_flight_is_waited_for(device):
    device = real(device)
    x = hal.zeros(8, np.int32, device=device)
    with hal.Stream(device):
        add_late(x, RANK + 1)
    equal(comm.allreduce([x[:4], x[4:]])[1], sum(RANKS) + SIZE)
    add_late(x, 1)
    if RANK == 0:
        comm.send(x, 1)
    if RANK == 1:
        equal(comm.recv(np.zeros(8, np.int32), 0), sum(RANKS) + SIZE + 1)


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@scenario(True)
def leaves_of_every_kind(device):
    values, device = data(RANK, (4, 6)), real(device)
    unaligned = np.zeros(4 * LARGE + 1, np.uint8)[1:].view(np.float32)
    unaligned[...] = data(RANK, LARGE)
    records = np.zeros((4, 6), [("flag", "u1"), ("value", "f4")])
    records["value"] = values
    behind, mirror, stale = values.copy(), hal.Mirrored(values, device), hal.Mirrored(values * 0, device)
    stale[...] = values
    tree = [values.astype(">f4"), np.asfortranarray(values), records["value"], values.copy().view(np.matrix)]
    tree += [put(values, device if RANK % 2 else "numpy"), put(values, device), put(values, device), mirror, stale]
    comm.allreduce([tree, Foreign(behind), unaligned, mirror.T, put(np.ones((0, 3)), device)])
    for leaf in (*tree, behind):
        equal(leaf, total((4, 6)))
    equal(unaligned, total(LARGE))
    assert not records["flag"].any()
    assert comm.allgather(mirror).device is device
    values.flags.writeable = RANK != 0
    equal(comm.broadcast(values), data(0, (4, 6)))


@scenario(True)
def a_difference_raises_on_every_rank(device):
    x, y = mine(device, 4), mine(device, (2, 3))
    for theirs, *words in [
        ({"x": x, "y": y.T}, "tree['y']", "(2, 3) on rank 0", f"(3, 2) on rank {LAST}"),
        ({"x": x, "y": y.astype(np.int32)}, "tree['y']", "float32", "int32"),
        ({"x": x}, "tree['y']", f"missing on rank {LAST}"),
        ({"x": x, "y": [y]}, "tree['y']", "missing"),
        ({"x": x, "y": None}, "tree['y']", "missing"),
    ]:
        for call in (comm.allreduce, comm.broadcast, comm.allgather):
            with raises(ValueError, *words):
                call(theirs if RANK == LAST else {"x": x, "y": y})
    with raises(ValueError, "op='sum'", "op='max'"):
        comm.allreduce(x, "max" if RANK == LAST else "sum")
    with raises(ValueError, "root=0", "root=1"):
        comm.broadcast(x, RANK)
    with raises(ValueError, "barrier", "allgather"):
        comm.allgather(x) if RANK else comm.barrier()
    with raises(ValueError, "tree[1]", "a view of tree[0]"):
        comm.allreduce([x, x if RANK else x.copy()])
    with raises(ValueError, "tree['step']", "0-d array"):
        comm.broadcast({"x": x, "step": RANK})
    for size in (4, LARGE):
        z = mine(device, size + RANK)
        comm.barrier()
        if RANK < 2:
            with raises(ValueError, "tree[0]", f"({size},) on rank 0", f"({size + 1},) on rank 1"):
                comm.recv([z], 0) if RANK else comm.send([z], 1)
        equal(z, data(RANK, size + RANK))
    equal(y, data(RANK, (2, 3)))
    equal(comm.allreduce(x), total(4))


class Unmarked:
    def __init__(self, weight):
        self.weight = weight


@scenario(True)
def one_ranks_refusal_raises_on_every_rank(device):
    x, frozen, freed, cycle = mine(device, 4), data(RANK, 4), hal.ones(4, device=real(device)), []
    frozen.flags.writeable = False
    freed.free()
    cycle.append(cycle)
    for leaf, kind, words in [
        (frozen, ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (4,), (0,)), ValueError, "repeats"),
        (np.lib.stride_tricks.as_strided(np.zeros(3), (2, 2), (8, 8)), ValueError, "repeats"),
        (freed, ValueError, "freed"),
        (cycle, ValueError, "cycle"),
        (np.array(["a"], object), TypeError, "object"),
        (np.ma.zeros(4), TypeError, "masked"),
        (np.float32(1), TypeError, "0-d array"),
        (hal.Fill(4, 0.0), TypeError, "hal.to"),
        (Unmarked(x), TypeError, "hal.node"),
        ({"a": x}.values(), TypeError, "dict_values"),
        (iter([x]), TypeError, "list_iterator"),
    ]:
        with raises(kind, "tree[1]", words, *["rank 1 refused"] * (RANK != 1)):
            comm.allreduce([x, leaf if RANK == 1 else mine(device, 4)])
    with raises(ValueError, "'avg'"):
        comm.allreduce(x, "avg" if RANK else "sum")
    with raises(ValueError, f"root is {SIZE}"):
        comm.broadcast(x, SIZE if RANK == 1 else 0)
    with raises(TypeError, "mean"):
        comm.allreduce(mine(device, 4, np.int32), "mean")
    with raises(TypeError, "0-d array"):
        comm.allreduce([0.5])
    with raises(hal.UnsupportedError, "capture"):
        if RANK == 1:
            with hal.capture(real(device)):
                comm.allreduce(x)
        comm.allreduce(x)
    if RANK < 2:
        with raises(ValueError, "read-only"):
            comm.recv(frozen, 0) if RANK else comm.send(x, 1)
        with raises(ValueError, "freed"):
            comm.recv(x, 0) if RANK else comm.send(freed, 1)
    for peer, kind in ((-1, ValueError), (SIZE, ValueError), (1.0, TypeError)):
        with raises(kind, "dest"):
            comm.send(x, peer)
    if real(device).streams:  # Elsewhere a fault is raised by the launch itself.
        other = mine(device, 4)
        if RANK == 1:
            poke(other, 9, ndrange=1)
        with raises(IndexError):
            comm.allreduce([x, other])
    equal(comm.allreduce(x), total(4))


@scenario(True)
def no_array_is_kept(device):
    tree = [mine(device, 100), mine(device, 100), mine(device, LARGE)]
    held = real(device).memory_stats().in_use
    comm.allreduce(tree)
    assert real(device).memory_stats().in_use <= held
    watched = list(map(weakref.ref, tree))
    del tree
    assert not any(ref() is not None for ref in watched)


@scenario(False)
def pointers_go_straight_or_staged(device):
    staged = hal.Communicator(gpu_aware=False)
    assert staged.direct("cpu") and not hal.Communicator(gpu_aware=True).direct("ref")
    if real(device).backend == "rocm":  # The double's memory would crash this MPI, which must not claim it.
        assert not comm.direct(device)
    if real(device).backend != "unified":
        return
    for each in (staged, hal.Communicator(gpu_aware=True)):
        tree = [mine(device, LARGE), mine(device, 3), mine(device, 5), mine(device, 5, np.float16)]
        before = unified.Counted.transfers
        gathered = each.allgather(each.broadcast(each.allreduce(tree, "mean")))
        if RANK < 2:
            each.recv(tree, 0) if RANK else each.send(tree, 1)
        assert (unified.Counted.transfers == before) == each.direct(device) == (each is not staged)
        close(gathered[0][LAST], total(LARGE) / SIZE, 1)


def _no_unpickling(*_):
    raise AssertionError("something was unpickled")


if __name__ == "__main__":
    MPI.pickle.__init__(pickle.dumps, _no_unpickling)
    pickle.loads = _no_unpickling
    devices = sys.argv[1].split(",")
    for name in sys.argv[2:] or SCENARIOS:
        check, everywhere = SCENARIOS[name]
        for device in devices if everywhere else devices[:1]:
            start = time.perf_counter()
            check(device if device in ("numpy", "cpu") else hal.device_for_rank(backend=device))
            comm.barrier()
            if RANK == 0:
                os.write(1, f"passed {name} on {device} in {time.perf_counter() - start:.2f} s\n".encode())
