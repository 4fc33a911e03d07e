"""Drops `ivdep` from loops in which it could reorder one item's own accesses.

With it, gcc and clang gather the strided loads of an array at the first of them, and its strided stores
at the last, past accesses that they cannot tell apart from those. Without it, they test for overlap at run time.
"""

from __future__ import annotations

import itertools
from collections.abc import Set

from hal_core.compiler import ir
from hal_core.compiler.ir import Block, Load, Loop, LoopMode, Store, Value, Var, ops
from hal_core.compiler.passes import affine
from hal_core.compiler.program import ArrayParam, Program


class _Accesses:
    def __init__(self, program: Program, own: Set[Var]) -> None:
        self.own = own
        self.const = {param.pointer for param in program.params if isinstance(param, ArrayParam) and param.const}

    def may_meet(self, a: Value, b: Value) -> bool:
        """Whether two pointers, one of them written through, can reach the same element."""
        if a.type.space != b.type.space or a in self.const or b in self.const:
            return False
        return a is b or a not in self.own or b not in self.own

    def reorders(self, block: Block) -> bool:
        accesses = [stmt for stmt in ir.walk(block.body) if isinstance(stmt, Load | Store)]
        inner = ir.defined(block)
        strided: dict[tuple[type, Value], list[int]] = {}
        for k, stmt in enumerate(accesses):
            line = affine.line(stmt.offset, block.params[0], inner)
            if line is None or ops.known(line[1]) not in (0, 1, -1):
                strided.setdefault((type(stmt), stmt.pointer), []).append(k)
        for (kind, pointer), places in strided.items():
            passed = [accesses[k] for k in sorted(set(range(places[0], places[-1])).difference(places))]
            if any(Store in (kind, type(stmt)) and self.may_meet(pointer, stmt.pointer) for stmt in passed):
                return True
            bases = [affine.split_constant(accesses[k].offset)[0] for k in places]
            if kind is Store and sum(a is not b for a, b in itertools.pairwise(bases)) > 1:
                return True
        return False

    def block(self, block: Block) -> Block:
        return block.with_body(
            stmt.in_mode(LoopMode.ITEMS)
            if isinstance(stmt, Loop) and stmt.mode is LoopMode.LANES and self.reorders(stmt.block)
            else stmt.map_blocks(self.block)
            for stmt in block.body
        )


def keep_order(program: Program, body: Block, own: Set[Var]) -> Block:
    """`own` holds the arrays that the kernel itself declares, no two of which overlap."""
    return _Accesses(program, own).block(body)
