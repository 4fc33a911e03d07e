"""The fast paths of the BLAS routines, for calls that have a plan and need nothing but the provider."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from hal_core.blas import dispatch, plans
from hal_core.blas.routines import Routine
from hal_core.kernels.fastpath import FastPath


def entry(routine: Routine, creating: bool = False) -> Callable[..., Any]:
    """A routine as a function of its scalars and then its arrays. If `creating`, the last array must be None."""
    path, output = FastPath(), routine.arrays[-1]
    if creating:
        path.guards.append(f"{output} is None")
    arrays = [path.array(name) for name in routine.arrays[: -1 if creating else None]]
    path.plan(plans.PLANS[routine.name], [x.layout for x in arrays])
    path.guards.append("not plan.empty and not plan.copied")
    for name in routine.scalars:
        in_range = f"plan.least <= abs({name}.real) + abs({name}.imag) <= plan.most"
        path.guards.append(f"type({name}) in plan.number_types")
        path.guards.append(in_range if name == "alpha" else "not beta" if creating else f"(not beta or {in_range})")
    if creating:
        arrays.append(path.allocate())
    else:
        for pair in itertools.product(arrays[:-1], arrays[-1:]):
            path.apart(*pair)
    buffers, operands = [x.buffer for x in arrays], [*routine.scalars, *[x.array for x in arrays]]
    path.run(f"plan.run(queue.handle, {', '.join(operands)})", buffers[: -routine.written], buffers[-routine.written :])
    path.body.append(f"return {arrays[-1].array if creating else output}")
    scalars, given = ", ".join(routine.scalars), ", ".join(routine.arrays)
    general = f"{path.name(dispatch.call)}({path.name(routine)}, [{scalars}], [{given}])"
    return path.guarded(", ".join([*routine.scalars, *routine.arrays]), general)
