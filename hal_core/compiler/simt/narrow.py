"""Computes in 32 bits wherever that gives the same result, since a GPU takes two or more steps for 64."""

from __future__ import annotations

from collections.abc import Iterable

from hal_core.compiler.ir import I32, I64, Access, Block, Let, Loop, Op, Stmt, Value, Var, ops
from hal_core.compiler.ir.dependence import pointer_origins
from hal_core.compiler.passes.affine import split_constant
from hal_core.compiler.program import ArrayParam, Program

_MODULAR = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor"})
"""The low bits of their results depend only on the low bits of their operands."""

_BY_VALUE = _MODULAR | ops.COMPARISONS | {"min", "max", "select", "inrange", "wrap", "floordiv", "mod", "quot", "rem"}


def _fits(value: Value) -> bool:
    return value.type is I64 and (ops.is_undefined(value) or I32.range[0] <= value.low <= value.high <= I32.range[1])


class _Narrower:
    def __init__(self, program: Program, body: Block) -> None:
        self.origins = pointer_origins(body)
        self.large = {param.pointer for param in program.params if isinstance(param, ArrayParam) and not param.small}
        self.done: dict[Value, Value] = {}

    def value(self, value: Value) -> Value:
        """An equal value of the same type."""
        if isinstance(value, Op) and value not in self.done:
            self.done[value] = self._operation(value)
        return self.done.get(value, value)

    def _operation(self, op: Op) -> Value:
        wide = [arg for arg in op.args if arg.type is I64]
        if op.name == "cast" and wide and (_fits(wide[0]) or (op.type.integral and op.type.bits <= 32)):
            return ops.cast(self.low(wide[0]), op.type)
        shift = op.name in ("shl", "shr") and 0 <= op.args[1].low <= op.args[1].high < 32
        if wide and (op.name in _BY_VALUE or shift) and all(map(_fits, wide)) and (op.type is not I64 or _fits(op)):
            args = [self.low(arg) if arg.type is I64 else self.value(arg) for arg in op.args]
            return ops.cast(ops.make({"quot": "floordiv", "rem": "mod"}.get(op.name, op.name), *args), op.type)
        return ops.remake(op, map(self.value, op.args))

    def low(self, value: Value) -> Value:
        """The low 32 bits of an int64."""
        if isinstance(value, Op) and value.name in _MODULAR:
            return ops.make(value.name, *map(self.low, value.args))
        return ops.cast(self.value(value), I32)

    def variable(self, old: Var, narrow: bool = True) -> Var:
        if not narrow or not _fits(old):
            self.done.pop(old, None)
            return old
        new = Var(I32, old.name, (old.low, old.high))
        self.done[old] = ops.cast(new, I64)
        return new

    def into(self, targets: Iterable[Var], values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(
            self.value(x) if x.type is var.type else self.low(x) for var, x in zip(targets, values, strict=True)
        )

    def block(self, block: Block) -> tuple[Stmt, ...]:
        return tuple(map(self.statement, block.body))

    def statement(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Loop):
            block = stmt.block
            index = self.variable(block.params[0], all(map(_fits, stmt.operands[:2])))
            params = [self.variable(param) for param in block.params[1:]]
            results = tuple(self.variable(r, p.type is I32) for r, p in zip(stmt.results, params, strict=True))
            operands = self.into([index, index, *params], stmt.operands)
            body = self.block(block)
            yields = (self.value(block.yields[0]), *self.into(params, block.yields[1:]))
            return stmt.replace(operands, results, [Block(body, yields, (index, *params))])
        results = tuple(map(self.variable, stmt.results))
        operands = self.into(results, stmt.operands) if isinstance(stmt, Let) else tuple(map(self.value, stmt.operands))
        if isinstance(stmt, Access) and self.large.isdisjoint(self.origins(stmt.pointer)):
            base, constant = split_constant(stmt.offset)  # A valid offset into a small array fits, whatever its terms.
            operands = (operands[0], ops.add(ops.cast(self.low(base), I64), ops.integer(constant)), *operands[2:])
        blocks = tuple(Block(self.block(block), self.into(results, block.yields)) for block in stmt.blocks)
        return stmt.replace(operands, results, blocks)


def narrow(program: Program, body: Block) -> Block:
    return Block(_Narrower(program, body).block(body))
