"""Lowers a kernel to one thread for each work-item, and maps ranges onto grids.

The last axis of the range is x, the one before it y, and all the others together are z. A range that is too large
for one grid takes several launches, whose first blocks are in the launch words.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hal_core.compiler import ir, ops, report
from hal_core.compiler.dialect import Dialect
from hal_core.compiler.emitter import Source, emit
from hal_core.compiler.ir import Block, Stmt, Value, Var
from hal_core.compiler.passes.expand import expand
from hal_core.compiler.passes.polling import poll_for_faults
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.passes.speculate import Landmarks, hoist_checks
from hal_core.compiler.program import PADDING, Program
from hal_core.gpu import coarsen, groups
from hal_core.gpu.defer import defer_checks
from hal_core.gpu.driver import Dim3, Driver
from hal_core.gpu.narrow import narrow

ENTRY = "hal_kernel"
LARGEST_FREE_BLOCK = 256
"""For kernels that leave the group to us. Larger blocks fill a device no better, and cap the registers of a thread."""

TALLEST = 65535
"""The most blocks of one grid along y and z."""

_COARSE_FROM = 1 << 20
"""With fewer items, a device is filled best by one thread for each."""


def _xyz(extents: Sequence[int]) -> Dim3:
    return extents[-1], extents[-2] if len(extents) > 1 else 1, math.prod(extents[:-2])


def _by_axis(xyz: Sequence[Value], extents: Sequence[Value]) -> list[Value]:
    return [*ops.unravel(xyz[2], list(extents[:-2])), xyz[1], xyz[0]][-len(extents) :]


@dataclass(frozen=True)
class GpuSource(Source):
    shared_memory: int
    """In bytes, with what group operations add."""
    coarse: bool
    """Whether a thread can take several items. The last launch word says how many."""


def _telling_at_once(dialect: Dialect) -> Dialect:
    """Makes a failed check tell the loops that poll for faults, before its item leaves.

    Where a wave runs in lockstep, an item gets to the fault handler only when the rest of its wave has ended, and
    those may be polling. Such a dialect spells "opaque", a truth value that its compiler cannot see through.
    Without that, the compiler would move the store to the handler too.
    """
    if not (opaque := dialect.operations.get("opaque")):
        return dialect
    passes = f"({{0}} || (((volatile u64 *)report)[{report.LATEST}] = p.kernel, 0))"
    return replace(dialect, operations={**dialect.operations, "likely": opaque.format(passes)})


def gpu_source(program: Program, dialect: Dialect, pieces: bool) -> GpuSource:
    """Unless it can run in `pieces`, the kernel takes its whole range in one grid, which makes its ids cheaper."""
    program = expand(program, groups.FUNCTIONS)
    ids, inputs = program.ids, dict[Var, str]()
    replacements: dict[Value, Value] = {}
    head, most = [], ids.extent[0].high

    def read(text: str, low: int, high: int) -> Var:
        var = Var(ir.I64, "id", (low, high))
        inputs[var] = text
        return var

    origins = [f"p.launch[{k}] + " * pieces for k in range(3)]
    coarse = not program.group and coarsen.suits(prune(program.body))
    turn, turns = Var(ir.I64, "turn", (0, coarsen.ITEMS - 1)), read("p.launch[3]", 1, coarsen.ITEMS)
    if program.group:
        sizes: list[Value] = [ops.integer(size) for size in program.group]
        threads = math.prod(program.group)
        local = ops.unravel(read("threadIdx.x", 0, threads - 1), sizes)
        places = [
            read(f"{origin}blockIdx.{axis}", 0, most // size if pieces or axis == "x" else min(most // size, TALLEST))
            for origin, axis, size in zip(origins, "xyz", _xyz(program.group), strict=True)
        ]
        group = _by_axis(places, list(map(ops.ceil_div, ids.extent, sizes)))
        positions = list(map(ops.add, map(ops.mul, group, sizes), local))
        replacements |= dict(zip((*ids.local, *ids.group), (*local, *group), strict=True))
    else:
        threads = LARGEST_FREE_BLOCK
        texts = [f"(blockIdx.{axis} * blockDim.{axis} + threadIdx.{axis})" for axis in "xyz"]
        if coarse:
            texts[0] = f"(({texts[0]} & ~{coarsen.STRIDE - 1}u) * (u32)(p.launch[3] - 1) + {texts[0]})"
        places = [read(origin + text, 0, most + PADDING) for origin, text in zip(origins, texts, strict=True)]
        positions = _by_axis(places, ids.extent)
        if coarse:
            positions[-1] = ops.add(positions[-1], ops.mul(turn, ops.integer(coarsen.STRIDE)))
    for old, new in zip(ids.position, positions, strict=True):
        if ops.is_op(new, "floordiv", "quot", "mod", "rem") or new.size > 12:  # Worth keeping, with tighter bounds.
            head.append(Stmt("let", (new,), (old,)))
        else:
            replacements[old] = new
    valid = replacements[ids.valid] = ops.conjoin(map(ops.lt, ids.position, ids.extent))
    body = program.body
    if not program.padded and not program.cooperative:
        body = Block((Stmt("if", (valid,), (), (body, Block())),))
    body = prune(simplify(body, replacements))
    if coarse:
        body = coarsen.coarsen(body, turn, turns, Landmarks.of(program, {*places, *ids.position}))
    body = defer_checks(hoist_checks(poll_for_faults(program, body)))
    body = narrow(program, prune(Block((*head, *body.body))))
    if any(stmt.op == "poll" for stmt in ir.walk(body.body)):
        dialect = _telling_at_once(dialect)
    signature = f"{dialect.kernel.replace('{threads}', str(threads))} {ENTRY}(const hal_params p)"
    source = emit(replace(program, body=body), dialect, signature, "u64 *report = p.report;", inputs)
    return GpuSource(source.text, source.sites, program.memory("shared"), coarse)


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
    turns = 1
    if program.group:
        block, unit = (math.prod(program.group), 1, 1), (1, 1, 1)
        counts = _xyz([-(-extent // size) for extent, size in zip(ndrange, program.group, strict=True)])
    else:
        block = _free_block(_xyz(ndrange), threads)
        if source.coarse and math.prod(ndrange) >= _COARSE_FROM and min(ndrange[-1] // 8, threads) >= coarsen.STRIDE:
            turns = coarsen.ITEMS
        unit = (block[0] * turns, *block[1:])
        counts = _triple(-(-extent // size) for extent, size in zip(_xyz(ndrange), unit, strict=True))
    items = min(driver.max_threads, (1 << 32) - 1) // turns  # The kernel counts those of one launch in 32 bits.
    most = [min(limit, items // size) for limit, size in zip(driver.max_grid, block, strict=True)]
    most[1:] = (min(count, TALLEST) for count in most[1:])
    for first in itertools.product(*map(range, (0, 0, 0), counts, most)):
        grid = _triple(min(n, count - start) for n, count, start in zip(most, counts, first, strict=True))
        yield (*(start * size for start, size in zip(first, unit, strict=True)), turns), grid, block


def _triple(values: Iterator[int]) -> Dim3:
    x, y, z = values
    return x, y, z
