"""The general path of a BLAS call: check it, settle the special cases, and give the rest to the provider."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from hal_core.arrays import aliasing, copying, creation, storage
from hal_core.arrays.array import Array
from hal_core.arrays.mirrored import Lease, Mirrored
from hal_core.blas import plans
from hal_core.blas.plans import Plan
from hal_core.blas.routines import ROUTINES, Routine
from hal_core.ops.outputs import check_distinct, check_exchange
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer


def call(routine: Routine, scalars: Sequence[Any], given: Sequence[Any]) -> Any:
    """Run a routine on a user's arguments, and return its last array."""
    creating = routine.creates and given[-1] is None
    arrays = [_array(routine, k, x) for k, x in enumerate(given[:-1] if creating else given)]
    plan = plans.plan(routine, arrays)
    values = [_in_range(plan, _number(plan, name, x)) for name, x in zip(routine.scalars, scalars, strict=True)]
    if creating:
        if any(values[1:]):
            raise ValueError(
                f"{routine} has no {routine.arrays[-1]} to scale by beta={scalars[1]}: pass one, or beta=0"
            )
        arrays.append(storage.allocate(plan.shape, plan.dtype, plan.device))
    if routine.name == "swap":
        check_exchange(str(routine), given, arrays)
    first_written = len(arrays) - routine.written
    mirrors = [(x, k >= first_written) for k, x in enumerate(given) if isinstance(x, Mirrored)]
    staged = [k for k, x in enumerate(given) if isinstance(x, np.ndarray) and not arrays[k]._buffer.foreign]
    if mirrors:
        with Lease(mirrors):
            _execute(plan, values, arrays)
    else:
        if recorded := recording.current():
            recorded.add(plan.device, *_buffers(plan, arrays))
        _execute(plan, values, arrays)
    for k in staged:
        if k >= first_written:
            copying.copy(given[k], arrays[k])
    return arrays[-1] if creating else given[-1]


def _array(routine: Routine, position: int, x: Any) -> Array:
    if isinstance(x, Array):
        x._live()
        return x
    if isinstance(x, Mirrored):
        return x._array()
    if isinstance(x, np.ndarray):
        array = creation.asarray(x)  # A copy, if it is unaligned or byte-swapped.
        array._writable = x.flags.writeable
        if not array._buffer.foreign and position >= len(routine.arrays) - routine.written:
            check_distinct(str(routine), routine.arrays[position], x.shape, x.strides, x.itemsize)
        return array
    if hasattr(x, "__dlpack__"):
        return creation.asarray(x, copy=False)
    raise TypeError(f"{routine.arrays[position]} of {routine} must be an array, not {type(x).__name__}")


def _number(plan: Plan, name: str, x: Any) -> complex:
    if type(x) in plan.number_types:
        return complex(x) if type(x) is complex else float(x)
    number = x.item() if isinstance(x, np.generic | np.ndarray) and not x.ndim else x
    if isinstance(number, numbers.Real):
        return float(number)
    if not isinstance(number, numbers.Complex):
        advice = ": float() of a 0-d array waits for it" if isinstance(x, Array | Mirrored) else ""
        raise TypeError(f"{name} of {plan.routine} must be a number, not {type(x).__name__}{advice}")
    if complex not in plan.number_types:
        raise TypeError(f"{name} of {plan.routine} must be real for {plan.operand_dtype} arrays, not {x!r}")
    return complex(number)


def _in_range(plan: Plan, x: complex) -> complex:
    """Round a scalar that is past the range of the arrays' precision, so all providers get the same 0 or inf."""
    if not x or plan.least <= abs(x.real) + abs(x.imag) <= plan.most:
        return x
    with np.errstate(all="ignore"):
        real, imaginary = (float(plan.precision.dtype.type(part)) for part in (x.real, x.imag))
    return complex(real, imaginary) if type(x) is complex else real


def _buffers(plan: Plan, arrays: Sequence[Array]) -> tuple[list[Buffer], list[Buffer]]:
    """Those that the call only reads, and those that it writes."""
    buffers = [x._buffer for x in arrays]
    return buffers[: -plan.routine.written], buffers[-plan.routine.written :]


def _run(plan: Plan, scalars: Sequence[complex], arrays: Sequence[Array]) -> None:
    plan.queue().run(*_buffers(plan, arrays), lambda stream: plan.run(stream, *scalars, *arrays))


def _execute(plan: Plan, scalars: Sequence[complex], arrays: Sequence[Array]) -> None:
    """Run the call, or in a capture record each of its steps."""
    routine = plan.routine
    if plan.empty or (scalars and not scalars[0] and routine.name != "scal"):
        return _scale_output(plan, scalars, arrays[-1])
    first_written = len(arrays) - routine.written
    copied = set(plan.copied)
    if any(aliasing.overlap(x, arrays[-1], exact=False) for x in arrays[:-1]):
        copied.update(range(first_written, len(arrays)))
    if not copied:
        if not (recorded := recording.current()):
            return _run(plan, scalars, arrays)
        if plan.records_kernels:
            return plan.kernels(None, *scalars, *arrays)
        return recorded.add(plan.device, *_buffers(plan, arrays), functools.partial(_run, plan, scalars, arrays))
    dense = [storage.allocate(x._shape, x._dtype, plan.device) if k in copied else x for k, x in enumerate(arrays)]
    overwritten = routine.name == "copy" or (routine.creates and not any(scalars[1:]))
    for k in copied - {len(arrays) - 1} if overwritten else copied:
        copying.copy(dense[k], arrays[k])
    _execute(plans.plan(routine, dense), scalars, dense)
    for k in sorted(copied):
        if k >= first_written:
            copying.copy(arrays[k], dense[k])


def _scale_output(plan: Plan, scalars: Sequence[complex], output: Array) -> None:
    """Run a call that has no terms to add: it only scales the output, and does not read the inputs."""
    if not plan.routine.creates or 0 in plan.shape:
        return
    if not any(scalars[1:]):
        output.fill(0)
    elif scalars[1] != 1 and plan.dtype.itemsize > 2:
        call(ROUTINES["scal"], scalars[1:], [output])
    elif scalars[1] != 1:
        copying.copy(output, call(ROUTINES["scal"], scalars[1:], [output.astype(np.float32)]))
