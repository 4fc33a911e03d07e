"""How a flat array reaches MPI, a piece at a time: in place, by device pointer, or staged through pinned memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core.arrays import copying, storage
from hal_core.arrays.array import Array
from hal_core.communicator import reductions
from hal_core.communicator.buffers import Buffers, Flat
from hal_core.communicator.channel import PIECE
from hal_core.communicator.library import mpi
from hal_core.dtypes import DType, HostArray
from hal_core.runtime.device import Device

Exchange = Callable[[Any], object]
"""An MPI call on one piece, given as a buffer of bytes."""


def by_pointer(exchange: Exchange, array: Array) -> None:
    """Give MPI a dense array's device memory. It knows no streams, so the host waits for the array first."""
    queue = array.device._queue()
    queue.adopt(array._buffer)
    queue.synchronize()
    buffer = mpi().buffer.fromaddress(array.handle + array.offset, array.nbytes)
    array.device._launcher.call_native(functools.partial(exchange, buffer))


class Router:
    """Moves the buckets of one call. Making it takes the device memory that this will need."""

    def __init__(self, buffers: Buffers, direct: Callable[[Device], bool]) -> None:
        self.buffers, self.call, self.direct = buffers, buffers.call, direct
        self.wide: dict[Device, Array] = {}
        """Room for a piece of 16-bit floats as float32."""
        for flat in buffers.flats if self.call.op else ():
            if isinstance(flat, Array) and flat.device not in self.wide:
                if (wire := reductions.reduction(self.call.op, flat.dtype).wire) != flat.dtype:
                    self.wide[flat.device] = storage.allocate((PIECE // wire.itemsize,), wire, flat.device)

    def move(self, exchange: Exchange) -> None:
        """Pass every bucket's bytes."""
        for flat in self.buffers.flats:
            self._pass(flat, flat.dtype, exchange, anywhere=True)

    def reduce(self) -> None:
        for flat in self.buffers.flats:
            how = reductions.reduction(self.call.op, flat.dtype)
            self._pass(flat, how.wire, functools.partial(how.over, self.buffers.channel.comm), how.builtin)

    def _pass(self, flat: Any, wire: DType, exchange: Exchange, anywhere: bool) -> None:
        step = PIECE // wire.itemsize
        for piece in (flat,) if len(flat) <= step else [flat[k : k + step] for k in range(0, len(flat), step)]:
            values: Flat = piece
            if wire != piece.dtype:
                values = (
                    self.wide[piece.device][: len(piece)] if isinstance(piece, Array) else np.empty(len(piece), wire)
                )
                copying.copy(values, piece)
            if isinstance(values, np.ndarray):
                exchange(values.view(np.uint8))
                self._finish(values)
            elif anywhere and self.direct(values.device):
                by_pointer(exchange, values)
                self._finish(values)
            else:
                self._staged(values, exchange)
            if values is not piece:
                copying.copy(piece, values)

    def _staged(self, values: Array, exchange: Exchange) -> None:
        device, used = values.device, (values._buffer,)
        queue, memory = device._queue(), device._memory
        with device._pool.staging.borrowed() as chunk:
            data: HostArray = np.empty(values.nbytes, np.uint8) if chunk is None else chunk[: values.nbytes]
            if self.call.read:
                queue.run(used, (), memory.download, data, values.handle, values.offset)
            exchange(data)
            self._finish(data.view(values.dtype))
            if self.call.written:
                queue.run((), used, memory.upload, values.handle, values.offset, data, computes=False)

    def _finish(self, values: Flat) -> None:
        if self.call.op == "mean":
            reductions.divide(values, self.buffers.channel.size)
