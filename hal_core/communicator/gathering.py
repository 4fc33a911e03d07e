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

_LANDING = 16 << 20
"""A larger matrix arrives in slices of this many bytes. MPICH 3 misplaces rows if a datatype spans it instead."""


class Gathering:
    """Making it allocates the matrices."""

    def __init__(self, cargo: Cargo, direct: Callable[[Device], bool]) -> None:
        self.cargo, size = cargo, cargo.channel.size
        self.matrices: list[Flat] = []
        self.landings: list[Flat] = []
        for parcel in cargo.plan.parcels:
            home = parcel.home if parcel.home and direct(parcel.home) else None
            self.matrices.append(empty((size, parcel.size), parcel.dtype, home))
            whole = size * parcel.size * parcel.dtype.itemsize <= _MOST
            width = max(1, _LANDING // (size * parcel.dtype.itemsize))
            self.landings.append(self.matrices[-1] if whole else empty((size, width), parcel.dtype, home))

    def exchange(self) -> None:
        rank = self.cargo.channel.rank
        for flat, matrix, landing in zip(self.cargo.flats, self.matrices, self.landings, strict=True):
            width = landing.shape[1]
            for start in range(0, len(flat), width):
                part = flat[start : start + width]
                copying.copy(landing[rank, : len(part)], part)
                if isinstance(landing, Array):
                    by_pointer(self._exchange, landing)
                else:
                    self._exchange(landing.reshape(-1).view(np.uint8))
                if landing is not matrix:
                    copying.copy(matrix[:, start : start + width], landing[:, : len(part)])

    def _exchange(self, buffer: Any) -> None:
        channel = self.cargo.channel
        channel.comm.Allgather(channel.mpi.IN_PLACE, [buffer, channel.mpi.BYTE])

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
