"""`hal.sum`, `min`, `max` and `argmax`.

One axis is reduced at a time, in passes that each cut it into chunks, until one element is left. No item adds more
than a few hundred numbers in a row, so a sum's error grows about as slowly as NumPy's pairwise one.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import storage
from hal_core.arrays.array import Array
from hal_core.caching import BoundedCache
from hal_core.compiler.annotations import Const, Static
from hal_core.compiler.frontend.intrinsics import (
    global_index,
    group_id,
    group_max,
    group_min,
    group_size,
    group_sum,
    local_id,
)
from hal_core.dtypes import DType
from hal_core.kernels.kernel import kernel
from hal_core.layout import Shape
from hal_core.ops.elementwise import operand, scatter
from hal_core.plugin import capabilities

__hal_library__ = True


class _Rule(NamedTuple):
    """A state is a tuple of numbers: a value, and for argmax its position."""

    merge: Callable[[Any, Any], Any]
    over_group: Callable[[Any], Any]
    from_zero: bool = False
    positions: bool = False


def _later_max(a: Any, b: Any) -> Any:
    """`b` comes after `a`, so it wins only by being greater, or the first NaN."""
    wins = (b[0] > a[0]) | ((b[0] != b[0]) & (a[0] == a[0]))
    return b[0] if wins else a[0], b[1] if wins else a[1]


def _first_max(state: Any) -> Any:
    value, position = state
    best = group_max(value)
    return best, group_min(position if (value == best) | (value != value) else 1 << 62)


_RULES = {
    "sum": _Rule(
        lambda a, b: (a[0] + b[0],),
        lambda state: (group_sum(state[0]),),
        from_zero=True,
    ),
    "min": _Rule(
        lambda a, b: (np.minimum(a[0], b[0]),),
        lambda state: (group_min(state[0]),),
    ),
    "max": _Rule(
        lambda a, b: (np.maximum(a[0], b[0]),),
        lambda state: (group_max(state[0]),),
    ),
    "argmax": _Rule(_later_max, _first_max, positions=True),
}


def _read(inputs: Any, rule: Any, kind: Any, row: Any, k: int) -> Any:
    value = kind(inputs[0][(*row, k)])
    if not rule.positions:
        return (value,)
    return value, np.int64(inputs[1][(*row, k)] if len(inputs) > 1 else k)


def _chunk(inputs: Any, number: int, length: int) -> tuple[int, int]:
    first = builtins.max(number * length, 0)
    return first, builtins.min(first + length, inputs[0].shape[-1])


@kernel(checked=False)
def by_item(outputs: Any, inputs: Const, rule: Static, kind: Static, length: int, chunk_last: Static) -> None:
    """Each item reduces a chunk of one row into (*rows, chunks). The range has the chunks last or first."""
    at = global_index()
    at = (at[-1], *at[:-1]) if chunk_last else at
    first, stop = _chunk(inputs, at[0], length)
    state = _read(inputs, rule, kind, at[1:], first)
    if rule.from_zero:  # As in a group, and in NumPy, a sum of negative zeros is positive.
        state = rule.merge((kind(0),), state)
    for k in range(first + 1, stop):
        state = rule.merge(state, _read(inputs, rule, kind, at[1:], k))
    scatter(outputs, (*at[1:], at[0]), state)


@kernel(checked=False)
def by_group(outputs: Any, inputs: Const, rule: Static, kind: Static, length: int, batch: Static = 4) -> None:
    """Each group reduces a chunk of one row. Neighbouring items read neighbouring elements, `batch` at a time."""
    row, me, width = global_index()[:-1], local_id(-1), group_size()
    first, stop = _chunk(inputs, group_id(-1), length)
    state = (kind(0),) if rule.from_zero else _read(inputs, rule, kind, row, first)
    rounds = (stop - first) // width
    for k in range(rounds // batch):
        for iteration in range(batch):
            state = rule.merge(state, _read(inputs, rule, kind, row, first + (batch * k + iteration) * width + me))
    for k in range(rounds - rounds % batch, rounds):
        state = rule.merge(state, _read(inputs, rule, kind, row, first + k * width + me))
    if first + rounds * width + me < stop:
        state = rule.merge(state, _read(inputs, rule, kind, row, first + rounds * width + me))
    state = rule.over_group(state)
    if me == 0:
        scatter(outputs, (*row, group_id(-1)), state)


def _chunking(x: Array) -> tuple[int, int, bool]:
    """The group's width or 0 for an item a chunk, a chunk's length, and whether the last axis is densest."""
    *rows, length = x._shape
    info = x.device.info
    along = abs(x._strides[-1]) <= builtins.min(map(abs, x._strides))
    # A GPU starts too few groups a second to give one to each short row.
    if along and length >= (512 if info.target.simt else 64) and capabilities.GROUPS in info.capabilities:
        width = builtins.min(256 if length >= 2048 else builtins.max(32, 2 * info.wave_size), info.max_group_size)
        if info.target.simt and not rows and 4096 <= length <= 1 << 16:  # One group is all that will run.
            width = info.max_group_size
        return width, width * 128, along
    if along:
        return 0, 16 if info.target.simt and math.prod(rows) >= 1024 else 256 if length <= 256 else 32, along
    enough = info.compute_units * info.wave_size * 128
    return 0, builtins.min(256, builtins.max(32, length * math.prod(rows) // enough)), along


class _Pass(NamedTuple):
    """One launch: the layout in which it sees its input, if that is not the input's own, and its outputs."""

    view: tuple[Shape, Shape] | None
    launch: Callable[..., None]
    length: int
    values: storage.Block
    positions: storage.Block | None

    def __call__(self, inputs: Sequence[Array]) -> Sequence[Array]:
        view, launch, length, values, positions = self
        device = inputs[0]._buffer.device
        outputs = (values.allocate(device), positions.allocate(device)) if positions else (values.allocate(device),)
        launch(*outputs, *((inputs[0]._view(*view),) if view else inputs), length)
        return outputs


