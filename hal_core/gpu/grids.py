"""Cuts a range into the grids and blocks that a GPU's driver launches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from hal_core.compiler.program import Program
from hal_core.compiler.simt import coarsen
from hal_core.compiler.simt.lower import TALLEST, GpuSource, xyz
from hal_core.gpu.driver import Dim3, Driver

_COARSE_FROM = 1 << 20
"""With fewer items, a device is filled best by one thread for each."""


def _free_block(extents: Dim3, threads: int) -> Dim3:
    """Powers of two that cover small axes without waste, and keep a tile at least 32 wide and 4 high where they can."""
    x, y, z = (1 << (extent - 1).bit_length() for extent in extents)
    across = min(x, max(32, threads // min(y * z, 4)), threads)
    down = min(y, threads // across)
    return across, down, min(z, threads // across // down, 64)


def grids(
    program: Program, source: GpuSource, ndrange: Sequence[int], threads: int, driver: Driver
) -> Iterator[tuple[tuple[int, ...], Dim3, Dim3]]:
    """The launch words, grid and block of each launch. `threads` is the block size, if the kernel has no group."""
    each = 1
    if program.group:
        block, unit = (math.prod(program.group), 1, 1), (1, 1, 1)
        counts = xyz([-(-extent // size) for extent, size in zip(ndrange, program.group, strict=True)])
    else:
        block = _free_block(xyz(ndrange), threads)
        if source.coarse and math.prod(ndrange) >= _COARSE_FROM and min(ndrange[-1] // 8, threads) >= coarsen.STRIDE:
            each = coarsen.ITEMS
        unit = (block[0] * each, *block[1:])
        counts = _triple(-(-extent // size) for extent, size in zip(xyz(ndrange), unit, strict=True))
    items = min(driver.max_threads, (1 << 32) - 1) // each  # The kernel counts those of one launch in 32 bits.
    most = [min(limit, items // size) for limit, size in zip(driver.max_grid, block, strict=True)]
    most[1:] = (min(count, TALLEST) for count in most[1:])
    for first in itertools.product(*map(range, (0, 0, 0), counts, most)):
        grid = _triple(min(n, count - start) for n, count, start in zip(most, counts, first, strict=True))
        yield (*(start * size for start, size in zip(first, unit, strict=True)), each), grid, block


def _triple(values: Iterator[int]) -> Dim3:
    x, y, z = values
    return x, y, z
