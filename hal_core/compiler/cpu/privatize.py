"""Privatises atomics: each thread updates its own copy of a small array, and merges that once at the end.

That is sound for an array that a kernel only updates, with one operation whose old values it ignores, as long as no
other argument overlaps it. Size and overlap are tested at run time.
"""

from __future__ import annotations

import math

from hal_core.compiler import ir
from hal_core.compiler.ir import (
    Access,
    Atomic,
    AtomicOperation,
    Block,
    If,
    Let,
    Load,
    Loop,
    LoopMode,
    Stmt,
    Store,
    Value,
    Var,
    ops,
)
from hal_core.compiler.ir.dependence import pointer_origins
from hal_core.compiler.program import ArrayParam, Program

_CAPACITY = 1 << 16
_MERGE: dict[AtomicOperation, AtomicOperation] = {
    "add": "add",
    "sub": "add",
    "min": "min",
    "max": "max",
    "and": "and",
    "or": "or",
    "xor": "xor",
}


def _identity(operation: str, type: ir.Type) -> Value:
    low, high = (-math.inf, math.inf) if type.kind == "f" else type.range
    return ops.const(type, {"min": high, "max": low, "and": -1}.get(operation, -0.0))


def _targets(program: Program, body: Block) -> dict[ArrayParam, AtomicOperation]:
    """The arrays that can be privatised, each with the operation that merges its copies."""
    origins = pointer_origins(body)
    statements = list(ir.walk(body.body))
    read = set(ir.free_of(value for stmt in statements for value in stmt.operands))
    read |= ir.free_of(value for stmt in statements for block in stmt.blocks for value in block.yields)
    uses: dict[Var, set[AtomicOperation | None]] = {}
    for stmt in statements:
        if isinstance(stmt, Access):
            merge = _MERGE.get(stmt.operation) if isinstance(stmt, Atomic) and stmt.results[0] not in read else None
            for pointer in origins(stmt.pointer):
                use = merge if pointer is stmt.pointer else None
                uses.setdefault(pointer, set()).add(use)
    targets = {}
    for param in program.params:
        if isinstance(param, ArrayParam) and len(found := uses.get(param.pointer, set())) == 1:
            if (operation := found.pop()) and not (param.dtype.kind in "fV" and param.dtype.itemsize == 2):
                targets[param] = operation
    return targets


def _offset_range(param: ArrayParam) -> tuple[Value, Value]:
    """The least offset into an array and one past the greatest, in units of what its pointer points at."""
    steps = [ops.mul(ops.sub(size, ops.ONE), stride) for size, stride in zip(param.shape, param.strides, strict=True)]
    low: Value = ops.ZERO
    high: Value = ops.ONE
    for step in steps:
        low, high = ops.add(low, ops.make("min", step, ops.ZERO)), ops.add(high, ops.make("max", step, ops.ZERO))
    parts = ops.integer(2 if param.dtype.kind == "c" else 1)
    return ops.mul(low, parts), ops.mul(high, parts)


def _addresses(param: ArrayParam) -> list[Value]:
    size = ops.integer(param.dtype.itemsize // (2 if param.dtype.kind == "c" else 1))
    return [ops.add(ops.cast(param.pointer, ir.I64), ops.mul(end, size)) for end in _offset_range(param)]


def _redirect(block: Block, pointer: Var, copy: Var, gather: Value, low: Value) -> Block:
    body: list[Stmt] = []
    for stmt in block.body:
        if isinstance(stmt, Atomic) and stmt.pointer is pointer:
            body.append(If(gather, Block((stmt.at(copy, ops.sub(stmt.offset, low)),)), Block((stmt,))))
        else:
            body.append(stmt.map_blocks(lambda inner: _redirect(inner, pointer, copy, gather, low)))
    return block.with_body(body)


def _each(count: Value, index: Var, *body: Stmt) -> Stmt:
    return Loop(ops.ZERO, count, Block(body, (ops.TRUE,), (index,)), mode=LoopMode.ITEMS)


def privatize(program: Program, body: Block, items: Value) -> tuple[Block, dict[Var, int]]:
    """`body` runs about `items` work-items on one thread. Returns it with the copies that it now needs."""
    copies = {}
    for param, operation in _targets(program, body).items():
        element = param.pointer.type.element
        assert element
        (low, high), (begin, end) = _offset_range(param), _addresses(param)
        count, index = ops.sub(high, low), Var(ir.I64)
        tests = [ops.le(count, ops.integer(_CAPACITY)), ops.le(count, ops.mul(items, ops.integer(4)))]
        for other in program.params:
            if isinstance(other, ArrayParam) and other is not param and other.pointer in body.free:
                first, last = _addresses(other)
                tests.append(ops.make("or", ops.le(end, first), ops.le(last, begin)))
        copy, gather, origin = Var(ir.pointer(element, "shared"), "gathered"), Var(ir.BOOL, "gather"), Var(ir.I64)
        copies[copy] = _CAPACITY
        identity, total, word = _identity(operation, element), Var(element), ir.TYPES[f"uint{element.bits}"]
        changed = ops.make("ne", ops.make("bitcast", total, to=word), ops.make("bitcast", identity, to=word))
        apply = Atomic(Var(element), operation, param.pointer, ops.add(index, origin), total)
        used = ops.select(gather, count, ops.ZERO)
        body = Block(
            (
                Let(gather, ops.conjoin(tests)),
                Let(origin, low),
                _each(used, index, Store(copy, index, identity)),
                *_redirect(body, param.pointer, copy, gather, origin).body,
                _each(used, index, Load(total, copy, index), If(changed, Block((apply,)))),
            )
        )
    return body, copies
