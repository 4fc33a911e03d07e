"""The functions of hal-core that mean something inside a kernel.

Each is one entry: the signature and docstring that users see, around the code that adds it to the IR. That code is
given the `Builder` first, and returns symbolic values of the annotated types.
"""

# mypy: warn-return-any=False

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from hal_core.compiler import ir
from hal_core.compiler.frontend import memory, numbers, values
from hal_core.compiler.frontend.builder import Builder
from hal_core.compiler.frontend.values import Number, Refusal, View, category, convert, need_kind
from hal_core.compiler.ir import Value, Var, ops
from hal_core.errors import HalError

P = ParamSpec("P")
T = TypeVar("T")

LOWERINGS: dict[Any, Callable[..., Any]] = {}
"""For each function that the compiler knows by identity: what it calls with the builder and the arguments."""


def intrinsic(lowering: Callable[Concatenate[Builder, P], T]) -> Callable[P, T]:
    """Make the function that kernels call. Outside a kernel it raises."""
    name = lowering.__name__

    def outside(*arguments: Any, **named: Any) -> Any:
        raise HalError(f"hal.{name}() works only inside a kernel: decorate the function with @hal.kernel and launch it")

    functools.update_wrapper(outside, functools.partial(lowering, cast(Builder, None)), (), ())
    outside.__name__ = outside.__qualname__ = name
    outside.__doc__, LOWERINGS[outside] = lowering.__doc__, lowering
    return outside


def _per_axis(builder: Builder, name: str) -> tuple[Sequence[Value], Sequence[Value] | None]:
    """An id's or a size's value along each axis, and for an id the sizes that it counts through."""
    ids = builder.ids
    group = [ops.integer(extent) for extent in builder.group]
    groups = list(map(ops.ceil_div, ids.extent, group))
    builder.uses_group |= not name.startswith("global")
    table: dict[str, tuple[Sequence[Value], Sequence[Value] | None]] = {
        "global_id": (ids.position, ids.extent),
        "local_id": (ids.local, group),
        "group_id": (ids.group, groups),
        "global_size": (ids.extent, None),
        "group_size": (group, None),
        "num_groups": (groups, None),
    }
    return table[name]


def _geometry(name: str, builder: Builder, axis: Any = None) -> Any:
    along, sizes = _per_axis(builder, name)
    if axis is None:
        value = ops.product(along) if sizes is None else ops.linear_index(along, sizes)
    elif isinstance(axis, int | np.integer) and -len(along) <= axis < len(along):
        value = along[int(axis)]
    else:
        raise Refusal(f"the axis of hal.{name}() must be a constant below {len(along)}, the number of axes in ndrange")
    return ops.known(value) if name == "group_size" else Number(int, (value,))


def _collective(name: ir.CollectiveOperation, builder: Builder, value: Any, *extra: Value) -> Any:
    builder.uses_group = builder.cooperative = True
    kind = working = need_kind(value)
    if name in ("min", "max") and category(kind) == "c":
        raise Refusal(f"hal.group_{name}() does not work on complex numbers")
    if category(kind) == "b":
        working = int if kind is bool else np.int64
        kind = working if name in ("sum", "scan") else kind
    elif values.machine_type(kind).bits < 32:
        working = np.float32 if category(kind) == "f" else np.int32
    site, given = builder.site()[0], convert(value, working).parts
    parts = [builder.emit(ir.Collective(Var(part.type), name, (part, *extra), site)) for part in given]
    return convert(Number(working, tuple(parts)), kind)


@intrinsic
def global_id(builder: Builder, axis: int | None = None) -> int:
    """This item's place in the range: along `axis`, or counted through all axes with the last fastest."""
    return _geometry("global_id", builder, axis)


@intrinsic
def global_index(builder: Builder) -> tuple[int, ...]:
    """This item's place along every axis, as a tuple that can index an array."""
    return tuple(cast(int, Number(int, (value,))) for value in builder.ids.position)


@intrinsic
def local_id(builder: Builder, axis: int | None = None) -> int:
    """This item's place in its group."""
    return _geometry("local_id", builder, axis)


@intrinsic
def group_id(builder: Builder, axis: int | None = None) -> int:
    """This group's place among the groups."""
    return _geometry("group_id", builder, axis)


@intrinsic
def global_size(builder: Builder, axis: int | None = None) -> int:
    """The number of items in the range, without padding."""
    return _geometry("global_size", builder, axis)


@intrinsic
def group_size(builder: Builder, axis: int | None = None) -> int:
    """The number of items in a group. It is a compile-time constant."""
    return _geometry("group_size", builder, axis)


@intrinsic
def num_groups(builder: Builder, axis: int | None = None) -> int:
    """The number of groups."""
    return _geometry("num_groups", builder, axis)


@intrinsic
def valid(builder: Builder) -> bool:
    """False for the items that pad the last groups. They run only in a kernel that calls this."""
    builder.uses_group = builder.padded = True
    return cast(bool, Number(bool, (builder.ids.valid,)))


