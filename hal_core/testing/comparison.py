"""Runs one function on a device and on `ref`, and checks that they agree."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from hal_core import dtypes
from hal_core.arrays import aliasing, creation, storage
from hal_core.arrays.array import Array
from hal_core.arrays.mirrored import Mirrored
from hal_core.dtypes import HostArray
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.trees import structure
from hal_core.wrappers.algebra import widened

_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "complex64": 1e-5}
_DOUBLE_TOLERANCE = 1e-12
_TRIALS = 16

Noise: TypeAlias = Callable[[HostArray], HostArray]
Trial: TypeAlias = Callable[[float, int], Any]
"""From a relative size of noise and a seed, to one leaf of `ref`'s outcome with that noise on the inputs, or None."""


def compare(
    fn: Callable[..., Any],
    /,
    *args: Any,
    device: DeviceSpec = None,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> Any:
    """Call `fn(*args, **kwargs)` on `device` and on `ref`, and assert that results and array arguments end up equal.

    `fn` is a kernel, given its `ndrange=` and `group=`, or a function of arrays. Each side gets its own copies of
    the arrays, with their strides and overlaps, and the originals are not changed. Integers must be equal. Floats may
    differ by `rtol` (by default, about a hundred roundings, fewer for 16 bits) and by `atol`. By default that is found
    for each element, from how far it moves on `ref` when the inputs move a little, so `fn` may be called again there.
    Returns the device's result, with NumPy arrays in it.
    """
    given = _map(lambda x: x.numpy() if isinstance(x, Mirrored) else x, {"args": args, "kwargs": kwargs})
    tested = target(device)
    expected, actual = (_run(fn, given, where) for where in (target("ref"), tested))
    name = getattr(fn, "__name__", repr(fn))
    ours, theirs = dict(_leaves(actual)), dict(_leaves(expected))
    if ours.keys() != theirs.keys():
        raise AssertionError(f"{name} gives {', '.join(ours)} on {tested}, but {', '.join(theirs)} on ref")

    @functools.cache
    def noisy(size: float, seed: int) -> dict[str, Any]:
        try:
            return dict(_leaves(_run(fn, given, target("ref"), _noise(size, seed))))
        except Exception:  # The noise broke an assertion or moved an index, so this run excuses nothing.
            return {}

    def trial(path: str, size: float, seed: int) -> Any:
        return noisy(size, seed).get(path)

    for path, value in ours.items():
        if difference := _difference(value, theirs[path], rtol, atol, functools.partial(trial, path)):
            raise AssertionError(f"{name} differs between {tested} and ref in {path}: {difference}")
    return actual["result"]


def _noise(size: float, seed: int) -> Noise:
    """Moves each float by a random share of itself, up to `size`. With `-size` each goes the other way."""
    random = np.random.default_rng(seed)

    def moved(values: HostArray) -> HostArray:
        if values.dtype.kind in "biu":
            return values
        with np.errstate(all="ignore"):
            return np.asarray(widened(values) * (1 + size * random.uniform(-1, 1, values.shape))).astype(values.dtype)

    return moved


def _run(fn: Callable[..., Any], given: dict[str, Any], device: Device, noise: Noise = np.asarray) -> dict[str, Any]:
    copies = _copy_to([x for _, x in _leaves(given) if isinstance(x, Array | np.ndarray)], device, noise)
    moved = _map(lambda x: copies.get(id(x), x), given)
    with device:
        result = fn(*moved["args"], **moved["kwargs"])
    device.synchronize()
    tree = {"result": result, **moved}
    outcome: dict[str, Any] = _map(lambda x: x.numpy() if isinstance(x, Array | Mirrored) else x, tree)
    return outcome


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    found = structure.children(tree)
    return structure.rebuild(tree, found[0], [_map(function, x) for x in found[1]]) if found else function(tree)


def _leaves(tree: Any, path: structure.Path = ()) -> Iterator[tuple[str, Any]]:
    """Each leaf of a dict, named as in `args[0].speed`."""
    if found := structure.children(tree):
        for key, x in zip(*found, strict=True):
            yield from _leaves(x, (*path, key))
    else:
        yield str(path[0]) + structure.describe(path[1:]).removeprefix("tree"), tree


def _copy_to(arrays: list[Array | HostArray], device: Device, noise: Noise) -> dict[int, Array]:
    """A copy of each array, by its id. Those that overlap become views of one allocation."""
    copies = {}
    spans: dict[int, list[aliasing.Interval]] = defaultdict(list)  # By the id of a device's buffer, or 0 for the host.
    for k, x in enumerate(arrays):
        if x.size and (isinstance(x, Array) or storage.borrowable(x)):
            low, high = aliasing.View(aliasing.address(x), x.shape, x.strides).ends()
            spans[id(x._buffer) if isinstance(x, Array) else 0].append((low, high + x.itemsize - 1, k))
        else:
            copies[id(x)] = creation.array(x, device=device)
    for group in [group for each in spans.values() for group in aliasing.clusters(each) if group]:
        members, origin = [arrays[k] for _, _, k in group], group[0][0] // 16 * 16
        staged = np.zeros(max(last for _, last, _ in group) + 1 - origin, np.uint8)
        for x in members:
            values = x.numpy() if isinstance(x, Array) else x
            np.ndarray(x.shape, x.dtype, staged, aliasing.address(x) - origin, x.strides)[...] = noise(values)
        whole = creation.array(staged, device=device)
        for x in members:
            copies[id(x)] = whole._view(x.shape, x.strides, aliasing.address(x) - origin, dtypes.resolve(x.dtype))
    return copies


def _difference(ours: Any, theirs: Any, rtol: float | None, atol: float | None, trial: Trial) -> str | None:
    """How two leaves differ, if they do."""
    if not isinstance(theirs, np.ndarray | np.generic | int | float | complex):
        return None if ours is theirs or ours == theirs else f"{ours!r} against {theirs!r}"
    a, b = np.asarray(ours), np.asarray(theirs)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return f"{a.dtype} of shape {a.shape} against {b.dtype} of shape {b.shape}"
    if b.dtype.kind in "biuO":
        wrong = np.asarray(a != b)
    else:
        rtol = _TOLERANCES.get(b.dtype.name, _DOUBLE_TOLERANCE) if rtol is None else rtol
        with np.errstate(all="ignore"):
            x, y = widened(a), widened(b)
            wrong = _beyond_rounding(x, y, rtol, trial) if atol is None else _apart(x, y, rtol, atol)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} elements, the first at {list(at)}: {a[at]!s} against {b[at]!s}"


