"""Moves many arrays at once between the host and one device, the small ones as few copies.

Small arrays that go up together become parts of one block, a slab, which returns to the pool with the last of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from hal_core.arrays import copying, staging, storage
from hal_core.arrays.array import Array
from hal_core.arrays.staging import Part, Run
from hal_core.dtypes import DType, HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.runtime import recording
from hal_core.runtime.device import Device
from hal_core.runtime.pool import GRAIN, Buffer, block_size

SMALL = 1 << 20
"""The most bytes of an array that shares a slab. A slab is one run, so a survivor keeps at most a chunk's size."""

_GAP = 32 << 10
"""To fetch this many bytes that nobody wants is quicker than to ask for another copy."""


@contextlib.contextmanager
def freed_on_error(arrays: list[Array]) -> Iterator[list[Array]]:
    """The arrays go back at once if the block fails, though the error's traceback still refers to them."""
    try:
        yield arrays
    except BaseException:
        for array in arrays:
            array.free()
        raise


def _slabs(sizes: Sequence[int], most: int) -> Iterator[tuple[int, list[int], list[int]]]:
    """The length of each slab, and the indices and offsets of the arrays in it."""
    end = 0
    keys: list[int] = []
    offsets: list[int] = []
    for index, size in enumerate(sizes):
        if 0 < size <= SMALL:
            start = (end + GRAIN - 1) & -GRAIN
            if start + size > most:
                yield end, keys, offsets
                start, keys, offsets = 0, [], []
            keys.append(index)
            offsets.append(start)
            end = start + size
    if keys:
        yield end, keys, offsets


def _carve(device: Device, length: int, parts: list[Part]) -> list[Array]:
    """A dense array for each part, in a new slab. Each has a buffer, and so a life and an order, of its own."""
    queue = device._queue()
    whole = device._pool.take(block_size(length), "device", queue)
    slab, strides = (device, whole.handle, whole.size, whole.kind, queue, None, whole.lend()), storage.dense_block
    return [
        Array(Buffer(*slab), dtype, shape := host.shape, strides(shape, dtype.itemsize)[0], at)
        for at, host, dtype in parts
    ]


def upload(hosts: Sequence[HostArray], dtypes: Sequence[DType], device: Device) -> list[Array]:
    """A new dense array for each host array, with the dtype given for it."""
    recording.refuse("a transfer from the host")
    sizes = [host.size * dtype.itemsize for host, dtype in zip(hosts, dtypes, strict=True)]
    order: list[int] = []
    runs: list[Run] = []
    most = staging.run_size(device, sum(sizes))
    with freed_on_error([]) as made:
        for length, keys, offsets in _slabs(sizes, most):
            parts = list(zip(offsets, map(hosts.__getitem__, keys), map(dtypes.__getitem__, keys), strict=True))
            made += _carve(device, length, parts)
            runs.append((made[-1].handle, 0, length, parts))
            order += keys
        for k in [k for k, size in enumerate(sizes) if not 0 < size <= SMALL]:
            made.append(storage.allocate(hosts[k].shape, dtypes[k], device))
            runs += staging.cut(made[-1].handle, 0, hosts[k], dtypes[k], most) if sizes[k] else []
            order.append(k)
        if runs:
            staging.upload(device, runs, device._queue().handle)  # No other thread knows of the arrays yet.
    return list(map(made.__getitem__, sorted(range(len(order)), key=order.__getitem__)))


def _neighbours(pairs: list[tuple[HostArray, Array]], most: int) -> Iterator[Run]:
    """The runs that cover small dense arrays of one allocation."""
    handle, start, end = pairs[0][1].handle, 0, 0
    parts: list[Part] = []
    for host, array in sorted(pairs, key=lambda pair: pair[1]._offset):
        offset, stop = array._offset, array._offset + host.size * array._dtype.itemsize
        if parts and (offset > end + _GAP or stop > start + most):
            yield handle, start, end - start, parts
            parts = []
        start, end = (start, max(end, stop)) if parts else (offset, stop)
        parts.append((offset - start, host, array._dtype))
    yield handle, start, end - start, parts


def _gathered(device: Device, pairs: list[tuple[HostArray, Array]]) -> None:
    """Fetch small arrays from all over the device, by way of a slab."""
    for length, keys, offsets in _slabs([array.nbytes for _, array in pairs], SMALL):
        chosen = [pairs[k] for k in keys]
        parts = [(at, host, array._dtype) for at, (host, array) in zip(offsets, chosen, strict=True)]
        try:
            copies = _carve(device, length, parts)
        except OutOfMemoryError:  # A full device is just when people move things off it.
            for host, array in chosen:
                copying.download(host, array)
            continue
        with freed_on_error(copies):
            for (_, array), copy in zip(chosen, copies, strict=True):
                copying.within(copy, array)
            staging.download(device, [(copies[0].handle, 0, length, parts)], device._queue().handle)


def download(pairs: Sequence[tuple[HostArray, Array]], device: Device) -> None:
    """Fill each host array from the array of that shape on `device`. No two host arrays may overlap."""
    recording.refuse("a transfer to the host")
    allocations: dict[int, list[tuple[HostArray, Array]]] = {}
    scattered: list[tuple[HostArray, Array]] = []
    runs: list[Run] = []
    most = staging.run_size(device, sum(host.nbytes for host, _ in pairs))
    for host, array in pairs:
        buffer, size = array._live(), host.size * array._dtype.itemsize
        if not size:
            continue
        if size > SMALL and not array.contiguous:
            copying.download(host, array)
        elif size > SMALL:
            runs += staging.cut(buffer.handle, array._offset, host, array._dtype, most)
        elif array.contiguous:
            allocations.setdefault(id(buffer if buffer.foreign else buffer.handle), []).append((host, array))
        else:
            scattered.append((host, array))
    for neighbours in allocations.values():
        if len(neighbours) == 1 and len(allocations) > 2 and neighbours[0][0].nbytes <= _GAP:
            scattered += neighbours
        else:
            runs += _neighbours(neighbours, most)
    _gathered(device, scattered)
    queue = device._queue()
    if runs:
        queue.run([array._buffer for _, array in pairs], staging.download, device, runs, derived=())
    queue.report()
