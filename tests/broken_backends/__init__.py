"""Backends that are each broken in one way, and the correct one that they derive from.

Each is a plugin with a backend named "late". From the repository's root:

    hal certify late --plugin tests.broken_backends:Correct
    hal certify late --plugin tests.broken_backends:CopyIgnoresSourceOffset
"""

from . import base, blas, blas_edges, code, fabric, graphs, launch, memory, rng, streams, transport  # noqa: F401  (importing them declares their defects)
from .catalog import DEFECTS

Correct = base.Plugin()


def __getattr__(name):
    if name not in DEFECTS:
        raise AttributeError(name)
    return base.Plugin(DEFECTS[name].part)
