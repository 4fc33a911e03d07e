"""The loop over groups that surrounds a kernel on a CPU."""

from __future__ import annotations

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Id, IdKind, Let, Loop, LoopMode, Value, Var, ops
from hal_core.compiler.passes.affine import Span
from hal_core.compiler.passes.speculate import Landmarks
from hal_core.compiler.program import Ids, Program
from hal_core.layout import MAX_SIZE

WIDEST = 1 << 16
"""The most items of a group that the launcher chooses."""


class Frame:
    """The loop over groups, and the kernel's ids in terms of it and of the lanes."""

    def __init__(self, program: Program, rank: int) -> None:
        ids = program.ids
        ids = Ids(ids.position[:rank], ids.local[:rank], ids.group[:rank], ids.extent[:rank], ids.valid)
        self.group = program.group if program.uses_group else None
        self.first = Id(IdKind.FIRST_GROUP, 0, (0, MAX_SIZE), name="first")
        self.last = Id(IdKind.LAST_GROUP, 0, (0, MAX_SIZE), name="last")
        self.width = Id(IdKind.LAUNCH_WORD, 0, (1, WIDEST), name="width")
        self.head: list[Let] = []
        sizes: list[Value] = (
            [ops.integer(n) for n in self.group] if self.group else [*[ops.ONE] * (rank - 1), self.width]
        )
        self.counts = list(map(ops.ceil_div, ids.extent, sizes))
        most = ids.extent[0].high
        self.places = [Var(ir.I64, "group", (0, most // size.low)) for size in sizes]
        origins = list(map(ops.mul, self.places, sizes))
        if not self.group:
            self.head.append(Let(Var(ir.I64, "origin", (0, most)), origins[-1]))
            origins[-1] = self.head[-1].results[0]
        self.lanes: list[Span] = []
        local: list[Value] = []
        for axis, (size, origin, extent) in enumerate(zip(sizes, origins, ids.extent, strict=True)):
            if size is ops.ONE and (self.lanes or axis < rank - 1):
                local.append(ops.ZERO)
                continue
            stop = size
            if not program.padded and not program.cooperative:
                stop = Var(ir.I64, "count", (1, size.high))
                self.head.append(Let(stop, ops.make("min", size, ops.sub(extent, origin))))
            self.lanes.append(Span(Var(ir.I64, "lane", (0, size.high - 1)), ops.ZERO, stop, frozenset()))
            local.append(self.lanes[-1].index)
        self.slot = ops.linear_index(local, [ops.ONE, *sizes[1:]] if self.group else [ops.ONE] * len(sizes))
        positions = list(map(ops.add, origins, local))
        self.ids: dict[Value, Value] = dict(
            zip((*ids.position, *ids.local, *ids.group), (*positions, *local, *self.places), strict=True)
        )
        self.ids[ids.valid] = ops.conjoin(map(ops.lt, positions, ids.extent))
        self.landmarks = Landmarks.of(program, ir.free_of(origins))
        self.indices = [span.index for span in self.lanes]
        self.variables = [*self.places, *[stmt.results[0] for stmt in self.head]]
        """Those that `over_groups` defines."""

    def over_groups(self, body: Block) -> Block:
        """Wrap `body` in the loop over groups. It counts like an odometer, so only the first needs a division."""
        counts = [Var(ir.I64, "groups", (1, MAX_SIZE)) for _ in self.counts]
        before = [Let(var, count) for count, var in zip(self.counts, counts, strict=True)]
        nexts: list[Value] = []
        carry: Value = ops.TRUE
        for place, count in reversed(list(zip(self.places, counts, strict=True))):
            stepped = ops.add(place, ops.cast(carry, ir.I64))
            carry = ops.make("eq", stepped, count)
            nexts.insert(0, stepped if place is self.places[0] else ops.select(carry, ops.ZERO, stepped))
        block = Block((*self.head, *body.body), (ops.TRUE, *nexts), (Var(ir.I64, "iteration"), *self.places))
        firsts, results = ops.unravel(self.first, list(counts)), [Var(ir.I64) for _ in nexts]
        return Block((*before, Loop(self.first, self.last, block, firsts, results, LoopMode.GROUPS)))
