"""Maps NumPy's layouts to the column-major arguments of a classic BLAS. Strides here are in elements."""

from __future__ import annotations

from collections.abc import Sequence

from hal_core.blas.routines import Routine
from hal_core.layout import Shape
from hal_core.plugin.providers import ColumnMajor


def _leading(shape: Shape, strides: Shape) -> int | None:
    """The leading dimension of a matrix whose columns are dense and in order."""
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    if rows > 1 and down != 1:
        return None
    return rows if columns == 1 else across if across >= rows else None


def _flipped(axes: Shape) -> Shape:
    return (*axes[:-2], axes[-1], axes[-2])


def _matrix(shape: Shape, strides: Shape) -> tuple[int, int] | None:
    """0 if it is stored by columns or 1 if its transpose is, and the leading dimension."""
    if leading := _leading(shape, strides):
        return 0, leading
    leading = _leading(_flipped(shape), _flipped(strides))
    return (1, leading) if leading else None


def takes(shape: Shape, strides: Shape) -> bool:
    """Whether a classic BLAS can use a vector, a matrix or a batch of matrices where it lies."""
    if len(shape) < 2:
        return shape in ((), (1,)) or strides[0] != 0
    return _matrix(shape, strides) is not None and (len(shape) == 2 or shape[0] == 1 or strides[0] >= 0)


def column_major(routine: Routine, shapes: Sequence[Shape], strides: Sequence[Shape]) -> ColumnMajor | None:
    """The classic arguments of a call, or None if it has a view that they cannot describe."""
    if not all(map(takes, shapes, strides)) or (routine.level == 1 and len(shapes[0]) > 1):
        return None
    names, shapes, strides = list(routine.arrays), list(shapes), list(strides)
    if routine.name in ("ger", "gemm") and not _leading(shapes[-1], strides[-1]):
        # The output is stored by rows, so compute its transpose: the product of the transposes in the other order.
        names[:2] = names[1::-1]
        shapes, strides = ([_flipped(t) if len(t) > 1 else t for t in each] for each in (shapes, strides))
    numbers, arrays = {}, {}
    for position, (name, shape, steps) in enumerate(zip(names, shapes, strides, strict=True)):
        start = 0
        if len(shape) == 1:
            numbers[f"inc{name}"] = step = steps[0] if shape[0] > 1 else 1
            start = min(step, 0) * (shape[0] - 1)  # A backward vector is passed by its lowest address.
        elif shape and (stored := _matrix(shape, steps)):
            numbers[f"trans{name}"], numbers[f"ld{name}"] = stored
            numbers[f"stride{name}"] = steps[0] if shape[:-2] > (1,) else 0
        arrays[name] = position, start
    if routine.level == 1:
        numbers["n"] = shapes[0][0]
    elif routine.level == 2:
        shape = shapes[names.index("a")]
        numbers["m"], numbers["n"] = _flipped(shape) if numbers["transa"] else shape
    else:
        numbers["batch"], numbers["m"], numbers["n"] = (1, *shapes[-1])[-3:]
        numbers["k"] = shapes[names.index("a")][-1]
    return ColumnMajor(numbers, arrays)
