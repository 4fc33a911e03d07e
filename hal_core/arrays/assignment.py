"""`hal.copy` and `array[...] = value`, which convert whatever users pass into arrays for `copying`."""

from __future__ import annotations

from typing import Any

import numpy as np

from hal_core.arrays import copying, foreign, mirrored, storage
from hal_core.arrays.array import Array
from hal_core.dtypes import HostArray


def copy(dst: Array | mirrored.Mirrored | HostArray, src: Any) -> None:
    """Copy between arrays of equal shape, on any devices or the host, casting as NumPy's assignment does.

    They may overlap. A host array may be changed as soon as this returns.
    """
    if type(dst) is not Array:
        dst = foreign.adopted(dst)
        if isinstance(dst, mirrored.Mirrored):
            src = mirrored.readable(src)
            with mirrored.Lease([(dst, True)]):
                return copy(dst._array(), src)
        if isinstance(dst, np.ndarray):
            dst = storage.host_array(dst)
        elif not isinstance(dst, Array):
            raise TypeError(f"the destination of a copy must be a hal.Array or a NumPy array, not {type(dst).__name__}")
    if type(src) is not Array:
        copying.require_writable(dst)
        wanted_here = isinstance(src, mirrored.Mirrored) and isinstance(dst, np.ndarray)
        src = src.read() if wanted_here else mirrored.readable(src)
        src = src if isinstance(src, Array) else storage.host_array(src, dst.dtype)
    copying.copy(dst, src)


def assign(dst: Array, value: Any) -> None:
    """`dst[...] = value`, which broadcasts."""
    copying.assign(dst, value if type(value) in copying.NUMBERS else mirrored.readable(value))
