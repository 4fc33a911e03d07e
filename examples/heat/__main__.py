"""Let heat spread over a square plate with cold edges, and draw it. It needs Pillow, and mpi4py for several ranks.

    python examples/heat --devices rocm:0,rocm:1,cpu
    mpiexec -n 4 python examples/heat --devices gpu

The plate is cut into strips of rows, one for each device of each rank. Each strip has a spare row above and below, its
halo, which gets the neighbour's edge before each step. Any way of cutting gives the same bits.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import hal_core as hal

Plate = NDArray[np.float32]

RATE = 0.2
"""Diffusivity times the time step, over the square of the grid's spacing. The scheme is stable up to 0.25."""

COLOURS = np.array([(8, 8, 40), (90, 20, 120), (210, 60, 70), (250, 160, 30), (255, 255, 220)])


@hal.kernel(math="exact")
def diffuse(new: Any, old: hal.Const) -> None:
    i, j = hal.global_id(0) + 1, hal.global_id(1) + 1
    new[i, j] = old[i, j] + RATE * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - 4 * old[i, j])


def initial(rows: range, size: int) -> Plate:
    """Some rows of the plate at the start: a hot ring, and a warm bar across it."""
    y, x = (np.array(rows)[:, None] + 0.5) / size, (np.arange(size) + 0.5) / size
    ring = abs(np.hypot(x - 0.45, y - 0.5) - 0.28) < 0.06
    bar = (abs(x + y - 1.1) < 0.05) & (abs(x - y) < 0.8)
    return np.where(ring, 1, 0.6 * bar).astype(np.float32)


class Strip:
    """Some rows on a device, inside a border. The border stays 0 wherever it is the plate's edge."""

    def __init__(self, rows: range, size: int, device: hal.Device) -> None:
        self.now = hal.array(np.pad(initial(rows, size), 1), device=device)
        self.next = self.now.copy()

    @property
    def inside(self) -> hal.Array:
        return self.now[1:-1, 1:-1]

    def step(self) -> None:
        diffuse(self.next, self.now, ndrange=self.inside.shape)
        self.now, self.next = self.next, self.now


def exchange_within(strips: list[Strip]) -> None:
    for upper, lower in itertools.pairwise(strips):
        hal.copy(lower.now[0], upper.now[-2])
        hal.copy(upper.now[-1], lower.now[1])


def exchange_between_ranks(strips: list[Strip], comm: hal.Communicator) -> None:
    top, bottom = strips[0].now, strips[-1].now
    sides = [(comm.rank - 1, top[1], top[0]), (comm.rank + 1, bottom[-2], bottom[-1])]
    sides = [side for side in sides if 0 <= side[0] < comm.size]
    for neighbour, edge, _ in sides:
        comm.send(edge, neighbour)
    for neighbour, _, halo in sides:
        comm.recv(halo, neighbour)


def simulate(size: int, steps: int, devices: list[hal.Device], comm: hal.Communicator | None) -> Plate | None:
    """The plate after some steps, on rank 0."""
    rank, ranks = (comm.rank, comm.size) if comm else (0, 1)
    count = len(devices) * ranks
    if size < count or steps < 0:
        raise ValueError(f"--size must be at least {count}, the number of strips, and --steps at least 0")
    cuts = [range(size * k // count, size * (k + 1) // count) for k in range(count)]
    by_rank = [cuts[k : k + len(devices)] for k in range(0, count, len(devices))]
    strips = [Strip(rows, size, device) for rows, device in zip(by_rank[rank], devices, strict=True)]
    for _ in range(steps):
        exchange_within(strips)
        if comm:
            exchange_between_ranks(strips, comm)
        for strip in strips:
            strip.step()
    if not comm:
        return np.concatenate([strip.inside.numpy() for strip in strips])
    comm.send([strip.inside for strip in strips], 0)
    if rank:
        return None
    plate = np.empty((size, size), np.float32)
    for source, parts in enumerate(by_rank):
        comm.recv([plate[rows.start : rows.stop] for rows in parts], source)
    return plate


def draw(plate: Plate, path: Path) -> None:
    levels = np.linspace(0, max(plate.max(), 1e-30), len(COLOURS))
    channels = [np.interp(plate, levels, channel) for channel in COLOURS.T]
    Image.fromarray(np.stack(channels, -1).round().astype(np.uint8)).save(path)


def check_outputs(picture: Path, field: Path | None) -> None:
    """A mistake in these would otherwise come to light only when the work is done."""
    if Image.registered_extensions().get(picture.suffix.lower()) not in Image.SAVE:
        raise ValueError(f"--picture must end in a format such as .png, not {picture}")
    for path in filter(None, (picture, field)):
        if path.is_dir() or not os.access(f"{path.parent}/", os.W_OK):
            raise ValueError(f"{path} must be a file in a folder that can be written")


def for_this_rank(spec: str | None) -> hal.Device:
    """A device that is named with its number is itself. Otherwise the ranks share out those of its backend."""
    device = hal.device(spec)
    return device if ":" in (spec or "") else hal.device_for_rank(backend=device.backend)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--devices", help="those of each rank, such as gpu or cuda:0,cuda:1 (default: the best one)")
    parser.add_argument("--size", type=int, default=512, help="cells along a side (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=1000, help="(default: %(default)s)")
    parser.add_argument("--picture", type=Path, default="heat.png", help="(default: %(default)s)")
    parser.add_argument("--field", type=Path, help="also save the temperatures to this .npy file")
    options = parser.parse_args()
    try:
        comm = hal.Communicator.if_parallel()
        if not comm or comm.rank == 0:
            check_outputs(options.picture, options.field)
        devices = [for_this_rank(spec) for spec in (options.devices.split(",") if options.devices else [None])]
        started = time.perf_counter()
        plate = simulate(options.size, options.steps, devices, comm)
        if plate is not None:
            seconds, places = time.perf_counter() - started, ", ".join(map(str, devices))
            if options.field:
                np.save(options.field, plate)
            draw(plate, options.picture)
            print(f"{options.steps} steps on {places}, {comm.size if comm else 1} rank(s), in {seconds:.2f} s")
            print(f"hottest {plate.max():.6f}, mean {plate.mean(dtype=float):.6f}, drawn in {options.picture}")
    except (OSError, ValueError, MemoryError, hal.HalError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
