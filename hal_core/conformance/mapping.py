"""Runs a plain Python function on each element, on a device and in CPython, and compares the two.

The function returns a tuple, so one kernel tests many operations.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.expect import close, equal
from hal_core.dtypes import HostArray

Function = Callable[..., tuple[Any, ...]]


def _load(arrays: Any, i: Any) -> Any:
    return (arrays[0][i], *_load(arrays[1:], i)) if len(arrays) else ()


def store(arrays: Any, i: Any, values: Any) -> None:
    """In a kernel: set element `i` of each array in a tuple to its value in another."""
    if len(arrays) == 1:
        arrays[0][i] = values[0]
    else:
        half = len(arrays) // 2
        store(arrays[:half], i, values[:half])
        store(arrays[half:], i, values[half:])


def _apply(function: Any, outputs: Any, inputs: Any) -> None:
    store(outputs, hal.global_id(), function(*_load(inputs, hal.global_id())))


_KERNELS = {mode: hal.kernel(_apply, math=mode) for mode in ("default", "exact", "fast")}


def on_host(function: Function, *inputs: HostArray) -> list[HostArray]:
    """An array for each of the function's results, from calling it on NumPy scalars."""
    with np.errstate(all="ignore"):
        rows = [function(*scalars) for scalars in zip(*inputs, strict=True)]
    return [np.array(column, np.result_type(*column)) for column in zip(*rows, strict=True)]


def on_device(function: Function, dtypes: list[Any], *inputs: HostArray, math: str = "exact") -> list[HostArray]:
    """An array for each of the function's results, from a kernel on the current device."""
    outputs = tuple(hal.empty(len(inputs[0]), dtype) for dtype in dtypes)
    _KERNELS[math](function, outputs, tuple(map(hal.array, inputs)), ndrange=len(inputs[0]))
    return [output.numpy() for output in outputs]


def _wider(dtype: Any) -> Any:
    """A wider dtype, so that storing a result does not do the wrapping or rounding that an operation left out."""
    if dtype.kind in "iu":
        return np.uint64 if dtype == np.uint64 else np.int64
    return np.float32 if dtype.itemsize == 2 else dtype


def agree(
    function: Function, *inputs: HostArray, ulps: float = 0, math: str = "exact", model: Function | None = None
) -> None:
    """The device must give what CPython does: exactly, or for floats within `ulps`.

    `model` stands in for the function on the host, where the kernel language departs from Python.
    """
    expected = on_host(model or function, *inputs)
    dtypes = [wanted.dtype if ulps else _wider(wanted.dtype) for wanted in expected]
    for k, (got, wanted) in enumerate(zip(on_device(function, dtypes, *inputs, math=math), expected, strict=True)):
        what = f"result {k} of {function.__name__}"
        if ulps and wanted.dtype.kind not in "biu":
            close(got, wanted, ulps, what, inputs)
        else:
            equal(got, wanted.astype(got.dtype), what, inputs)
