"""Linear algebra on any device. Shapes mean what they mean in NumPy, and any view works.

Operands are arrays, mirrors or, on the CPU, NumPy arrays, all of one float or complex dtype. The routines that
change an array return it. Those that give a number return a 0-d array on the device, without waiting.
"""

# The entries are generated code, which has no types.
# mypy: warn-return-any=False

from __future__ import annotations

from typing import TypeAlias, TypeVar

from hal_core.arrays.array import Array
from hal_core.arrays.foreign import Tensor
from hal_core.arrays.mirrored import Mirrored
from hal_core.blas import fastpath
from hal_core.blas.routines import ROUTINES

__all__ = ["asum", "axpy", "copy", "dot", "gemm", "gemv", "ger", "iamax", "nrm2", "scal", "swap", "vdot"]

Operand: TypeAlias = Tensor | Mirrored
Out = TypeVar("Out", bound=Operand)

_asum, _axpy, _copy, _dot, _gemm, _gemv, _ger, _iamax, _nrm2, _scal, _swap, _vdot = (
    fastpath.entry(ROUTINES[name]) for name in __all__
)
_new_asum, _new_dot, _new_gemm, _new_gemv, _new_iamax, _new_nrm2, _new_vdot = (
    fastpath.entry(ROUTINES[name], creating=True) for name in __all__ if ROUTINES[name].creates
)


def copy(x: Operand, y: Out) -> Out:
    """`y[...] = x`."""
    return _copy(x, y)


def swap(x: Operand, y: Operand) -> None:
    """Exchange the elements of `x` and `y`. An overlap that would give an element two values is a `ValueError`."""
    _swap(x, y)


def scal(alpha: complex, x: Out) -> Out:
    """`x *= alpha`."""
    return _scal(alpha, x)


def axpy(alpha: complex, x: Operand, y: Out) -> Out:
    """`y += alpha * x`."""
    return _axpy(alpha, x, y)


def dot(x: Operand, y: Operand, out: Out | None = None) -> Out | Array:
    """`sum(x * y)`, with no conjugation."""
    return (_new_dot if out is None else _dot)(x, y, out)


def vdot(x: Operand, y: Operand, out: Out | None = None) -> Out | Array:
    """`sum(conj(x) * y)`."""
    return (_new_vdot if out is None else _vdot)(x, y, out)


def nrm2(x: Operand, out: Out | None = None) -> Out | Array:
    """The Euclidean norm of all elements, which overflows or underflows only if the result does."""
    return (_new_nrm2 if out is None else _nrm2)(x, out)


def asum(x: Operand, out: Out | None = None) -> Out | Array:
    """`sum(abs(x.real) + abs(x.imag))`."""
    return (_new_asum if out is None else _asum)(x, out)


def iamax(x: Operand, out: Out | None = None) -> Out | Array:
    """The first position, from 0 and in C order, with the greatest `abs(x.real) + abs(x.imag)`, as int64."""
    return (_new_iamax if out is None else _iamax)(x, out)


def gemv(a: Operand, x: Operand, y: Out | None = None, *, alpha: complex = 1, beta: complex = 0) -> Out | Array:
    """`y = alpha * a @ x + beta * y`. With `beta=0`, `y` is not read and may be left out."""
    return (_new_gemv if y is None else _gemv)(alpha, beta, a, x, y)


def ger(x: Operand, y: Operand, a: Out, *, alpha: complex = 1) -> Out:
    """`a += alpha * outer(x, y)`, with no conjugation."""
    return _ger(alpha, x, y, a)


def gemm(a: Operand, b: Operand, c: Out | None = None, *, alpha: complex = 1, beta: complex = 0) -> Out | Array:
    """`c = alpha * a @ b + beta * c`. With `beta=0`, `c` is not read and may be left out.

    A leading axis makes a batch, and broadcasts. float16 and bfloat16 work too, with sums in float32.
    """
    return (_new_gemm if c is None else _gemm)(alpha, beta, a, b, c)
