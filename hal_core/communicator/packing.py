"""Copies many small dense arrays into a parcel, or out of it, in one call."""

from __future__ import annotations

from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import copying
from hal_core.arrays.array import Array
from hal_core.communicator.channel import Channel
from hal_core.communicator.plan import Parcel
from hal_core.dtypes import HostArray
from hal_core.kernels.kernel import kernel
from hal_core.language import Static, global_id
from hal_core.runtime.device import Device
from hal_core.runtime.pool import Buffer

_LANES = 1024


def on_host(channel: Channel, parcel: Parcel, flat: HostArray, addresses: HostArray, inward: bool) -> None:
    """MPI does the copying, from a datatype that lists the arrays."""
    module, types = channel.mpi, []
    try:
        types.append(module.BYTE.Create_hindexed(parcel.lengths, addresses.tolist()).Commit())
        apart, together = [module.BOTTOM, 1, types[0]], [flat.view(np.uint8), module.BYTE]
        if parcel.odd:
            types.append(module.BYTE.Create_hindexed(parcel.lengths, parcel.starts).Commit())
            together[1:] = 1, types[1]
        source, target = (apart, together) if inward else (together, apart)
        channel.copy(source, target)
    finally:
        for each in types:
            each.Free()


@kernel(checked=False)
def _copy_runs(flat: Any, memory: Any, table: Any, inward: Static) -> None:
    run = global_id(0)
    outside, inside = table[0, run], table[1, run]
    for k in range(global_id(1), table[2, run], _LANES):
        if inward:
            flat[inside + k] = memory[outside + k]
        else:
            memory[outside + k] = flat[inside + k]


def has_one_address_space(device: Device) -> bool:
    """Whether one kernel argument may span many allocations. A wrapper around the launcher might read all of it."""
    from hal_core.gpu.launcher import GpuLauncher

    return isinstance(device.provider("hal_launcher", required=False), GpuLauncher)


def on_device(parcel: Parcel, flat: Array, addresses: HostArray, inward: bool) -> None:
    """One launch, on an array that reaches from the lowest of the arrays to the end of the highest."""
    device, word = flat.device, parcel.dtype.alignment
    dtype, low = dtypes.named(f"uint{8 * word}"), int(addresses.min())
    table = parcel.table // word
    table[0] = (addresses - low) // word
    span = int((table[0] + table[2]).max())
    memory = Array(Buffer(device, low, 0, "device", device._queue(), None), dtype, (span,), (word,))
    words = flat._view((flat.nbytes // word,), (word,), dtype=dtype)
    runs = copying.duplicate(table, dtypes.named("int64"), device)
    _copy_runs(words, memory, runs, inward, ndrange=(len(addresses), _LANES))
