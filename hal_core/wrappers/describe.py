"""Formats the operands of an operation, for traces and error messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import hal_core as hal

if TYPE_CHECKING:
    from hal_core.plugin.codegen import Program


def operand(x: Any) -> str:
    """A type with a shape or a value: `float32[4, 3] strides (4, 16)`, `float 2.0`."""
    if isinstance(x, hal.Array):
        return f"{x.dtype}{list(x.shape)}" + ("" if x.contiguous else f" strides {x.strides}")
    return f"{type(x).__name__} {x}" if isinstance(x, int | float | complex | np.generic) else repr(x)


def arguments(program: Program, values: Sequence[Any]) -> dict[str, str]:
    """A launch's arguments by the names of the kernel's parameters."""
    return {param.name: operand(value) for param, value in zip(program.params, values, strict=True)}


def place(program: Program) -> str:
    """The file and line of a kernel."""
    code = program.entry.function.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"
