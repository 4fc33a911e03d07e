"""Rebuilds a block while folding constants, dropping the checks that are proven, and unrolling short loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from hal_core.compiler import ir
from hal_core.compiler.ir import (
    Atomic,
    Barrier,
    Block,
    Check,
    Collective,
    Const,
    If,
    Let,
    Loop,
    LoopMode,
    Op,
    Print,
    Stmt,
    Value,
    Var,
    ops,
)
from hal_core.compiler.ir.branch import LARGEST_LOOSE, Branch
from hal_core.compiler.passes.facts import Facts

_COUNTER = ops.integer((1 << 30) - 1)
_UNROLL_TRIPS = 32
_UNROLL_WEIGHT = 240
_WEIGHTS = {Barrier: 16, Collective: 60, Print: 60, Atomic: 8, Loop: _UNROLL_WEIGHT}


def simplify(block: Block, replacements: Mapping[Value, Value] | None = None, unroll: bool = True) -> Block:
    """A copy of `block` with fresh variables. `replacements` are values that it may use in place of others."""
    rewriter = _Rewriter(replacements or {}, unroll)
    body: list[Stmt] = []
    yields = rewriter.block(block, body)
    return Block(tuple(body), tuple(yields), block.params)


def substitute(value: Value, replacements: Mapping[Value, Value]) -> Value:
    return _Rewriter(replacements, False).values([value])[0]


class _Rewriter:
    def __init__(self, replacements: Mapping[Value, Value], unroll: bool) -> None:
        self.replacements = replacements
        self.unroll = unroll
        self.renamed: dict[Value, Value] = {}
        self.facts = Facts()
        self.kept: set[tuple[Stmt, Value, Value]] = set()
        """The loops that did not unroll. To try again for each loop around one would take exponential time."""

    def values(self, values: Iterable[Value]) -> list[Value]:
        done: dict[Value, Value] = {}

        def visit(value: Value) -> Value:
            if isinstance(value, Const):
                return value
            if value not in done:
                if value in self.replacements:
                    new = visit(self.replacements[value])
                elif isinstance(value, Op):
                    args = tuple(map(visit, value.args))
                    new = value if args == value.args else ops.remake(value, args)
                else:
                    new = self.renamed.get(value, value)
                done[value] = self.facts.refine(new)
            return done[value]

        return [visit(value) for value in values]

    def fresh(self, old: Var, bounds: tuple[int, int] | None = None) -> Var:
        self.renamed[old] = new = Var(old.type, old.name, bounds or (old.low, old.high))
        return new

    def block(self, block: Block, out: list[Stmt]) -> list[Value]:
        for stmt in block.body:
            operands = self.values(stmt.operands)
            if isinstance(stmt, If):
                self._branch(stmt, operands[0], out)
            elif isinstance(stmt, Loop):
                self._loop(stmt, operands, out)
            elif isinstance(stmt, Let):
                self.renamed[stmt.results[0]] = self._pin(operands[0], stmt.results[0].name, out)
            elif isinstance(stmt, Check):
                self._check(stmt, operands, out)
            else:
                out.append(stmt.replace(operands, map(self.fresh, stmt.results)))
        return self.values(block.yields)

    def _pin(self, value: Value, name: str, out: list[Stmt], loose: int = LARGEST_LOOSE // 4) -> Value:
        if not isinstance(value, Op) or (value.type.kind != "f" and value.size <= loose):
            return value
        var = Var(value.type, name, (value.low, value.high))
        out.append(Let(var, value))
        return var

    def _check(self, stmt: Check, operands: Sequence[Value], out: list[Stmt]) -> None:
        if operands[0] is not ops.TRUE:
            out.append(stmt.replace(operands))
            self.facts.assume(operands[0])

    def _branch(self, stmt: If, condition: Value, out: list[Stmt]) -> None:
        if isinstance(condition, Const):
            results = self.block(stmt.blocks[not condition.value], out)
        else:
            branch, ends = Branch(condition), []
            for block, body, holds in zip(stmt.blocks, branch.bodies, (condition, ops.negate(condition)), strict=True):
                with self.facts.scope():
                    self.facts.assume(holds)
                    ends.append(self.block(block, body))
            failing = branch.bodies[1]
            if len(failing) == 1 and isinstance(check := failing[0], Check) and check.condition is ops.FALSE:
                self._check(check, (condition, *failing.pop().operands[1:]), out)  # An assert.
            results = list(map(branch.merge, *ends))
            branch.close(out)
        self._define(stmt.results, results, out)

    def _define(self, old: Sequence[Var], new: Sequence[Value], out: list[Stmt]) -> None:
        pinned = [self._pin(value, var.name, out, LARGEST_LOOSE) for var, value in zip(old, new, strict=True)]
        self.renamed.update(zip(old, pinned, strict=True))

    def _loop(self, stmt: Loop, operands: list[Value], out: list[Stmt]) -> None:
        start, stop, *firsts = operands
        block = stmt.block
        if self.facts.ordered(stop, start, False):
            return self._define(stmt.results, firsts, out)
        if self.unroll and stmt.mode is LoopMode.PLAIN and (stmt, start, stop) not in self.kept:
            if self._unrolled(stmt, start, stop, firsts, out):
                return
            self.kept.add((stmt, start, stop))
        fixed = self._unchanging(block, firsts)
        index = self.fresh(block.params[0], (start.low, max(start.low, stop.high - 1)))
        carried = [k for k in range(len(firsts)) if k not in fixed]
        self.renamed.update({block.params[k + 1]: firsts[k] for k in fixed})
        params = [self._carried(block.params[k + 1], firsts[k], block.yields[k + 1]) for k in carried]
        body: list[Stmt] = []
        with self.facts.scope():
            self.facts.assume(ops.conjoin([ops.le(start, index), ops.lt(index, stop)]))
            again, *nexts = self.block(block, body)
        self.renamed.update({stmt.results[k]: firsts[k] for k in fixed})
        results = tuple(self.fresh(stmt.results[k], (p.low, p.high)) for k, p in zip(carried, params, strict=True))
        inner = Block(tuple(body), (again, *[nexts[k] for k in carried]), (index, *params))
        out.append(Loop(start, stop, inner, [firsts[k] for k in carried], results, stmt.mode))

    def _carried(self, param: Var, first: Value, step: Value) -> Var:
        """A new carried variable. A counter that provably stays small and not negative is marked so."""
        if param.type is ir.I64 and param.high > _COUNTER.high and self._stays_small(first):
            trial = self.fresh(param, (0, _COUNTER.high))
            if self._stays_small(self.values([step])[0]):
                return trial
        return self.fresh(param)

    def _stays_small(self, value: Value) -> bool:
        if choice := ops.is_op(value, "select"):
            for holds, side in zip((choice.args[0], ops.negate(choice.args[0])), choice.args[1:], strict=True):
                with self.facts.scope():
                    self.facts.assume(holds)
                    if not self._stays_small(side):
                        return False
            return True
        return self.facts.ordered(ops.ZERO, value, False) and self.facts.ordered(value, _COUNTER, False)

    def _unchanging(self, block: Block, firsts: list[Value]) -> set[int]:
        """The carried values that keep their first value, even by trading places with an equal one."""
        inner = ir.defined(block)
        fixed = set(range(len(firsts)))
        while True:
            self.renamed.update({var: var for var in inner & ir.free_of(block.yields)})
            self.renamed.update({block.params[k + 1]: firsts[k] for k in fixed})
            kept = {k for k in fixed if self.values([block.yields[k + 1]])[0] is firsts[k]}
            if kept == fixed:
                return fixed
            fixed = kept

    def _unrolled(self, stmt: Loop, start: Value, stop: Value, carried: Sequence[Value], out: list[Stmt]) -> bool:
        first, last = ops.known(start), ops.known(stop)
        if first is None or last is None:
            return False
        if last - first > _UNROLL_TRIPS and not (stop is ops.FOREVER and any(isinstance(x, Const) for x in carried)):
            return False
        block = stmt.block
        body: list[Stmt] = []
        weight = 0
        with self.facts.scope():
            for index in range(first, last):
                begin = len(body)
                self._define(block.params, [ops.integer(index), *carried], body)
                again, *carried = self.block(block, body)
                weight += 1 + sum(_WEIGHTS.get(type(each), 1) for each in ir.walk(body[begin:]))
                if not isinstance(again, Const) or weight > _UNROLL_WEIGHT or index - first > _UNROLL_TRIPS:
                    return False
                if again is not ops.TRUE:
                    break
        out += body
        self._define(stmt.results, carried, out)
        return True
