"""The `hal_rng` provider for any device that runs kernels."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays.array import Array
from hal_core.compiler.annotations import Static
from hal_core.compiler.frontend.intrinsics import aligned, global_id, global_size
from hal_core.kernels.kernel import kernel
from hal_core.ops import distributions
from hal_core.ops.philox import Key
from hal_core.plugin.providers import Handle, Rng

_MIN_PAIRED = 1 << 16
"""Fewer values than this are not worth a second launch, or a second kernel to build."""


@kernel(math="exact", checked=False)
def draw_kernel(out: Any, distribution: Any, key: Key, start: Any, parameters: Any, whole: Static) -> None:
    """An item makes one block, or if `whole` two, which share the work on the key. Then `out` must be aligned and
    have room for them all, so that a GPU can write each with one store.
    """
    block, other = global_id(), global_id() + global_size()
    _store(out, block, distribution(key, start + block, parameters, out.dtype), whole)
    if whole:
        _store(out, other, distribution(key, start + other, parameters, out.dtype), whole)


def _store(out: Any, block: int, values: tuple[Any, ...], whole: bool) -> None:
    target = aligned(out) if whole else out
    for k in range(len(values)):
        if whole or len(values) * block + k < len(out):
            target[len(values) * block + k] = values[k]


class PortableRng(Rng):
    """Subclass it to add `vendor`."""

    def fill(
        self, out: Array, distribution: str, parameters: tuple[int, ...], key: int, counter: int, stream: Handle
    ) -> None:
        wide = out.itemsize == 8
        scalars: tuple[Any, ...] = ()
        if distribution == "integers":
            (low, high), units = parameters, 1 << (64 if wide else 32)
            scalars = tuple(map(np.uint64 if wide else np.uint32, (low % units, high - low - 1, units % (high - low))))
            out = out._view(out.shape, out.strides, dtype=dtypes.named(f"uint{8 * out.itemsize}"))
        function, each, size = getattr(distributions, distribution), 2 if wide else 4, out.size
        upper, start = divmod(counter, 1 << 64)
        full_key = _key(key, upper)
        if size >= _MIN_PAIRED and _is_aligned(out):
            pairs, rest = divmod(size, 2 * each)
            draw_kernel(out, function, full_key, np.uint64(start), scalars, True, ndrange=pairs)
            if not rest:
                return
            out, start, size = out[-rest:], start + 2 * pairs, rest
        draw_kernel(out, function, full_key, np.uint64(start), scalars, False, ndrange=-(-size // each))


@functools.lru_cache(maxsize=64)
def _key(key: int, stream: int) -> Key:
    return Key(np.uint64(key), np.uint64(stream))


def _is_aligned(out: Array) -> bool:
    """Allocations are aligned, but memory that is borrowed, whose handle is its address, may not be."""
    return (out.offset + (out.handle if out._buffer.foreign else 0)) % 16 == 0
