"""`allgather`, the one call that makes new arrays: each bucket lands in its rank's row of a matrix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import batch, copying, storage
from hal_core.arrays.array import Array
from hal_core.communicator.buffers import Buffers, Flat, empty, member_view
from hal_core.communicator.routes import by_pointer
from hal_core.dtypes import HostArray
from hal_core.runtime.device import Device

_MOST = 1 << 30
"""The most bytes that one call of MPI's gathers from all ranks together."""

_SLICE = 16 << 20
"""A larger matrix arrives in slices of this many bytes. MPICH 3 misplaces rows if a datatype spans it instead."""


class Allgather:
    """One call. Making it allocates the matrices, so that a lack of memory is refused before any data moves."""

    def __init__(self, buffers: Buffers, direct: Callable[[Device], bool]) -> None:
        self.buffers, size = buffers, buffers.channel.size
        self.matrices: list[Flat] = []
        self.targets: list[Flat] = []
        for bucket in buffers.plan.buckets:
            device = bucket.device if bucket.device and direct(bucket.device) else None
            self.matrices.append(empty((size, bucket.size), bucket.dtype, device))
            whole = size * bucket.size * bucket.dtype.itemsize <= _MOST
            width = max(1, _SLICE // (size * bucket.dtype.itemsize))
            self.targets.append(self.matrices[-1] if whole else empty((size, width), bucket.dtype, device))

    def exchange(self) -> None:
        rank = self.buffers.channel.rank
        for flat, matrix, target in zip(self.buffers.flats, self.matrices, self.targets, strict=True):
            width = target.shape[1]
            for start in range(0, len(flat), width):
                part = flat[start : start + width]
                copying.copy(target[rank, : len(part)], part)
                if isinstance(target, Array):
                    by_pointer(self._exchange, target)
                else:
                    self._exchange(target.reshape(-1).view(np.uint8))
                if target is not matrix:
                    copying.copy(matrix[:, start : start + width], target[:, : len(part)])

    def _exchange(self, buffer: Any) -> None:
        channel = self.buffers.channel
        channel.comm.Allgather(channel.mpi.IN_PLACE, [buffer, channel.mpi.BYTE])

    def result(self) -> Any:
        """The new tree. Each array is dense, and is where its leaf was."""
        buffers = self.buffers
        results: dict[int, Flat] = {}
        uploads: defaultdict[Device, dict[int, HostArray]] = defaultdict(dict)
        for bucket, matrix in zip(buffers.plan.buckets, self.matrices, strict=True):
            for member in bucket.members:
                leaf, alone = buffers.leaves[member.leaf], len(bucket.members) == 1
                rows = member_view(matrix, member, leaf.shape)
                if not isinstance(leaf, Array):
                    results[member.leaf] = rows.numpy() if isinstance(rows, Array) else rows if alone else rows.copy()
                elif isinstance(rows, Array):
                    results[member.leaf] = (
                        rows.to(leaf.device) if alone else copying.duplicate(rows, rows.dtype, leaf.device)
                    )
                elif alone and leaf.device._host:
                    results[member.leaf] = storage.borrow(rows, leaf.device)
                else:
                    uploads[leaf.device][member.leaf] = rows
        for device, hosts in uploads.items():
            made = batch.upload(list(hosts.values()), [dtypes.resolve(host.dtype) for host in hosts.values()], device)
            results.update(zip(hosts, made, strict=True))
        for index, leaf in enumerate(buffers.leaves):
            if index not in results:  # It has no elements.
                place = leaf.device if isinstance(leaf, Array) else None
                results[index] = empty((buffers.channel.size, *leaf.shape), dtypes.resolve(leaf.dtype), place)
        return buffers.treedef.rebuilt(buffers.nodes, map(results.__getitem__, range(len(results))))
