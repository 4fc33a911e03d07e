"""Versions of a kernel that round differently, to measure how far apart two right results can be.

A device may fuse a multiply with an add, has its own math library, and sums atomics and groups in its own order.
Cancellation or a branch can magnify any of those without bound, so no fixed tolerance would do.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import replace

from hal_core.plugin.codegen import Program, ir, ops

_EXACT = frozenset("bitcast cast ceil copysign fabs floor fma fmod max min neg nextafter rint select trunc".split())
_EXACT_BY_MODE = {
    "fast": _EXACT,
    "default": _EXACT | {"add", "sub", "div", "sqrt"},
    "exact": _EXACT | {"add", "sub", "div", "sqrt", "mul"},
}
_EPSILON = {ir.F64: 2.0**-52, ir.F32: 2.0**-23, ir.F16: 2.0**-10, ir.BF16: 2.0**-7}
_ULPS = 16
_MOST_TRIPS = 4096
"""For a `while` loop, which the noise may keep from converging."""

DIRECTIONS = ("up", "down", *(f"random {k}" for k in range(14)))
"""Noise in two terms can cancel by chance, so among millions of elements some need many tries to move."""


def quiet(program: Program) -> Program:
    """The kernel without its `print` calls."""
    return replace(program, body=_rewrite(program.body, lambda stmt: stmt))


def is_unrepeatable(program: Program) -> bool:
    """Whether the kernel can see the order of its atomics."""
    statements = list(ir.walk(program.body.body))
    values = [x for stmt in statements for x in (*stmt.operands, *(y for block in stmt.blocks for y in block.yields))]
    used = ir.free_of(values)
    atomics = [stmt for stmt in statements if isinstance(stmt, ir.Atomic)]
    return any(stmt.operation in ("exchange", "cas") or stmt.results[0] in used for stmt in atomics)


def is_inexact(program: Program) -> bool:
    """Whether two right devices may round the kernel differently."""
    inexact = any(_rounds_freely(op, program) for op in ir.operations(program.body))
    return inexact or any(map(_is_float_sum, ir.walk(program.body.body)))


def is_safe_to_perturb(program: Program) -> bool:
    """False where noise could move an index that nothing checks."""
    casts = (op for op in ir.operations(program.body) if op.name == "cast")
    return program.checked or not any(op.type.integral and op.args[0].type.kind == "f" for op in casts)


def perturbed(program: Program, direction: str, items: int) -> Program:
    """The quiet kernel, with each result that may round differently moved a little in one of the `DIRECTIONS`."""
    salts = random.Random(direction)

    def nudge(x: ir.Value, ulps: float) -> ir.Value:
        wide = ir.F64 if x.type is ir.F64 else ir.F32
        value = ops.cast(x, wide)
        if direction in ("up", "down"):
            share = ops.make("copysign", ops.const(wide, 1), value)
            share = share if direction == "up" else ops.make("neg", share)
        else:  # From -1 to 1, by a hash of the value and of the place where it is used.
            bits = ops.make("bitcast", ops.cast(x, ir.F64), to=ir.U64)
            mixed = ops.make("xor", bits, ops.make("shr", bits, ops.const(ir.U64, 29)))
            mixed = ops.add(mixed, ops.const(ir.U64, salts.getrandbits(64)))
            mixed = ops.mul(mixed, ops.const(ir.U64, salts.getrandbits(64) | 1))
            share = ops.mul(ops.cast(ops.cast(mixed, ir.I64), wide), ops.const(wide, 2.0**-63))
        scale = ops.add(ops.const(wide, 1), ops.mul(share, ops.const(wide, min(0.5, ulps * _EPSILON[x.type]))))
        return ops.cast(ops.mul(value, scale), x.type)

    done: dict[ir.Value, ir.Value] = {}

    def use(value: ir.Value) -> ir.Value:
        # Each use gets noise of its own, as a compiler may fuse one use of a product and not another.
        return nudge(done[value], _ULPS) if _rounds_freely(value, program) else done.get(value, value)

    for op in ir.operations(program.body):
        args = tuple(map(use, op.args))
        done[op] = op if args == op.args else ops.remake(op, args)

    def statement(stmt: ir.Stmt) -> ir.Stmt:
        operands = list(map(use, stmt.operands))
        if _is_float_sum(stmt):
            operands[-1] = nudge(operands[-1], _ULPS * math.sqrt(items))
        if isinstance(stmt, ir.Loop) and operands[1] is ops.FOREVER:
            operands[1] = ops.integer(_MOST_TRIPS)
        blocks = tuple(replace(block, yields=tuple(map(use, block.yields))) for block in stmt.blocks)
        return stmt.replace(operands, blocks=blocks)

    return replace(program, body=_rewrite(program.body, statement), math="exact")


def _rounds_freely(value: ir.Value, program: Program) -> bool:
    return isinstance(value, ir.Op) and value.type.kind == "f" and value.name not in _EXACT_BY_MODE[program.math]


def _is_float_sum(stmt: ir.Stmt) -> bool:
    sums = isinstance(stmt, ir.Atomic | ir.Collective) and stmt.operation in ("add", "sub", "sum", "scan")
    return sums and stmt.results[0].type.kind == "f"


def _rewrite(block: ir.Block, change: Callable[[ir.Stmt], ir.Stmt]) -> ir.Block:
    kept = (stmt for stmt in block.body if not isinstance(stmt, ir.Print))
    return block.with_body(change(stmt.map_blocks(lambda inner: _rewrite(inner, change))) for stmt in kept)
