"""Checks that IR is well formed. With `HAL_VERIFY_IR=1`, as in the tests, it runs after every pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hal_core.compiler.ir import ops
from hal_core.compiler.ir.statements import (
    Access,
    Atomic,
    Block,
    Check,
    Collective,
    If,
    Let,
    Loop,
    Print,
    Reduce,
    Shuffle,
    Stmt,
    Store,
    operations,
)
from hal_core.compiler.ir.values import BOOL, I32, I64, U32, U64, Id, Op, Table, Type, Value, Var, free_of


class InvalidIR(Exception):
    """A fault in the compiler."""


def verify(body: Block, inputs: Iterable[Var]) -> None:
    """Each variable is an id, a table or one of `inputs`, or is defined once before its use. All types agree."""
    _block(body, set(inputs))
    for op in operations(body):
        _agree(op, op.args, _operand_types(op))


def _block(block: Block, outer: set[Var]) -> None:
    visible = set(outer)
    _define("a block", block.params, visible)
    for stmt in block.body:
        _require(stmt, stmt.operands, visible)
        for values, types in _expected(stmt):
            _agree(stmt, values, types)
        for inner in stmt.blocks:
            _block(inner, visible)
        _define(stmt, stmt.results, visible)
    _require("a yield", block.yields, visible)


def _define(where: object, variables: Sequence[Var], visible: set[Var]) -> None:
    for var in variables:
        if var in visible:
            raise InvalidIR(f"{var} is defined again in {where}")
        visible.add(var)


def _require(where: object, values: Sequence[Value], visible: set[Var]) -> None:
    for var in free_of(values) - visible:
        if not isinstance(var, Id | Table):
            raise InvalidIR(f"{var} is not defined in {where}")


def _agree(where: object, values: Sequence[Value], types: Sequence[Type | None]) -> None:
    if _types(values) != list(types):
        raise InvalidIR(f"{_types(values)} should be {list(types)} in {where}")


def _types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def _expected(stmt: Stmt) -> list[tuple[Sequence[Value], Sequence[Type | None]]]:
    """Parts of a statement, each with the types that it must have."""
    operands, results = stmt.operands, _types(stmt.results)
    match stmt:
        case Let():
            return [(operands, results)]
        case Access():
            element, data = stmt.pointer.type.element, (*operands[2:], *stmt.results)
            count = 2 + (stmt.operation == "cas") if isinstance(stmt, Atomic) else 1
            spilled = element is U64 and data[0].type.kind == "p"  # A CPU keeps items' pointers in arrays of words.
            writable = not isinstance(stmt, Store | Atomic) or stmt.pointer.type.space != "constant"
            return [(operands[1:2], [I64]), (data, [data[0].type if spilled else element] * count * writable)]
        case Check():
            return [(operands, [BOOL, *[U64] * len(stmt.words)])]
        case Print():
            return [(operands, [U64] * len(operands))]
        case Collective():
            return [(operands, [*results, *[I64] * (stmt.operation == "broadcast")])]
        case Shuffle():
            return [((*operands, *stmt.results), [U32, I32, U32])]
        case Reduce():
            return [(operands, [*results, BOOL])]
        case If():
            return [(operands, [BOOL]), *[(block.yields, results) for block in stmt.blocks]]
        case Loop():
            counter = stmt.start.type if stmt.start.type in (I32, I64) else None
            return [
                (operands, [counter, counter, *results]),
                (stmt.block.params, [counter, *results]),
                (stmt.block.yields, [BOOL, *results]),
            ]
    return []


def _operand_types(op: Op) -> list[Type]:
    if op.name in ("cast", "bitcast"):
        return [op.args[0].type]
    if op.name == "select":
        return [BOOL, op.type, op.type]
    compares = op.name in ops.COMPARISONS or op.name == "inrange"
    return [op.args[0].type if compares else op.type] * len(op.args)
