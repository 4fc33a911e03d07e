"""Chooses the loops that a whole group runs in step, and gives each of them one trip count for all items.

A loop with a barrier must run in step. Another does so when that makes the loop over lanes the innermost, where
it can be vectorised, without scattering the memory accesses.
"""

from __future__ import annotations

from collections.abc import Set

from hal_core.compiler import ir
from hal_core.compiler.ir import (
    Access,
    Block,
    Effect,
    If,
    Let,
    Loop,
    LoopMode,
    Op,
    Reduce,
    Stmt,
    Value,
    Var,
    dependence,
    ops,
)
from hal_core.compiler.passes import affine
from hal_core.compiler.passes.simplify import simplify

_ORDINARY = frozenset({Effect.READS, Effect.WRITES, Effect.FAULTS, Effect.LOOPS})

VECTOR_OPERATIONS = frozenset(
    "add sub mul div neg and or xor not shl shr lt le eq ne min max select cast bitcast inrange wrap "
    "sqrt fabs copysign fma floor ceil trunc rint".split()
)


def _without_edges(value: Value, changing: Set[Var]) -> Value:
    """An offset as it is for most lanes."""
    if not isinstance(value, Op) or changing.isdisjoint(value.free):
        return value
    args = [_without_edges(arg, changing) for arg in value.args]
    if value.name in ("wrap", "min", "max"):
        return args[changing.isdisjoint(args[0].free)]
    return ops.remake(value, args)


def _slope(offset: Value, index: Var, changing: Set[Var]) -> Value | None:
    line = affine.line(_without_edges(offset, changing), index, changing)
    return line[1] if line else None


_LAST_TURN, _LONGEST_STRIDE, _FAR = ops.integer(1 << 46), 1 << 12, 1 << 58
"""No loop of a whole group lives to see that turn. Counting on this keeps its indices far from overflow."""


def _still_running(turn: Var, trips: Value, varying: Set[Var]) -> Value | None:
    """For the `trips` of `range(start, stop, stride)`: `start + turn * stride < stop`, which can bound the lanes."""
    choice = ops.is_op(trips, "select")
    entered = choice and choice.args[2] is ops.ZERO and ops.is_op(choice.args[0], "lt")
    count = ops.is_op(choice.args[1] if choice and entered else trips, "add")
    division = count and count.args[1] is ops.ONE and ops.is_op(_uncast(count.args[0]), "shr", "quot")
    if not division or not varying.isdisjoint(division.args[1].free):
        return None
    distance, stride = _uncast(division.args[0]), ops.cast(_uncast(division.args[1]), ir.I64)
    if division.name == "shr":
        stride = ops.make("shl", ops.ONE, stride)
    if distance.type is ir.I64 and 1 <= stride.low and stride.high <= _LONGEST_STRIDE:
        covered = ops.mul(ops.make("min", turn, _LAST_TURN), stride)
        if not entered and 0 <= distance.low and distance.high <= _FAR:
            return ops.le(covered, distance)
        if entered:
            start, stop = entered.args
            reach = ops.sub(ops.sub(stop, start), ops.ONE)
            if distance in (reach, ops.make("max", reach, ops.ZERO)) and 0 <= start.low and start.high <= _FAR:
                return ops.lt(ops.add(start, covered), stop)
    return None


def _uncast(value: Value) -> Value:
    """Without a cast that keeps the value, or its 64 bits."""
    cast = ops.is_op(value, "cast")
    same = cast and cast.args[0].type.integral and (not cast.wraps or cast.args[0].type.bits == value.type.bits == 64)
    return _uncast(cast.args[0]) if cast and same else value


