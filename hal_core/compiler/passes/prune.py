"""Removes the statements and results that nothing needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Effect, Loop, Stmt, Value, Var

T = TypeVar("T")

_PURE = frozenset({Effect.READS, Effect.LOOPS, Effect.COMBINES})


def _control(stmt: Stmt) -> tuple[Value, ...]:
    """What a statement needs if it is kept at all."""
    return stmt.control if isinstance(stmt, Loop) else stmt.operands


def prune(block: Block) -> Block:
    inputs: dict[Var, tuple[Value, ...]] = {}
    pending = list(ir.free_of(block.yields))
    for stmt in ir.walk(block.body):
        if not stmt.effects <= _PURE:
            pending += ir.free_of(_control(stmt))
        for k, result in enumerate(stmt.results):
            if isinstance(stmt, Loop):
                inner = stmt.block
                inputs[result] = (inner.params[k + 1],)
                inputs[inner.params[k + 1]] = (*_control(stmt), stmt.operands[k + 2], inner.yields[k + 1])
            else:
                inputs[result] = (*stmt.operands, *[inner.yields[k] for inner in stmt.blocks])
    live: set[Var] = set()
    while pending:
        if (var := pending.pop()) not in live:
            live.add(var)
            pending += ir.free_of(inputs.get(var, ()))
    return Block(_sweep(block, live), block.yields, block.params)


def _sweep(block: Block, live: set[Var]) -> tuple[Stmt, ...]:
    body = []
    for stmt in block.body:
        loop = isinstance(stmt, Loop)
        wanted = [var in live for var in (stmt.blocks[0].params[1:] if loop else stmt.results)]
        if stmt.effects <= _PURE and not any(wanted):
            continue
        if stmt.blocks:
            blocks = tuple(
                Block(_sweep(inner, live), _kept(inner.yields, wanted), _kept(inner.params, wanted))
                for inner in stmt.blocks
            )
            operands = _kept(stmt.operands, wanted) if loop else stmt.operands
            stmt = stmt.replace(operands, _kept(stmt.results, wanted), blocks)
        body.append(stmt)
    return tuple(body)


def _kept(items: Sequence[T], wanted: list[bool]) -> tuple[T, ...]:
    """Filter the last items by `wanted`. Any before those stay."""
    flags = [True] * len(items) + wanted
    return tuple(item for item, keep in zip(items, flags[len(flags) - len(items) :], strict=True) if keep)
