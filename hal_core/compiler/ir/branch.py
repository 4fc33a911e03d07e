"""Builds an `if`, keeping as plain values the results that need no statement."""

from __future__ import annotations

from hal_core.compiler.ir import ops
from hal_core.compiler.ir.statements import Block, If, Stmt
from hal_core.compiler.ir.values import BOOL, Op, Value, Var

LARGEST_LOOSE = 48
"""Integer expressions up to this size stay open to the passes. Larger ones are pinned, which bounds their depth."""


class Branch:
    """Fill both `bodies`, then `merge` each result, then `close`."""

    def __init__(self, condition: Value) -> None:
        self.condition = condition
        self.bodies: tuple[list[Stmt], list[Stmt]] = ([], [])
        self._merged: dict[tuple[Value, Value], Var] = {}
        self._inner: set[Var] | None = None

    def merge(self, a: Value, b: Value) -> Value:
        """The value after the branch that is `a` on its first side and `b` on its second."""
        if self._inner is None:
            self._inner = {var for body in self.bodies for stmt in body for var in stmt.results}
        chosen = ops.select(self.condition, a, b)
        if self._inner.isdisjoint(a.free) and self._inner.isdisjoint(b.free):
            costly = a.type.kind == "f" and (isinstance(a, Op) or isinstance(b, Op))
            if chosen is a or chosen is b or (chosen.size <= LARGEST_LOOSE and not costly):
                return chosen
        result = self._merged.setdefault((a, b), Var(a.type, "", (chosen.low, chosen.high)))
        if a.type is BOOL and self.condition.size < LARGEST_LOOSE // 2:
            # Keep the condition in sight, so that `if i < n and x[i]:` still tells its body that i < n.
            return ops.select(self.condition, *[result if ops.known(side) is None else side for side in (a, b)])
        return result

    def close(self, body: list[Stmt]) -> None:
        if self._merged or any(self.bodies):
            then, otherwise = (Block(tuple(self.bodies[k]), tuple(pair[k] for pair in self._merged)) for k in (0, 1))
            body.append(If(self.condition, then, otherwise, tuple(self._merged.values())))
