"""The fast path of an elementwise function with one result, for one pattern of arrays and numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any

from hal_core.arrays.array import Array
from hal_core.kernels.fastpath import FastPath, General


def _parameters(function: FunctionType, count: int) -> list[Parameter]:
    """The first `count` parameters, with their names if a call can use those."""
    own = list(inspect.signature(function, follow_wrapped=False).parameters.values())[:count]
    if count <= function.__code__.co_argcount and all(parameter.name != "out" for parameter in own):
        return own
    return [Parameter(f"a{k}", Parameter.POSITIONAL_ONLY) for k in range(count)]


def entry(
    function: FunctionType, kinds: Sequence[type], with_out: bool, plans: Mapping[Any, Any], general: General
) -> Callable[..., Any]:
    """The fast path for calls whose inputs have these types, and for which the general path has made a plan."""
    path = FastPath()
    inputs = [path.array(f"a{k}") if kind is Array else None for k, kind in enumerate(kinds)]
    arrays = [x for x in inputs if x]
    for k, kind in enumerate(kinds):
        if kind is not Array:
            path.number(f"a{k}", kind)
    key = [x.layout if x else f"type(a{k})" for k, x in enumerate(inputs)]
    if with_out:
        output = path.array("out")
        path.plan(plans, ["1", output.layout, *key, "None"])
        for x in arrays:
            path.apart(x, output, unless_same=True)
    else:
        path.guards.append("out is None")
        path.plan(plans, ["0", *key, "None"])
        output = path.allocate()
        path.body.append(f"out = {output.array}")
    path.guards.append("not plan.several and plan.current()")
    path.body.append("if views := plan.views:")
    path.body += [
        f"    if views[{k}]: {x.array} = {x.array}._view(*views[{k}])" for k, x in enumerate([output, *inputs]) if x
    ]
    operands = ", ".join(x.array if x else f"a{k}" for k, x in enumerate(inputs))
    path.run(f"plan.run(queue.handle, {output.array}, {operands})", [x.buffer for x in arrays], [output.buffer])
    path.body.append("return out")
    return path.define(function, _parameters(function, len(kinds)), ("out",), general)
