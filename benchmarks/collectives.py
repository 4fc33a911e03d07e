"""Time `hal.Communicator` against plain mpi4py: `mpiexec -n 4 python benchmarks/collectives.py --device cpu`.

The two take turns on the same ranks, and each figure is the median over the turns of the slowest rank's time.
mpi4py works in place on NumPy arrays, or on a GPU on CuPy's: by pointer if MPI takes that, else through pinned memory.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import hal_core as hal

WORLD = MPI.COMM_WORLD
LEAVES = 300


def values(size: int) -> np.ndarray:
    return (np.arange(size) % 7 + WORLD.rank).astype(np.float32)


class Plain:
    """mpi4py on the host."""

    array = staticmethod(np.array)
    numpy = staticmethod(np.asarray)

    def loop(self, call: Callable, arrays: list) -> Callable[[], None]:
        def run() -> None:
            for array in arrays:
                call(array)

        return run


class OnCupy(Plain):
    def __init__(self, device: hal.Device, direct: bool) -> None:
        import cupy
        import cupyx

        cupy.cuda.Device(device.index).use()
        self.array, self.numpy, self.pinned, self.direct = cupy.array, cupy.asnumpy, cupyx.empty_like_pinned, direct
        self.wait = cupy.cuda.get_current_stream().synchronize

    def loop(self, call: Callable, arrays: list) -> Callable[[], None]:
        if self.direct:
            return super().loop(call, arrays)
        pairs = [(array, self.pinned(array)) for array in arrays]
        read, written = call is not broadcast or WORLD.rank == 0, call is not broadcast or WORLD.rank != 0

        def run() -> None:
            for array, host in pairs:
                if read:
                    array.get(out=host)
                call(host)
                if written:
                    array.set(host)
            self.wait()

        return run


def allreduce(array: object) -> None:
    WORLD.Allreduce(MPI.IN_PLACE, array)


def broadcast(array: object) -> None:
    WORLD.Bcast(array)


def race(runs: list[Callable[[], object]], seconds: float) -> list[float]:
    """The median time of each. A turn repeats a short run, so that the barrier's skew does not count."""

    def turn(run: Callable[[], object], repeats: int) -> float:
        WORLD.Barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        return WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / repeats

    longest = max(turn(run, 1) for run in runs)
    repeats = max(1, int(0.004 / longest))
    turns = max(7, int(seconds / (2 * longest * repeats)))
    times = [[turn(run, repeats) for run in runs] for _ in range(turns)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="a backend's name")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row")
    parser.add_argument("--staged", action="store_true", help="give MPI no device pointers, on either side")
    options = parser.parse_args()
    comm = hal.Communicator(gpu_aware=False if options.staged else None)
    device = hal.device_for_rank(backend=options.device)
    on_host = device.supports("host_memory")
    peer = Plain() if on_host else OnCupy(device, comm.direct(device))

    def ours(host: np.ndarray) -> hal.Array:
        return hal.array(host, device=device)

    def nested(leaves: list) -> dict:
        return {"layers": [{"weight": w, "bias": b} for w, b in zip(leaves[::2], leaves[1::2], strict=True)]}

    def flat(leaves: list) -> dict:
        return {f"parameter {k}": leaf for k, leaf in enumerate(leaves)}

    def alone(leaves: list) -> object:
        return leaves[0]

    small = [256] * LEAVES
    rows = [
        ("allreduce, 256 MiB", allreduce, [64 << 20], alone, ours),
        ("allreduce, 16 MiB", allreduce, [4 << 20], alone, ours),
        ("allreduce, 1 MiB", allreduce, [256 << 10], alone, ours),
        ("allreduce, 1 KiB", allreduce, [256], alone, ours),
        ("broadcast, 256 MiB", broadcast, [64 << 20], alone, ours),
        (f"allreduce, dict of {LEAVES} x 1 KiB", allreduce, small, flat, ours),
        (f"allreduce, {LEAVES // 2} dicts of 2 x 1 KiB", allreduce, small, nested, ours),
        (f"allreduce, dict of {LEAVES} x 64 B", allreduce, [16] * LEAVES, flat, ours),
        *[(f"allreduce, dict of {LEAVES} x 1 KiB, NumPy's", allreduce, small, flat, np.array)] * on_host,
        (f"allreduce, one array of {LEAVES} KiB", allreduce, [sum(small)], alone, ours),
    ]
    if comm.rank == 0:
        library = " ".join(MPI.Get_library_version().split()[:3])
        print(f"{comm.size} ranks on {device.info.name}, {library} {'direct' if comm.direct(device) else 'staged'}")
        print(f"{'float32 work':44} {'mpi4py µs':>11} {'hal µs':>11} {'ratio':>6}")
    for name, call, sizes, shape, make in rows:
        theirs, mine = [peer.array(values(n)) for n in sizes], [make(values(n)) for n in sizes]
        tree, method = shape(mine), getattr(comm, call.__name__)
        runs = [peer.loop(call, theirs), lambda method=method, tree=tree: method(tree)]
        for run in runs:
            run()
        for a, b in zip(theirs, mine, strict=True):
            assert np.array_equal(peer.numpy(a), hal.asarray(b).numpy()), f"{name}: the results differ"
            a.fill(0)  # Repeated sums would overflow.
            b.fill(0)
        plain, fused = race(runs, options.seconds)
        if comm.rank == 0:
            print(f"{name:44} {plain * 1e6:11,.1f} {fused * 1e6:11,.1f} {plain / fused:6.2f}", flush=True)


if __name__ == "__main__":
    main()
