"""Takes the exits out of loops that only read, so that the GPU's compiler can unroll them and overlap their loads.

The loop skips any load whose check has failed and notes the failure. If there was one, the checked loop runs
again from the start, which either faults or handles the negative indices that the quick one did not.
"""

from __future__ import annotations

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Check, Effect, If, Let, Load, Loop, LoopMode, Stmt, Value, Var, ops
from hal_core.compiler.passes.simplify import simplify

_LONGEST = 1 << 20
"""A longer loop keeps its exits, so that a fault ends it promptly."""


def _can_defer(loop: Loop) -> bool:
    if loop.mode is not LoopMode.PLAIN or loop.stop is ops.FOREVER or loop.again is not ops.TRUE:
        return False
    flat = not any(stmt.blocks for stmt in loop.block.body)
    return flat and {Effect.FAULTS} <= loop.block.effects <= {Effect.FAULTS, Effect.READS}


def _deferred(loop: Loop) -> list[Stmt]:
    plain: dict[Value, Value] = {}
    for stmt in loop.block.body:
        if isinstance(stmt, Check) and (test := ops.is_op(stmt.condition, "inrange")):
            index, size = test.args
            word = ir.U32 if max(-index.low - 1, index.high, size.high) <= ir.I32.range[1] else ir.U64
            plain[test] = ops.lt(ops.cast(index, word), ops.cast(size, word))
            plain[ops.make("wrap", index, size)] = index
    copy = simplify(Block((loop,), loop.results), plain, unroll=False)
    if len(copy.body) != 1 or not isinstance(quick := copy.body[0], Loop):
        return [loop]
    block, body = quick.block, list[Stmt]()
    passed: Value = ops.TRUE
    for stmt in block.body:
        if isinstance(stmt, Check):
            body.append(Let(Var(ir.BOOL, "passed"), ops.conjoin([passed, stmt.condition])))
            passed = body[-1].results[0]
        elif isinstance(stmt, Load) and passed is not ops.TRUE:
            loaded = Var(stmt.results[0].type)
            sides = Block((stmt.replace(results=[loaded]),), (loaded,)), Block((), (ops.undefined(loaded.type),))
            body.append(If(passed, *sides, stmt.results))
        else:
            body.append(stmt)
    so_far, sound = Var(ir.BOOL, "sound"), Var(ir.BOOL)
    block = Block(tuple(body), (*block.yields, ops.conjoin([so_far, passed])), (*block.params, so_far))
    start, stop, *firsts = quick.operands
    brief = (
        ops.le(ops.sub(stop, start), ops.integer(_LONGEST))
        if stop.high - start.low < 1 << 63
        else ops.conjoin([ops.le(ops.ZERO, start), ops.le(stop, ops.integer(_LONGEST))])
    )
    quick = Loop(start, ops.select(brief, stop, start), block, (*firsts, brief), (*quick.results, sound))
    again = simplify(Block((loop.in_mode(LoopMode.COLD),), loop.results), unroll=False)
    return [quick, If(sound, Block((), copy.yields), again, loop.results)]


def defer_checks(block: Block) -> Block:
    body: list[Stmt] = []
    for stmt in block.body:
        body += _deferred(stmt) if isinstance(stmt, Loop) and _can_defer(stmt) else [stmt.map_blocks(defer_checks)]
    return block.with_body(body)
