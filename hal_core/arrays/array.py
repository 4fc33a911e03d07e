"""`hal.Array`: a typed, strided view of a buffer on a device."""

from __future__ import annotations

import functools
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays.base import ArrayBase
from hal_core.arrays.operations import OPERATIONS
from hal_core.dtypes import DType, HostArray
from hal_core.layout import Shape
from hal_core.plugin.providers import Handle, Kind
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec, target


class ArrayType(NamedTuple):
    """What a kernel specialises on. Equal ones are one object."""

    device: Device
    dtype: DType
    ndim: int
    unit_axis: int | None
    writable: bool
    small: bool


_types: dict[tuple[Any, ...], ArrayType] = {}
_pack_address = struct.Struct("q").pack


@functools.lru_cache(maxsize=4096)
def _packed_geometry(shape: Shape, strides: Shape, itemsize: int) -> bytes:
    return struct.pack(f"{2 * len(shape)}q", *shape, *[stride // itemsize for stride in strides])


class Exported:
    """Memory described to NumPy, with whatever keeps it valid."""

    def __init__(self, address: int, shape: Shape, strides: Shape, itemsize: int, writable: bool, keeper: Any) -> None:
        self.keeper = keeper
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not writable),
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{itemsize}",
        }


class Array(ArrayBase):
    """An array on a device. Make one with `hal.empty`, `hal.array` and the like; compute on it with kernels."""

    __slots__ = ("__weakref__", "_base", "_buffer", "_loan", "_packed", "_type", "_writable")
    _loan: object
    """Keeps the memory valid for a consumer of `__cuda_array_interface__`, even past `free`."""

    def __init__(
        self,
        buffer: Buffer,
        dtype: DType,
        shape: Shape,
        strides: Shape,
        offset: int = 0,
        base: Array | None = None,
        writable: bool = True,
    ) -> None:
        self._buffer = buffer
        self._dtype = dtype
        self._shape = shape
        self._strides = strides
        self._offset = offset
        self._base = base
        self._writable = writable
        self._type: ArrayType | None = None
        self._packed: bytes | None = None

    @property
    def strides(self) -> Shape:
        """In bytes, as in NumPy."""
        return self._strides

    @property
    def itemsize(self) -> int:
        return self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    @property
    def device(self) -> Device:
        return self._buffer.device

    @property
    def kind(self) -> Kind:
        return self._buffer.kind

    @property
    def base(self) -> Array | None:
        """The array that this one is a view of, or None."""
        return self._base

    @property
    def writable(self) -> bool:
        return self._writable

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie in C order with no gaps."""
        return layout.is_dense(self._shape, self._strides, self._dtype.itemsize)

    @property
    def handle(self) -> Handle:
        """For backends: the allocation, as `Memory.allocate` returned it. It is 0 where nothing was allocated."""
        return self._live().handle

    @property
    def offset(self) -> int:
        """For backends: the bytes from the start of the allocation to the first element."""
        return self._offset

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in the given order, or reversed."""
        if not axes or (len(axes) == 1 and axes[0] is None):
            return self.T
        order = np.lib.array_utils.normalize_axis_tuple(axes[0] if len(axes) == 1 else axes, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"axes {order} do not match an array with {self.ndim} axes")
        return self._view(tuple(self._shape[k] for k in order), tuple(self._strides[k] for k in order))

    def __setitem__(self, key: Any, value: Any) -> None:
        OPERATIONS["assign"](self[key], value)

    def fill(self, value: Any) -> None:
        """Set every element to a number."""
        OPERATIONS["fill"](self, value)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        """A dense copy of another dtype. With `copy=False`, this array itself if it has that dtype."""
        dtype = dtypes.resolve(dtype)
        self._live()
        return self._duplicate(dtype, self.device) if copy or dtype is not self._dtype else self

    def copy(self) -> Array:
        """A dense copy on the same device."""
        return self._duplicate(self._dtype, self.device)

    def to(self, device: DeviceSpec) -> Array:
        """This array if it is on `device`, else a copy there."""
        device = target(device)
        return self if device is self._live().device else self._duplicate(self._dtype, device)

    def numpy(self) -> HostArray:
        """A fresh NumPy copy. Waits for the work that the values depend on."""
        self._live()
        result = np.empty(self._shape, self._dtype)
        OPERATIONS["route"](result, self)
        return result

    def free(self) -> None:
        """Give the memory back now. Any later use of this array, its base or their views raises `ValueError`."""
        self._buffer.device._queues.free(self._buffer)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        buffer = self._live()
        if not buffer.device._host:
            raise TypeError(f"NumPy cannot see an array on {buffer.device}: call .numpy() for a copy")
        if buffer.queue:
            buffer.queue.drain()
        return np.array(self._exported(buffer.keeper), dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        return OPERATIONS["capsule"](self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        found: tuple[int, int] = OPERATIONS["dlpack_device"](self.device)
        return found

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        described: dict[str, Any] = OPERATIONS["interface"](self)
        return described

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        copied: Array = OPERATIONS["deep_copy"](self, memo)
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        reduced: tuple[Any, ...] = OPERATIONS["reduce"](self)
        return reduced

    def __repr__(self) -> str:
        state = "" if self._buffer.queue else ", freed"
        return f"hal.Array(shape={self._shape}, dtype={self._dtype}, device='{self.device}'{state})"

    def _duplicate(self, dtype: DType, device: Device) -> Array:
        made: Array = OPERATIONS["duplicate"](self, dtype, device)
        return made

    def _live(self) -> Buffer:
        if self._buffer.queue is None:
            raise ValueError(f"this array on {self.device} has been freed")
        return self._buffer

    def _view(self, shape: Shape, strides: Shape, offset: int = 0, dtype: DType | None = None) -> Array:
        base = self if self._base is None else self._base
        dtype = self._dtype if dtype is None else dtype
        return Array(self._live(), dtype, shape, strides, self._offset + offset, base, self._writable)

    def _exported(self, keeper: object) -> HostArray:
        """A NumPy array with this layout, at the buffer's host address."""
        if 0 in self._shape:
            return np.empty(self._shape, self._dtype)
        address = self._live().handle + self._offset
        described = Exported(address, self._shape, self._strides, self._dtype.itemsize, self._writable, keeper)
        return np.asarray(described).view(self._dtype)

    def _classify(self) -> ArrayType:
        """Compute `_type`. Hot paths write `x._type or x._classify()`."""
        itemsize, strides = self._dtype.itemsize, self._strides
        unit = len(strides) - 1 - strides[::-1].index(itemsize) if itemsize in strides else None
        low, high = (0, self._buffer.size) if self._buffer.size else layout.span(self._shape, strides, itemsize)
        small = max(0, (high - low) // itemsize, *self._shape) <= layout.SMALL
        key = (self._buffer.device, self._dtype, len(strides), unit, self._writable, small)
        self._type = kind = _types.get(key) or _types.setdefault(key, ArrayType(*key))
        return kind

    def _pack(self) -> bytes:
        """The address, shape and element strides, as generated code reads them."""
        geometry = _packed_geometry(self._shape, self._strides, self._dtype.itemsize)
        self._packed = packed = _pack_address(self._buffer.handle + self._offset) + geometry
        return packed
