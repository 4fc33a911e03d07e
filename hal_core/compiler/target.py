"""Describes a machine to the compiler and to the kernels that we ship, so that neither asks which backend it is."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    """A kind of machine."""

    simt: bool
    """Whether each work-item has a thread of its own, as on a GPU. Otherwise a thread loops over a group's items."""
    wave_size: int = 1
    index_bits: int = 64
    """The widest integers that take one instruction. Passes compute indices in that width where they can."""
    stack_bytes: int = 0
    """How much of a group's arrays fits the stack of a thread that runs all of the group."""


CPU = Target(simt=False, stack_bytes=96 * 1024)
GPU = Target(simt=True, wave_size=32, index_bits=32)
"""Generated code is right for waves of 32 and of 64."""
