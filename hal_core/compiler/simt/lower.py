"""The passes that give each work-item a thread, in order.

The last axis of the range is x, the one before it y, and all the others together are z. A range that is too large
for one grid takes several launches, whose first blocks are in the launch words.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Id, IdKind, If, Let, Value, Var, ops
from hal_core.compiler.passes import pipeline
from hal_core.compiler.passes.expand import expand
from hal_core.compiler.passes.polling import poll_for_faults
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.passes.speculate import Landmarks, hoist_checks
from hal_core.compiler.program import PADDING, Program
from hal_core.compiler.render.c import Source
from hal_core.compiler.render.dialect import Dialect
from hal_core.compiler.render.gpu import render
from hal_core.compiler.simt import coarsen, groups
from hal_core.compiler.simt.defer import defer_checks
from hal_core.compiler.simt.narrow import narrow
from hal_core.compiler.target import GPU, Target

LARGEST_FREE_BLOCK = 256
"""For kernels that leave the group to us. Larger blocks fill a device no better, and cap the registers of a thread."""

TALLEST = 65535
"""The most blocks of one grid along y and z."""


@dataclass(frozen=True)
class GpuSource(Source):
    shared_memory: int
    """In bytes, with what group operations add."""
    coarse: bool
    """Whether a thread can take several items. The last launch word says how many."""


def xyz(extents: Sequence[int]) -> tuple[int, int, int]:
    """The extents of a range along the axes of a grid."""
    return extents[-1], extents[-2] if len(extents) > 1 else 1, math.prod(extents[:-2])


def _by_axis(places: Sequence[Value], extents: Sequence[Value]) -> list[Value]:
    return [*ops.unravel(places[2], list(extents[:-2])), places[1], places[0]][-len(extents) :]


class _Threads(pipeline.Lowering):
    """The state of the GPU passes. Without `pieces`, the whole range is one grid, which makes the ids cheaper."""

    def __init__(self, program: Program, target: Target, pieces: bool) -> None:
        super().__init__(program, target)
        self.pieces, self.coarse = pieces, False
        self.item = Var(ir.I64, "iteration", (0, coarsen.ITEMS - 1))
        self.items = Id(IdKind.LAUNCH_WORD, 3, (1, coarsen.ITEMS))
        """Which of its items a thread is at, and how many it has."""
        self.places: list[Id] = []
        self.positions: list[Let] = []
        self.pending = {self.item}

    def expand_group_operations(self) -> None:
        self.body, self.arrays = expand(self.result, groups.FUNCTIONS)

    def map_ids(self) -> None:
        """Put the kernel's ids in terms of the hardware's, and leave out the items past the range."""
        program, ids = self.program, self.program.ids
        replacements: dict[Value, Value] = {}
        positions = self._in_groups(program.group, replacements) if program.group else self._in_free_blocks()
        for old, new in zip(ids.position, positions, strict=True):
            if ops.is_op(new, "floordiv", "quot", "mod", "rem") or new.size > 12:  # Worth keeping, with tighter bounds.
                self.positions.append(Let(old, new))
            else:
                replacements[old] = new
        valid = replacements[ids.valid] = ops.conjoin(map(ops.lt, ids.position, ids.extent))
        guarded = self.body if program.padded or program.cooperative else Block((If(valid, self.body),))
        self.body = prune(simplify(guarded, replacements))

    def _in_groups(self, shape: Sequence[int], replacements: dict[Value, Value]) -> list[Value]:
        ids = self.program.ids
        sizes: list[Value] = [ops.integer(size) for size in shape]
        local = ops.unravel(Id(IdKind.THREAD, 0, (0, math.prod(shape) - 1)), sizes)
        for axis, size in enumerate(xyz(shape)):
            most = ids.extent[0].high // size
            bounds = (0, most if self.pieces or axis == 0 else min(most, TALLEST))
            self.places.append(Id(IdKind.BLOCK, axis, bounds, shifted=self.pieces))
        group = _by_axis(self.places, list(map(ops.ceil_div, ids.extent, sizes)))
        replacements |= dict(zip((*ids.local, *ids.group), (*local, *group), strict=True))
        return list(map(ops.add, map(ops.mul, group, sizes), local))

    def _in_free_blocks(self) -> list[Value]:
        extent = self.program.ids.extent
        self.coarse = coarsen.suits(prune(self.body))
        for axis in range(3):
            run = coarsen.STRIDE if self.coarse and axis == 0 else 0
            self.places.append(Id(IdKind.GRID_THREAD, axis, (0, extent[0].high + PADDING), self.pieces, run))
        positions = _by_axis(self.places, extent)
        if self.coarse:
            positions[-1] = ops.add(positions[-1], ops.mul(self.item, ops.integer(coarsen.STRIDE)))
        return positions

    def coarsen(self) -> None:
        if self.coarse:
            landmarks = Landmarks.of(self.program, {*self.places, *self.program.ids.position})
            self.body = coarsen.coarsen(self.body, self.item, self.items, landmarks)
        self.pending = set()

    def poll_for_faults(self) -> None:
        self.body = poll_for_faults(self.program, self.body)

    def hoist_checks(self) -> None:
        self.body = hoist_checks(self.body)

    def defer_checks(self) -> None:
        self.body = defer_checks(self.body)

    def define_positions(self) -> None:
        self.body = prune(Block((*self.positions, *self.body.body)))

    def narrow(self) -> None:
        if self.target.index_bits == 32:
            self.body = narrow(self.program, self.body)


PASSES = (
    _Threads.expand_group_operations,
    _Threads.map_ids,
    _Threads.coarsen,
    _Threads.poll_for_faults,
    _Threads.hoist_checks,
    _Threads.defer_checks,
    _Threads.define_positions,
    _Threads.narrow,
)


def gpu_source(program: Program, dialect: Dialect, pieces: bool, target: Target = GPU) -> GpuSource:
    """Source for a GPU. With `pieces`, one range may take several grids."""
    lowering = pipeline.run(PASSES, _Threads(program, target, pieces))
    lowered = lowering.result
    source = render(lowered, dialect, math.prod(program.group) if program.group else LARGEST_FREE_BLOCK)
    return GpuSource(source.text, source.sites, lowered.memory("shared"), lowering.coarse)
