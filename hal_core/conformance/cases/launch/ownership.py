"""Which arrays a call reads and writes, on its first run and on every later one."""

from collections.abc import Callable
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import Skip, case
from hal_core.conformance.expect import equal, raises


@hal.kernel
def _fault(x: Any) -> None:
    x[len(x)] = 0


@hal.kernel
def _add(y: Any, x: Any) -> None:
    y[hal.global_id()] += x[hal.global_id()]


@hal.elementwise
def _double(x: Any) -> Any:
    return 2 * x


def _replay(x: hal.Array, y: hal.Array) -> Callable[[], None]:
    with hal.capture() as graph:
        _add(y, x, ndrange=len(x))
        hal.blas.axpy(2, x, y)
    return graph.replay


@case()
def a_fault_reaches_the_readers_of_outputs_and_not_of_inputs(device: hal.Device) -> None:
    if device.streams is None:
        raise Skip(f"{device} raises faults at once")
    x, y, scratch = (hal.ones(37, np.float32) for _ in range(3))
    calls: list[Callable[[], object]] = [
        lambda: hal.blas.axpy(2, x, y),
        lambda: _add(y, x, ndrange=len(x)),
        lambda: _double(x, out=y),
        lambda: hal.copy(y, x),
        _add.bind(y, x, ndrange=len(x)),
        _replay(x, y),
    ]
    for call in calls * 2:
        with hal.Stream():
            _fault(scratch, ndrange=1)
            call()
        equal(x, np.ones(37, np.float32))
        with raises(IndexError):
            y.numpy()
