"""Turns each region into loops over the items of a group. What crosses regions is kept in a slot for each item."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import cast

from hal_core.compiler import ir
from hal_core.compiler.cpu.regions import slots_for
from hal_core.compiler.ir import (
    Assign,
    Block,
    Effect,
    If,
    Load,
    Loop,
    LoopMode,
    Reduce,
    Region,
    Stmt,
    Store,
    Value,
    Var,
    ops,
)
from hal_core.compiler.passes import speculate
from hal_core.compiler.passes.affine import Comparison, Span
from hal_core.compiler.passes.simplify import simplify

_SHORT_ROW = 32
"""Rows this short are not worth splitting: a group either runs unchecked as a whole, or not at all."""


def bounds_of(condition: Value, lanes: Sequence[Span]) -> tuple[int, list[Comparison]] | None:
    """The lane axis whose bounds can stand for `condition` exactly, and the comparisons that move them."""
    axis = max((k for k, span in enumerate(lanes) if span.index in condition.free), default=None)
    if axis is None:
        return None
    equal = ops.is_op(condition, "eq")
    parts = [ops.le(*equal.args), ops.le(*equal.args[::-1])] if equal else [condition]
    found = [Comparison.of(part, lanes[axis]) for part in parts if part is not ops.TRUE]
    exact = [each for each in found if each and each.slope in (1, -1) and not each.safe]
    return (axis, exact) if len(exact) == len(found) else None


class Lanes:
    """`lanes` has a span for each axis of the group, and `slot` numbers its items below `capacity`."""

    def __init__(
        self,
        lanes: Sequence[Span],
        slot: Value,
        varying: Set[Var],
        aliases: dict[Var, Var],
        landmarks: speculate.Landmarks,
    ) -> None:
        self.lanes, self.slot, self.aliases, self.landmarks = lanes, slot, aliases, landmarks
        self.varying = varying - {span.index for span in lanes}
        self.slots: dict[Var, Var] = {}
        self.crossing: set[Var] = set()

    def lower(self, block: Block) -> Block:
        for stmt in ir.walk(block.body):
            if isinstance(stmt, Region | Reduce):
                self.crossing |= stmt.free & self.varying
        return self._block(block)

    def _block(self, block: Block) -> Block:
        body: list[Stmt] = []
        for stmt in block.body:
            if isinstance(stmt, Region):
                body += self._region(stmt.operands[0], stmt.blocks[0])
            elif isinstance(stmt, Reduce):
                body.append(self._reduce(stmt))
            else:
                body.append(stmt.map_blocks(self._block))
        return block.with_body(body)

    def _array(self, var: Var) -> Var:
        var = self.aliases.get(var, var)
        if var not in self.slots:
            self.slots[var] = slots_for(var)
        return self.slots[var]

    def _loads(self, variables: Set[Var]) -> list[Stmt]:
        return [Load(var, self._array(var), self.slot) for var in ir.ordered(variables & self.varying)]

    def _store(self, var: Var, value: Value) -> Stmt:
        return Store(self._array(var), self.slot, value)

    def _reduce(self, stmt: Reduce) -> Stmt:
        value, guard = stmt.operands
        start = ops.const(value.type, value.low)
        totals = [Var(value.type, "total") for _ in self.lanes]
        combined = ops.make(stmt.operation, totals[-1], ops.select(guard, value, start))
        body = self._loads(stmt.free)
        for k, span in reversed(list(enumerate(self.lanes))):
            result = Var(value.type) if k else stmt.results[0]
            block = Block(tuple(body), (ops.TRUE, combined), (span.index, totals[k]))
            body = [Loop(span.start, span.stop, block, [totals[k - 1] if k else start], [result], LoopMode.ITEMS)]
            combined = result
        return body[0]

    def _region(self, guard: Value, block: Block) -> list[Stmt]:
        body: list[Stmt] = []
        for stmt in block.body:
            if isinstance(stmt, Assign):
                body += map(self._store, stmt.targets, stmt.operands)
            else:
                body += [stmt, *[self._store(var, var) for var in stmt.results if var in self.crossing]]
        short = len(self.lanes) > 1 and self.lanes[-1].stop.high <= _SHORT_ROW
        bounds = [(span.start, span.stop) for span in self.lanes]
        tests = []
        for condition in ops.conjuncts(guard):
            axis, comparisons = bounds_of(condition, self.lanes) or (0, None)
            narrowed = bounds[axis]
            for comparison in comparisons or ():
                narrowed = comparison.narrow(*narrowed)
            if comparisons is None or (short and ir.free_of(narrowed)):
                tests.append(condition)
            else:
                bounds[axis] = narrowed
        indices = {span.index for span in self.lanes}
        outer = ops.conjoin(t for t in tests if self.varying.isdisjoint(t.free) and indices.isdisjoint(t.free))
        test = ops.conjoin(t for t in tests if t not in ops.conjuncts(outer))
        body = self._loads(test.free) + _guarded(test, self._loads(block.free - test.free) + body)
        nest = simplify(Block(tuple(self._nest(body, bounds))), unroll=False).body
        return _guarded(outer, [part for stmt in nest for part in self._hoist(stmt, len(self.lanes), short)])

    def _nest(self, body: list[Stmt], bounds: list[tuple[Value, Value]]) -> list[Stmt]:
        for k, span in reversed(list(enumerate(self.lanes))):
            block = Block(tuple(body), (ops.TRUE,), (span.index,))
            body = [Loop(*bounds[k], block, mode=LoopMode.LANES if k == len(self.lanes) - 1 else LoopMode.ITEMS)]
        return body

    def _hoist(self, nest: Stmt, depth: int, short: bool) -> list[Stmt]:
        loop = cast(Loop, nest)
        if sum(isinstance(stmt, Loop) for stmt in ir.walk([loop])) != depth or Effect.PRINTS in loop.effects:
            return list(speculate.hoist_checks(Block((loop,))).body)
        if short:
            return [speculate.version(loop, depth, self.landmarks)]
        if depth == 1:
            return speculate.split(loop, self.landmarks)
        inner = [part for stmt in loop.block.body for part in self._hoist(stmt, depth - 1, short)]
        return [loop.replace(blocks=[loop.block.with_body(inner)])]


def _guarded(test: Value, body: list[Stmt]) -> list[Stmt]:
    return body if test is ops.TRUE else [If(test, Block(tuple(body)))]
