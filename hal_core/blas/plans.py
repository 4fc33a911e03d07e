"""Everything about a call that follows from its arrays' types and layouts, worked out once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import storage
from hal_core.arrays.array import Array, ArrayType
from hal_core.blas import columns, routines
from hal_core.blas.routines import Routine
from hal_core.caching import BoundedCache, cached_property
from hal_core.errors import DeviceMismatchError
from hal_core.kernels.fastpath import layout_key
from hal_core.layout import Shape
from hal_core.ops.blas import prepare, rivals_a_library
from hal_core.ops.outputs import check_distinct
from hal_core.plugin import capabilities
from hal_core.plugin.providers import BlasCall, Replaceable

View: TypeAlias = tuple[Shape, Shape, int]
"""A shape, strides in bytes, and the offset of the first element."""


class Plan:
    """A validated call. `shape` and `dtype` are those of its last array, which need not exist yet.

    `copied` has the positions of the arrays that must be made dense before any provider can take them.
    """

    def __init__(self, routine: Routine, kinds: Sequence[ArrayType], shapes: list[Shape], strides: list[Shape]) -> None:
        self.routine, self.device = routine, kinds[0].device
        self.queue = self.device._queue
        self._check_arrays(kinds, shapes, strides)
        self.dtype = routines.output_dtype(routine, [kind.dtype for kind in kinds])
        self.shape = routines.output_shape(routine, shapes)
        self.operand_dtype = kinds[0].dtype
        if self.operand_dtype in (dtypes.named("float64"), dtypes.named("complex128")):
            self.device._require(capabilities.FLOAT64, f"{routine} on {self.operand_dtype}")
        self.number_types = {int, float, complex} if self.operand_dtype.kind == "c" else {int, float}
        self.precision = np.finfo(self.operand_dtype if self.operand_dtype.itemsize > 2 else np.float32)
        self.least, self.most = float(self.precision.tiny), float(self.precision.max)
        """The normal range of the type that scalars are used in."""
        if len(shapes) < len(routine.arrays):
            self.result = storage.Block.of(self.dtype, self.shape)
            shapes, strides = [*shapes, self.shape], [*strides, self.result.strides]
        self.empty = any(0 in shape for shape in shapes)
        self._given: list[View] = [(shape, steps, 0) for shape, steps in zip(shapes, strides, strict=True)]
        self._views = self._given if self.empty or routine.level > 1 else self._flattened(shapes, strides)
        self.copied = [] if self.empty else [k for k, view in enumerate(self._views) if self._needs_copy(view)]

    def _check_arrays(self, kinds: Sequence[ArrayType], shapes: Sequence[Shape], strides: Sequence[Shape]) -> None:
        routine = self.routine
        for k, (name, kind) in enumerate(zip(routine.arrays, kinds, strict=False)):
            if kind.device is not self.device:
                raise DeviceMismatchError(
                    f"{routine} was given {routine.arrays[0]} on {self.device} and {name} on {kind.device}: "
                    "move them to one device with .to(device) or hal.array(..., device=...)"
                )
            if k >= len(routine.arrays) - routine.written:
                if not kind.writable:
                    raise ValueError(f"{routine} writes to {name}, which is a read-only array")
                check_distinct(str(routine), name, shapes[k], strides[k], kind.dtype.itemsize)

    def _flattened(self, shapes: Sequence[Shape], strides: Sequence[Shape]) -> list[View]:
        """Views with the fewest axes, forwards through the first array. Level 1 may pair elements in any order."""
        shape, walked = shapes[0], strides[: len(strides) - self.routine.reduces]
        order, offsets = list(range(len(shape))), [0] * len(walked)
        if self.routine.name != "iamax":
            order.sort(key=lambda axis: -abs(walked[0][axis]))
            signs = [-1 if step < 0 else 1 for step in walked[0]]
            offsets = [sum((shape[k] - 1) * steps[k] for k in order if signs[k] < 0) for steps in walked]
            walked = [tuple(step * sign for step, sign in zip(steps, signs, strict=True)) for steps in walked]
        merged, merged_strides = layout.merge(*[tuple(axes[k] for k in order) for axes in (shape, *walked)])
        unit = (self.operand_dtype.itemsize,)
        views = [(merged or (1,), steps or unit, offset) for steps, offset in zip(merged_strides, offsets, strict=True)]
        return [*views, *self._given[len(views) :]]

    def _in_elements(self, strides: Shape) -> Shape:
        return tuple(step // self.operand_dtype.itemsize for step in strides)

    def _needs_copy(self, view: View) -> bool:
        if self.routine.level == 1:
            return self.routine.reduces and len(view[0]) > 1
        return not columns.takes(view[0], self._in_elements(view[1]))

    @cached_property
    def _call(self) -> BlasCall:
        routine, views = self.routine, self._views
        shapes, strides = tuple(view[0] for view in views), tuple(self._in_elements(view[1]) for view in views)
        return BlasCall(
            routine.name, self.operand_dtype, shapes, strides, columns.column_major(routine, shapes, strides)
        )

    @cached_property
    def _provided(self) -> Callable[..., None] | None:
        provided: Callable[..., None] | None = self.device.provider("hal_blas").prepare(self._call)
        return provided

    @cached_property
    def run(self) -> Callable[..., None]:
        """The provider's function of the stream, scalars and arrays, for a call with nothing empty or `copied`."""
        run = self._provided
        return self._on_views(run.run if isinstance(run, Replaceable) else run) if run else self.kernels

    @cached_property
    def kernels(self) -> Callable[..., None]:
        """The same function, from the portable kernels."""
        return self._on_views(prepare(self._call, self.device.info))

    @cached_property
    def records_kernels(self) -> bool:
        """Whether a capture takes `kernels` for `run`. Those join a GPU's graph, which a library's call cuts in two."""
        if isinstance(run := self._provided, Replaceable):
            return run.always or (self.device.info.target.simt and rivals_a_library(self._call))
        return self._provided is None

    def _on_views(self, run: Callable[..., None]) -> Callable[..., None]:
        views, count = self._views, len(self.routine.scalars)

        def on_views(stream: Any, *operands: Any) -> None:
            run(stream, *operands[:count], *[x._view(*view) for x, view in zip(operands[count:], views, strict=True)])

        return run if views == self._given else on_views


PLANS: dict[str, BoundedCache[tuple[Any, ...], Plan]] = {name: BoundedCache(1024) for name in routines.ROUTINES}
"""For each routine, by the type, shape and strides of each array in turn."""


def plan(routine: Routine, arrays: Sequence[Array]) -> Plan:
    """The plan for these arrays, which lack the last if the routine is to create it."""
    known = PLANS[routine.name]
    key = tuple([part for x in arrays for part in layout_key(x)])
    return known.get(key) or known.put(key, Plan(routine, key[0::3], list(key[1::3]), list(key[2::3])))