@intrinsic
def shared(builder: Builder, shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An uninitialised array that the items of a group share."""
    builder.uses_group = builder.cooperative = True
    return memory.allocate(builder, "shared", shape, dtype)


@intrinsic
def private(builder: Builder, shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An uninitialised array that belongs to this item."""
    return memory.allocate(builder, "private", shape, dtype)


@intrinsic
def barrier(builder: Builder) -> None:
    """Wait for every item of the group. What each wrote before is then visible to all of them."""
    builder.uses_group = builder.cooperative = True
    builder.body.append(ir.Barrier(builder.site()[0]))


@intrinsic
def group_sum(builder: Builder, value: Any) -> Any:
    """The sum of `value` over the group. Like each group operation, every item calls it, and it is a barrier."""
    return _collective("sum", builder, value)


@intrinsic
def group_min(builder: Builder, value: Any) -> Any:
    """The least `value` in the group, or NaN if there is one."""
    return _collective("min", builder, value)


@intrinsic
def group_max(builder: Builder, value: Any) -> Any:
    """The greatest `value` in the group, or NaN if there is one."""
    return _collective("max", builder, value)


@intrinsic
def group_scan(builder: Builder, value: Any) -> Any:
    """The sum of `value` over this item and those before it in the group."""
    return _collective("scan", builder, value)


@intrinsic
def group_broadcast(builder: Builder, value: Any, source: int = 0) -> Any:
    """The `value` of the item whose `local_id()` is `source`."""
    size = ops.integer(math.prod(builder.group))
    return _collective("broadcast", builder, value, memory.position(builder, source, size, "the group"))


@intrinsic
def atomic_add(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """Add to `array[index]` in one step. Like each atomic, it returns the old value and orders no other access."""
    return memory.atomic(builder, "add", array, index, value)


@intrinsic
def atomic_sub(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """Subtract from `array[index]` in one step."""
    return memory.atomic(builder, "sub", array, index, value)


@intrinsic
def atomic_min(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to `np.minimum` of it and `value` in one step."""
    return memory.atomic(builder, "min", array, index, value)


@intrinsic
def atomic_max(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to `np.maximum` of it and `value` in one step."""
    return memory.atomic(builder, "max", array, index, value)


@intrinsic
def atomic_and(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """`array[index] &= value` in one step."""
    return memory.atomic(builder, "and", array, index, value)


@intrinsic
def atomic_or(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """`array[index] |= value` in one step."""
    return memory.atomic(builder, "or", array, index, value)


@intrinsic
def atomic_xor(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """`array[index] ^= value` in one step."""
    return memory.atomic(builder, "xor", array, index, value)


@intrinsic
def atomic_exchange(builder: Builder, array: Any, index: Any, value: Any) -> Any:
    """Replace `array[index]` in one step."""
    return memory.atomic(builder, "exchange", array, index, value)


@intrinsic
def atomic_cas(builder: Builder, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Replace `array[index]` in one step if it has the same bits as `expected`."""
    return memory.atomic(builder, "cas", array, index, expected, value)


@intrinsic
def fma(builder: Builder, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` for real floats, rounded once in every math mode. 16-bit floats are computed in float32."""
    kind = functools.reduce(values.promote, map(need_kind, (a, b, c)))
    if category(kind) != "f":
        raise Refusal(f"fma works on real floats, not on {kind.__name__}: write a * b + c")
    return numbers.apply(builder, "fma", kind, a, b, c)


@intrinsic
def bitcast(builder: Builder, value: Any, dtype: Any) -> Any:
    """The bits of `value` read as another dtype of the same size."""
    source, kind = need_kind(value), values.scalar_kind(dtype)
    one_size = values.dtype_of(source).itemsize == values.dtype_of(kind).itemsize
    if not one_size or category(source) in "bc" or category(kind) in "bc":
        names = f"{source.__name__} and {kind.__name__}"
        raise Refusal(f"bitcast needs two integer or float types of one size, not {names}")
    return Number(kind, (ops.make("bitcast", convert(value, source).value, to=values.machine_type(kind)),))


@intrinsic
def shuffle(builder: Builder, value: Any, lane: int) -> Any:
    """For our own GPU code: the uint32 `value` of `lane`, modulo the wave's width. Every lane must call it."""
    operands = (convert(value, np.uint32).value, convert(lane, np.int32).value)
    return Number(np.uint32, (builder.emit(ir.Shuffle(Var(ir.U32), *operands)),))


# These two are plain functions as well, so `ref` needs no meaning for them.


def aligned(array: Any) -> Any:
    """For our own kernels: `array`, with the promise that it starts at a multiple of 16 bytes."""
    return array


def is_a(value: Any, kind: type) -> bool:
    """For our own kernel functions: whether `value` is a `kind` of tuple. It is a compile-time constant."""
    return isinstance(value, kind)


def _aligned(builder: Builder, array: View) -> View:
    return replace(array, pointer=ops.make("aligned", array.pointer))


LOWERINGS.update({aligned: _aligned, is_a: lambda builder, value, kind: is_a(value, kind)})
