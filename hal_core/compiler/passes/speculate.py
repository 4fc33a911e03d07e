"""Moves index checks out of loops.

A loop gets a second body that assumes the usual case: indices in range and not negative, clamps and edge tests
idle, ints exact as floats. Conditions tested once, before the loop, say where that body may run. The checked body
keeps the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from typing import cast

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Check, Effect, If, Let, Load, Loop, LoopMode, Op, Stmt, Store, Value, Var, ops
from hal_core.compiler.passes import affine
from hal_core.compiler.passes.affine import Comparison, Span
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.program import ArrayParam, Program

_EDGE = 16
"""A global id is seldom this near to 0."""


@dataclass(frozen=True)
class Landmarks:
    """For spotting edge tests: the variables that sweep the range, and the extents of the range and the arrays."""

    places: Set[Var] = frozenset()
    sizes: Set[Var] = frozenset()

    @staticmethod
    def of(program: Program, places: Set[Var]) -> Landmarks:
        shapes = [size for param in program.params if isinstance(param, ArrayParam) for size in param.shape]
        return Landmarks(places, {*program.ids.extent, *shapes})


class _Speculation:
    """`usual` maps values of a loop body to what they are where all `conditions` hold.

    `testable` says whether the caller can test a condition before the loop.
    """

    def __init__(self, body: Block, span: Span, testable: Callable[[Value], bool], landmarks: Landmarks) -> None:
        self.span, self.testable, self.landmarks = span, testable, landmarks
        self.usual: dict[Value, Value] = {}
        self.conditions: dict[Value, None] = {}
        for stmt in ir.walk(body.body):
            if isinstance(stmt, Check):
                for part in ops.conjuncts(stmt.condition):
                    self._check(part)
            elif isinstance(stmt, Load | Store):
                self._index(stmt.offset, lambda offset: [], None, None)
        for op in ir.operations(body):
            if op.name == "wrap" and op not in self.usual and not span.inner.isdisjoint(op.free):
                self._index(op.args[0], lambda index: [ops.le(ops.ZERO, index)], op, None)
            elif ops.is_double_limit(op):
                self._check(op)
            elif op.name in ops.COMPARISONS and op not in self.usual:
                self._edge_test(op)

    def _accept(self, conditions: list[Value], usual: dict[Value, Value]) -> None:
        conditions = [condition for condition in conditions if condition is not ops.TRUE]
        if ops.FALSE not in conditions and all(map(self.testable, conditions)):
            self.conditions.update(dict.fromkeys(conditions))
            self.usual.update(usual)

    def _check(self, test: Value) -> None:
        if self.span.inner.isdisjoint(test.free):
            self._accept([test], {test: ops.TRUE})
        elif op := ops.is_op(test, "inrange"):
            size = op.args[1]
            self._index(op.args[0], lambda i: [ops.le(ops.ZERO, i), ops.lt(i, size)], ops.make("wrap", *op.args), op)
        elif op := ops.is_op(test, "lt", "le"):
            name, limit = op.name, op.args[1]
            self._index(op.args[0], lambda index: [ops.make(name, index, limit)], None, op)

    def _index(self, index: Value, needs: Callable[[Value], list[Value]], wrap: Value | None, test: Op | None) -> None:
        conditions: list[Value] = []
        usual: dict[Value, Value] = {}
        straight = self._away_from_edges(index, conditions, usual)
        if wrap:
            usual[wrap] = index
        if test:
            usual[test] = ops.TRUE
        self._accept(conditions + needs(straight), usual)

    def _away_from_edges(self, value: Value, conditions: list[Value], usual: dict[Value, Value]) -> Value:
        """An index as it is away from the edges, where clamping and wrapping around do nothing."""
        inner = self.span.inner
        if not isinstance(value, Op) or value.type is not ir.I64 or inner.isdisjoint(value.free):
            return value
        args = [self._away_from_edges(arg, conditions, usual) for arg in value.args]
        still = [inner.isdisjoint(arg.free) for arg in args]
        if value.name in ("min", "max") and any(still):
            moving, limit = args[still[0]], args[still[1]]
            conditions.append(ops.le(moving, limit) if value.name == "min" else ops.le(limit, moving))
            usual[value] = value.args[still[0]]
            return moving
        if value.name in ("mod", "rem") and still[1] and ops.known(args[1]) is None and ops.is_op(args[0], "add"):
            shifted = args[0]
            if isinstance(shifted, Op) and 0 < abs(ops.known(shifted.args[1]) or 0) <= _EDGE:
                if value.args[1].free.isdisjoint(shifted.free):
                    conditions += [ops.le(ops.ZERO, shifted), ops.lt(shifted, args[1])]
                    usual[value] = value.args[0]
                    return shifted
        return ops.remake(value, args)

    def _edge_test(self, test: Op) -> None:
        """Guess that a global id is neither very small nor near the size of an array."""
        places, sizes = self.landmarks.places, self.landmarks.sizes
        for side, (place, edge) in enumerate((test.args, test.args[::-1])):
            ids = place.free - self.span.inner
            if place.type is not ir.I64 or not ids or not ids <= places or not _is_sum(place):
                continue
            number = ops.known(edge)
            if number is not None and abs(number) <= _EDGE:
                above = True
            elif edge.free and edge.free <= sizes and _is_sum(edge):
                above = False
            else:
                continue
            low, high = (edge, place) if above else (place, edge)
            holds = test.name == "ne" or (test.name != "eq" and above == bool(side))
            condition = ops.lt(low, high) if test.name in ("eq", "ne") else test if holds else ops.negate(test)
            self._accept([condition], {test: ops.const(ir.BOOL, holds)})


def _is_sum(value: Value) -> bool:
    if not isinstance(value, Op):
        return True
    scaled = value.name == "mul" and (ops.known(value.args[1]) or 0) > 0
    return (value.name == "add" or scaled) and all(map(_is_sum, value.args))


def _span(loop: Loop) -> Span:
    return Span(loop.index, loop.start, loop.stop, ir.defined(loop.block))


def _copy(loop: Loop, usual: dict[Value, Value]) -> Block:
    return simplify(Block((loop,), loop.results), usual, unroll=False)


def usual_case(loop: Loop, depth: int, landmarks: Landmarks) -> tuple[Value, dict[Value, Value]]:
    """A test to make before a nest of `depth` loops, and what values are in every iteration if it passes."""
    nest = [loop]
    while len(nest) < depth:
        nest.append(cast(Loop, nest[-1].block.body[0]))
    spans = list(map(_span, nest))
    whole = replace(spans[-1], inner=spans[0].inner)

    def testable(condition: Value) -> bool:
        return affine.throughout(condition, spans) not in (None, ops.FALSE)

    speculation = _Speculation(nest[-1].block, whole, testable, landmarks)
    tests = [affine.throughout(condition, spans) or ops.FALSE for condition in speculation.conditions]
    return ops.conjoin(part for each in tests for part in ops.conjuncts(each)), speculation.usual


def version(loop: Loop, depth: int, landmarks: Landmarks) -> Stmt:
    """Version a nest of `depth` loops: the unchecked copy runs if the usual case holds in every iteration."""
    test, usual = usual_case(loop, depth, landmarks)
    return If(test, _copy(loop, usual), _cold(_copy(loop, {})), loop.results) if usual else loop


def _cold(block: Block) -> Block:
    """Mark loops as not worth optimising."""
    return block.with_body(x.map_blocks(_cold).in_mode(LoopMode.COLD) if isinstance(x, Loop) else x for x in block.body)


def split(loop: Loop, landmarks: Landmarks) -> list[Stmt]:
    """Split a loop whose iterations may run in any order, so that the unchecked body runs where it is valid."""
    span, block = _span(loop), loop.block

    def testable(condition: Value) -> bool:
        return span.inner.isdisjoint(condition.free) or Comparison.of(condition, span) is not None

    speculation = _Speculation(block, span, testable, landmarks)
    if not speculation.usual:
        return [loop]
    out: list[Stmt] = []

    def pin(value: Value, name: str) -> Value:
        if not isinstance(value, Op):
            return value
        out.append(Let(Var(value.type, name, (value.low, value.high)), value))
        return out[-1].results[0]

    start, stop = pin(span.start, "start"), pin(ops.make("max", span.stop, span.start), "stop")
    comparisons = {condition: Comparison.of(condition, span) for condition in speculation.conditions}
    first, last, tests = start, stop, []
    for comparison in comparisons.values():
        if comparison and comparison.slope in (1, -1):
            first, last = (pin(end, "end") for end in comparison.narrow(first, last))
            tests += comparison.safe
    first = pin(ops.make("min", first, stop), "first")
    for condition, comparison in comparisons.items():
        if span.inner.isdisjoint(condition.free):
            tests.append(condition)
        elif comparison and comparison.slope not in (1, -1):
            tests += comparison.throughout(first, last)
    last = pin(ops.select(ops.conjoin(tests), ops.make("max", last, first), first), "last")
    out += _copy(loop.replace((first, last)), speculation.usual).body
    skipped = ops.sub(last, first)
    iteration = Var(ir.I64, "iteration", (span.index.low, span.index.high))
    place = Let(span.index, ops.select(ops.lt(iteration, first), iteration, ops.add(iteration, skipped)))
    rest = Block((place, *block.body), block.yields, (iteration,))
    return [*out, Loop(start, ops.sub(stop, skipped), rest, mode=LoopMode.COLD)]


def _has_rare_path(loop: Loop) -> bool:
    return Effect.FAULTS in loop.effects or any(map(ops.is_double_limit, ir.operations(loop.block)))


def hoist_checks(block: Block) -> Block:
    """Apply `version` to each innermost counted loop that has checks or tests for huge ints, and no barrier."""
    body = []
    for stmt in block.body:
        if not isinstance(stmt, Loop) or Effect.LOOPS in stmt.block.effects:
            stmt = stmt.map_blocks(hoist_checks)
        elif stmt.stop is not ops.FOREVER and stmt.mode is LoopMode.PLAIN and _has_rare_path(stmt):
            if stmt.effects.isdisjoint({Effect.SYNCHRONIZES, Effect.SHUFFLES}):
                stmt = version(stmt, 1, Landmarks())
        body.append(stmt)
    return block.with_body(body)
