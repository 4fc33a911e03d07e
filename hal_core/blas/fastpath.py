"""Writes each routine's entry: the general path's checks, unrolled for calls that need nothing but the provider.

It only recognises arrays for which the general path has made a plan, and hands anything else to that path.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import hosting, storage
from hal_core.arrays.array import Array
from hal_core.blas import dispatch, plans
from hal_core.blas.routines import ROUTINES, Routine
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.selection import target

_ENTRY = """
def {name}({parameters}):
    if {any_numpy}:
        return on_numpy({parameters})
    try:
        plan = known[{key}]
    except (AttributeError, KeyError, TypeError):
        plan = None
    if plan is None or ACTIVE or plan.empty or plan.copied{unusual}:
        return general(routine, [{scalars}], [{arrays}])
    if {output} is None:
        {output} = allocate(plan.shape, plan.dtype, plan.device)
    {buffers}
    if {overlapping}:
        return general(routine, [{scalars}], [{arrays}])
    queue = plan.queue()
    {adopt}
    {writers} = queue.unchecked
    plan.run(queue.handle, {parameters})
    {adopt}
    return {output}

def on_numpy({parameters}):
    {borrow}
    if ACTIVE or {unborrowed}:
        return general(routine, [{scalars}], [{arrays}])
    result = {name}({borrowed_parameters})
    return result if {output} is None else {output}
"""

_BORROW = (
    "{x}_ = borrowed[pointers[id({x}) // word], {x}.shape, {x}.strides, {x}.dtype, {x}.flags.writeable] "
    "if type({x}) is ndarray else {x}"
)


class _Borrowed(dict[tuple[Any, ...], Array | None]):
    """NumPy arrays as arrays on `cpu`, or None for those that need a copy. They do not keep their memory alive."""

    def __missing__(self, key: tuple[Any, ...]) -> Array | None:
        address, shape, strides, dtype, writable = key
        found = None
        if dtype in _BORROWABLE and not any(number % dtype.itemsize for number in (address, *strides)):
            cpu = target("cpu")
            buffer = Buffer(cpu, address, 0, "device", cpu._queue(), True)
            found = Array(buffer, dtypes.resolve(dtype), shape, strides, 0, None, writable)
        if len(self) >= 256:
            self.clear()
        self[key] = found
        return found


_BORROWABLE = [np.dtype(name) for name in ("float32", "float64", "complex64", "complex128", "float16", "int64")]
_borrowed = _Borrowed()


def _source(routine: Routine) -> str:
    *inputs, output = routine.arrays

    def key(names: list[str]) -> str:
        return f"({''.join(f'{x}._type or {x}._classify(), {x}._shape, {x}._strides, ' for x in names)})"

    unusual = [f"type({scalar}) not in plan.number_types" for scalar in routine.scalars]
    extreme = "not plan.least <= abs({0}.real) + abs({0}.imag) <= plan.most"
    unusual += [extreme.format("alpha")] if routine.scalars else []
    unusual += [f"(beta and ({output} is None or {extreme.format('beta')}))"] if "beta" in routine.scalars else []
    near = "(({x}_ is {y}_ or {x}_.foreign or {y}_.foreign) and overlap({x}, {y}, False))"
    return _ENTRY.format(
        name=routine.name,
        parameters=", ".join((*routine.scalars, *routine.arrays)),
        scalars=", ".join(routine.scalars),
        arrays=", ".join(routine.arrays),
        output=output,
        any_numpy=" or ".join(f"type({x}) is ndarray" for x in routine.arrays),
        borrow="; ".join(_BORROW.format(x=x) for x in routine.arrays),
        unborrowed=" or ".join(f"({x}_ is None and {x} is not None)" for x in routine.arrays),
        borrowed_parameters=", ".join([*routine.scalars, *(f"{x}_" for x in routine.arrays)]),
        key=(f"{key(inputs)} if {output} is None else " if routine.creates else "") + key([*inputs, output]),
        unusual="".join(f" or {test}" for test in unusual),
        buffers="; ".join(f"{x}_ = {x}._buffer" for x in routine.arrays),
        writers=" = ".join(f"{x}_.writer" for x in routine.arrays[-routine.written :]),
        overlapping=" or ".join(near.format(x=x, y=output) for x in inputs) or "False",
        adopt="\n    ".join(f"if {x}_.queue is not queue: queue.adopt({x}_)" for x in routine.arrays),
    )


def entry(name: str) -> Callable[..., Any]:
    """A routine as a function of its scalars and then its arrays."""
    names: dict[str, Any] = {
        "ACTIVE": recording.ACTIVE,
        "allocate": storage.allocate,
        "borrowed": _borrowed,
        "ndarray": np.ndarray,
        "pointers": hosting.DATA_POINTERS,
        "word": hosting.WORD,
        "general": dispatch.call,
        "known": plans.PLANS[name],
        "overlap": storage.overlap,
        "routine": ROUTINES[name],
    }
    exec(compile(_source(ROUTINES[name]), "<hal.blas entry>", "exec"), names)
    function: Callable[..., Any] = names[name]
    return function
