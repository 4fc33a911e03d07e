"""Traces functions to IR, with no device and no C compiler, and looks into the result."""

import numpy as np

from hal_core.compiler import ir
from hal_core.compiler.frontend.trace import ArrayArgument, ScalarArgument, trace
from hal_core.compiler.passes.simplify import simplify


def traced(function, group=64, small=True, **dtypes):
    """The program of a kernel with one axis. `n` is a Python int, and each other parameter a 1-d array.

    Arrays are float32 unless `dtypes` says otherwise.
    """
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    arguments = [
        ScalarArgument(name, int)
        if name == "n"
        else ArrayArgument(name, np.dtype(dtypes.get(name, np.float32)), 1, 0, False, small)
        for name in names
    ]
    return trace(function, arguments, (group,), fixed=False, small=small, math="default", checked=True)[0]


def simplified(function, **options):
    return simplify(traced(function, **options).body)


def find(block, kind):
    """The statements of one class, at any depth."""
    return [stmt for stmt in ir.walk(block.body) if isinstance(stmt, kind)]


def operations(block):
    """Each operation that is used, as in "add.int64"."""
    return {f"{op.name}.{op.type}" for op in ir.operations(block)}
