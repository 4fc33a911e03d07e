"""Integers as linear functions of a loop's index, and the parts of a loop on which comparisons of them hold."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from hal_core.compiler.ir import I64, Op, Value, Var, ops

_NEAR = 1 << 20
_SMALL = 1 << 60
"""Sums of a few numbers this small cannot overflow."""


@dataclass(frozen=True)
class Span:
    """A loop's index and range. `inner` holds the variables that change within the loop, the index among them."""

    index: Var
    start: Value
    stop: Value
    inner: Set[Var]


def line(value: Value, index: Var, inner: Set[Var]) -> tuple[Value, Value] | None:
    """(base, slope) such that `value` is `base + slope * index` in wrapping arithmetic, with neither in `inner`."""
    if value.type is not I64:
        return None
    if inner.isdisjoint(value.free):
        return value, ops.ZERO
    if value is index:
        return ops.ZERO, ops.ONE
    if not isinstance(value, Op) or value.name not in ("add", "sub", "neg", "mul", "shl"):
        return None
    a, b = line(value.args[0], index, inner), line(value.args[-1], index, inner)
    if a is None or b is None:
        return None
    if value.name == "neg":
        return ops.make("neg", a[0]), ops.make("neg", a[1])
    if value.name in ("add", "sub"):
        return ops.make(value.name, a[0], b[0]), ops.make(value.name, a[1], b[1])
    if value.name == "mul" and a[1] is ops.ZERO:
        a, b = b, a
    return (ops.make(value.name, a[0], b[0]), ops.make(value.name, a[1], b[0])) if b[1] is ops.ZERO else None


def split_constant(offset: Value) -> tuple[Value, int]:
    """An offset as the sum of a value and a small constant."""
    if op := ops.is_op(offset, "add"):
        (a, first), (b, second) = map(split_constant, op.args)
        if abs(first + second) < _NEAR:
            return ops.add(a, b), first + second
    number = ops.known(offset)
    return (ops.ZERO, number) if number is not None and abs(number) < _NEAR else (offset, 0)


def _within(value: Value, limit: int) -> list[Value]:
    return [ops.le(ops.integer(-limit), value), ops.le(value, ops.integer(limit))]


@dataclass(frozen=True)
class Comparison:
    """`a < b` or `a <= b` with both sides linear in a span's index. It reasons soundly only where `safe` holds."""

    name: str
    a: tuple[Value, Value]
    b: tuple[Value, Value]
    span: Span

    @staticmethod
    def of(condition: Value, span: Span) -> Comparison | None:
        if not (test := ops.is_op(condition, "lt", "le")):
            return None
        a, b = (line(side, span.index, span.inner) for side in test.args)
        return Comparison(test.name, a, b, span) if a and b else None

    @property
    def slope(self) -> int | None:
        """How fast `a` gains on `b`, if that is a constant."""
        slope: int | None = ops.known(ops.sub(self.a[1], self.b[1]))
        return slope

    @property
    def safe(self) -> list[Value]:
        """Conditions under which neither side overflows anywhere in the span."""
        conditions = []
        for base, slope in (self.a, self.b):
            if slope is not ops.ZERO:
                steepest = abs(ops.known(slope) or 1 << 30)
                conditions += _within(base, _SMALL) + _within(slope, steepest)
                conditions += _within(self.span.start, _SMALL // steepest) + _within(self.span.stop, _SMALL // steepest)
        return [condition for condition in conditions if condition is not ops.TRUE]

    def at(self, index: Value) -> Value:
        return ops.make(self.name, *[ops.add(base, ops.mul(slope, index)) for base, slope in (self.a, self.b)])

    def throughout(self, start: Value, stop: Value) -> list[Value]:
        """Conditions, free of the index, under which it holds on all of a range within the span."""
        ends, slope = [start, ops.sub(stop, ops.ONE)], self.slope
        return self.safe + [self.at(end) for end in (ends if slope is None else [ends[slope > 0]])]

    def narrow(self, start: Value, stop: Value) -> tuple[Value, Value]:
        """For a slope of 1 or -1: exactly the part of a range on which it holds. The result may be reversed."""
        a, b = (base if slope is not ops.ZERO else _clamp(base) for base, slope in (self.a, self.b))
        room = ops.add(ops.sub(b, a), ops.integer(self.name == "le"))
        if self.slope == 1:
            return start, ops.make("min", stop, room)
        return ops.make("max", start, ops.sub(ops.ONE, room)), stop


def _clamp(value: Value) -> Value:
    """A limit far past all that the other side can reach compares the same when it is less far."""
    return ops.make("min", ops.make("max", value, ops.integer(-4 * _SMALL)), ops.integer(4 * _SMALL))


def throughout(condition: Value, spans: list[Span]) -> Value | None:
    """A condition, free of the indices of a nest of loops, under which `condition` holds in every iteration."""
    conditions = [condition]
    for span in reversed(spans):
        outer = []
        for each in conditions:
            if span.inner.isdisjoint(each.free):
                outer.append(each)
            elif comparison := Comparison.of(each, span):
                outer += comparison.throughout(span.start, span.stop)
            else:
                return None
        conditions = outer
    return ops.conjoin(conditions)
