"""What a tree may hold besides arrays: arrays that are made on arrival, and arrays that change on the way.

Pickles name these classes, so they stay here.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import batch, creation, storage
from hal_core.arrays.array import Array
from hal_core.dtypes import DType, HostArray
from hal_core.plugin import capabilities
from hal_core.runtime.device import Device

_warned: set[str] = set()


class Lazy:
    """An array that takes no memory until a move makes it, where it is going."""

    def __init__(self, shape: Any, value: Any, dtype: Any = None) -> None:
        self.shape = layout.extents(shape, "a shape")
        wanted = None if dtype is None else dtypes.resolve(dtype)
        number = None if value is None or isinstance(value, str | bytes) else storage.host_array(value, wanted)
        if number is None or number.ndim:
            raise TypeError(f"the value of a hal.{type(self).__name__} is one number, not {value!r}")
        self.dtype = dtypes.resolve(number.dtype) if wanted is None else wanted
        self.value = dtypes.convert(number, self.dtype)[()]

    def make(self, dtype: DType, device: Device | None) -> Array | HostArray:
        """The array on a device, or for None as a NumPy array."""
        raise NotImplementedError

    def _filled(self, value: Any, dtype: DType, device: Device | None) -> Array | HostArray:
        number = dtypes.convert(np.asarray(value), dtype)
        return creation.full(self.shape, number, device=device) if device else np.full(self.shape, number)

    def __repr__(self) -> str:
        return f"hal.{type(self).__name__}({', '.join(f'{name}={x!s}' for name, x in vars(self).items())})"


class Fill(Lazy):
    """An array with one value throughout, which a move makes on the device. Its dtype defaults to the value's."""

    def make(self, dtype: DType, device: Device | None) -> Array | HostArray:
        return self._filled(self.value, dtype, device)


class OneElement(Lazy):
    """An array that is zero except at `index`, which a move makes on the device."""

    def __init__(self, shape: Any, index: Any, value: Any, dtype: Any = None) -> None:
        super().__init__(shape, value, dtype)
        self.index = layout.integers(index, "an index")
        if len(self.index) != len(self.shape):
            raise IndexError(f"the index {self.index} does not name one element of an array of shape {self.shape}")
        layout.index(self.shape, (0,) * len(self.shape), self.index)

    def make(self, dtype: DType, device: Device | None) -> Array | HostArray:
        result = self._filled(0, dtype, device)
        with batch.freed_on_error([result] if isinstance(result, Array) else []):
            result[self.index] = dtypes.convert(np.asarray(self.value), dtype)
        return result


class Adapted:
    """For `__hal_adapt__`: in place of `array`, move a dense copy of `forward(array, *args)`.

    The pullback applies `backward(gradient, *args)`. Both are given a NumPy array for host memory and a `hal.Array`
    otherwise. One array with equal `forward` and `args` is adapted once, and views that `forward` returns stay views.
    """

    def __init__(self, array: Any, forward: Callable[..., Any], backward: Callable[..., Any], *args: Hashable) -> None:
        self.array, self.forward, self.backward, self.args = array, forward, backward, args


def _flip(array: Any, axes: tuple[int, ...]) -> Any:
    return array[(*(slice(None, None, -1 if axis in axes else 1) for axis in range(array.ndim)), ...)]


@dataclass(frozen=True, eq=False)
class ConvWeight:
    """The filter of a true convolution over `spatial_axes`.

    On a device that only cross-correlates, `weight` is reversed along those axes, and `flipped` says so.
    """

    weight: Any
    spatial_axes: tuple[int, ...]
    flipped: bool = False

    def __init__(self, weight: Any, spatial_axes: Any, flipped: bool = False) -> None:
        if not hasattr(weight, "shape"):
            raise TypeError(f"the weight of a hal.ConvWeight is an array, not {type(weight).__name__}")
        axes = layout.integers(spatial_axes, "spatial_axes")
        axes = np.lib.array_utils.normalize_axis_tuple(axes, len(weight.shape), "spatial_axes")
        vars(self).update(weight=weight, spatial_axes=tuple(sorted(map(operator.index, axes))), flipped=flipped)

    def __hal_adapt__(self, device: Device) -> dict[str, Any]:
        flipped = device.supports(capabilities.CROSS_CORRELATION)
        if flipped and device.backend not in _warned:
            _warned.add(device.backend)
            if reason := device.origin.missing(capabilities.CROSS_CORRELATION):
                warnings.warn(f"filters are flipped for {device}, but {reason}", RuntimeWarning, stacklevel=1)
        if flipped == self.flipped:
            return {}
        return {"weight": Adapted(self.weight, _flip, _flip, self.spatial_axes), "flipped": flipped}
