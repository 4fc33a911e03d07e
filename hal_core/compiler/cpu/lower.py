"""The passes that turn a kernel into loops over groups and their items, in order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from hal_core.compiler import ir
from hal_core.compiler.cpu import groups
from hal_core.compiler.cpu.converge import VECTOR_OPERATIONS, Converger
from hal_core.compiler.cpu.frame import WIDEST, Frame
from hal_core.compiler.cpu.lanes import Lanes, bounds_of
from hal_core.compiler.cpu.ordering import keep_order
from hal_core.compiler.cpu.privatize import privatize
from hal_core.compiler.cpu.regions import Cutter
from hal_core.compiler.ir import Access, Atomic, Block, Check, Effect, Loop, Region, Value, dependence, ops
from hal_core.compiler.passes import pipeline
from hal_core.compiler.passes.expand import Functions, expand
from hal_core.compiler.passes.polling import poll_for_faults
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.program import Program
from hal_core.compiler.render.c import Source
from hal_core.compiler.render.cpu import C, render
from hal_core.compiler.render.dialect import Dialect
from hal_core.compiler.target import CPU

_WIDEST_WITH_SLOTS = 256
_WIDEST_DIVERGING = 64
_SLOT_BYTES = 16 * 1024


@dataclass(frozen=True)
class HostSource(Source):
    """Defines `void hal_groups(const hal_params *, u64 *report, i64 first, i64 last)`, which runs some of the groups.

    `group` is the kernel's own group. If it cannot see one, it is None, and a group is a piece of one row of the range:
    the caller chooses its length, at most `widest`, and passes it as the first launch word.
    """

    group: tuple[int, ...] | None
    widest: int
    cost: float
    """A rough count of the operations for each item, which is infinite if it depends on the arguments."""

    def count_groups(self, ndrange: tuple[int, ...], width: int) -> int:
        group = self.group or (*(1,) * (len(ndrange) - 1), width)
        return math.prod(-(-extent // size) for extent, size in zip(ndrange, group, strict=True))


class _Loops(pipeline.Lowering):
    """The state of the CPU passes. `capacity` is the most items of a group, and `cost` is `HostSource.cost`."""

    def __init__(self, program: Program, functions: Functions, row: int) -> None:
        super().__init__(program, CPU)
        self.functions, self.row = functions, row
        self.capacity, self.cost, self.prelude = 0, 0.0, ""

    def expand_functions(self) -> None:
        self.body, self.arrays = expand(self.result, {**groups.FUNCTIONS, **self.functions})
        self.multiplies_wide = any(map(ops.is_wide_product, ir.operations(self.body)))

    def map_ids(self) -> None:
        """Put the kernel's ids in terms of the loops that will surround it."""
        self.frame = frame = Frame(self.program, self.program.rank - bool(self.row))
        if self.row:
            each = Block(self.body.body, (ops.TRUE,), self.program.ids.position[-1:])
            self.body = Block((Loop(ops.ZERO, ops.integer(self.row), each),))
        self.body = prune(simplify(self.body, frame.ids))
        self.pending = {*frame.variables, *frame.indices}

    def poll_for_faults(self) -> None:
        self.body = poll_for_faults(self.program, self.body)
        self.cost = _cost(self.body)

    def converge(self) -> None:
        body, indices = self.body, self.frame.indices
        by_lane = dependence.varying(body, indices[-1:])
        self.body = Converger(indices[-1], dependence.varying(body, indices), by_lane).block(body)

    def loop_over_items(self) -> None:
        """Cut the kernel into regions, and make each a loop."""
        frame, private = self.frame, self.result.memory("private")
        varying = dependence.varying(self.body, frame.indices)
        spans = [replace(span, inner=varying - set(frame.indices[:k])) for k, span in enumerate(frame.lanes)]
        cutter = Cutter(varying, lambda condition: bounds_of(condition, spans) is not None)
        body = Block(tuple(cutter.cut(self.body.body, ops.TRUE)))
        alone = [type(stmt) for stmt in body.body if Effect.FOR_EACH_ITEM in stmt.effects] == [Region]
        by_item = bool(private) and not (alone and Effect.LOOPS in body.effects)
        capacity = WIDEST if alone and not by_item else _WIDEST_WITH_SLOTS
        if any(isinstance(stmt, Loop) and Effect.COMBINES in stmt.effects for stmt in ir.walk(body.body)):
            capacity = _WIDEST_DIVERGING
        if by_item:
            capacity = max(16, min(capacity, self.target.stack_bytes // 2 // private))
        if frame.group:
            capacity = math.prod(frame.group)
        if by_item:
            body = _spread_private(body, frame.slot, capacity)
            self.arrays = {var: n * (capacity if var.type.space == "private" else 1) for var, n in self.arrays.items()}
        lanes = Lanes(spans, frame.slot, varying, cutter.aliases, frame.landmarks)
        self.body = lanes.lower(body)
        if capacity == _WIDEST_WITH_SLOTS and not frame.group and not by_item:
            # Long rows suit the prefetcher, as long as the slots stay in the first-level cache.
            bytes_an_item = sum(var.type.bits // 8 for var in lanes.slots)
            capacity *= max(1, _SLOT_BYTES // capacity // max(bytes_an_item, 4))
        self.arrays |= dict.fromkeys(lanes.slots.values(), capacity) | dict.fromkeys(cutter.cells, 1)
        self.capacity, self.pending = capacity, set(frame.variables)

    def loop_over_groups(self) -> None:
        self.body, self.pending = prune(self.frame.over_groups(self.body)), set()

    def privatize(self) -> None:
        frame = self.frame
        items = ops.mul(ops.sub(frame.last, frame.first), ops.integer(self.capacity) if frame.group else frame.width)
        self.body, copies = privatize(self.program, self.body, items)
        self.arrays |= copies

    def widen(self) -> None:
        if self.multiplies_wide:
            from hal_core.compiler.cpu import widen  # Few kernels need it.

            self.body, strips = widen.widen(self.body)
            self.arrays, self.prelude = self.arrays | strips, widen.PRELUDE

    def keep_order(self) -> None:
        self.body = keep_order(self.program, self.body, self.arrays.keys())


PASSES = (
    _Loops.expand_functions,
    _Loops.map_ids,
    _Loops.poll_for_faults,
    _Loops.converge,
    _Loops.loop_over_items,
    _Loops.loop_over_groups,
    _Loops.privatize,
    _Loops.widen,
    _Loops.keep_order,
)


def host_source(program: Program, dialect: Dialect = C, functions: Functions | None = None, row: int = 0) -> HostSource:
    """C for a CPU. `functions` replace operations, such as "exp.float32", by code in the kernel language.

    A kernel that cannot see its group may be built for one short `row`, the last extent of its range. A lane then does
    a whole row, and groups are cut from the range without that axis.
    """
    lowering = pipeline.run(PASSES, _Loops(program, functions or {}, row))
    source = render(lowering.result, replace(dialect, prelude=dialect.prelude + lowering.prelude), lowering.target)
    return HostSource(source.text, source.sites, lowering.frame.group, lowering.capacity, lowering.cost)


def _spread_private(block: Block, slot: Value, capacity: int) -> Block:
    """Interleave the items' private arrays, so that one element of all of them is a vector."""
    return block.with_body(
        stmt.at(stmt.pointer, ops.add(ops.mul(stmt.offset, ops.integer(capacity)), slot))
        if isinstance(stmt, Access) and stmt.pointer.type.space == "private"
        else stmt.map_blocks(lambda inner: _spread_private(inner, slot, capacity))
        for stmt in block.body
    )


_COSTS = {"div": 2, "sqrt": 2, "floordiv": 20, "mod": 20, "quot": 20, "rem": 20}
_ATOMIC_COST = 40


def _cost(block: Block) -> float:
    total = 0.0
    for stmt in block.body:
        inner = sum(map(_cost, stmt.blocks))
        if isinstance(stmt, Loop):
            most = ops.sub(stmt.stop, stmt.start).high
            inner = math.inf if most > 1 << 32 else inner * max(most, 1)
        elif not isinstance(stmt, Check):
            floats = [op for op in ir.operations(Block((), stmt.operands)) if op.type.kind == "f" or op.name in _COSTS]
            inner += sum(_COSTS.get(op.name, 0.5 if op.name in VECTOR_OPERATIONS else 60) for op in floats)
        total += inner + (_ATOMIC_COST if isinstance(stmt, Atomic) else isinstance(stmt, Access))
    return total
