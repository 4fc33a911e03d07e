"""What `hal.Array` and `hal.Mirrored` share: a layout with its views, conversions to numbers, and comparisons."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from hal_core import layout
from hal_core.arrays.operations import OPERATIONS
from hal_core.dtypes import DType, HostArray
from hal_core.layout import Shape


class ArrayBase:
    """A conversion to a number waits for the device. A comparison does not, and gives a bool array there."""

    __slots__ = ("_dtype", "_offset", "_shape", "_strides")
    __array_ufunc__ = None
    _dtype: DType
    _shape: Shape
    _strides: Shape

    if TYPE_CHECKING:

        def numpy(self) -> HostArray: ...
        def _view(self, shape: Shape, strides: Shape, offset: int = 0) -> Self: ...

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self._view(self._shape[::-1], self._strides[::-1])

    def reshape(self, *shape: Any) -> Self:
        """A view with another shape, or `ValueError` where that would need a copy."""
        spec = shape[0] if len(shape) == 1 else shape
        return self._view(*layout.reshape(self._shape, self._strides, self._dtype.itemsize, spec))

    def __getitem__(self, key: Any) -> Self:
        return self._view(*layout.index(self._shape, self._strides, key))

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"only an array with one element is a number, and this one has shape {self.shape}")
        return self.numpy().item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"an array of shape {self.shape} is neither true nor false: use .numpy().all() or .numpy().any()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d integer array is an index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item() if spec else str(self), spec)

    def __eq__(self, other: object) -> Any:
        return OPERATIONS["equal"](self, other)

    def __ne__(self, other: object) -> Any:
        return OPERATIONS["not_equal"](self, other)

    def __lt__(self, other: Any) -> Any:
        return OPERATIONS["less"](self, other)

    def __le__(self, other: Any) -> Any:
        return OPERATIONS["less_equal"](self, other)

    def __gt__(self, other: Any) -> Any:
        return OPERATIONS["greater"](self, other)

    def __ge__(self, other: Any) -> Any:
        return OPERATIONS["greater_equal"](self, other)

    def __contains__(self, value: object) -> bool:
        return bool(OPERATIONS["contains"](self, value))

    __hash__ = object.__hash__
