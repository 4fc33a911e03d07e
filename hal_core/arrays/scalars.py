"""What arrays and mirrors share: their comparisons, and how one with a single element stands for its number."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from hal_core.arrays.operations import OPERATIONS
from hal_core.dtypes import DType, HostArray


class NumberLike:
    """A conversion to a number waits for the device. A comparison does not, and gives a bool array there."""

    __slots__ = ()
    __array_ufunc__ = None

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...
        @property
        def dtype(self) -> DType: ...
        def numpy(self) -> HostArray: ...

    def item(self) -> Any:
        """The only element, as a Python number."""
        if math.prod(self.shape) != 1:
            raise ValueError(f"only an array with one element is a number, and this one has shape {self.shape}")
        return self.numpy().item()

    def __bool__(self) -> bool:
        if math.prod(self.shape) != 1:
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
