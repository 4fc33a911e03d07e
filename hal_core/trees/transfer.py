"""Copies a list of arrays to one place, so that those that share elements still do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from hal_core import dtypes, host_memory, layout
from hal_core.arrays import batch, copying, creation, staging, storage
from hal_core.arrays.aliasing import View, address, clusters
from hal_core.arrays.array import Array, Exported
from hal_core.arrays.boxes import Box, find_boxes
from hal_core.dtypes import DType, HostArray
from hal_core.runtime.device import Device

Source: TypeAlias = "Array | HostArray"
"""Host memory is always given as a NumPy array, so that all of it is one address space."""

Place: TypeAlias = Device | None
"""None stands for NumPy arrays."""


def _spaces(sources: Sequence[Source], kinds: Sequence[Hashable]) -> Iterator[list[int]]:
    """The groups of sources that could overlap. Our own buffers never do, unless another library lends one back."""
    lent = {x.device for x in sources if type(x) is Array and x._buffer.foreign}
    spaces: defaultdict[Hashable, list[int]] = defaultdict(list)
    for k, (x, kind) in enumerate(zip(sources, kinds, strict=True)):
        if isinstance(x, Array):
            buffer = x._buffer
            kind = kind, buffer.device if buffer.device in lent else buffer
        spaces[kind].append(k)
    return (keys for keys in spaces.values() if len(keys) > 1)


def _boxes(sources: Sequence[Source], kinds: Sequence[Hashable]) -> Iterator[Box]:
    for keys in _spaces(sources, kinds):
        intervals = []
        for k in keys:
            x = sources[k]
            if type(x) is np.ndarray and x.flags.forc and (size := x.nbytes):
                intervals.append((start := host_memory.address(x), start + size - 1, k))
            elif x.size:
                start, (low, high) = address(x), layout.span(x.shape, x.strides, 0)
                intervals.append((start + low, start + high, k))
        for near in clusters(intervals):
            if len(near) > 1:
                arrays = [(k, sources[k]) for _, _, k in near]
                yield from find_boxes([View(address(x), x.shape, x.strides, k) for k, x in arrays])


def _cover(box: Box, sources: Sequence[Source]) -> Source:
    """The box as an array in the memory of its members."""
    start, shape, strides, key = box.cover
    first = sources[key]
    if isinstance(first, np.ndarray):
        return np.asarray(Exported(start, shape, strides, first.itemsize, False, sources)).view(first.dtype)
    queue = first.device._queue()
    for member in box.members:
        queue.adopt(sources[member.key]._buffer)  # type: ignore[union-attr]
    return first._view(shape, strides, start - address(first))


def _member(whole: Source, view: View) -> Source:
    """A view of the copy of a box. It is read-only if it is broadcast."""
    size = whole.itemsize
    strides, offset = tuple(step * size for step in view.strides), view.address * size
    repeats = view.unbroadcast().shape != view.shape
    if view.shape == whole.shape and layout.is_dense(view.shape, strides, size):
        return whole
    if isinstance(whole, Array):
        member = whole._view(view.shape, strides, offset)
        member._writable = not repeats
        return member
    host = np.ndarray(view.shape, whole.dtype, staging.as_bytes(whole), offset, strides)
    host.flags.writeable = not repeats
    return host


def _from_device(
    arrays: Sequence[Array], types: Sequence[DType], origin: Device, place: Place, made: list[Array]
) -> Any:
    if place is None:
        hosts = [np.empty(array._shape, dtype) for array, dtype in zip(arrays, types, strict=True)]
        batch.download(list(zip(hosts, arrays, strict=True)), origin)
        return hosts
    if place._host:
        start = len(made)
        made.extend(storage.allocate(array._shape, dtype, place) for array, dtype in zip(arrays, types, strict=True))
        batch.download([(copying.visible(new), old) for new, old in zip(made[start:], arrays, strict=True)], origin)
        return made[start:]
    made += batch.across(arrays, types, place)
    return made[-len(arrays) :]


def _from_host(hosts: Sequence[HostArray], types: Sequence[DType], place: Place, made: list[Array]) -> Any:
    if place is not None:
        made += batch.upload(hosts, types, place)
        return made[len(made) - len(hosts) :]
    copies = [np.empty(host.shape, dtype) for host, dtype in zip(hosts, types, strict=True)]
    for copy, host in zip(copies, hosts, strict=True):
        dtypes.assign(copy, host)
    return copies


def _dense(sources: dict[int, Source], types: Sequence[DType], place: Place, made: list[Array]) -> dict[int, Source]:
    """An independent, dense copy of each source."""
    origins: defaultdict[Place, list[int]] = defaultdict(list)
    for k, array in sources.items():
        origins[None if isinstance(array, np.ndarray) else array.device].append(k)
    results: dict[int, Source] = {}
    for origin, keys in origins.items():
        arrays: list[Any] = [sources[k] for k in keys]
        kept = [types[k] for k in keys]
        copies = _from_device(arrays, kept, origin, place, made) if origin else _from_host(arrays, kept, place, made)
        results.update(zip(keys, copies, strict=True))
    return results


def copy_all(
    sources: Sequence[Source], types: Sequence[DType], kinds: Sequence[Hashable], place: Place, made: list[Array]
) -> list[Source]:
    """A copy of each source at `place`, of the dtype given for it. What is allocated there is added to `made`.

    Sources of one kind, which implies one dtype on each side, stay views of each other. The rest become dense.
    """
    if sources and all(type(x) is np.ndarray and x.base is None for x in sources):  # Each owns its memory.
        copies: list[Source] = _from_host(sources, types, place, made)  # type: ignore[arg-type]
        return copies
    boxes = list(_boxes(sources, kinds))
    wanted = dict(enumerate(sources))
    for box in boxes:
        for member in box.members:
            del wanted[member.key]
        if box.readable:
            wanted[box.cover.key] = _cover(box, sources)
    results = _dense(wanted, types, place, made)
    for box in boxes:
        key = box.cover.key
        if not box.readable and place is None:
            results[key] = np.zeros(box.cover.shape, types[key])
        elif not box.readable:
            results[key] = blank = creation.zeros(box.cover.shape, types[key], device=place)
            made.append(blank)
        whole = results[key]
        for member in box.members:
            results[member.key] = _member(whole, member)
            if not box.readable:
                once = tuple(slice(None) if step else slice(1) for step in member.strides)
                copying.copy(_member(whole, member.unbroadcast()), sources[member.key][(*once, ...)])
    return [results[k] for k in range(len(sources))]
