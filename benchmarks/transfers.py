"""Time moves between NumPy and a GPU beside PyTorch and CuPy, each in a process of its own.

Uploads go through 512 MiB of distinct arrays, so that none is in the CPU's cache. Downloads make fresh arrays,
which are kept until as much has come back. The smallest problems stop short of that.
A ratio above 1 means that hal-core is faster.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Shapes = list[tuple[int, ...]]
Peer = tuple[Callable[[Any], Any], Callable[[Any], Any], Callable[[], None]]
"""The upload and the download of a list of arrays, and a wait."""


def normalised(outputs: int, inputs: int, width: int = 1) -> Shapes:
    """A convolution and its batch normalisation."""
    return [(outputs, inputs, width, width), *[(outputs,)] * 4, ()]


def resnet50() -> Shapes:
    shapes, inputs = normalised(64, 3, 7), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        shapes += normalised(4 * width, inputs)
        for _ in range(blocks):
            shapes += normalised(width, inputs) + normalised(width, width, 3) + normalised(4 * width, width)
            inputs = 4 * width
    return [*shapes, (1000, inputs), (1000,)]


def mobilenet_v3_small() -> Shapes:
    shapes, inputs = normalised(16, 3, 3), 16
    blocks = [(3, 16, 16, 8), (3, 72, 24, 0), (3, 88, 24, 0), (5, 96, 40, 24), *[(5, 240, 40, 64)] * 2]
    blocks += [(5, 120, 48, 32), (5, 144, 48, 40), (5, 288, 96, 72), *[(5, 576, 96, 144)] * 2]
    for width, wide, outputs, squeezed in blocks:
        shapes += normalised(wide, inputs) * (wide != inputs) + normalised(wide, 1, width) + normalised(outputs, wide)
        shapes += [(squeezed, wide, 1, 1), (squeezed,), (wide, squeezed, 1, 1), (wide,)] * bool(squeezed)
        inputs = outputs
    return [*shapes, *normalised(576, inputs), (1024, 576), (1024,), (1000, 1024), (1000,)]


PROBLEMS: dict[str, Shapes] = {
    "4 KiB": [(1 << 10,)],
    "1 MiB": [(1 << 18,)],
    "13 MiB": [(1777, 1931)],
    "256 MiB": [(1 << 26,)],
    "244 arrays, 9 MiB": mobilenet_v3_small(),
    "320 arrays, 97 MiB": resnet50(),
    "10,000 arrays of 64 B": [(16,)] * 10_000,
}
ALONE: dict[str, Shapes] = {"100,000 arrays of 64 B": [(16,)] * 100_000}
"""Only for hal-core's own growth: the peers take seconds."""


def with_hal(spec: str) -> Peer:
    import hal_core as hal

    device = hal.device(spec)
    return (
        lambda hosts: hal.to(hosts, device) if len(hosts) > 1 else [hal.array(hosts[0], device=device)],
        lambda arrays: hal.to_numpy(arrays) if len(arrays) > 1 else [arrays[0].numpy()],
        device.synchronize,
    )


def with_torch(spec: str) -> Peer:
    import torch

    return (
        lambda hosts: [torch.from_numpy(host).to("cuda", non_blocking=True) for host in hosts],
        lambda tensors: [tensor.cpu().numpy() for tensor in tensors],
        torch.cuda.synchronize,
    )


def with_cupy(spec: str) -> Peer:
    import cupy

    return (
        lambda hosts: [cupy.asarray(host) for host in hosts],
        lambda arrays: [array.get() for array in arrays],
        cupy.cuda.Device().synchronize,
    )


PEERS = {"hal_core": with_hal, "torch": with_torch, "cupy": with_cupy}


def measure(peer: Peer, shapes: Shapes) -> tuple[float, float]:
    """The median seconds of an upload and of a download."""
    upload, download, wait = peer
    random = np.random.default_rng(0)
    model = [np.asarray(random.random(shape, np.float32)) for shape in shapes]
    count = max(2, min((512 << 20) // sum(host.nbytes for host in model), 30_000 // len(model), 1024))
    sets = [[host.copy() for host in model] for _ in range(count)]
    ups, downs, passes = [], [], -(-6 // count)
    for _ in range(1 + passes):
        for hosts in sets:
            arrays = None
            start = time.perf_counter()
            arrays = upload(hosts)
            wait()
            ups.append(time.perf_counter() - start)
    for _ in range(passes):
        kept = []
        for _ in sets:
            start = time.perf_counter()
            kept.append(download(arrays))
            downs.append(time.perf_counter() - start)
    if not all(map(np.array_equal, kept[-1], model)):
        sys.exit("the arrays came back changed")
    return statistics.median(ups[count:]), statistics.median(downs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        peer = PEERS[options.worker](options.device)
        problems = PROBLEMS | ALONE if options.worker == "hal_core" else PROBLEMS
        return print(json.dumps({name: measure(peer, shapes) for name, shapes in problems.items()}))
    command = [sys.executable, __file__, "--device", options.device, "--worker"]
    times = {p: json.loads(subprocess.check_output([*command, p])) for p in PEERS if importlib.util.find_spec(p)}
    print(f"{'milliseconds':36}", *(f"{peer:>10}" for peer in times), f"{'vs best':>9}")
    for way, direction in enumerate(("from NumPy", "to NumPy")):
        for name in PROBLEMS | ALONE:
            ours, *others = row = [found[name][way] for found in times.values() if name in found]
            ratio = f"{min(others) / ours:8.2f}x" if others else ""
            print(f"{f'{name} {direction}':36}", *(f"{seconds * 1e3:10.3f}" for seconds in row), ratio)


if __name__ == "__main__":
    main()
