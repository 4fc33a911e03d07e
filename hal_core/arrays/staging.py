"""Transfers between host arrays of any layout and dense device memory, through pinned chunks.

A transfer is cut into runs of at most one chunk. Several threads each take a run, gather or scatter it on the host
and have the device copy it, so that one thread's wait for the device overlaps the others' work. Casts and strides
are dealt with on the way, and need no temporary.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from hal_core import dtypes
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

_SHORTEST = 1 << 20
_HOLD_THE_GIL = 64 << 10
"""To copy less takes less time than to hand the GIL to another thread and get it back."""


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


def upload(device: Device, runs: list[Run], stream: Handle) -> None:
    """Copy the runs to the device, in order on `stream`."""
    memory, staging = device._memory, device._pool.staging

    def send(run: Run) -> None:
        handle, offset, size, parts = run
        with staging.borrowed() as chunk:
            if chunk is None and (whole := _clean(run)) is not None:
                return memory.upload(handle, offset, whole, stream)
            chunk = np.empty(size, np.uint8) if chunk is None else chunk
            for position, host, dtype in parts:
                place = np.ndarray(host.shape, dtype, chunk, position)
                if host.dtype is dtype:
                    place[...] = host
                else:
                    dtypes.assign(place, host)
            memory.upload(handle, offset, chunk[:size], stream)

    crew.run(send, runs)


def download(device: Device, runs: list[Run], stream: Handle) -> None:
    """Fill the host's arrays from the device, in order on `stream`."""
    memory, staging = device._memory, device._pool.staging

    def fetch(run: Run) -> None:
        handle, offset, size, parts = run
        with staging.borrowed() as chunk:
            if chunk is None and (whole := _clean(run)) is not None:
                return memory.download(whole, handle, offset, stream)
            chunk = np.empty(size, np.uint8) if chunk is None else chunk
            memory.download(chunk[:size], handle, offset, stream)
            for position, host, dtype in parts:
                place = np.ndarray(host.shape, dtype, chunk, position)
                if host.dtype is dtype:
                    host[...] = place
                else:
                    dtypes.assign(host, place)

    crew.run(fetch, runs)
