"""Indexing, loads, stores and atomics on the arrays of a trace."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from hal_core import dtypes, layout
from hal_core.compiler import ir
from hal_core.compiler.frontend import values
from hal_core.compiler.frontend.builder import Builder
from hal_core.compiler.frontend.values import Number, Refusal, View, category, convert, describe
from hal_core.compiler.ir import Value, Var, ops
from hal_core.dtypes import DType


def stored_type(dtype: DType) -> ir.Type:
    """What a pointer to `dtype` points at."""
    return ir.U8 if dtype.kind == "b" else values.machine_type(dtype.type)


def as_index(x: Any, what: str = "an index") -> Value:
    kind = values.kind_of(x)
    if kind is None or category(kind) not in "iu":
        hint = ": use // to divide, or convert it with int()" if kind else ""
        raise Refusal(f"{what} must be an integer, not {describe(x)}{hint}")
    if isinstance(x, Number):
        # A uint64 past the signed range must stay out of range, and not count from the end.
        value = ops.make("min", x.value, ops.const(ir.U64, ir.I64.range[1])) if x.value.type is ir.U64 else x.value
        return ops.cast(value, ir.I64)
    return ops.integer(max(ir.I64.range[0], min(ir.I64.range[1], int(x))))


def position(builder: Builder, x: Any, extent: Value, what: str) -> Value:
    """A checked index, counted from the start."""
    index = as_index(x)
    message = ("index ", x, f" is out of bounds for {what} with size ", Number(int, (extent,)))
    builder.check(ops.make("inrange", index, extent), IndexError, *message)
    return ops.make("wrap", index, extent)


def subscript(builder: Builder, view: View, key: Any) -> tuple[View, bool]:
    """The view that `key` selects, and whether Python would see it as one element."""
    items = list(key) if isinstance(key, tuple) else [key]
    used = sum(item is not None and item is not Ellipsis for item in items)
    if used > len(view.shape):
        raise Refusal(f"too many indices: {view.name} has {len(view.shape)} axes, but {used} were indexed")
    if sum(item is Ellipsis for item in items) > 1:
        raise Refusal("an index can have only one ellipsis")
    gap = next((k for k, item in enumerate(items) if item is Ellipsis), None)
    at = len(items) if gap is None else gap
    items[at : at + 1] = [slice(None)] * (len(view.shape) - used)
    offset, axis = view.offset, 0
    axes: list[tuple[Value, Value]] = []
    for item in items:
        if item is None:
            axes.append((ops.ONE, ops.ZERO))
            continue
        extent, stride = view.shape[axis], view.strides[axis]
        if isinstance(item, slice):
            start, length, step = _slice(item, extent)
            if ops.known(extent) is None or not values.is_constant((item.start, item.stop, item.step)):
                length = builder.conceal(length)
            axes.append((length, ops.mul(stride, step)))
        else:
            start = position(builder, item, extent, f"axis {axis} of {view.name}")
        offset = ops.add(offset, ops.mul(start, stride))
        axis += 1
    result = replace(view, offset=offset, shape=tuple(a[0] for a in axes), strides=tuple(a[1] for a in axes))
    return result, not axes and gap is None


def _slice(item: slice, extent: Value) -> tuple[Value, Value, Value]:
    """The start, length and step of a slice."""
    step = ops.known(as_index(1 if item.step is None else item.step, "the step of a slice"))
    if not step:
        raise Refusal("the step of a slice in a kernel must be a constant other than 0")
    if item.start is None and item.stop is None and step == 1:
        return ops.ZERO, extent, ops.ONE
    ends = (ops.ZERO, extent) if step > 0 else (ops.integer(-1), ops.sub(extent, ops.ONE))

    def bound(x: Any, default: Value) -> Value:
        if x is None:
            return default
        return ops.make("min", ops.make("max", ops.make("wrap", as_index(x), extent), ends[0]), ends[1])

    start, stop = bound(item.start, ends[step < 0]), bound(item.stop, ends[step > 0])
    distance = ops.make("max", ops.sub(stop, start) if step > 0 else ops.sub(start, stop), ops.ZERO)
    return start, ops.ceil_div(distance, ops.integer(abs(step))), ops.integer(step)


def _offsets(element: View) -> list[Value]:
    if element.dtype.kind != "c":
        return [element.offset]
    real = ops.mul(element.offset, ops.integer(2))
    return [real, ops.add(real, ops.ONE)]


def _read(element: View, parts: list[Value]) -> Number:
    kind = element.dtype.type
    return Number(kind, tuple(ops.cast(part, values.machine_type(kind)) for part in parts))


def _written(builder: Builder, element: View, x: Any, casts: bool = False) -> list[Value]:
    """The parts of `x` to store.

    As in NumPy, a Python number must fit any integer array, and a NumPy number a signed one unless it `casts`.
    """
    if element.const:
        raise Refusal(f"{element.name} is hal.Const, so it cannot be written")
    if category(values.need_kind(x)) == "c" and element.dtype.kind not in "cb":
        raise Refusal(f"a complex number does not fit {describe(element)}: store its .real or its abs()")
    kind, number = values.need_kind(x), convert(x, element.dtype.type)
    must_fit = "iu" if kind in values.WEAK else "" if casts else "i"
    if element.dtype.kind in must_fit and category(kind) != "b":
        builder.check_range(x, element.dtype.type)
    return [ops.cast(part, stored_type(element.dtype)) for part in number.parts]


def load(builder: Builder, element: View) -> Number:
    type = stored_type(element.dtype)
    return _read(element, [builder.emit(ir.Load(Var(type), element.pointer, offset)) for offset in _offsets(element)])


def store(builder: Builder, element: View, x: Any, casts: bool) -> None:
    if element.shape:
        raise Refusal(f"this selects {describe(element)}, and a kernel assigns one element at a time: write a loop")
    for offset, part in zip(_offsets(element), _written(builder, element, x, casts), strict=True):
        builder.body.append(ir.Store(element.pointer, offset, part))


def atomic(builder: Builder, name: ir.AtomicOperation, array: Any, index: Any, *operands: Any) -> Number:
    if not isinstance(array, View) or array.pointer.type.space == "private":
        raise Refusal(f"atomic_{name} takes a global or shared array and an index, not {describe(array)}")
    element, _ = subscript(builder, array, index)
    if element.shape:
        raise Refusal(f"atomic_{name} needs an index for each of the {len(array.shape)} axes of {array.name}")
    families = {"add": "iufc", "sub": "iufc", "and": "biu", "or": "biu", "xor": "biu"}.get(name, "biuf")
    if category(array.dtype.type) not in families:
        raise Refusal(f"atomic_{name} does not work on {array.dtype}")
    columns = zip(_offsets(element), *[_written(builder, element, x) for x in operands], strict=True)
    type = stored_type(element.dtype)
    return _read(element, [builder.emit(ir.Atomic(Var(type), name, element.pointer, *column)) for column in columns])


def table(items: tuple[Any, ...]) -> tuple[ir.Table, type] | None:
    """A long tuple of finite constants as an array, with its elements' kind. A short one is best left as selects."""
    if len(items) <= 8 or not all(map(values.kind_of, items)):
        return None
    kind = values.common_kinds(*map(values.kind_of, items))
    numbers = [convert(item, kind) for item in items]
    elements, type = tuple(number.value for number in numbers), numbers[0].value.type
    if kind is int and all(ir.I32.range[0] <= x.low <= ir.I32.range[1] for x in elements):
        elements, type = tuple(ops.cast(x, ir.I32) for x in elements), ir.I32  # The type bounds what is loaded.
    plain = category(numbers[0].kind) != "c" and type not in (ir.F16, ir.BF16)
    return (
        (ir.Table(type, elements), numbers[0].kind)
        if plain and all(math.isfinite(ops.known(x)) for x in elements)
        else None
    )


def allocate(builder: Builder, space: str, shape: Any, dtype: Any) -> View:
    if not values.is_constant(shape):
        raise Refusal(f"the shape of a {space} array must come from literals, hal.Static values and group_size()")
    try:
        extents, element = layout.extents(shape, "the shape"), dtypes.resolve(dtype)
    except (TypeError, ValueError) as error:
        raise Refusal(f"hal.{space}(shape, dtype): {error}") from None
    pointer = Var(ir.pointer(stored_type(element), space), space)
    builder.arrays[pointer] = max(math.prod(extents), 1) * (2 if element.kind == "c" else 1)
    sizes, strides = (tuple(map(ops.integer, t)) for t in (extents, layout.dense_strides(extents, 1)))
    return View(f"a {space} array", element, False, pointer, ops.ZERO, sizes, strides)