def _apart(x: HostArray, y: HostArray, rtol: float, atol: Any) -> HostArray:
    return np.asarray(~np.isclose(x, y, rtol, atol, equal_nan=True))


def _beyond_rounding(x: HostArray, y: HostArray, rtol: float, trial: Trial) -> HostArray:
    """Where `x` is further from `y` than each element's own tolerance. A large element does not widen another's.

    An element that is small because large terms cancel has their rounding error, which noise on the inputs reveals.
    """
    sizes = np.abs(y[np.isfinite(y) & (y != 0)])
    if not rtol or not sizes.size:
        return _apart(x, y, rtol, 0)
    most, size = rtol * sizes.max(), max(rtol, math.sqrt(rtol) / 16)
    allowed = np.full(y.shape, _base_tolerance(x, y, rtol, sizes))
    wrong, hopeless = _apart(x, y, rtol, allowed), _apart(x, y, rtol, most)
    for seed in range(_TRIALS):
        if not (wrong & ~hopeless).any():
            break
        up, down = (np.asarray(trial(signed, seed)) for signed in (size, -size))
        if up.shape == down.shape == y.shape and "O" not in (up.dtype.kind, down.dtype.kind):
            allowed = np.fmax(allowed, _explained_error(widened(up) - y, widened(down) - y, rtol / size))
            wrong = _apart(x, y, rtol, np.minimum(allowed, most))
    return wrong


def _base_tolerance(x: HostArray, y: HostArray, rtol: float, sizes: HostArray) -> float:
    """The tolerance of every element, for a cancellation that noise does not reveal, as in `1 + tanh(x)`.

    That leaves the rounding error of a number near 1. If it is then scaled up, the other elements show such errors too.
    """
    quartile, median = np.quantile(sizes, [0.25, 0.5])
    shown = np.abs(x - y).max(initial=0, where=np.isfinite(y) & ~_apart(x, y, rtol, 0))
    return float(max(rtol * min(quartile, 1), min(4 * shown, rtol * median / 4)))


def _explained_error(up: HostArray, down: HostArray, scale: float) -> HostArray:
    """The error that an element's moves under two opposite noises excuse, if inputs may be off by `scale` of those.

    The lesser move leaves out a jump, such as that of `floor` at a whole number. What keeps the two from cancelling
    is the function's own rounding, which is the larger where terms cancel that have an input in common.
    """
    lesser = np.minimum(np.abs(up), np.abs(down))
    return np.asarray(np.clip(16 * np.abs(up + down), scale * lesser, 16 * lesser))