class Converger:
    """`varying` holds what differs between any two items, and `by_lane` what differs along a row of them."""

    def __init__(self, lane: Var, varying: Set[Var], by_lane: Set[Var]) -> None:
        self.lane, self.varying, self.by_lane = lane, varying, by_lane

    def block(self, block: Block) -> Block:
        body: list[Stmt] = []
        for stmt in block.body:
            body += self._loop(stmt) if isinstance(stmt, Loop) else [stmt.map_blocks(self.block)]
        return block.with_body(body)

    def _loop(self, loop: Loop) -> list[Stmt]:
        """The loop in step or as it is. Where strides decide which is better, there are both."""
        worthwhile = ops.TRUE if Effect.SYNCHRONIZES in loop.effects else self._worthwhile(loop)
        if worthwhile is ops.FALSE:
            return [loop]
        inside = loop.map_blocks(self._inside(loop).block)
        if worthwhile is ops.TRUE:
            return self._in_step(inside)
        results = tuple(Var(var.type, var.name, (var.low, var.high)) for var in loop.results)
        together = Block(tuple(self._in_step(inside.replace(results=results))), results)
        apart = simplify(Block((loop,), loop.results), unroll=False)
        return [If(worthwhile, together, apart, loop.results)]

    def _inside(self, loop: Loop) -> Converger:
        """For the body of a loop in step. An item that has finished keeps its carried variables, so they all vary."""
        control = ir.free_of(loop.control)

        def with_carried(varying: Set[Var]) -> Set[Var]:
            if varying.isdisjoint(control):
                return varying
            return dependence.dependents(loop.block, {*varying, *loop.block.params[1:]})

        return Converger(self.lane, with_carried(self.varying), with_carried(self.by_lane))

    def _worthwhile(self, loop: Loop) -> Value:
        """The condition, alike for all items, under which a loop without a barrier should run in step."""
        block = loop.block
        if not loop.effects <= _ORDINARY or self.by_lane.isdisjoint(loop.free):
            return ops.FALSE
        if any(op.name not in VECTOR_OPERATIONS for op in ir.operations(block) if not self.by_lane.isdisjoint(op.free)):
            return ops.FALSE
        statements = list(ir.walk([loop]))
        if any(isinstance(stmt, Loop) and not self.by_lane.isdisjoint(stmt.start.free) for stmt in statements):
            return ops.FALSE
        return ops.conjoin(
            self._lanes_are_closer(stmt.offset, block)
            for stmt in statements
            if isinstance(stmt, Access) and not self.by_lane.isdisjoint(ir.free_of(stmt.operands[:2]))
        )

    def _lanes_are_closer(self, offset: Value, block: Block) -> Value:
        """Whether neighbouring lanes reach neighbouring elements, or in a view with gaps closer ones than turns do."""
        across = _slope(offset, self.lane, self.by_lane)
        if across is None or ops.known(across) is not None:
            return ops.TRUE if across and ops.known(across) in (0, 1, -1) else ops.FALSE
        inner = ir.defined(block)
        along = _slope(offset, block.params[0], inner)
        if along is None or ops.known(along) is not None or (across.free | along.free) & (inner | self.varying):
            return ops.FALSE
        return ops.lt(*(ops.make("max", step, ops.make("neg", step)) for step in (across, along)))

    def _in_step(self, loop: Loop) -> list[Stmt]:
        start, stop, *firsts = loop.operands
        block = loop.block
        if self.varying.isdisjoint(ir.free_of(loop.control)):
            return [loop.in_mode(LoopMode.LOCKSTEP)]
        before: list[Stmt] = []
        index, *params = block.params
        turn, body, active = index, block.body, []
        if not self.varying.isdisjoint(start.free):
            turn = Var(ir.I64, "turn", (0, ir.I64.range[1]))
            body = (Let(index, ops.add(start, turn)), *body)
            start, stop = ops.ZERO, ops.select(ops.lt(start, stop), ops.sub(stop, start), ops.ZERO)
        if not self.varying.isdisjoint(stop.free):
            running = _still_running(turn, stop, self.varying) if start is ops.ZERO else None
            active.append(running or ops.lt(turn, stop))
            before.append(Reduce(Var(ir.I64, "longest", (stop.low, stop.high)), "max", stop, ops.TRUE))
            stop = before[-1].results[0]
        head: list[Stmt] = []
        again: Value = ops.TRUE
        idle: tuple[Value, ...] = tuple(params)
        nexts, results = block.yields[1:], loop.results
        if block.yields[0] is not ops.TRUE:
            alive = Var(ir.BOOL, "alive")
            active.append(alive)
            head.append(Reduce(Var(ir.BOOL, "any"), "or", ops.conjoin(active), ops.TRUE))
            again = head[0].results[0]
            params, firsts = [*params, alive], [*firsts, ops.TRUE]
            nexts, idle, results = (*nexts, block.yields[0]), (*idle, ops.FALSE), (*results, Var(ir.BOOL))
        merged = tuple(Var(param.type, param.name) for param in params)
        step = If(ops.conjoin(active), Block(body, nexts), Block((), idle), merged, some_take_it=True)
        inner = Block((*head, step), (again, *merged), (turn, *params))
        return [*before, Loop(start, stop, inner, firsts, results, LoopMode.LOCKSTEP)]
