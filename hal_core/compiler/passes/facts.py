"""What is known at a point of a kernel from the conditions that lead to it, and what follows from that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from hal_core.compiler.ir import BOOL, Const, Op, Value, ops

Linear = tuple[dict[Value, int], int]
"""A sum of multiples of values, and a constant, in unbounded integers."""

_RECENT = 6
"""How many facts about one value are tried, which keeps long kernels linear."""


def _combine(a: Linear, b: Linear, factor: int) -> Linear:
    terms = dict(a[0])
    for atom, multiple in b[0].items():
        terms[atom] = terms.get(atom, 0) + factor * multiple
        if not terms[atom]:
            del terms[atom]
    return terms, a[1] + factor * b[1]


def _linear(value: Value) -> Linear:
    if isinstance(value, Const) and value.value is not None:
        return {}, int(value.value)
    if isinstance(value, Op) and not value.wraps:
        first, number = value.args[0], ops.known(value.args[-1])
        if value.name == "cast":
            return _linear(first)
        if value.name in ("add", "sub"):
            return _combine(_linear(first), _linear(value.args[1]), 1 if value.name == "add" else -1)
        if value.name == "neg" or (value.name == "mul" and number is not None):
            return _combine(({}, 0), _linear(first), -1 if value.name == "neg" else number)
    return {value: 1}, 0


def _least(form: Linear) -> int:
    return form[1] + sum(multiple * (atom.low if multiple > 0 else atom.high) for atom, multiple in form[0].items())


class Facts:
    """The conditions that hold here, and the linear inequalities that they give."""

    def __init__(self) -> None:
        self._true: dict[Value, None] = {}
        self._nonnegative: dict[Value, list[Linear]] = {}
        self._log: list[Value] = []

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget on leaving what was assumed inside."""
        conditions, forms = len(self._true), len(self._log)
        yield
        while len(self._true) > conditions:
            self._true.popitem()
        while len(self._log) > forms:
            self._nonnegative[self._log.pop()].pop()

    def assume(self, condition: Value) -> None:
        for part in ops.conjuncts(condition):
            self._true[part] = None
            if not isinstance(part, Op) or not part.args[0].type.integral:
                continue
            a, b = part.args[0], part.args[-1]
            if part.name in ("lt", "le", "inrange", "eq"):
                self._assume_order(a, b, part.name in ("lt", "inrange"))
            if part.name == "eq":
                self._assume_order(b, a, False)
            if part.name == "ne":
                for low, high in ((a, b), (b, a)):
                    if self.ordered(low, high, False):
                        self._assume_order(low, high, True)

    def _assume_order(self, a: Value, b: Value, strict: bool) -> None:
        for low in larger.args if (larger := ops.is_op(a, "max")) else ():
            self._assume_order(low, b, strict)
        for high in smaller.args if (smaller := ops.is_op(b, "min")) else ():
            self._assume_order(a, high, strict)
        terms, constant = _combine(_linear(b), _linear(a), -1)
        for atom in terms:
            self._nonnegative.setdefault(atom, []).append((terms, constant - strict))
            self._log.append(atom)

    def ordered(self, a: Value, b: Value, strict: bool) -> bool:
        """Whether `a < b`, or `a <= b`, is certain."""
        terms, constant = _combine(_linear(b), _linear(a), -1)
        goal = terms, constant - strict
        if _least(goal) >= 0:
            return True
        for atom, multiple in terms.items():
            for fact in self._nonnegative.get(atom, [])[-_RECENT:]:
                factor, rest = divmod(multiple, fact[0][atom])
                if factor > 0 and not rest and _least(_combine(goal, fact, -factor)) >= 0:
                    return True
        if bound := ops.is_op(a, "min", "max"):
            return (any if bound.name == "min" else all)(self.ordered(arg, b, strict) for arg in bound.args)
        if bound := ops.is_op(b, "min", "max"):
            return (any if bound.name == "max" else all)(self.ordered(a, arg, strict) for arg in bound.args)
        rest_of = ops.is_op(a, "mod", "rem")
        return bool(
            rest_of and self.ordered(ops.ZERO, rest_of.args[1], True) and self.ordered(rest_of.args[1], b, False)
        )

    def refine(self, value: Value) -> Value:
        """A simpler value that is equal here."""
        if value.type is BOOL and value in self._true:
            return ops.TRUE
        if not isinstance(value, Op) or not value.args[0].type.integral:
            return value
        name, a, b = value.name, value.args[0], value.args[-1]
        if name in ("inrange", "wrap") and self.ordered(ops.ZERO, a, False):
            return self.refine(ops.lt(a, b)) if name == "inrange" else a
        if name in ("lt", "le") and self.ordered(a, b, name == "lt"):
            return ops.TRUE
        if name in ("lt", "le") and self.ordered(b, a, name == "le"):
            return ops.FALSE
        if name in ("eq", "ne") and (self.ordered(a, b, True) or self.ordered(b, a, True)):
            return ops.const(BOOL, name == "ne")
        for low, high in ((a, b), (b, a)) if name in ("min", "max") else ():
            if self.ordered(low, high, False):
                return low if name == "min" else high
        return value
