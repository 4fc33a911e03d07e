"""Gives each thread several items of a short kernel, so that it has enough loads in flight to fill the memory bus.

Items are independent, so their statements may be interleaved: all of the first loads, and then all of the next.
That is done where no index check can fail. Elsewhere the thread takes its items one by one.
"""

from __future__ import annotations

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Effect, If, Loop, LoopMode, Value, Var, ops
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.passes.speculate import Landmarks, usual_case

ITEMS = 4
STRIDE = 32
"""A thread's items lie this far apart, so that each access of a wave is still contiguous."""

_LONGEST = 64


def suits(body: Block) -> bool:
    """Whether a kernel is short and simple enough to coarsen."""
    short = len(list(ir.walk(body.body))) <= _LONGEST
    return short and body.effects <= {Effect.READS, Effect.WRITES, Effect.FAULTS}


def coarsen(body: Block, item: Var, count: Value, landmarks: Landmarks) -> Block:
    """`body` for each `item` below `count`, which is 1 or `ITEMS`."""
    whole = Loop(ops.ZERO, ops.integer(ITEMS), Block(body.body, (ops.TRUE,), (item,)), mode=LoopMode.COLD)
    test, usual = usual_case(whole, 1, landmarks)
    copies = [simplify(simplify(body, usual), {item: ops.integer(k)}).body for k in range(ITEMS)]
    steps = sorted((step, k) for k, copy in enumerate(copies) for step in range(len(copy)))
    interleaved = Block(tuple(copies[k][step] for step, k in steps))
    one_by_one = Block((whole.replace((ops.ZERO, count)),))
    return Block((If(ops.conjoin([ops.lt(ops.ONE, count), test]), interleaved, one_by_one),))
