"""Moves many arrays at once between the host and one device, the small ones as few copies.

Small arrays that go up together become parts of one block, a slab, which returns to the pool with the last of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from hal_core.arrays import copying, staging, storage
from hal_core.arrays.array import Array
from hal_core.arrays.layout import Shape
from hal_core.arrays.staging import Part, Run
from hal_core.dtypes import DType, HostArray
from hal_core.errors import OutOfMemoryError
from hal_core.runtime import recording
from hal_core.runtime.device import Device
from hal_core.runtime.pool import GRAIN, Buffer, block_size

SMALL = 256 << 10
"""The most bytes of an array that shares a slab."""

SLAB = 1 << 20
"""The most bytes of a slab, and so the most that one small array keeps from the pool."""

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


def _slabs(sizes: Sequence[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """The length of each slab, and the index and offset of each array in it."""
    end = 0
    places: list[tuple[int, int]] = []
    for index, size in enumerate(sizes):
        if 0 < size <= SMALL:
            start = -(-end // GRAIN) * GRAIN
            if start + size > SLAB:
                yield end, places
                start, places = 0, []
            places.append((index, start))
            end = start + size
    if places:
        yield end, places


def _carve(device: Device, length: int, parts: Sequence[tuple[int, Shape, DType]]) -> list[Array]:
    """Dense arrays at given offsets in a new slab. Each has a buffer, and so a life and an order, of its own."""
    queue = device._queue()
    whole = device._pool.take(block_size(length), "device", queue)
    handle, size, holding, strides = whole.handle, whole.size, whole.lend(), storage.dense_block
    return [
        Array(
            Buffer(device, handle, size, "device", queue, None, holding),
            dtype,
            shape,
            strides(shape, dtype.itemsize)[0],
            at,
        )
        for at, shape, dtype in parts
    ]


def upload(hosts: Sequence[HostArray], dtypes: Sequence[DType], device: Device) -> list[Array]:
    """A new dense array for each host array, with the dtype given for it."""
    recording.refuse("a transfer from the host")
    sizes = [host.size * dtype.itemsize for host, dtype in zip(hosts, dtypes, strict=True)]
    packed: dict[int, Array] = {}
    runs: list[Run] = []
    most = staging.run_size(sum(sizes))
    with freed_on_error([]) as made:
        for length, places in _slabs(sizes):
            made += _carve(device, length, [(at, hosts[k].shape, dtypes[k]) for k, at in places])
            packed.update(zip([k for k, _ in places], made[-len(places) :], strict=True))
            runs.append((made[-1].handle, 0, length, [(at, hosts[k], dtypes[k]) for k, at in places]))
        for k, host in enumerate(hosts):
            if k not in packed:
                made.append(storage.allocate(host.shape, dtypes[k], device))
                packed[k] = made[-1]
                if sizes[k]:
                    runs += staging.cut(made[-1].handle, 0, host, dtypes[k], most)
        if runs:
            staging.upload(device, runs, device._queue().handle)  # No other thread knows of the arrays yet.
    return [packed[k] for k in range(len(hosts))]


def _neighbours(pairs: list[tuple[HostArray, Array]]) -> Iterator[Run]:
    """The runs that cover small dense arrays of one allocation."""
    handle, start, end = pairs[0][1].handle, 0, 0
    parts: list[Part] = []
    for host, array in sorted(pairs, key=lambda pair: pair[1]._offset):
        offset, stop = array._offset, array._offset + host.size * array._dtype.itemsize
        if parts and (offset > end + _GAP or stop > start + SLAB):
            yield handle, start, end - start, parts
            parts = []
        start, end = (start, max(end, stop)) if parts else (offset, stop)
        parts.append((offset - start, host, array._dtype))
    yield handle, start, end - start, parts


def _gathered(device: Device, pairs: list[tuple[HostArray, Array]]) -> None:
    """Fetch small arrays from all over the device, by way of a slab."""
    for length, places in _slabs([array.nbytes for _, array in pairs]):
        chosen = [pairs[k] for k, _ in places]
        try:
            copies = _carve(device, length, [(at, pairs[k][1]._shape, pairs[k][1]._dtype) for k, at in places])
        except OutOfMemoryError:  # A full device is just when people move things off it.
            for host, array in chosen:
                copying.download(host, array)
            continue
        with freed_on_error(copies):
            for (_, array), copy in zip(chosen, copies, strict=True):
                copying.within(copy, array)
            parts = [(copy._offset, host, copy._dtype) for (host, _), copy in zip(chosen, copies, strict=True)]
            staging.download(device, [(copies[0].handle, 0, length, parts)], device._queue().handle)


def download(pairs: Sequence[tuple[HostArray, Array]], device: Device) -> None:
    """Fill each host array from the array of that shape on `device`. No two host arrays may overlap."""
    recording.refuse("a transfer to the host")
    allocations: dict[int, list[tuple[HostArray, Array]]] = {}
    scattered: list[tuple[HostArray, Array]] = []
    runs: list[Run] = []
    most = staging.run_size(sum(host.nbytes for host, _ in pairs))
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
        if len(neighbours) == 1 and len(allocations) > 2:
            scattered += neighbours
        else:
            runs += _neighbours(neighbours)
    _gathered(device, scattered)
    queue = device._queue()
    if runs:
        queue.run([array._buffer for _, array in pairs], staging.download, device, runs, derived=())
    queue.report()
