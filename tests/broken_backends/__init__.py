"""Backends that are each broken in one way, the correct one that they derive from, and correct variants of it.

Each is a plugin with a backend named "late". From the repository's root:

    hal certify late --plugin tests.broken_backends:Correct
    hal certify late --plugin tests.broken_backends:CopyIgnoresSourceOffset
"""

from . import base, blas, blas_edges, code, fabric, graphs, launch, memory, rng, streams, transport  # noqa: F401  (importing them declares their defects)
from .catalog import DEFECTS
from .orders import ORDERS

Correct = base.Plugin()


def __getattr__(name):
    if name in ORDERS:
        return ORDERS[name]
    if name not in DEFECTS:
        raise AttributeError(name)
    return base.Plugin(DEFECTS[name].part)
