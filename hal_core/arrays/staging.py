"""Transfers between host arrays of any layout and dense device memory, through pinned chunks.

A transfer is cut into runs of at most one chunk. Several threads gather or scatter runs on the host while the
caller has the device copy others. Casts and strides are dealt with on the way, and need no temporary.
"""

from __future__ import annotations

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from hal_core import dtypes
from hal_core.arrays import storage
from hal_core.dtypes import DType, HostArray
from hal_core.plugin.providers import Handle
from hal_core.runtime import chunks, crew
from hal_core.runtime.device import Device

Part: TypeAlias = tuple[int, HostArray, DType]
"""An offset in a run, the host's array, and the dtype that it has on the device."""

Run: TypeAlias = tuple[Handle, int, int, list[Part]]
"""An allocation, an offset and a size in it, and what lies there. Bytes between the parts are copied too."""

WORTHWHILE = 1 << 20
"""A dense array with fewer bytes goes straight to the driver."""

_SHORTEST = 512 << 10


def run_size(total: int) -> int:
    """How long to make the runs of a transfer, so that each thread has one."""
    return max(_SHORTEST, min(chunks.SIZE, total // crew.MOST))


def _blocks(host: HostArray, most: int) -> Iterator[HostArray]:
    """Consecutive pieces, in C order, of at most `most` elements."""
    if host.size <= most:
        yield host
    elif rows := most // (host.size // len(host)):
        step = -(-len(host) // -(-len(host) // rows))
        yield from (host[start : start + step] for start in range(0, len(host), step))
    else:
        for row in host:
            yield from _blocks(row, most)


def cut(handle: Handle, offset: int, host: HostArray, dtype: DType, most: int) -> list[Run]:
    """The runs, of at most `most` bytes, of one array that is dense on the device."""
    runs: list[Run] = []
    for block in _blocks(host.reshape(-1) if host.flags.c_contiguous else host, most // dtype.itemsize):
        runs.append((handle, offset, block.size * dtype.itemsize, [(0, block, dtype)]))
        offset += runs[-1][2]
    return runs


def as_bytes(host: HostArray) -> HostArray:
    return host.reshape(-1).view(np.uint8)


def _clean(run: Run) -> HostArray | None:
    """The host's own bytes, if they are the whole run."""
    _, host, dtype = run[3][0]
    return as_bytes(host) if len(run[3]) == 1 and host.dtype == dtype and host.flags.c_contiguous else None


def _copies(parts: list[Part], chunk: HostArray, to_chunk: bool) -> Callable[[], None]:
    """A function that copies the parts into a chunk or out of it.

    All that can be is worked out here. A thread that finds the GIL taken sleeps for longer than a small copy takes.
    """
    base = storage.address(chunk)
    there, here, sizes, awkward = [], [], [], []
    for position, host, dtype in parts:
        if host.dtype == dtype and host.flags.c_contiguous:
            there.append(base + position)
            here.append(storage.address(host))
            sizes.append(host.nbytes)
        else:
            place = np.ndarray(host.shape, dtype, chunk, position)
            awkward.append((place, host) if to_chunk else (host, place))

    def copy() -> None:
        deque(map(ctypes.memmove, *((there, here) if to_chunk else (here, there)), sizes), 0)
        for dst, src in awkward:
            dtypes.assign(dst, src)

    return copy


def _transfer(device: Device, runs: list[Run], stream: Handle, up: bool) -> None:
    memory = device._memory

    def cross(run: Run, data: HostArray) -> None:
        if up:
            memory.upload(run[0], run[1], data[: run[2]], stream)
        else:
            memory.download(data[: run[2]], run[0], run[1], stream)

    def finish_one() -> None:
        run, chunk = shift.finish()
        if chunk is not None:
            if up:
                cross(run, chunk)
            supply.give(chunk)

    # The CPU keeps to its own setting. For a device, two threads overlap a copy with a wait even on one core.
    threads = device.info.compute_units if device._host else max(2, len(os.sched_getaffinity(0)))
    with chunks.Supply(device._pool.staging) as supply, crew.Shift(min(threads, len(runs))) as shift:
        for run in runs:
            while len(shift.open) >= min(shift.threads + 4, chunks.MOST):
                finish_one()
            chunk = supply.pinned()
            if chunk is None and (whole := _clean(run)) is not None:
                shift.start((run, None), cross, run, whole)
                continue
            chunk = np.empty(run[2], np.uint8) if chunk is None else chunk
            if not up:
                cross(run, chunk)
            shift.start((run, chunk), _copies(run[3], chunk, up))
        while shift.open:
            finish_one()


def upload(device: Device, runs: list[Run], stream: Handle) -> None:
    """Copy the runs to the device, in order on `stream`."""
    _transfer(device, runs, stream, up=True)


def download(device: Device, runs: list[Run], stream: Handle) -> None:
    """Fill the host's arrays from the device, in order on `stream`."""
    _transfer(device, runs, stream, up=False)
