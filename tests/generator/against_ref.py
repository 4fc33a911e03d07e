"""Judges a device by `ref`, on a module from `mixed_kernels`."""

from collections import Counter

import numpy as np

import hal_core as hal

from .verdicts import Verdict, loaded


def make_array(dtype, shape, seed):
    """Small numbers with some extremes, dense or as a strided, reversed or transposed view."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    steps = random.choice([1, 1, 1, 1, 1, -1, 2, -3], len(shape))
    order = random.choice(["C", "C", "C", "F"])
    array = np.empty(np.abs(steps) * shape, dtype, order)[tuple(slice(None, None, step) for step in steps)]
    if dtype.kind in "biu":
        usual, rare = random.integers(-9, 10, shape), random.integers(-(2**63), 2**63, shape)
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind != "b" else [0]
        usual, rare = (usual > 0 if dtype.kind == "b" else usual.astype(dtype)), rare.astype(dtype)
    else:
        usual, rare = random.normal(0, 4, shape), random.integers(-4, 5, shape) / 2
        usual, extremes = usual + 1j * rare if dtype.kind == "c" else usual, [np.nan, np.inf, -np.inf, -0.0, 6e4, 1e-7]
    roll = random.random(shape)
    array[...] = np.where(roll < 0.8, usual, rare)
    array[roll > 0.96] = random.choice(np.array(extremes, dtype), shape)[roll > 0.96]
    return array


def _ending(module, arrays, device):
    """The type of the error that the kernel ends with on one device, if any."""
    try:
        with hal.device(device):
            module["kernel"](**{name: hal.array(x) for name, x in arrays.items()}, **module["LAUNCH"])
            hal.current_device().synchronize()
    except Exception as error:
        return type(error)


def _verdict(module, device):
    arrays = {name: make_array(*spec) for name, spec in module["ARRAYS"].items()}
    try:
        hal.testing.compare(module["kernel"], device=device, rtol=0, **arrays, **module["LAUNCH"])
    except Exception as error:
        detail, on_ref = f"{type(error).__name__}: {error}", _ending(module, arrays, "ref")
        if on_ref is None:
            return Verdict("differs" if " differs between " in detail else f"raises {type(error).__name__}", detail)
        if on_ref not in (IndexError, OverflowError):
            return Verdict(f"ref raises {on_ref.__name__}", detail)
        if (ending := _ending(module, arrays, device)) is not on_ref:
            return Verdict(f"misses {on_ref.__name__} ({ending and ending.__name__})", detail)
        return Verdict(f"faulted alike ({on_ref.__name__})", agreed=True)
    return Verdict("equal", agreed=True)


def judge(text, devices):
    """A verdict for each device, and no counts of work-items: a launch is judged as a whole."""
    with loaded(text) as module:
        return [_verdict(module, device) for device in devices], Counter()
