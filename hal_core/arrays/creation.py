"""The functions that make arrays, and the one that says where they are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import assignment, copying, foreign, mirrored, storage
from hal_core.arrays.array import Array
from hal_core.caching import BoundedCache
from hal_core.dtypes import DType
from hal_core.errors import DeviceMismatchError
from hal_core.layout import Shape
from hal_core.plugin.providers import Kind
from hal_core.runtime.device import Device, scope
from hal_core.runtime.selection import DeviceSpec, target

_plans: BoundedCache[tuple[Any, Any], tuple[DType, Shape, Shape, int]] = BoundedCache(4096)
"""The dtype, shape, strides and block size for a shape and a dtype as users have spelled them."""


def _plan(shape: Any, dtype: Any) -> tuple[DType, Shape, Shape, int]:
    extents, element = layout.extents(shape, "a shape"), dtypes.resolve(dtype)
    plan = element, extents, *storage.dense_block(extents, element.itemsize)
    return _plans.put((shape if type(shape) is int else extents, dtype), plan)


def _kind(spec: str, device: Device) -> Kind:
    kind = str(spec).lower()
    if kind not in ("device", "pinned", "managed", "shared"):
        raise ValueError(f"kind must be 'device', 'pinned', 'managed' or 'shared', not {spec!r}")
    if kind != "device":
        device._require(kind, f"an array of kind {kind!r}")
    return cast(Kind, kind)


def empty(shape: Any, dtype: Any = np.float64, *, device: DeviceSpec = None, kind: str = "device") -> Array:
    """A new array whose values are not set. `kind` is "device", "pinned", "managed" or "shared"."""
    place = (scope.get()[0] if device is None else None) or target(device)
    try:  # A float can equal an integer shape, but would make the sum a float.
        plan = (
            _plans[shape, dtype] if type(shape) is int or (type(shape) is tuple and type(sum(shape)) is int) else None
        )
    except (KeyError, TypeError):
        plan = None
    element, extents, strides, size = plan or _plan(shape, dtype)
    buffer = place._pool.take(size, "device" if kind == "device" else _kind(kind, place), place._queue())
    return Array(buffer, element, extents, strides)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: DeviceSpec = None, kind: str = "device") -> Array:
    """A new array with one value throughout. Its dtype defaults to the value's."""
    dtype = None if dtype is None else dtypes.resolve(dtype)
    value = fill_value
    if dtype is None or type(value) not in (int, float):
        value = value.numpy() if isinstance(value, Array) else storage.host_array(value, dtype)
    result = empty(shape, value.dtype if dtype is None else dtype, device=device, kind=kind)
    try:
        assignment.assign(result, value)
    except BaseException:
        result.free()
        raise
    return result


def zeros(shape: Any, dtype: Any = np.float64, *, device: DeviceSpec = None, kind: str = "device") -> Array:
    """A new array of zeros."""
    return full(shape, 0, dtypes.resolve(dtype), device=device, kind=kind)


def ones(shape: Any, dtype: Any = np.float64, *, device: DeviceSpec = None, kind: str = "device") -> Array:
    """A new array of ones."""
    return full(shape, 1, dtypes.resolve(dtype), device=device, kind=kind)


def array(obj: Any, dtype: Any = None, *, device: DeviceSpec = None) -> Array:
    """A copy of an array, a sequence or a number, on `device` or else the current device."""
    dtype = None if dtype is None else dtypes.resolve(dtype)
    place = target(device)
    if type(obj) is not np.ndarray:
        elsewhere = isinstance(obj, mirrored.Mirrored) and obj.device is not place
        obj = obj.read() if elsewhere else foreign.to_read(obj) if foreign.is_foreign(obj) else mirrored.readable(obj)
    source = obj if isinstance(obj, Array) else storage.host_array(obj, dtype)
    return copying.duplicate(source, dtypes.resolve(source.dtype) if dtype is None else dtype, place)


def _is_buffer(obj: Any) -> bool:
    try:
        return not isinstance(obj, Array | np.ndarray | np.generic | bytes) and memoryview(obj) is not None
    except TypeError:
        return False


def asarray(obj: Any, dtype: Any = None, *, device: DeviceSpec = None, copy: bool | None = None) -> Array:
    """`obj` as an array, on its own device unless one is given. It is copied only if need be, or as `copy` demands."""
    obj = foreign.adopted(obj)
    if isinstance(obj, mirrored.Mirrored):
        obj = mirrored.readable(obj)
        obj = obj._view(obj.shape, obj.strides)
        obj._writable = False  # The mirror would not know of a write.
    if _is_buffer(obj) or (hasattr(obj, "__array__") and not isinstance(obj, Array | np.generic)):
        obj = storage.host_array(obj)
    home = _home(obj) if isinstance(obj, Array | np.ndarray) else None
    place = target(home if device is None else device)
    if home is place and not copy and (dtype is None or dtypes.resolve(dtype) == obj.dtype):
        if isinstance(obj, Array):
            obj._live()
            return obj
        if storage.borrowable(obj):
            return storage.borrow(obj, place)
    if copy is not None and not copy:
        raise ValueError(f"copy=False, but this {type(obj).__name__} needs a copy to become such an array on {place}")
    return array(obj, dtype, device=place)


def from_dlpack(obj: Any, /, *, device: DeviceSpec = None, copy: bool | None = None) -> Array:
    """Another library's array, sharing its memory unless `device` or `copy` demands otherwise."""
    if not isinstance(obj, Array) and not hasattr(obj, "__dlpack__"):
        raise TypeError(f"a {type(obj).__name__} does not speak DLPack: use hal.asarray")
    return asarray(obj, device=device, copy=copy)


def _home(leaf: Any) -> Device | None:
    if isinstance(leaf, np.ndarray):
        return target("cpu")
    if isinstance(found := getattr(leaf, "device", None), Device):
        return found
    return foreign.home(leaf) if foreign.is_foreign(leaf) else None


def common_device(leaves: Iterable[Any]) -> Device | None:
    """The one device of the arrays and generators among `leaves`. NumPy's is the CPU. None if there are none."""
    found = dict.fromkeys(filter(None, map(_home, leaves)))
    if len(found) > 1:
        raise DeviceMismatchError(f"the arrays are on several devices: {' and '.join(sorted(map(str, found)))}")
    return next(iter(found), None)
