"""The comparison operators of arrays. They act on each element, as NumPy's do, and give a bool array on the device."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core.arrays import creation, foreign, storage
from hal_core.arrays.array import Array
from hal_core.arrays.mirrored import Mirrored
from hal_core.dtypes import DType
from hal_core.errors import DeviceMismatchError
from hal_core.ops import reductions
from hal_core.ops.elementwise import Elementwise, elementwise

__hal_library__ = True


@elementwise
def _equal(x: Any, y: Any) -> bool:
    return bool(x == y)


@elementwise
def _not_equal(x: Any, y: Any) -> bool:
    return bool(x != y)


def _is_complex(x: Any) -> bool:
    return bool(np.dtype(type(x)).kind == "c")


def _real_part_is_less(x: Any, y: Any) -> bool:
    """NumPy orders complex numbers by their real parts and then their imaginary ones, and never one with a NaN."""
    return bool(x.real < y.real and x.imag == x.imag and y.imag == y.imag)


@elementwise
def _less(x: Any, y: Any) -> bool:
    if _is_complex(x) or _is_complex(y):
        return _real_part_is_less(x, y) or bool(x.real == y.real and x.imag < y.imag)
    return bool(x < y)


@elementwise
def _less_equal(x: Any, y: Any) -> bool:
    if _is_complex(x) or _is_complex(y):
        return _real_part_is_less(x, y) or bool(x.real == y.real and x.imag <= y.imag)
    return bool(x <= y)


@dataclass(frozen=True)
class _Comparison:
    """An operator with an array on its left. `test` is the same on numbers, and `swapped` says how to call `kernel`."""

    test: Callable[[Any, Any], bool]
    kernel: Elementwise[Array]
    swapped: bool = False

    def __call__(self, array: Array | Mirrored, other: Any) -> Any:
        if not isinstance(other, Array | Mirrored) and getattr(type(other), "__array_ufunc__", True) is None:
            return NotImplemented  # NumPy's way for a type such as pytest's `approx` to ask for the operator.
        operand = _operand(other, array)
        if operand is None:
            return self._unrelated(array, other)
        if type(operand) is int and array.dtype.kind in "biu" and not _holds(array.dtype, operand):
            return _constant(array, self.test(0, operand))
        x, y = _on_one_device(array, _typed(operand, array.dtype))
        return self.kernel(y, x) if self.swapped else self.kernel(x, y)

    def _unrelated(self, array: Array | Mirrored, other: Any) -> Any:
        """No element equals what is no number, such as None, unless that says otherwise. Nor do they have an order."""
        if self.test not in (operator.eq, operator.ne):
            return NotImplemented
        theirs = getattr(type(other), f"__{self.test.__name__}__")(other, array)
        return _constant(array, self.test is operator.ne) if theirs is NotImplemented else theirs


equal, not_equal = _Comparison(operator.eq, _equal), _Comparison(operator.ne, _not_equal)
less, less_equal = _Comparison(operator.lt, _less), _Comparison(operator.le, _less_equal)
greater, greater_equal = _Comparison(operator.gt, _less, True), _Comparison(operator.ge, _less_equal, True)


def contains(array: Array | Mirrored, value: Any) -> bool:
    """`value in array`: whether any element equals it."""
    found = array == value
    return bool(found.size and reductions.max(found)) if isinstance(found, Array) else bool(found)


def _operand(other: Any, array: Array | Mirrored) -> Any:
    """`other` as a number or an array, or None if it is neither. Only a sequence is put on the device of `array`."""
    if isinstance(other, Array | Mirrored):
        return other
    if isinstance(other, str | bytes | type):
        return None
    if isinstance(other, np.generic):
        return storage.host_array(other)[()]
    for kind in (bool, int, float, complex):
        if isinstance(other, kind):
            return kind(other)  # type: ignore[arg-type]
    if isinstance(other, numbers.Number):
        raise TypeError(f"an array cannot be compared with the {type(other).__name__} {other}: pass float() of it")
    if foreign.is_foreign(other):
        return foreign.to_read(other)
    if hasattr(other, "__array__"):
        host = storage.host_array(other)
        return creation.asarray(host) if host.ndim else host[()]
    return creation.array(other, device=array.device) if isinstance(other, Sequence) else None


def _holds(dtype: DType, number: int) -> bool:
    return 0 <= number <= 1 if dtype.kind == "b" else np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def _typed(operand: Any, dtype: DType) -> Any:
    """A Python int, which may have more than a kernel's 64 bits, in the type that NumPy compares it in."""
    if type(operand) is not int:
        return operand
    return dtype.type(operand) if dtype.kind in "biu" else float(operand)


def _on_one_device(x: Array | Mirrored, y: Any) -> tuple[Any, Any]:
    """A 0-d array that is not where the other is counts as its number. No larger array is moved."""
    if not isinstance(y, Array | Mirrored) or x.device is y.device:
        return x, y
    if not y.shape:
        return x, y.numpy()[()]
    if not x.shape:
        return x.numpy()[()], y
    raise DeviceMismatchError(
        f"an array on {x.device} cannot be compared with one on {y.device}: "
        f"move the second with hal.array(..., device='{x.device}'), or compare .numpy() of the first"
    )


def _constant(like: Array | Mirrored, value: bool) -> Array:
    if isinstance(like, Array):
        like._live()
    return creation.full(like.shape, value, device=like.device)
