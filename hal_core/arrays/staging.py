"""Transfers between host arrays of any layout and dense device memory, through pinned chunks.

A transfer is cut into runs of at most one chunk. Several threads each take a run, gather or scatter it on the host
and have the device copy it, so that one's wait for the device overlaps the others' work. The thread that fills a chunk
also waits for it, since a device reads the cache of a sleeping core several times slower. Casts and strides are dealt
with on the way, and need no temporary.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from hal_core import dtypes, host_memory
from hal_core.dtypes import DType, HostArray
from hal_core.plugin.providers import Handle
from hal_core.runtime import chunks
from hal_core.runtime.device import Device
from hal_core.system import threads

Part: TypeAlias = tuple[int, HostArray, DType]
"""An offset in a run, the host's array, and the dtype that it has on the device."""

Run: TypeAlias = tuple[Handle, int, int, list[Part]]
"""An allocation, an offset and a size in it, and what lies there. Bytes between the parts are copied too."""

WORTHWHILE = host_memory.SHARE
"""An array with fewer bytes goes straight to the driver."""

_BYTE = np.dtype(np.uint8)
_HOLD_GIL_BELOW = 32 << 10
"""A smaller copy is quicker than releasing the GIL and getting it back."""


def _threads(device: Device, total: int) -> int:
    """How many threads to use. A GPU gets at least two, which overlap a copy with a wait even on one core."""
    cores = device.info.compute_units if device._host else max(2, len(os.sched_getaffinity(0)))
    return host_memory.thread_count(total, cores)


def run_size(device: Device, total: int) -> int:
    """How long to make the runs of a transfer, so that each thread has one."""
    return min(chunks.SIZE, max(1 << 20, -(-total // _threads(device, total))))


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
    return host.ravel().view(_BYTE)


def _host_bytes(run: Run) -> HostArray | None:
    """The host's own bytes, if they are the whole run."""
    _, host, dtype = run[3][0]
    return as_bytes(host) if len(run[3]) == 1 and host.dtype == dtype and host.flags.c_contiguous else None


def _copy(parts: list[Part], chunk: HostArray, up: bool) -> None:
    """Copy the parts into a chunk, or out of it."""
    start = host_memory.pointer(chunk)
    for position, host, dtype in parts:
        if host.nbytes < _HOLD_GIL_BELOW and host.dtype == dtype and host.flags.c_contiguous:
            there = start + position
            host_memory.move(there, host, host.nbytes) if up else host_memory.move(host, there, host.nbytes)
        else:
            place = np.ndarray(host.shape, dtype, chunk, position)
            dtypes.assign(place, host) if up else dtypes.assign(host, place)


def _transfer(device: Device, runs: list[Run], stream: Handle, up: bool) -> None:
    memory, pinned = device._memory, device._pool.staging

    def one(run: Run) -> None:
        handle, offset, size, parts = run
        with pinned.borrowed() as chunk:
            whole = _host_bytes(run) if chunk is None else None
            data = chunk[:size] if chunk is not None else np.empty(size, np.uint8) if whole is None else whole
            if not up:
                memory.download(data, handle, offset, stream)
            if whole is None:
                _copy(parts, data, up)
            if up:
                memory.upload(handle, offset, data, stream)

    if len(runs) > 1 and device.streams:  # One waits, not all. And a runtime may have a stream that is per thread.
        device.streams.synchronize(stream)
    # Runs of many parts go first: they take longest, and the caller starts while the others still wake up.
    threads.run(one, sorted(runs, key=lambda run: -len(run[3])), _threads(device, sum(run[2] for run in runs)))


def upload(device: Device, runs: list[Run], stream: Handle) -> None:
    """Copy the runs to the device, in order on `stream`."""
    _transfer(device, runs, stream, up=True)


def download(device: Device, runs: list[Run], stream: Handle) -> None:
    """Fill the host's arrays from the device, in order on `stream`."""
    _transfer(device, runs, stream, up=False)
