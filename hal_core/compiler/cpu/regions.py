"""Cuts a kernel into regions, each to become a loop over the items of a group, with uniform code between them.

Barriers end regions. So do the loops that run in step, and the branches around either: a branch on a uniform
condition is taken once for the group, and any other becomes the guard of the regions inside it.
`Region` and `Assign` exist only between here and `lanes`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from hal_core.compiler import ir
from hal_core.compiler.ir import (
    Assign,
    Barrier,
    Block,
    Effect,
    If,
    Let,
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

_ONCE = frozenset({Effect.READS, Effect.WRITES, Effect.FAULTS, Effect.LOOPS})


def _collective(stmt: Stmt) -> bool:
    in_step = (isinstance(each, Loop) and each.mode is LoopMode.LOCKSTEP for each in ir.walk([stmt]))
    return not stmt.effects.isdisjoint({Effect.SYNCHRONIZES, Effect.COMBINES}) or any(in_step)


def slots_for(var: Var) -> Var:
    """A new array that can hold values of a variable."""
    return Var(ir.pointer(ir.U64 if var.type.kind == "p" else var.type, "shared"), var.name)


class Cutter:
    """`bounds_lanes` says whether a guard can become the bounds of a loop over lanes."""

    def __init__(self, varying: Set[Var], bounds_lanes: Callable[[Value], bool]) -> None:
        self.varying, self.bounds_lanes = varying, bounds_lanes
        self.cells: list[Var] = []
        self.aliases: dict[Var, Var] = {}
        """The results of loops, and the carried variables whose storage they share."""

    def _uniform(self, stmt: Stmt) -> bool:
        if not stmt.effects <= _ONCE or not self.varying.isdisjoint(stmt.free):
            return False
        return not any(var.type.space == "private" for var in stmt.free)

    def cut(self, body: Sequence[Stmt], guard: Value, kept: Sequence[Value] = ()) -> list[Stmt]:
        """`body` for the items that pass `guard`, of which there is at least one. `kept` is needed after it."""
        body = [part for stmt in body for part in self._with_assignments(stmt)]
        outside = self._needed_outside(body, kept)
        out: list[Stmt] = []
        run: list[Stmt] = []

        def flush() -> None:
            if run:
                out.append(Region(guard, Block(tuple(run))))
                run.clear()

        for stmt in body:
            if _collective(stmt):
                flush()
                out += self._collective(stmt, guard)
            elif self._uniform(stmt) and (not run or not outside.isdisjoint(stmt.results)):
                if not self._may_precede(stmt, run):
                    flush()
                out.append(stmt)
            elif self._guards(stmt):
                flush()
                out.append(Region(ops.conjoin([guard, *stmt.operands]), stmt.blocks[0]))
            else:
                run.append(stmt)
                if handed := self._hand_out(stmt, outside):
                    run += [Store(cell, ops.ZERO, var) for var, cell in handed]
                    flush()
                    out += [Load(var, cell, ops.ZERO) for var, cell in handed]
        flush()
        return out

    def _hand_out(self, stmt: Stmt, outside: Set[Var]) -> list[tuple[Var, Var]]:
        """A cell for each uniform result that the group needs from a statement that every item must run."""
        handed = [(var, slots_for(var)) for var in stmt.results if var in outside and var not in self.varying]
        self.cells += [cell for _, cell in handed]
        return handed

    def _guards(self, stmt: Stmt) -> bool:
        lone = isinstance(stmt, If) and not stmt.results and not stmt.blocks[1].body
        return lone and any(map(self.bounds_lanes, ops.conjuncts(stmt.operands[0])))

    def _needed_outside(self, body: list[Stmt], kept: Sequence[Value]) -> set[Var]:
        """The uniform variables that cannot be left inside a region, since code outside that region may use them."""
        needed, nearby = set(ir.free_of(kept)), set[Var]()
        for stmt in reversed(body):
            wanted = any(var in needed and var not in self.varying for var in stmt.results)
            if _collective(stmt) or self._guards(stmt) or wanted:
                needed |= nearby | stmt.free
                nearby.clear()
            else:
                nearby |= stmt.free
        return needed

    @staticmethod
    def _may_precede(stmt: Stmt, run: list[Stmt]) -> bool:
        if isinstance(stmt, Let):
            return True
        return Effect.WRITES not in stmt.effects and all(each.effects <= {Effect.READS} for each in run)

    def _split(self, variables: Sequence[Var], values: Sequence[Value]) -> tuple[list[Stmt], list[Value]]:
        """The assignment of the varying ones among `variables`, and the values of the others."""
        pairs = list(zip(variables, values, strict=True))
        moved = [(var, x) for var, x in pairs if var in self.varying and x is not var and not ops.is_undefined(x)]
        assign = Assign([var for var, _ in moved], [x for _, x in moved])
        return [assign] if moved else [], [x for var, x in pairs if var not in self.varying]

    def _with_assignments(self, stmt: Stmt) -> list[Stmt]:
        """Give a collective loop's varying variables their first values in the region before it."""
        if not isinstance(stmt, Loop) or not _collective(stmt):
            return [stmt]
        assign, firsts = self._split(stmt.block.params[1:], stmt.initial)
        return [*assign, stmt.replace((stmt.start, stmt.stop, *firsts))]

    def _collective(self, stmt: Stmt, guard: Value) -> list[Stmt]:
        if isinstance(stmt, Barrier):
            return []
        if isinstance(stmt, Reduce):
            return [stmt.replace((stmt.operands[0], guard))]
        results = tuple(var for var in stmt.results if var not in self.varying)
        if isinstance(stmt, Loop):
            block = stmt.block
            index, *params = block.params
            self.aliases |= {r: p for r, p in zip(stmt.results, params, strict=True) if p in self.varying}
            if step := self._guarded_step(block):
                (running,), (taken, _) = step.operands, step.blocks
                inner = self._side(taken, params, taken.yields, ops.conjoin([guard, running]), block.yields[:1])
            else:
                inner = self._side(block, params, block.yields[1:], guard, block.yields[:1])
            inner = replace(inner, params=(index, *[param for param in params if param not in self.varying]))
            return [stmt.replace(results=results, blocks=(inner,))]
        (condition,) = stmt.operands
        if self.varying.isdisjoint(condition.free):
            sides = tuple(self._side(block, stmt.results, block.yields, guard) for block in stmt.blocks)
            return [stmt.replace(results=results, blocks=sides)]
        out: list[Stmt] = []
        for block, holds in zip(stmt.blocks, (condition, ops.negate(condition)), strict=True):
            side = self._side(block, stmt.results, block.yields, ops.conjoin([guard, holds]))
            if all(isinstance(each, Region) for each in side.body):
                out += side.body
            else:
                anyone = Var(ir.BOOL, "any")
                out += [Reduce(anyone, "or", holds, guard), If(anyone, side)]
        return out

    def _guarded_step(self, block: Block) -> Stmt | None:
        """The one branch of a loop that some items finish early, if the rest are a range of lanes."""
        if block.yields[0] is not ops.TRUE or len(block.body) != 1:
            return None
        (step,), params = block.body, block.params[1:]
        if not isinstance(step, If) or not step.some_take_it or not set(params) <= self.varying:
            return None
        return step if self.bounds_lanes(step.operands[0]) else None

    def _side(
        self, block: Block, targets: Sequence[Var], values: Sequence[Value], guard: Value, lead: Sequence[Value] = ()
    ) -> Block:
        assign, yields = self._split(targets, values)
        return Block(tuple(self.cut([*block.body, *assign], guard, [*lead, *yields])), (*lead, *yields))
