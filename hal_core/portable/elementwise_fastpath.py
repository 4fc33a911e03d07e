"""Writes the short path of an elementwise function with one result, for one pattern of arrays and numbers.

It only recognises a call for which the general path has made a plan, and hands anything else to that path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hal_core.arrays.array import Array
from hal_core.runtime import recording

_ENTRY = """
def make(plans, general):
    def call({optional}/, *more, out=None, **named):
        try:
            plan = None if more or named or ACTIVE{unusual} else plans[{key}, None]
        except (AttributeError, KeyError):
            plan = None
        if plan is None or plan.several or not plan.current():
            return general(*[x for x in ({inputs},) if x is not MISSING], *more, out=out, **named)
        {buffers}
        launch = plan.launch
        queue = launch.queue()
        {output}
        result = out
        if views := plan.views:
            {views}
        {adopt}
        out_.writer = queue.unchecked
        launch.launch(queue.handle, out, {inputs})
        {adopt}
        return result
    return call
"""
_ALLOCATE = """out_ = plan.device._pool.take(plan.blocks[0][1], "device", queue)
        out = Array(out_, plan.dtypes[0], plan.shape, plan.blocks[0][0])"""
_KEEP_APART = """out_ = out._buffer
        if {overlapping}:
            return general({inputs}, out=out)"""
_NEAR = "({x} is not out and ({x}_ is out_ or {x}_.foreign or out_.foreign))"


@functools.cache
def maker(kinds: tuple[type, ...], with_out: bool) -> Callable[..., Callable[..., Any]]:
    """For inputs of these types: a function from the plans and the general path to the short one."""
    names = {f"a{k}": kind for k, kind in enumerate(kinds)}
    inputs, arrays = ", ".join(names), [x for x, kind in names.items() if kind is Array]
    operands = {"out": Array, **names}

    def key(x: str) -> str:
        return f"{x}._type or {x}._classify(), {x}._shape, {x}._strides" if operands[x] is Array else f"type({x})"

    unusual = [f"type({x}) is int and abs({x}) >> 63" for x in names if x not in arrays]
    unusual += [] if with_out else ["out is not None"]
    overlapping = " or ".join(_NEAR.format(x=x) for x in arrays) or "False"
    source = _ENTRY.format(
        optional="".join(f"{x}=MISSING, " for x in names),
        inputs=inputs,
        unusual="".join(f" or {test}" for test in unusual),
        key=", ".join([str(int(with_out)), *map(key, operands if with_out else names)]),
        buffers="; ".join(f"{x}_ = {x}._buffer" for x in arrays) or "pass",
        output=_KEEP_APART.format(overlapping=overlapping, inputs=inputs) if with_out else _ALLOCATE,
        views="\n            ".join(
            f"if views[{k}]: {x} = {x}._view(*views[{k}])" for k, x in enumerate(operands) if operands[x] is Array
        ),
        adopt="\n        ".join(f"if {x}_.queue is not queue: queue.adopt({x}_)" for x in ("out", *arrays)),
    )
    scope: dict[str, Any] = {"ACTIVE": recording.ACTIVE, "Array": Array, "MISSING": object()}
    exec(compile(source, "<hal.elementwise entry>", "exec"), scope)
    make: Callable[..., Callable[..., Any]] = scope["make"]
    return make
