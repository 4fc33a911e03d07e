"""Time hal-core beside its installed peers, check that all results agree, and print the ratios.

Each peer runs in a process of its own. A ratio above 1 means that hal-core is faster.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from problems import PROBLEMS, Job

PEERS = {
    "cpu": {
        "numpy": "numpy",
        "numba": "numba",
        "opencl": "pyopencl",
        "taichi": "taichi",
        "warp": "warp",
        "expert_numba": "numba",
        "hand_c": "ctypes",
    },
    "gpu": {"cupy": "cupy", "torch": "torch"},
}
"""The peers, and the package that each needs."""

REWRITES = ("expert_numba", "hand_c")
"""These restructure each problem for a CPU by hand, so they are listed apart from the best peer."""


def seconds(job: Job, on_gpu: bool, budget: float) -> float:
    """The time of one run: the best batch on a CPU, and the median one on a GPU."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            job.run()
        job.wait()
        return (time.perf_counter() - start) / count

    count = 1
    while (once := batch(count)) * count < 0.01:
        count *= 4
    times = [batch(count) for _ in range(max(5, int(budget / (once * count))))]
    return statistics.median(times) if on_gpu else min(times)


def work(peer: str, device: str, names: list[str], folder: Path, budget: float) -> None:
    jobs = importlib.import_module(f"with_{peer}").JOBS
    times = {}
    for name in names:
        if name in jobs:
            job = jobs[name](*PROBLEMS[name](device != "cpu"))
            job.run()
            job.wait()
            result = np.asarray(job.result()).ravel()
            np.save(folder / f"{peer}-{name}.npy", result[:: result.size >> 22 | 1])
            times[name] = seconds(job, device != "cpu", budget)
    (folder / f"{peer}.json").write_text(json.dumps(times))


def agree(folder: Path, peer: str, name: str) -> bool:
    ours, theirs = (np.load(folder / f"{who}-{name}.npy").astype(np.float64) for who in ("hal", peer))
    # Rounding decides a few of Mandelbrot's escape counts, so the whole result is compared, not each element.
    # The quantiles of two random samples differ by about 1e-3.
    limit = {"mandelbrot": 1e-2, "uniform": 5e-3, "normal": 5e-3}.get(name, 1e-4)
    return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) <= limit * np.linalg.norm(theirs))


def show(times: dict[str, dict[str, float]]) -> None:
    ours = times["hal"]
    rewrites = [peer for peer in REWRITES if peer in times]
    print(
        f"{'microseconds':16}", *(f"{peer:>12}" for peer in times), *(f"{'vs ' + p:>16}" for p in ["best", *rewrites])
    )
    for name, time_ in ours.items():
        best = min((t[name] for peer, t in times.items() if name in t and peer not in ("hal", *REWRITES)), default=None)
        cells = [f"{t[name] * 1e6:12,.2f}" if name in t else " " * 12 for t in times.values()]
        others = [best, *(times[peer].get(name) for peer in rewrites)]
        print(f"{name:16}", *cells, *(f"{other / time_:15.2f}x" if other else " " * 16 for other in others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROBLEM", help=f"any of {', '.join(PROBLEMS)}; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", help="a comma-separated list; all that are installed by default")
    parser.add_argument("--seconds", type=float, default=0.6, help="how long to time each problem")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.names or list(PROBLEMS)
    if unknown := [name for name in names if name not in PROBLEMS]:
        parser.error(f"no such problem: {', '.join(unknown)}")
    if options.worker:
        return work(options.worker[0], options.device, names, Path(options.worker[1]), options.seconds)
    known = PEERS["cpu" if options.device == "cpu" else "gpu"]
    peers = [peer for peer, package in known.items() if importlib.util.find_spec(package)]
    print("not installed:", ", ".join(peer for peer in known if peer not in peers) or "none")
    peers = [peer for peer in peers if options.peers is None or peer in options.peers.split(",")]
    times, wrong = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for peer in ["hal", *peers]:
            command = [sys.executable, __file__, *sys.argv[1:], "--worker", peer, folder]
            subprocess.run(command, env=os.environ | {"HAL_DEVICE": options.device}, check=True)
            times[peer] = json.loads(Path(folder, f"{peer}.json").read_text())
            shared = [name for name in times[peer] if name in times["hal"]]
            wrong += [f"{name} ({peer})" for name in shared if not agree(Path(folder), peer, name)]
    show(times)
    if wrong:
        sys.exit(f"results differ: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
