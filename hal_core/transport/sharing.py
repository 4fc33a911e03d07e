"""`hal.share`, and the handles that other processes open."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from hal_core import dtypes
from hal_core.arrays.array import Array
from hal_core.arrays.creation import empty
from hal_core.errors import DeviceUnavailableError, UnsupportedError
from hal_core.layout import Shape
from hal_core.plugin import capabilities
from hal_core.runtime import recording, selection
from hal_core.runtime.device import Device
from hal_core.transport import exports, imports


@contextlib.contextmanager
def _descriptors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
        advice = "drop some shared arrays, share views of one large array, or raise `ulimit -n`"
        raise OSError(error.errno, f"no file descriptor is left to {action} an array: {advice}") from None


@dataclass(frozen=True)
class SharedHandle:
    """Names a shared array to the other processes of this user and machine. It does not keep the array alive."""

    shape: Shape
    dtype: str
    writable: bool
    _strides: Shape = field(repr=False)
    _offset: int = field(repr=False)
    _backend: str = field(repr=False)
    _index: int = field(repr=False)
    _pci_address: str | None = field(repr=False)
    _source: exports.Source | None = field(repr=False)

    def open(self) -> Array:
        """An array on the same memory, which the owner then keeps for as long as this array or a view of it lives.

        Within a process, the arrays of one allocation are views of each other. Raises `StaleHandleError` if the owner
        has freed the array or has ended.
        """
        dtype = dtypes.named(self.dtype)
        if self._source is None:
            nothing = empty(self.shape, dtype, device=self._device(), kind="shared")
            return Array(nothing._buffer, dtype, self.shape, nothing.strides, 0, None, self.writable)
        base = exports.own(self._source.ticket)
        if base is None:
            device = self._device()
            with _descriptors("open"):
                base = imports.whole(self._source, device, dtype)
        return Array(base._live(), dtype, self.shape, self._strides, self._offset, base, self.writable)

    def _device(self) -> Device:
        """The owner's device, which this process may number differently."""
        if self._pci_address is None:
            device = selection.device(f"{self._backend}:{self._index}")
        else:
            selection.device(self._backend)  # Says why, if there is none at all.
            same = [each for each in selection.devices(self._backend) if each.info.pci_address == self._pci_address]
            if not same:
                raise DeviceUnavailableError(
                    f"this array is on the {self._backend} device at PCI {self._pci_address}, "
                    "which is hidden from this process: make it visible to both"
                )
            device = next((each for each in same if each.index == self._index), same[0])
        device._require(capabilities.IPC, "opening another process's array")
        return device


def share(array: Array) -> SharedHandle:
    """A picklable handle to an array of kind "shared", or to a view of one, once the work queued on it is done."""
    if not isinstance(array, Array):
        raise TypeError(
            f"only a hal.Array can be shared, not a {type(array).__name__}: "
            'copy it into one from hal.empty(shape, dtype, kind="shared")'
        )
    buffer, device = array._live(), array.device
    device._require(capabilities.IPC, "sharing an array with other processes")
    if array.kind != "shared":
        raise ValueError(
            f"this array on {device} is of kind {array.kind!r}, whose memory other arrays reuse: "
            'make it with kind="shared" to share it'
        )
    if not hasattr(os, "memfd_create"):
        raise UnsupportedError("sharing needs Linux and a Python that has os.memfd_create: send a copy")
    recording.refuse("sharing an array")
    queue = device._queue()
    queue.adopt(buffer)
    queue.synchronize()
    with _descriptors("share"):
        source = (imports.source_of(array) or exports.offer(array)) if array.size else None
    layout = array.shape, array.dtype.name, array.writable, array.strides, array.offset
    return SharedHandle(*layout, device.backend, device.index, device.info.pci_address, source)
