"""`allgather`, the one call that makes new arrays: each parcel lands in its rank's row of a matrix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import batch, copying, storage
from hal_core.arrays.array import Array
from hal_core.communicator.cargo import Cargo, Flat, empty, portion
from hal_core.communicator.routes import by_pointer
from hal_core.dtypes import HostArray
from hal_core.runtime.device import Device

_MOST = 1 << 30
"""The most bytes that one call of MPI's gathers from all ranks together."""


class Gathering:
    """Making it allocates the matrices, and fills this rank's rows."""

    def __init__(self, cargo: Cargo, direct: Callable[[Device], bool]) -> None:
        self.cargo = cargo
        self.matrices: list[Flat] = []
        for parcel, flat in zip(cargo.plan.parcels, cargo.flats, strict=True):
            home = parcel.home if parcel.home and direct(parcel.home) else None
            self.matrices.append(empty((cargo.channel.size, parcel.size), parcel.dtype, home))
            copying.copy(self.matrices[-1][cargo.channel.rank], flat)

    def exchange(self) -> None:
        for matrix in self.matrices:
            if isinstance(matrix, Array):
                by_pointer(self._exchange, matrix)
            else:
                self._exchange(self.cargo.channel.mpi.buffer(matrix.reshape(-1).view(np.uint8)))

    def _exchange(self, buffer: Any) -> None:
        channel = self.cargo.channel
        mpi, row, step = channel.mpi, len(buffer) // channel.size, _MOST // channel.size
        if row <= step:
            channel.comm.Allgather(mpi.IN_PLACE, [buffer, mpi.BYTE])
            return
        for start in range(0, row, step):
            run = mpi.BYTE.Create_contiguous(min(step, row - start))
            column = run.Create_resized(0, row).Commit()
            channel.comm.Allgather(mpi.IN_PLACE, [buffer[start:], 1, column])
            column.Free()
            run.Free()

    def result(self) -> Any:
        """The new tree. Each array is dense, and is where its leaf was."""
        cargo = self.cargo
        results: dict[int, Flat] = {}
        uploads: defaultdict[Device, dict[int, HostArray]] = defaultdict(dict)
        for parcel, matrix in zip(cargo.plan.parcels, self.matrices, strict=True):
            for member in parcel.members:
                leaf, alone = cargo.leaves[member.leaf], len(parcel.members) == 1
                rows = portion(matrix, member, leaf.shape)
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
        for index, leaf in enumerate(cargo.leaves):
            if index not in results:  # It has no elements.
                place = leaf.device if isinstance(leaf, Array) else None
                results[index] = empty((cargo.channel.size, *leaf.shape), dtypes.resolve(leaf.dtype), place)
        return cargo.outline.rebuilt(cargo.nodes, map(results.__getitem__, range(len(results))))
