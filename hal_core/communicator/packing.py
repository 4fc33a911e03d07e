"""Copies many small dense arrays into a bucket, or out of it, in one call."""

from __future__ import annotations

import functools
import threading
from typing import Any, TypeAlias

import numpy as np

from hal_core import dtypes
from hal_core.arrays import copying
from hal_core.arrays.array import Array
from hal_core.communicator.library import mpi
from hal_core.communicator.plan import Bucket
from hal_core.compiler.annotations import Static
from hal_core.compiler.frontend.intrinsics import global_id
from hal_core.dtypes import HostArray
from hal_core.kernels.kernel import kernel
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.system.interrupts import Finalizer

_LANES = 1024


@kernel(checked=False)
def _copy_runs(flat: Any, memory: Any, table: Any, inward: Static) -> None:
    run = global_id(0)
    outside, inside = table[0, run], table[1, run]
    for k in range(global_id(1), table[2, run], _LANES):
        if inward:
            flat[inside + k] = memory[outside + k]
        else:
            memory[outside + k] = flat[inside + k]


_lock = threading.Lock()


@functools.cache
def _alone() -> Any:
    return mpi().COMM_SELF.Dup()


class OnHost:
    """MPI does the copying, as a gather among one rank, from a datatype that lists the arrays' addresses.

    `MPI_Pack` would do, but MPICH runs that a byte at a time. A second datatype skips the bucket's other members.
    """

    def __init__(self, bucket: Bucket, addresses: HostArray) -> None:
        self.types: list[Any] = []
        self.finalizer = Finalizer(_free).arm(self.types)
        self.addresses = addresses.tobytes()
        leaves, starts, sizes = bucket.table
        for places in (addresses[leaves], starts) if bucket.irregular else (addresses[leaves],):
            self.types.append(mpi().BYTE.Create_hindexed(sizes.tolist(), places.tolist()).Commit())

    def copy(self, flat: Any, inward: bool) -> None:
        outside, *inside = self.types
        apart, data = [mpi().BOTTOM, 1, outside], flat.view(np.uint8)
        together = [data, 1, *inside] if inside else [data, mpi().BYTE]
        with _lock:
            _alone().Allgather(*((apart, together) if inward else (together, apart)))


def _free(types: list[Any]) -> None:
    for each in types:
        each.free()  # Unlike `Free`, it does nothing once MPI has ended.


class OnDevice:
    """One launch does the copying, on an array that reaches from the lowest of the arrays to the end of the highest."""

    def __init__(self, device: Device, bucket: Bucket, addresses: HostArray) -> None:
        word, addresses = bucket.dtype.alignment, addresses[bucket.table[0]]
        dtype, low = dtypes.named(f"uint{8 * word}"), int(addresses.min())
        table = bucket.table // word
        table[0] = (addresses - low) // word
        span = int((table[0] + table[2]).max())
        self.memory = Array(Buffer(device, low, 0, "device", device._queue(), None), dtype, (span,), (word,))
        self.table = copying.duplicate(table, dtypes.named("int64"), device)

    def copy(self, flat: Any, inward: bool) -> None:
        memory = self.memory
        words = flat._view((flat.nbytes // memory.itemsize,), memory.strides, dtype=memory.dtype)
        _copy_runs(words, memory, self.table, inward, ndrange=(self.table.shape[1], _LANES))


Packer: TypeAlias = OnHost | OnDevice | None


def packer(bucket: Bucket, addresses: HostArray) -> Packer:
    """What copies a bucket's dense members, given the addresses of all leaves. None if each needs its own copy."""
    if not bucket.dense:
        return None
    if bucket.device is None:
        last: OnHost | None = bucket.packer  # It serves for as long as the arrays stay where they are.
        if last is None or last.addresses != addresses.tobytes():
            last = bucket.packer = OnHost(bucket, addresses)
        return last
    launcher = bucket.device.provider("hal_launcher", required=False)
    if hasattr(type(launcher), "spans_allocations") and launcher.spans_allocations:
        return OnDevice(bucket.device, bucket, addresses)
    return None
