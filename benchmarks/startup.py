"""Time what happens once: imports and first calls, each in a fresh process. Also time a tree sum on `ref`."""

from __future__ import annotations

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CLOCK = """
import time
started = last = time.perf_counter()
def lap(name):
    global last
    print(name, time.perf_counter() - last, sep="=")
    last = time.perf_counter()
import numpy as np
lap("import numpy")
"""

HAL = """
import hal_core as hal
lap("import")
y = hal.array(np.ones(256, np.float32))
lap("first array")
@hal.kernel
def first(y, a, x):
    i = hal.global_id()
    y[i] += a * x[i]
first(y, 2.0, y, ndrange=256)
assert y.numpy()[0] == 3
lap("first kernel")
print("start to first result", last - started, sep="=")
@hal.kernel
def second(y, a, x):
    i = hal.global_id()
    y[i] -= a * x[i]
second(y, 2.0, y, ndrange=256)
assert y.numpy()[0] == -3
lap("next kernel")
"""

NUMBA = """
from numba import njit, prange
lap("import")
y = np.ones(256, np.float32)
@njit(parallel=True)
def first(y, a, x):
    for i in prange(len(y)):
        y[i] += a * x[i]
first(y, 2.0, y)
lap("first kernel")
print("start to first result", last - started, sep="=")
@njit(parallel=True)
def second(y, a, x):
    for i in prange(len(y)):
        y[i] -= a * x[i]
second(y, 2.0, y)
lap("next kernel")
"""

CUPY = """
import cupy
lap("import")
y = cupy.asarray(np.ones(256, np.float32))
lap("first array")
cupy.ElementwiseKernel("T a, T x", "T y", "y += a * x", "first")(2.0, y, y)
assert y.get()[0] == 3
lap("first kernel")
print("start to first result", last - started, sep="=")
cupy.ElementwiseKernel("T a, T x", "T y", "y -= a * x", "second")(2.0, y, y)
assert y.get()[0] == -3
lap("next kernel")
"""

REF = """
import hal_core as hal
from with_hal import tree_sum
for races in (False, True):
    with hal.testing.simulate(races=races):
        out, x = hal.empty(32, np.float32, device="ref"), hal.ones(8192, np.float32, device="ref")
        for timed in (False, True):
            last = time.perf_counter()
            tree_sum(out, x, ndrange=8192)
            assert out.numpy()[0] == 256
        print(f"ref, races={races}, 1,000 items", (time.perf_counter() - last) / 8.192, sep="=")
"""


def measure(script: str, device: str, warm: bool, repeats: int) -> dict[str, float]:
    """The median of each lap. A warm run finds the caches as the run before it left them."""
    laps: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(CLOCK + script)
        for run in range(repeats + warm):
            cache = str(Path(folder, "cache" if warm else f"cache{run}"))
            search = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
            env = os.environ | {
                "HAL_DEVICE": device,
                "HAL_CACHE_DIR": cache,
                "CUPY_CACHE_DIR": cache,
                "PYTHONPATH": search,
            }
            output = subprocess.run(
                [sys.executable, path], env=env, check=True, stdout=subprocess.PIPE, text=True
            ).stdout
            for line in output.splitlines() if run >= warm else ():
                name, _, value = line.rpartition("=")
                laps.setdefault(name, []).append(float(value))
    return {name: statistics.median(values) for name, values in laps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    runs = {"hal cold": (HAL, False), "hal warm": (HAL, True)}
    if options.device == "cpu" and importlib.util.find_spec("numba"):
        runs |= {"numba": (NUMBA, False)}
    if options.device != "cpu" and importlib.util.find_spec("cupy"):
        runs |= {"cupy cold": (CUPY, False), "cupy warm": (CUPY, True)}
    times = {name: measure(script, options.device, warm, options.repeats) for name, (script, warm) in runs.items()}
    print(f"{'milliseconds':32}", *(f"{name:>10}" for name in times))
    for lap in times["hal cold"]:
        print(f"{lap:32}", *(f"{laps[lap] * 1e3:10.1f}" if lap in laps else " " * 10 for laps in times.values()))
    for lap, seconds in measure(REF, "cpu", False, 1).items() if options.device == "cpu" else ():
        if lap.startswith("ref"):
            print(f"{lap:32} {seconds * 1e3:10.1f}")


if __name__ == "__main__":
    main()
