"""`hal.Mirrored`: an array with a host copy and a device copy, of which the stale one is refreshed on use."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import copying, foreign, storage
from hal_core.arrays.array import Array
from hal_core.arrays.base import ArrayBase
from hal_core.dtypes import HostArray
from hal_core.errors import HalError
from hal_core.layout import Shape
from hal_core.runtime import recording
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.system.forking import after_fork


class _Pair:
    """The two copies, which all views share. A side is marked fresh only once its transfer has succeeded."""

    def __init__(self, host: HostArray, device: Device) -> None:
        self.host, self.device = host, device
        self.array: Array | None = None
        self.host_fresh, self.device_fresh = True, False
        self.writers = self.transfers = 0
        self.lock = threading.RLock()
        after_fork(self._forked)

    def _forked(self) -> None:
        """In a child, only the forking thread is left to end its `write()` blocks and leases."""
        if self.lock.acquire(blocking=False):
            self.lock.release()
        else:
            self.lock, self.writers = threading.RLock(), 0

    def storage(self) -> Array:
        with self.lock:
            if self.array is None:
                self.array = storage.allocate(self.host.shape, dtypes.resolve(self.host.dtype), self.device)
            return self.array

    def refresh_device(self) -> None:
        if not self.device_fresh:
            copying.copy(self.storage(), self.host)
            self.device_fresh = not self.writers
            self.transfers += 1

    def refresh_host(self) -> None:
        if not self.host_fresh:
            copying.copy(self.host, self.storage())
            self.host_fresh = True
            self.transfers += 1


class Mirrored(ArrayBase):
    """A copy of `host_array` that kernels, BLAS and copies accept as an array on `device`.

    Device memory is allocated at its first use there. Indexing gives views that share both copies.
    """

    __slots__ = ("_on_device", "_pair")

    def __init__(self, host_array: Any, device: DeviceSpec = None) -> None:
        values = host_array.numpy() if isinstance(host_array, Array) else storage.host_array(host_array)
        self._dtype, self._shape = dtypes.resolve(values.dtype), values.shape
        self._pair = _Pair(np.array(values, self.dtype, order="C"), target(device))
        self._strides, self._offset = layout.dense_strides(self.shape, self.dtype.itemsize), 0
        self._on_device: Array | None = None

    @property
    def device(self) -> Device:
        return self._pair.device

    @property
    def transfers(self) -> int:
        """How many copies have been made between the two sides."""
        return self._pair.transfers

    def __setitem__(self, key: Any, value: Any) -> None:
        view = self[key]
        if not isinstance(value, Mirrored | Array):
            value = storage.host_array(value, self.dtype)
        layout.broadcast(value.shape, (0,) * value.ndim, view.shape)
        value = readable(value)  # Before the lease: two threads that each hold one lock would wait for ever.
        with Lease([(view, True)]):
            copying.assign(view._array(), value)

    def fill(self, value: Any) -> None:
        """Set every element to a number, on the device."""
        value = value.numpy() if isinstance(value, Mirrored) else value  # Before the lease, as in assignment.
        with Lease([(self, True)]):
            self._array().fill(value)

    def read(self) -> HostArray:
        """A read-only view of the host copy, brought up to date. It shows later device writes after the next `read`."""
        with self._pair.lock:
            self._pair.refresh_host()
        view = self._host()
        view.flags.writeable = False
        return view

    def numpy(self) -> HostArray:
        """A fresh NumPy copy."""
        with self._pair.lock:
            return self.read().copy()

    @contextlib.contextmanager
    def write(self) -> Iterator[HostArray]:
        """A writable view of the host copy, for the length of the block. Other threads' uses wait for its end."""
        recording.refuse("a hal.Mirrored")
        pair, view = self._pair, self._host()
        with pair.lock:
            pair.refresh_host()
            pair.device_fresh = False
            pair.writers += 1
            try:
                yield view
            finally:
                pair.writers -= 1
                view.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.array(self.read(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a hal.Mirrored cannot be pickled or copied: use its .numpy()")

    def __repr__(self) -> str:
        return f"hal.Mirrored(shape={self.shape}, dtype={self.dtype}, device='{self.device}')"

    def _view(self, shape: Shape, strides: Shape, offset: int = 0) -> Mirrored:
        view = Mirrored.__new__(Mirrored)
        view._dtype, view._shape, view._pair, view._on_device = self.dtype, shape, self._pair, None
        view._strides, view._offset = strides, self._offset + offset
        return view

    def _host(self) -> HostArray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        memory = self._pair.host.reshape(-1).view(np.uint8)
        return np.ndarray(self.shape, self.dtype, memory, self._offset, self._strides)

    def _array(self) -> Array:
        """The device copy, fresh or not."""
        if self._on_device is None:
            self._on_device = self._pair.storage()._view(self.shape, self._strides, self._offset)
        return self._on_device


class Lease:
    """Locks some mirrors and refreshes their device copies. The host copies of those that are written become stale."""

    def __init__(self, uses: Iterable[tuple[Mirrored, bool]]) -> None:
        self.written: dict[_Pair, bool] = {}
        for mirror, written in uses:
            self.written[mirror._pair] = written or self.written.get(mirror._pair, False)
        self.held: list[_Pair] = []

    def __enter__(self) -> None:
        recording.refuse("a hal.Mirrored")
        try:
            self._acquire()
            for pair in self.held:
                if pair.writers and self.written[pair]:
                    raise HalError(f"a hal.Mirrored cannot be written on {pair.device} inside its own write() block")
                pair.refresh_device()
        except BaseException:
            self._release()
            raise
        self._mark_stale()

    def __exit__(self, *exception: object) -> None:
        try:
            self._mark_stale()  # Again: the operation may have read the host copy for its input, and so refreshed it.
        finally:
            self._release()

    def _mark_stale(self) -> None:
        for pair, written in self.written.items():
            pair.host_fresh &= not written

    def _acquire(self) -> None:
        """Take every lock, but never wait for one with another held: a `write()` block may use mirrors in any order."""
        wanted = list(self.written)
        while len(self.held) < len(wanted):
            pair = wanted[len(self.held)]
            if pair.lock.acquire(blocking=not self.held):
                self.held.append(pair)
            else:
                self._release()
                wanted.remove(pair)
                wanted.insert(0, pair)

    def _release(self) -> None:
        while self.held:
            self.held.pop().lock.release()


def readable(x: Any) -> Any:
    """`x`, or if it is mirrored its fresh device copy, which the caller must not write."""
    if not isinstance(x, Mirrored):
        return foreign.adopted(x)
    with Lease([(x, False)]):
        return x._array()


def call(function: Callable[..., Any], arguments: Iterable[tuple[Any, bool]]) -> Any:
    """Call a function of arrays on (argument, whether it is written). A written mirror is returned as itself."""
    pairs = list(arguments)
    with Lease([(x, written) for x, written in pairs if isinstance(x, Mirrored)]):
        result = function(*[x._array() if isinstance(x, Mirrored) else x for x, _ in pairs])
    return next((x for x, written in pairs if written and isinstance(x, Mirrored) and x._on_device is result), result)
