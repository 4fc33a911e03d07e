"""Copies that narrow a float. A backend may do these itself, and not by a kernel."""

from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal, limits
from hal_core.conformance.samples import cast


@case(dtypes=("float16", "bfloat16"))
def astype_rounds_to_the_nearest_and_ties_to_even(device: hal.Device, dtype: Any) -> None:
    above_one = 1 + float(limits(dtype).eps) * np.arange(16) / 4
    values = np.concatenate([above_one, -above_one]).astype(np.float32)
    equal(hal.array(values).astype(dtype), cast(values, dtype))


@case(dtypes=("float64", "int32", "uint32", "int64", "uint64"))
def astype_rounds_to_bfloat16_once(device: hal.Device, dtype: Any) -> None:
    """Just beside a tie, a first rounding to float32 would land on it."""
    unit = 2 ** (min(np.dtype(dtype).itemsize * 8 - 2, 62 if np.dtype(dtype).kind in "iu" else 50) - 8)
    signs = (1,) if np.dtype(dtype).kind == "u" else (1, -1)
    pairs = [(257 * unit + 1, 258), (257 * unit, 256), (259 * unit - 1, 258), (259 * unit, 260)]
    values = np.array([sign * value for sign in signs for value, _ in pairs], dtype)
    nearest = np.array([sign * units * float(unit) for sign in signs for _, units in pairs])
    equal(hal.array(values).astype("bfloat16"), cast(nearest, "bfloat16"))
