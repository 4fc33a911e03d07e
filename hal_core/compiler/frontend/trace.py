"""From a Python function and the types of its arguments to a `Program`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from hal_core.compiler import ir
from hal_core.compiler.frontend import memory, source, statements, values
from hal_core.compiler.frontend.builder import Builder
from hal_core.compiler.frontend.values import Number, Refusal, View
from hal_core.compiler.ir import Block, Id, IdKind, Var, ops
from hal_core.compiler.ir.dependence import dependents, pointer_origins
from hal_core.compiler.program import PADDING, ArrayParam, Ids, Program, ScalarParam
from hal_core.dtypes import DType
from hal_core.errors import CompileError
from hal_core.layout import MAX_SIZE, SMALL


@dataclass(frozen=True)
class ArrayArgument:
    name: str
    dtype: DType
    ndim: int
    unit_axis: int | None
    const: bool
    small: bool


@dataclass(frozen=True)
class ScalarArgument:
    name: str
    kind: type


@dataclass(frozen=True)
class Lookup:
    """A constant that a trace read: `holder[key]` if `way` is "item", and `holder.key` if it is "attribute".

    If it is "absent", the trace took a builtin because `key` was not in `holder`.
    """

    holder: Any
    way: str
    key: str
    value: Any

    def holds(self) -> bool:
        if self.way == "absent":
            return self.key not in self.holder
        try:
            now = self.holder[self.key] if self.way == "item" else getattr(self.holder, self.key)
        except (KeyError, AttributeError, ValueError):
            return False
        return now is self.value or values.same_constant(now, self.value)


def trace(
    function: FunctionType,
    arguments: Sequence[Any],
    group: tuple[int, ...],
    *,
    fixed: bool,
    small: bool,
    math: str,
    checked: bool,
) -> tuple[Program, list[Lookup]]:
    """`arguments` has one entry a parameter: a constant, an `ArrayArgument`, a `ScalarArgument` or a tuple of those.

    `group` has one extent for each axis of the range. If it is not `fixed` and the kernel cannot see it, it is dropped.
    A `small` range has at most `SMALL` items.
    """
    builder = statements.new_builder(_ids(group, SMALL if small else MAX_SIZE), group, checked)
    builder.entry = True
    params: list[ArrayParam | ScalarParam] = []
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given = [_substitute(argument, lambda leaf: _declare(leaf, params)) for argument in arguments]
    keywords = dict(zip(names[code.co_argcount :], given[code.co_argcount :], strict=True))
    with _refusals_located(builder, function):
        _, entry = statements.trace_call(builder, function, given[: code.co_argcount], keywords)
    body = Block(tuple(builder.body))
    if builder.padded:
        _refuse_padding_that_leaves(function.__name__, body, dependents(body, {builder.ids.valid}))
    program = Program(
        name=function.__name__,
        params=_with_accesses(params, body),
        rank=len(group),
        group=group if fixed or builder.uses_group else None,
        uses_group=builder.uses_group,
        cooperative=builder.cooperative,
        padded=builder.padded,
        math=math,
        checked=checked,
        ids=builder.ids,
        arrays={var: length for var, length in builder.arrays.items() if var in body.free},
        body=body,
        entry=entry,
        arguments=functools.partial(_rebuild, tuple(arguments)),
    )
    return program, _lookups(builder)


def result_dtypes(function: FunctionType, kinds: Sequence[type]) -> tuple[DType | tuple[DType, ...], list[Lookup]]:
    """The dtype, or the tuple of them, that a function returns for numbers of the given types."""
    builder = statements.new_builder(_ids((1,), SMALL), (1,), checked=False)
    with _refusals_located(builder, function):
        known = [values.need_kind(kind(0)) for kind in kinds]
        result = builder.inline(function, *[_declare(ScalarArgument("", kind), []) for kind in known])
        items = result if isinstance(result, tuple) else (result,)
        if not items or not all(map(values.kind_of, items)):
            raise Refusal(f"an elementwise function returns a number or a tuple of them, not {values.describe(result)}")
        if builder.uses_group:
            raise Refusal("an elementwise function cannot use groups: write a kernel")
    found = tuple(values.dtype_of(values.need_kind(item)) for item in items)
    return found if isinstance(result, tuple) else found[0], _lookups(builder)


def _lookups(builder: Builder) -> list[Lookup]:
    return [Lookup(holder, way, key, value) for (_, way, key), (holder, value) in builder.lookups.items()]


@contextlib.contextmanager
def _refusals_located(builder: Builder, function: FunctionType) -> Iterator[None]:
    file, line = function.__code__.co_filename, function.__code__.co_firstlineno
    builder.place = (file, line, "".join(source.snapshot(function)[line - 1 : line]).strip())
    try:
        yield
    except Refusal as refusal:
        raise CompileError(f"in kernel {function.__name__}: {refusal}", *builder.place) from None
    except RecursionError:
        message = f"kernel {function.__name__} nests too deeply to compile: flatten its branches or early exits"
        raise CompileError(message, *builder.place) from None


def _ids(group: tuple[int, ...], most: int) -> Ids:
    def along_axes(kind: IdKind, bounds: Iterable[tuple[int, int]]) -> tuple[Id, ...]:
        return tuple(Id(kind, axis, each, name=kind.name.lower()) for axis, each in enumerate(bounds))

    return Ids(
        position=along_axes(IdKind.POSITION, [(0, most + PADDING)] * len(group)),
        local=along_axes(IdKind.LOCAL, [(0, extent - 1) for extent in group]),
        group=along_axes(IdKind.GROUP, [(0, most // extent) for extent in group]),
        extent=along_axes(IdKind.EXTENT, [(1, most)] * len(group)),
        valid=Id(IdKind.VALID, 0, (0, 1), name="valid"),
    )


def _substitute(argument: Any, replace: Any) -> Any:
    if isinstance(argument, tuple):
        return values.retuple(argument, [_substitute(item, replace) for item in argument])
    return replace(argument) if isinstance(argument, ArrayArgument | ScalarArgument) else argument


def _rebuild(arguments: tuple[Any, ...], leaves: Sequence[Any]) -> list[Any]:
    remaining: Iterator[Any] = iter(leaves)
    return [_substitute(argument, lambda _: next(remaining)) for argument in arguments]


def _declare(argument: ArrayArgument | ScalarArgument, params: list[ArrayParam | ScalarParam]) -> Any:
    name = argument.name
    if isinstance(argument, ScalarArgument):
        type = values.machine_type(argument.kind)
        carrier = ir.F32 if type.kind == "f" and type.bits == 16 else type
        parts = tuple(Var(carrier, name) for _ in range(2 if values.category(argument.kind) == "c" else 1))
        params.append(ScalarParam(name, argument.kind, parts))
        return Number(argument.kind, tuple(ops.cast(part, type) for part in parts))
    pointer = Var(ir.pointer(memory.stored_type(argument.dtype), "global"), name)
    shape = tuple(Var(ir.I64, f"{name}_size", (0, SMALL if argument.small else MAX_SIZE)) for _ in range(argument.ndim))
    steepest = (-SMALL, SMALL) if argument.small else None  # Past that only on an axis whose one index is 0.
    strides = tuple(Var(ir.I64, f"{name}_stride", steepest) for _ in range(argument.ndim))
    params.append(
        ArrayParam(name, argument.dtype, pointer, shape, strides, argument.unit_axis, argument.const, argument.small)
    )
    steps = tuple(ops.ONE if axis == argument.unit_axis else stride for axis, stride in enumerate(strides))
    return View(name, argument.dtype, argument.const, pointer, ops.ZERO, shape, steps)


def _with_accesses(params: list[ArrayParam | ScalarParam], body: Block) -> tuple[ArrayParam | ScalarParam, ...]:
    origins = pointer_origins(body)
    writes = [stmt for stmt in ir.walk(body.body) if isinstance(stmt, ir.Store | ir.Atomic)]
    written = {pointer for stmt in writes for pointer in origins(stmt.pointer)}
    atomic = {pointer for stmt in writes if isinstance(stmt, ir.Atomic) for pointer in origins(stmt.pointer)}
    return tuple(
        dataclasses.replace(param, written=param.pointer in written, atomic=param.pointer in atomic)
        if isinstance(param, ArrayParam)
        else param
        for param in params
    )


def _refuse_padding_that_leaves(name: str, block: Block, tainted: set[Var], guarded: bool = False) -> None:
    for stmt in block.body:
        if guarded and isinstance(stmt, ir.Barrier | ir.Collective):
            site = stmt.site
            message = (
                f"in kernel {name}: whether an item gets here depends on hal.valid(), but padding items must reach "
                "every barrier and group operation: guard the loads and stores instead of returning"
            )
            raise CompileError(message, site.file, site.line, site.source)
        if stmt.blocks:
            deciding = stmt.control if isinstance(stmt, ir.Loop) else stmt.operands
            for inner in stmt.blocks:
                _refuse_padding_that_leaves(
                    name, inner, tainted, guarded or not tainted.isdisjoint(ir.free_of(deciding))
                )
