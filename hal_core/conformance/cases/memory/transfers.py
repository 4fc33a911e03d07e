"""Transfers that are large enough to be staged, and host arrays as people really have them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, identical
from hal_core.conformance.samples import noise, ramp
from hal_core.conformance.workloads import add_late, in_threads
from hal_core.dtypes import HostArray


def _awkward(clean: HostArray, folder: str) -> Iterator[tuple[str, HostArray]]:
    """Writable arrays with the values of a matrix."""
    rows, columns = clean.shape
    unaligned = np.zeros(clean.nbytes + 1, np.uint8)[1:].view(clean.dtype).reshape(clean.shape)
    for name, host in {
        "Fortran order": np.empty_like(clean, order="F"),
        "reversed and strided": np.empty((rows, 2 * columns), clean.dtype)[::-1, ::-2],
        "unaligned": unaligned,
        "the other byte order": np.empty(clean.shape, clean.dtype.newbyteorder()),
        "a field of records": np.empty(clean.shape, [("flag", "u1"), ("value", clean.dtype)])["value"],
        "memory-mapped": np.memmap(Path(folder, "array"), clean.dtype, "w+", 3, clean.shape),
    }.items():
        host[...] = clean
        yield name, host


@case()
def any_host_layout_goes_both_ways(device: hal.Device) -> None:
    for shape in ((3, 5), (419, 1021)):
        clean = ramp(*shape)
        with tempfile.TemporaryDirectory() as folder:
            for name, host in _awkward(clean, folder):
                host.flags.writeable = False
                moved = hal.array(host)
                identical(moved, clean, name)
                identical(hal.to([host, np.ones(1, np.int8)], device)[0], clean, f"{name}, in a tree")
                host.flags.writeable = True
                host[...] = 0
                hal.copy(host, moved)
                equal(host, clean, f"into {name}")


@case()
def a_broadcast_array_is_written_out(device: hal.Device) -> None:
    for shape in ((2, 7), (3, 200_003)):
        wide = np.broadcast_to(ramp(shape[1]), shape)
        moved = hal.to(wide, device)
        moved[0] = 0
        equal(moved, wide * (np.arange(shape[0]) > 0)[:, None])


@case()
def many_chunks_land_in_their_places(device: hal.Device) -> None:
    data = noise((9 << 20) + 77)
    x = hal.zeros(len(data) + 8, np.uint8)
    hal.copy(x[5:-3], data)
    expected = np.concatenate([np.zeros(5, np.uint8), data, np.zeros(3, np.uint8)])
    data.fill(0)
    identical(x, expected)
    identical(x[1:-1], expected[1:-1])


@case()
def a_large_transfer_casts_on_the_way(device: hal.Device) -> None:
    data = ramp(700_001, dtype=np.float64)
    x, back = hal.array(data, np.float32), np.zeros(len(data), np.int64)
    hal.copy(back, x)
    equal(back, data)


@case(rounds=2)
def a_large_transfer_keeps_its_place_in_the_stream(device: hal.Device) -> None:
    x = hal.zeros(600_000, np.int32)
    with hal.Stream(device):
        add_late(x[-4:], 5)
    equal(x.numpy()[-5:], [0, 5, 5, 5, 5], "a download after a kernel")
    with hal.Stream(device):
        add_late(x[-4:], 5)
    hal.copy(x, ramp(600_000))
    identical(x, ramp(600_000), "an upload after a kernel")


@case()
def threads_transfer_at_once(device: hal.Device) -> None:
    def travel(seed: int) -> Any:
        data = noise(1_500_001, seed=seed)
        for _ in range(2):
            identical(hal.array(data, device=device), data)

    in_threads(*(lambda seed=seed: travel(seed) for seed in range(4)))
