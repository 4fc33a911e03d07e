"""Correct backends that make other choices than the bundled ones wherever the manual leaves an order open."""

import functools

import numpy as np

import hal_core as hal

from .base import Blas, Executable, Plugin
from .code import _fold, _gather


def _upwards(value, stop):
    return _fold(value, 0, stop, np.add)


def _downwards(value, stop):
    tile = _gather(value)
    total = tile[stop - 1]
    for k in range(stop - 2, -1, -1):
        total = tile[k] + total
    hal.barrier()
    return total


def _by_doubling(value, stop):
    """Hillis and Steele's scan."""
    tile, me, step = _gather(value), hal.local_id(), 1
    while step < hal.group_size():
        if me >= step:
            value = tile[me - step] + value
        hal.barrier()
        tile[me] = value
        hal.barrier()
        step *= 2
    total = tile[stop - 1]
    hal.barrier()
    return total


def _summing(total):
    def group_sum(value):
        return total(value, hal.group_size())

    def group_scan(value):
        return total(value, hal.local_id() + 1)

    return type("Summing", (Executable,), {"functions": (("group_sum", group_sum), ("group_scan", group_scan))})


def _last_group_first(executable):
    """So float atomics arrive in another order too."""

    class LastGroupFirst(executable):
        def __init__(self, program, device):
            super().__init__(program, device)
            self.run_groups = functools.partial(self.backwards, self.run_groups)

        def backwards(self, run, params, report, first, stop):
            for group in reversed(range(first, stop)):
                run(params, report, group, group + 1)

    return LastGroupFirst


def _one_by_one(step):
    """A BLAS that adds the terms of a vector one after another, in their own precision."""

    class OneByOne(Blas):
        def prepare(self, call):
            terms = {
                "dot": np.multiply,
                "vdot": lambda x, y: x.conj() * y,
                "asum": lambda x: abs(x.real) + abs(x.imag),
            }.get(call.routine)
            return functools.partial(self.run, terms) if terms else super().prepare(call)

        def run(self, terms, stream, *arrays):
            *inputs, out = map(arrays[0].device.provider("hal_memory").view, arrays)

            def work():
                with np.errstate(all="ignore"):
                    out[...] = np.cumsum(terms(*inputs).ravel()[::step])[-1]

            stream.work.append(work)

    return OneByOne


ORDERS = {
    "LeftToRight": Plugin(_summing(_upwards), _one_by_one(1)),
    "RightToLeft": Plugin(_last_group_first(_summing(_downwards)), _one_by_one(-1)),
    "ByDoubling": Plugin(_summing(_by_doubling)),
}