def _next_pass(inputs: Sequence[Array], view: tuple[Shape, Shape], rule: _Rule, working: DType, result: DType) -> _Pass:
    """The pass that cuts the last axis of `view` into chunks, and reduces each."""
    as_it_is = (inputs[0]._shape, inputs[0]._strides) == view
    inputs = tuple(inputs) if as_it_is else (inputs[0]._view(*view),)
    *rows, extent = view[0]
    width, length, along = _chunking(inputs[0])
    shape = (*rows, chunks := -(-extent // length))
    kinds = (working, dtypes.named("int64")) if rule.positions else (result if chunks == 1 else working,)
    blocks = [storage.Block.of(kind, shape, None if along else (len(rows), *range(len(rows)))) for kind in kinds]
    outputs = tuple(block.allocate(inputs[0].device) for block in blocks)
    given = (outputs, inputs, rule, working.type, length)
    if width:
        group = (*[1] * len(rows), width)
        # A GPU needs several loads in flight. A CPU's compiler would turn a chain of comparisons into branches.
        batch = 4 if rule.from_zero or inputs[0].device.info.target.simt else 1
        launch = by_group._dispatcher.prepared(*given, batch, ndrange=(*rows, chunks * width), group=group)
    else:
        last = along and chunks > 1
        launch = by_item._dispatcher.prepared(*given, last, ndrange=shape if last else (chunks, *rows))
    return _Pass(None if as_it_is else view, launch, length, blocks[0], blocks[1] if rule.positions else None)


def _arrange(shape: Shape, strides: Shape, axes: Shape, in_order: bool) -> tuple[Shape, Shape, int, Shape]:
    """A view with the kept axes first and both kinds merged, how many axes it reduces, and the kept axes' order."""

    def merged(chosen: list[int]) -> tuple[Shape, Shape]:
        extents, (steps,) = layout.merge(tuple(shape[k] for k in chosen), tuple(strides[k] for k in chosen))
        return extents, steps

    by_stride = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    order = [axis for axis in by_stride if axis not in axes]
    kept, reduced = merged(order), merged(sorted(axes) if in_order else [axis for axis in by_stride if axis in axes])
    reduced = reduced if reduced[0] else ((1,), (0,))
    return kept[0] + reduced[0], kept[1] + reduced[1], len(reduced[0]), tuple(order)


def _working_dtypes(name: str, dtype: DType) -> tuple[DType, DType]:
    """The dtype to compute in, and that of the result."""
    if dtype.kind == "c" and name != "sum":
        raise TypeError(f"hal.{name} does not order complex numbers: reduce their abs() or real parts")
    if name == "sum" and dtype.kind in "biu":
        dtype = dtypes.named("uint64" if dtype.kind == "u" else "int64")
    return dtypes.named("float32") if dtype.kind in "fV" and dtype.itemsize == 2 else dtype, dtype


_plans: BoundedCache[tuple[Any, ...], tuple[list[_Pass], Shape, Shape]] = BoundedCache(1024)
"""The passes for a call, and its result's shape and strides."""


def _reduce(name: str, data: Any, axis: Any, keepdims: bool) -> Array:
    x = data if type(data) is Array else operand(data)
    if axis is not None and type(axis) is not int:
        if name == "argmax" and isinstance(axis, tuple | list):
            raise TypeError(f"hal.argmax takes one axis or None, not {axis!r}")
        axis = np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    key = (name, x._type or x._classify(), x._shape, x._strides, axis, keepdims)
    if (plan := _plans.get(key)) is None:
        return _plan_and_reduce(key, x, axis, keepdims)
    passes, shape, strides = plan
    arrays: Sequence[Array] = (x,)
    for step in passes:
        arrays = step(arrays)
    return Array(arrays[-1]._buffer, arrays[-1]._dtype, shape, strides)


def _plan_and_reduce(key: tuple[Any, ...], x: Array, axis: Any, keepdims: bool) -> Array:
    name, rule = key[0], _RULES[key[0]]
    x._live()
    axes = tuple(range(x.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    shape = tuple(1 if k in axes else extent for k, extent in enumerate(x._shape) if keepdims or k not in axes)
    working, result = _working_dtypes(name, x._dtype)
    if 0 in x._shape:
        if not rule.from_zero and any(x._shape[k] == 0 for k in axes):
            raise ValueError(f"hal.{name} of no elements has no value: the array has shape {x._shape}")
        empty = storage.allocate(shape, dtypes.named("int64") if rule.positions else result, x.device)
        empty.fill(0)
        return empty
    extents, strides, count, order = _arrange(x._shape, x._strides, axes, rule.positions)
    if rule.positions and count > 1:
        return _reduce(name, x.copy(), None, keepdims)
    arrays: Sequence[Array] = (x,)
    passes, view = [], (extents, strides)
    while count:
        passes.append(_next_pass(arrays, view, rule, working, working if count > 1 else result))
        arrays = passes[-1](arrays)
        view = arrays[0]._shape, arrays[0]._strides
        if view[0][-1] == 1:
            view, count = (view[0][:-1], view[1][:-1]), count - 1
    # The kept axes come out dense, in the order that they had in memory.
    last = arrays[-1]
    steps = dict(zip(order, layout.dense_strides(tuple(x._shape[k] for k in order), last.itemsize), strict=True))
    strides = tuple(steps.get(k, last.itemsize) for k in range(x.ndim) if keepdims or k not in axes)
    _plans.put(key, (passes, shape, strides))
    return Array(last._buffer, last._dtype, shape, strides)


def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The sum over an axis, a tuple of axes or all of them. Integers sum in 64 bits, and 16-bit floats in float32."""
    return _reduce("sum", x, axis, keepdims)


def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The least element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The greatest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first greatest element, or of the first NaN. With no axis, it counts in C order."""
    return _reduce("argmax", x, axis, keepdims)
