"""Replaces operations by functions that are written in the kernel language."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.compiler import ir
from hal_core.compiler.frontend import statements, values
from hal_core.compiler.ir import Barrier, Block, Collective, Let, Loop, Op, Value, Var, ops
from hal_core.compiler.program import Program

Functions = Mapping[str, Callable[..., Any]]
"""By an operation and its type, such as "exp.float32", or by "group_sum" and the like."""

_COMBINE = {"sum": np.add, "min": np.minimum, "max": np.maximum}
"""Where there is no function for one of these, "group_reduce" is called with its ufunc as well."""


def expand(program: Program, functions: Functions) -> tuple[Block, dict[Var, int]]:
    """Inline `functions` wherever they apply. They run unchecked, and are not expanded in turn.

    Returns the new body, and all the arrays that it needs.
    """
    builder = statements.new_builder(program.ids, program.group or (1,) * program.rank, checked=False)

    def call(function: Callable[..., Any], operands: tuple[Value, ...], type: ir.Type, *more: Any) -> Value:
        numbers = [values.Number(dtypes.named(x.type.name).type, (x,)) for x in operands]
        result = values.convert(builder.inline(function, *numbers, *more), dtypes.named(type.name).type)
        pinned: Value = builder.pin(result).value
        return pinned

    def rewrite(operands: tuple[Value, ...]) -> tuple[Value, ...]:
        done: dict[Value, Value] = {}

        def visit(value: Value) -> Value:
            if isinstance(value, Op) and value not in done:
                args = tuple(map(visit, value.args))
                if function := functions.get(f"{value.name}.{value.type}"):
                    done[value] = call(function, args, value.type)
                else:
                    done[value] = value if args == value.args else ops.remake(value, args)
            return done.get(value, value)

        return tuple(map(visit, operands))

    def block(old: Block, repeated: bool) -> Block:
        with builder.into([]) as body:
            for stmt in old.body:
                operands = rewrite(stmt.operands)
                if isinstance(stmt, Collective):
                    name = stmt.operation
                    own = functions.get(f"group_{name}")
                    function, more = (own, []) if own else (functions["group_reduce"], [_COMBINE[name]])
                    result = call(function, operands, stmt.results[0].type, *more)
                    body.append(Let(stmt.results[0], result))
                    if repeated:  # All must have read its shared memory before any writes that again.
                        body.append(Barrier(stmt.site))
                else:
                    blocks = tuple(block(inner, repeated or isinstance(stmt, Loop)) for inner in stmt.blocks)
                    body.append(stmt.replace(operands, blocks=blocks))
            yields = rewrite(old.yields)
        return Block(tuple(body), yields, old.params)

    body = block(program.body, False)
    return body, program.arrays | builder.arrays
