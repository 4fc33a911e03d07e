"""Takes other libraries' arrays, whichever protocol they speak, and keeps their streams in order with ours."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import dlpack
from hal_core.arrays.array import Array
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle
from hal_core.runtime import addresses
from hal_core.runtime.buffers import Buffer, Loan
from hal_core.runtime.device import Device
from hal_core.runtime.selection import target

_INTERFACE = "__cuda_array_interface__"

_CURRENT_STREAMS: dict[str, Callable[[Any, Any], tuple[Any, Handle]]] = {
    "torch": lambda torch, x: ((stream := torch.cuda.current_stream(x.device)), stream.cuda_stream),
    "cupy": lambda cupy, x: ((stream := cupy.cuda.get_current_stream(x.device.id)), stream.ptr),
}
"""Each library's current stream. DLPack orders us after a producer, but cannot order the producer after us."""

_IMMUTABLE = ("jax", "jaxlib", "pyarrow", "tensorflow")
"""Libraries whose arrays are read-only, which the legacy form of DLPack cannot say."""


class _SpeaksDLPack(Protocol):
    def __dlpack_device__(self) -> object: ...


class _HasInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


Tensor: TypeAlias = _SpeaksDLPack | _HasInterface
"""For annotations: an array of ours, of NumPy or of another library."""


def is_foreign(obj: Any) -> bool:
    """Whether this is an array of a library other than NumPy."""
    if isinstance(obj, (np.ndarray, Array, np.generic, type)):
        return False
    if isinstance(obj, dict):  # One that gives its items as attributes may answer anything, or raise `KeyError`.
        return False
    return hasattr(obj, "__dlpack_device__") or hasattr(obj, _INTERFACE)


def home(obj: Any) -> Device:
    """The device that another library's array is on."""
    if hasattr(obj, "__dlpack_device__"):
        return dlpack.home(obj)
    address = getattr(obj, _INTERFACE)["data"][0]
    found = addresses.locate(address, start=True)
    device = (found and found.device) if address else target("gpu")
    if not device or device._host:
        raise ValueError(f"this {type(obj).__name__} should be on a GPU, but none has the address {address:#x}")
    return device


def take(obj: Any, aligned: bool = True) -> Array:
    """An array that shares `obj`'s memory. The current stream waits for the work that its producer has queued."""
    if not hasattr(obj, "__dlpack_device__"):
        return _from_interface(obj)
    if getattr(obj, "is_neg", bool)():  # PyTorch exports such a view without its sign.
        raise BufferError("this tensor is negated lazily: call .resolve_neg() first")
    array = dlpack.take(obj)
    libraries = {cls.__module__.partition(".")[0] for cls in type(obj).__mro__}
    if not libraries.isdisjoint(_IMMUTABLE):
        array._writable = False
    if "torch" in libraries:  # Autograd then refuses to use what it had saved of the tensor.
        array._buffer.on_write = functools.partial(sys.modules["torch"].autograd.graph.increment_version, obj)
    if array.handle % array.dtype.alignment and (aligned or not array.device._host):
        raise ValueError(f"this {type(obj).__name__} is not aligned for {array.dtype}: copy it first")
    loan = array._buffer.owner
    if array.device._host or not array.device.supports(capabilities.NATIVE):
        loan.producer = None
    else:
        for library in libraries & _CURRENT_STREAMS.keys():
            loan.stream, loan.producer = _CURRENT_STREAMS[library](sys.modules[library], obj)
    return array


def adopted(obj: Any) -> Any:
    """Another library's array as one of ours on the same memory. NumPy's, and other things, stay as they are."""
    return take(obj) if is_foreign(obj) else obj


def to_read(obj: Any) -> Array:
    """`take` for reading only, which also accepts a tensor with a gradient or a lazy sign or conjugate."""
    if hasattr(obj, "resolve_neg") and (obj.requires_grad or obj.is_conj() or obj.is_neg()):
        obj = obj.detach().resolve_conj().resolve_neg()
    return take(obj, aligned=False)


def _from_interface(obj: Any) -> Array:
    described, name = getattr(obj, _INTERFACE), type(obj).__name__
    if described.get("mask") is not None:
        raise TypeError(f"a masked {name} cannot live on a device: pass its values and its mask as two arrays")
    given, shape, (address, read_only) = np.dtype(described["typestr"]), tuple(described["shape"]), described["data"]
    dtype = dtypes.resolve(given)
    strides = tuple(described.get("strides") or layout.dense_strides(shape, dtype.itemsize))
    if not given.isnative or address % dtype.alignment or any(stride % dtype.itemsize for stride in strides):
        raise ValueError(f"this {name} is byte-swapped or not aligned for {dtype}: copy it first")
    device = home(obj)
    queue, stream = device._queue(), described.get("stream") or 0
    producer = 0 if stream == device.origin.dlpack_null_stream else stream
    queue.follow(device._queues.other(producer))
    loan = Loan(obj, producer)
    return Array(Buffer(device, address, 0, "device", queue, loan), dtype, shape, strides, 0, None, not read_only)
