"""Moves many arrays at once between the host and a device or between two, the small ones as few copies.

Small arrays that arrive together become parts of one block, a slab, which returns to the pool with the last of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from hal_core.arrays import copying, staging, storage
from hal_core.arrays.array import Array
from hal_core.arrays.staging import Part, Run
from hal_core.dtypes import DType, HostArray, named
from hal_core.errors import OutOfMemoryError
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.runtime.pool import GRAIN, block_size

SMALL = 1 << 20
"""The most bytes of an array that shares a slab. A slab is one run, so a survivor keeps at most a chunk's size."""

_TINY = 16 << 10
_GAP = 32 << 10
"""To fetch this many bytes that nobody wants is quicker than to ask for another copy."""


@contextlib.contextmanager
def freed_on_error(arrays: list[Array]) -> Iterator[list[Array]]:
    """Free the arrays at once if the block fails, though the error's traceback still refers to them."""
    try:
        yield arrays
    except BaseException:
        for array in arrays:
            array.free()
        raise


def _slabs(sizes: Sequence[int], most: int) -> Iterator[tuple[int, list[int], list[int]]]:
    """The length of each slab, and the indices and offsets of the arrays in it.

    Tiny arrays have slabs of their own, so that a label that is kept does not keep its batch's images.
    """
    for least, greatest in ((1, _TINY), (_TINY + 1, SMALL)):
        end = 0
        keys: list[int] = []
        offsets: list[int] = []
        for index in [k for k, size in enumerate(sizes) if least <= size <= greatest]:
            start = (end + GRAIN - 1) & -GRAIN
            if start + sizes[index] > most:
                yield end, keys, offsets
                start, keys, offsets = 0, [], []
            keys.append(index)
            offsets.append(start)
            end = start + sizes[index]
        if keys:
            yield end, keys, offsets


def _new_slab(device: Device, length: int, parts: Sequence[tuple[int, HostArray | Array, DType]]) -> list[Array]:
    """A dense array for each part, in a new slab. Each has a buffer, and so a life and an order, of its own."""
    queue = device._queue()
    whole = device._pool.take(block_size(length), "device", queue)
    slab, strides = (device, whole.handle, whole.size, whole.kind, queue, whole.keeper), storage.dense_block
    return [
        Array(Buffer(*slab), dtype, shape := like.shape, strides(shape, dtype.itemsize)[0], at)
        for at, like, dtype in parts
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
            made += _new_slab(device, length, parts)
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


def _pack_small(
    arrays: Sequence[Array], dtypes: Sequence[DType], send: Callable[[Array, list[int], list[int]], None]
) -> list[int]:
    """Pack the small ones among arrays from all over a device into slabs there. Returns the indices of those left.

    `send` is given each slab as bytes, with the indices and offsets of the arrays in it.
    """
    left = dict.fromkeys(range(len(arrays)))
    for length, keys, offsets in _slabs([x.size * d.itemsize for x, d in zip(arrays, dtypes, strict=True)], SMALL):
        try:
            copies = _new_slab(
                arrays[0].device, length, [(at, arrays[k], dtypes[k]) for at, k in zip(offsets, keys, strict=True)]
            )
        except OutOfMemoryError:  # A full device is just when people move things off it.
            break
        with freed_on_error(copies):
            for k, copy in zip(keys, copies, strict=True):
                copying.within(copy, arrays[k])
                del left[k]
            send(_slab_bytes(copies, length), keys, offsets)
    return list(left)


def _slab_bytes(parts: list[Array], length: int) -> Array:
    """A slab as bytes. All of its parts must be in order on the current stream."""
    return parts[0]._view((length,), (1,), 0, named("uint8"))


def across(arrays: Sequence[Array], dtypes: Sequence[DType], device: Device) -> list[Array]:
    """A new dense array on `device` for each of some that are all on one device, with the dtype given for it."""
    copies: dict[int, Array] = {}
    with freed_on_error([]) as made:

        def send(slab: Array, keys: list[int], offsets: list[int]) -> None:
            parts = _new_slab(
                device, slab.size, [(at, arrays[k], dtypes[k]) for at, k in zip(offsets, keys, strict=True)]
            )
            made.extend(parts)
            copies.update(zip(keys, parts, strict=True))
            copying.route(_slab_bytes(parts, slab.size), slab)

        for k in range(len(arrays)) if arrays[0].device is device else _pack_small(arrays, dtypes, send):
            copies[k] = copying.duplicate(arrays[k], dtypes[k], device)
            made.append(copies[k])
    return [copies[k] for k in range(len(arrays))]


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
    queue = device._queue()

    def fetch(slab: Array, keys: list[int], offsets: list[int]) -> None:
        parts = [(at, scattered[k][0], scattered[k][1]._dtype) for at, k in zip(offsets, keys, strict=True)]
        staging.download(device, [(slab.handle, 0, slab.size, parts)], queue.handle)

    for k in _pack_small([array for _, array in scattered], [array._dtype for _, array in scattered], fetch):
        copying.download(*scattered[k])
    if runs:
        queue.run([array._buffer for _, array in pairs], (), staging.download, device, runs)
    queue.report()
