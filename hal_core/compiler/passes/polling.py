"""Keeps a fault from leaving other work-items in a loop for ever.

An item that faults stops. Another may be waiting for a value that it was to write, so each loop whose end depends
on what items write looks now and then whether the kernel has faulted.
"""

from __future__ import annotations

from hal_core.compiler import ir
from hal_core.compiler.ir import Atomic, Block, Effect, If, Load, Loop, Poll, Shuffle, ops
from hal_core.compiler.ir.dependence import dependents, pointer_origins
from hal_core.compiler.program import ArrayParam, Program

_INTERVAL = 1024


def poll_for_faults(program: Program, body: Block) -> Block:
    if Effect.FAULTS not in body.effects or body.effects.isdisjoint({Effect.ATOMIC, Effect.SYNCHRONIZES}):
        return body
    origins = pointer_origins(body)
    inputs = {param.pointer for param in program.params if isinstance(param, ArrayParam) and not param.written}
    reads = [stmt for stmt in ir.walk(body.body) if isinstance(stmt, Load | Atomic | Shuffle)]
    passed_on = [stmt.results[0] for stmt in reads if not (isinstance(stmt, Load) and origins(stmt.pointer) <= inputs)]
    tainted = dependents(body, passed_on)

    def visit(block: Block) -> Block:
        statements = []
        for stmt in block.body:
            stmt = stmt.map_blocks(visit)
            if isinstance(stmt, Loop) and not tainted.isdisjoint(ir.free_of(stmt.control)):
                due = ops.make("eq", ops.make("mod", stmt.index, ops.integer(_INTERVAL)), ops.integer(_INTERVAL - 1))
                stmt = stmt.replace(blocks=[stmt.block.with_body((If(due, Block((Poll(),))), *stmt.block.body))])
            statements.append(stmt)
        return block.with_body(statements)

    return visit(body)
