"""DLPack's capsules, versioned or legacy: reading those of other libraries, and labelling our own."""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar

from hal_core import dtypes, layout
from hal_core.arrays.array import Array
from hal_core.dtypes import DType
from hal_core.errors import UnsupportedError
from hal_core.runtime import registry
from hal_core.runtime.buffers import Buffer, Loan, opaque
from hal_core.runtime.device import Device
from hal_core.runtime.selection import device as find_device
from hal_core.system.interrupts import Finalizer, finish

_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _COPIED = 1, 2
_NAMES = {b"dltensor_versioned": b"used_dltensor_versioned", b"dltensor": b"used_dltensor"}
"""A capsule's name, and the one that marks it taken. The capsule keeps a pointer to that, so it must live for good."""


class _Tensor(ctypes.Structure):
    _fields_: ClassVar = [
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("family", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Legacy(ctypes.Structure):
    _fields_: ClassVar = [("tensor", _Tensor), ("manager", ctypes.c_void_p), ("deleter", _Deleter)]
    flags = 0


class _Versioned(ctypes.Structure):
    _fields_: ClassVar = [
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


def _python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *parameters)((f"PyCapsule_{name}", ctypes.pythonapi))


_name, _pointer = _python("GetName", ctypes.c_char_p), _python("GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_rename = _python("SetName", ctypes.c_int, ctypes.c_char_p)


def _managed(capsule: Any) -> _Legacy | _Versioned:
    name = _name(capsule)
    if name not in _NAMES:
        raise BufferError(f"a capsule named {name!r} is no unused DLPack tensor")
    return (_Legacy if name == b"dltensor" else _Versioned).from_address(_pointer(capsule, name))


def relabel(capsule: Any, dtype: DType, device: tuple[int, int], copied: bool, null: bool) -> None:
    """Give a capsule another dtype of the same size, and another device. With `null` it points nowhere."""
    managed = _managed(capsule)
    tensor = managed.tensor
    tensor.family = next(code for code, family in _FAMILIES.items() if dtype.name.startswith(family))
    tensor.device[:] = device
    if null:
        tensor.data = 0
    if copied and isinstance(managed, _Versioned):
        managed.flags |= _COPIED


class _Taken(Loan):
    """A tensor that we have taken. Dropping it gives it back to its producer."""

    def __init__(self, capsule: Any) -> None:
        super().__init__(None)
        managed = _managed(capsule)
        if isinstance(managed, _Versioned) and managed.version[0] != 1:
            raise BufferError(f"this array is in DLPack {managed.version[0]}, and hal-core reads version 1")
        self.managed, used, giving_back = managed, _NAMES[_name(capsule)], Finalizer(managed.deleter, native=True)
        self.owner = opaque(giving_back)

        def claim() -> None:
            _rename(capsule, used)
            if managed.deleter:
                giving_back.arm(ctypes.addressof(managed))

        finish(claim)


def home(obj: Any) -> Device:
    """The device of an array that speaks DLPack."""
    kind, index = map(int, obj.__dlpack_device__())
    for entry in registry.entries().values():
        if entry.backend and kind in entry.backend.dlpack_devices:
            return find_device(f"{entry.name}:{index if entry.backend.gpu else 0}")
    raise UnsupportedError(f"no backend takes a {type(obj).__name__} on DLPack device type {kind}: move it to the host")


def take(obj: Any) -> Array:
    """An array that shares `obj`'s memory. The current stream waits for the work that its producer has queued."""
    device = home(obj)
    queue = device._queue()
    stream = None if device._host else queue.handle or device.origin.dlpack_null_stream
    try:
        capsule = obj.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # The standard's way to meet a producer from before version 1.
        capsule = obj.__dlpack__(stream=stream)
    loan = _Taken(capsule)
    tensor = loan.managed.tensor
    family = _FAMILIES.get(tensor.family, f"DLPack type {tensor.family}, bits: ")
    name = "bool" if (family, tensor.bits) == ("bool", 8) else f"{family}{tensor.bits}"
    if name not in dtypes.NAMES or tensor.lanes != 1:
        raise TypeError(f"a {type(obj).__name__} of {name} x {tensor.lanes} cannot live on a device: cast it first")
    dtype, shape, address = dtypes.named(name), tuple(tensor.shape[: tensor.ndim]), tensor.data + tensor.byte_offset
    if tensor.strides:
        # Some producers divide a negative stride in bytes as if it were unsigned. Wrapping undoes that.
        strides = tuple(ctypes.c_int64(step * dtype.itemsize).value for step in tensor.strides[: tensor.ndim])
    else:
        strides = layout.dense_strides(shape, dtype.itemsize)
    device._queues.return_loans()
    buffer = Buffer(device, address, 0, "device", queue, loan)
    return Array(buffer, dtype, shape, strides, 0, None, not loan.managed.flags & _READ_ONLY)
