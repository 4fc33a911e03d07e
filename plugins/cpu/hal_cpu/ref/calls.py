"""What each function of the kernel language does on `ref`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.plugin.codegen import Site
from hal_cpu.ref import numbers
from hal_cpu.ref.arrays import View, position
from hal_cpu.ref.items import Barrier, Scheduler
from hal_cpu.ref.numbers import Function
from hal_cpu.ref.races import History


def _summands(values: list[Any]) -> tuple[Any, type]:
    """The values in the type that they are summed in, and the kind of the sum."""
    array, kind = np.array(values), type(values[0])
    if array.dtype.kind == "b":
        return array.astype(np.int64), int if kind is bool else np.int64
    return array.astype(np.float32) if array.dtype.kind not in "iu" and array.itemsize == 2 else array, kind


def _sum(values: list[Any]) -> Sequence[Any]:
    array, kind = _summands(values)
    return [numbers.cast(np.add.reduce(array, initial=None), kind)] * len(values)


def _scan(values: list[Any]) -> Sequence[Any]:
    array, kind = _summands(values)
    return [numbers.cast(x, kind) for x in np.add.accumulate(array)]


def _extreme(ufunc: np.ufunc, values: list[Any]) -> Sequence[Any]:
    return [numbers.cast(ufunc.reduce(np.array(values)), type(values[0]))] * len(values)


def _broadcast(offers: list[Any]) -> Sequence[Any]:
    return [offers[source][0] for _, source in offers]


_COMBINATIONS: dict[Function, Callable[[list[Any]], Sequence[Any]]] = {
    hal.group_sum: _sum,
    hal.group_scan: _scan,
    hal.group_min: functools.partial(_extreme, np.minimum),
    hal.group_max: functools.partial(_extreme, np.maximum),
}

BARRIERS = (hal.barrier, hal.group_broadcast, *_COMBINATIONS)
"""The functions that are barriers."""

_ATOMICS: dict[Function, Function] = {
    hal.atomic_add: operator.add,
    hal.atomic_sub: operator.sub,
    hal.atomic_min: np.minimum,
    hal.atomic_max: np.maximum,
    hal.atomic_and: operator.and_,
    hal.atomic_or: operator.or_,
    hal.atomic_xor: operator.xor,
    hal.atomic_exchange: lambda old, value: value,
}


def _swap_if_same(old: Any, expected: Any, value: Any) -> Any:
    return value if old.tobytes() == expected.tobytes() else old


def _linear(index: Sequence[int], sizes: Sequence[int]) -> int:
    result = 0
    for at, size in zip(index, sizes, strict=False):
        result = result * size + at
    return result


def _geometry(s: Scheduler) -> dict[Function, Function]:
    return {
        hal.global_id: lambda axis=None: _linear(s.item.position, s.extents) if axis is None else s.item.position[axis],
        hal.global_index: lambda: s.item.position,
        hal.local_id: lambda axis=None: s.item.number if axis is None else s.item.local[axis],
        hal.group_id: lambda axis=None: s.item.group.number if axis is None else s.item.group.index[axis],
        hal.global_size: lambda axis=None: math.prod(s.extents) if axis is None else s.extents[axis],
        hal.group_size: lambda axis=None: s.group_size if axis is None else s.group_shape[axis],
        hal.num_groups: lambda axis=None: math.prod(s.counts) if axis is None else s.counts[axis],
        hal.valid: lambda: s.item.valid,
    }


class Call(dict[Any, Function]):
    """One call in the source: maps the function that it names to the one that runs.

    `kind` is that of its result, or None if the result is a constant or no number.
    """

    def __init__(self, scheduler: Scheduler, site: Site, kind: Any) -> None:
        self.scheduler, self.site, self.kind = scheduler, site, kind

    def __missing__(self, function: Any) -> Function:
        found = self._intrinsic(function) or self._arithmetic(function)
        if isinstance(getattr(function, "__self__", None), int | float | complex | np.generic):
            return found  # A method of one number, which will not come again.
        return self.setdefault(function, found)

    def _intrinsic(self, function: Any) -> Function | None:
        scheduler, site = self.scheduler, self.site
        if function is hal.barrier or function in _COMBINATIONS:
            return functools.partial(scheduler.arrive, Barrier(site, _COMBINATIONS.get(function)))
        if function is hal.group_broadcast:
            barrier, size = Barrier(site, _broadcast), scheduler.group_size
            return lambda value, source=0: scheduler.arrive(barrier, (value, position(source, size, "the group")))
        if combine := _ATOMICS.get(function):
            reads = function is not hal.atomic_exchange  # An exchange is also the way to store atomically.
            return lambda array, index, value: array.update(index, site, combine, reads, value)
        if function is hal.atomic_cas:
            return lambda array, index, expected, value: array.update(index, site, _swap_if_same, True, expected, value)
        if function is hal.shared:
            return self._shared
        if function is hal.private:
            return lambda shape, dtype: View.new("a private array", shape, dtype, None, scheduler)
        return _geometry(scheduler).get(function)

    def _shared(self, shape: Any, dtype: Any) -> Any:
        arrays = self.scheduler.item.group.shared
        if id(self) not in arrays:
            history = History() if self.scheduler.races else None
            arrays[id(self)] = View.new("a shared array", shape, dtype, history, self.scheduler)
        return arrays[id(self)]

    def _arithmetic(self, function: Function) -> Function:
        checked, kind = self.scheduler.program.checked, self.kind
        if found := numbers.library(checked).get(function):
            return found
        if isinstance(function, type) and issubclass(function, np.generic):
            return lambda value=0: numbers.cast(value, function)
        if kind is None:
            return function
        if function in (min, max):
            return lambda *items: numbers.join(function(*items), kind, checked)
        if function in (hal.fma, getattr(math, "fma", None)):
            return functools.partial(numbers.fma, kind)
        if function is hal.bitcast:
            return numbers.bitcast
        if isinstance(function, np.ufunc):
            return numbers.ufunc(function, checked)
        found = numbers.operators(checked).get(function, function)
        if function in (pow, operator.pow) and kind is float:  # An int to a constant, negative power.
            return lambda base, exp: found(float(base), exp)
        return found
