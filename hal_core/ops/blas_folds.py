"""The BLAS routines that reduce vectors to one number.

In each pass an item folds up to 256 elements into a state, which is a tuple of numbers, until one state is left.
On a GPU that has group operations, each group then merges its items' states, which saves most of the passes.
On a CPU, the first pass gives each item a stretch of the vector instead, and leaves the C compiler to
spread that over the lanes of a register.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hal_core import dtypes
from hal_core.arrays import storage
from hal_core.arrays.array import Array
from hal_core.compiler.annotations import Const
from hal_core.compiler.frontend.intrinsics import (
    bitcast,
    fma,
    global_id,
    global_index,
    global_size,
    group_max,
    group_min,
    group_sum,
)
from hal_core.dtypes import DType
from hal_core.kernels.kernel import Kernel, kernel
from hal_core.ops.elementwise import scatter
from hal_core.plugin import capabilities
from hal_core.plugin.providers import BlasCall, DeviceInfo

__hal_library__ = True

_DEEP, _SHALLOW = 256, 16
"""How many elements an item folds. A pass that would not fill the device goes by more items with less to do."""
_WIDTH = 256
"""How many neighbouring items read neighbouring elements."""
_BATCH = 4
"""How many loads a GPU's item needs in flight."""
_STRETCH = 4096
"""The longest stretch. One with gaps may be summed in a single lane, so it is only `_DEEP` long."""


def _add(a: Any, b: Any) -> Any:
    return (a[0] + b[0], *_add(a[1:], b[1:])) if a else ()


def _gather(arrays: Any, k: int) -> Any:
    return (arrays[0][k], *_gather(arrays[1:], k)) if arrays else ()


def _add_over_group(state: Any) -> Any:
    return (group_sum(state[0]), *_add_over_group(state[1:])) if state else ()


def _argmax_over_group(state: Any) -> Any:
    best = group_max(state[0])
    return best, group_min(state[1] if state[0] == best else 1 << 62)


class _Fold(NamedTuple):
    """`term` gives the state of element `k` of the vectors, and `start` is that of no element.

    `stretch(vectors, first, count)` may give the state of several sooner. Its arithmetic can be reordered.
    """

    start: tuple[Any, ...]
    term: Callable[[Any, int], Any]
    merge: Callable[[Any, Any], Any] = _add
    finish: Callable[[Any], Any] = lambda state: state[0]
    stretch: Callable[[Any, int, int], Any] | None = None
    over_group: Callable[[Any], Any] = _add_over_group


def _fold_range(start: Any, term: Any, merge: Any, v: Any, first: int, count: int) -> Any:
    state = start
    for k in range(count):
        state = merge(state, term(v, first + k))
    return state


def _magnitude(x: Any, k: int) -> Any:
    return abs(x[k].real) + abs(x[k].imag) if x.dtype.kind == "c" else abs(x[k])


def _conjugated(v: Any, k: int) -> Any:
    return (np.conjugate(v[0][k]) * v[1][k],)


def _norm(real: Any) -> _Fold:
    """Blue's method: huge and tiny elements are scaled by a power of two and summed apart from the rest."""
    huge, scale = (real(2.0**power) for power in ((36, 92) if real is np.float32 else (484, 740)))
    tiny, shrink, zero = huge / scale, 1 / scale, real(0)

    def squares(x: Any) -> Any:
        size = abs(x)
        large, small = size > huge, size < tiny
        scaled = size * (shrink if large else scale if small else real(1))
        square = scaled * scaled
        return square if large else zero, zero if large | small else square, square if small else zero

    def term(v: Any, k: int) -> Any:
        x = v[0][k]
        return _add(squares(x.real), squares(x.imag)) if v[0].dtype.kind == "c" else squares(x)

    def finish(state: Any) -> Any:
        large, middle, small = math.sqrt(state[0]) * scale, math.sqrt(state[1]), math.sqrt(state[2]) * shrink
        return math.hypot(math.hypot(large, middle), small) if middle == middle else middle

    speck = np.finfo(real).tiny  # Too small to matter, but a compiler cannot reorder an `fma` that adds it.

    def square(x: Any, factor: Any) -> Any:
        scaled = x if factor is None else fma(x, factor, speck)
        return scaled * scaled

    def sum_of_squares(x: Any, first: int, count: int, factor: Any) -> Any:
        total = zero
        for k in range(count):
            z = x[first + k]
            total += square(z.real, factor) + square(z.imag, factor) if x.dtype.kind == "c" else square(z, factor)
        return total

    def stretch(v: Any, first: int, count: int) -> Any:
        """Sum a stretch unscaled, and again with one scale if that overflows or underflows."""
        total = sum_of_squares(v[0], first, count, None)
        if tiny * tiny <= total <= huge * huge:
            return zero, total, zero
        small = total < 1
        total = sum_of_squares(v[0], first, count, scale if small else shrink)
        if total != total:
            return zero, total, zero
        return zero if small else total, zero, total if small else zero

    return _Fold((zero, zero, zero), term, finish=finish, stretch=stretch)


def _argmax(real: Any) -> _Fold:
    def term(v: Any, k: int) -> Any:
        size = _magnitude(v[0], k)
        # As in the reference BLAS, a NaN wins only by coming first.
        return size if size == size else real(math.inf) if k == 0 else real(-1), np.int64(k)

    def merge(a: Any, b: Any) -> Any:
        wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
        return b[0] if wins else a[0], b[1] if wins else a[1]

    word: Any = np.int32 if real is np.float32 else np.int64

    def rank(v: Any, k: int) -> Any:
        """The magnitude's bits, which order as it does. A compiler may take a maximum of integers in any order."""
        size = _magnitude(v[0], k)
        return bitcast(size, word) if size == size else word(-1)

    def stretch(v: Any, first: int, count: int) -> Any:
        if real is np.float32:  # A rank and a place fit one integer, which saves the second look.
            both: Any = np.int64(-(1 << 62))
            for k in range(count):
                both = max(both, np.int64(rank(v, first + k)) << 16 | _STRETCH - k)
            return merge(term(v, first), term(v, first + _STRETCH - (both & 0xFFFF)))
        best, place = word(-1), word(_STRETCH)
        for k in range(count):
            best = max(best, rank(v, first + k))
        for k in range(count):
            place = min(place, word(k) if rank(v, first + k) == best else word(_STRETCH))
        return merge(term(v, first), term(v, first + place))

    return _Fold((real(-2), np.int64(0)), term, merge, lambda state: state[1], stretch, _argmax_over_group)


@functools.cache
def _fold(routine: str, dtype: DType) -> _Fold:
    real = np.finfo(dtype).dtype.type
    if routine in ("nrm2", "iamax"):
        return _norm(real) if routine == "nrm2" else _argmax(real)
    if routine == "asum":
        return _Fold((real(0),), lambda v, k: (_magnitude(v[0], k),))
    if routine == "vdot" and dtype.kind == "c":
        return _Fold((dtype.type(0),), _conjugated)
    return _Fold((dtype.type(0),), lambda v, k: (v[0][k] * v[1][k],))


@functools.cache
def _pass(routine: str, dtype: DType, first: bool, last: bool, grouped: bool = False) -> Kernel:
    start, term, merge, finish, _, over_group = _fold(routine, dtype)
    read = term if first else _gather

    @kernel(checked=False, group=(1, _WIDTH) if grouped else None)
    def blas_fold(outputs: Any, inputs: Const, depth: int) -> None:
        chunk, lane = global_index()
        width, length = global_size(1), len(inputs[0])
        begin = chunk * width * depth
        rounds = min((length - begin) // width, depth)
        state = start
        batched = rounds // _BATCH if grouped else 0
        for k in range(batched):
            for iteration in range(_BATCH):
                state = merge(state, read(inputs, begin + (_BATCH * k + iteration) * width + lane))
        for k in range(_BATCH * batched, rounds):
            state = merge(state, read(inputs, begin + k * width + lane))
        if rounds < depth and begin + rounds * width + lane < length:
            state = merge(state, read(inputs, begin + rounds * width + lane))
        if grouped:
            state = over_group(state)
        if not grouped or lane == 0:
            if last:
                outputs[0][()] = finish(state)
            else:
                scatter(outputs, chunk if grouped else chunk * width + lane, state)

    return blas_fold


@functools.cache
def _stretches(routine: str, dtype: DType, length: int) -> Kernel:
    start, term, merge, _, stretch, _ = _fold(routine, dtype)

    @kernel(checked=False, math="fast")
    def blas_stretch(outputs: Any, inputs: Const, depth: int) -> None:
        first = global_id() * length
        count = min(len(inputs[0]) - first, length)
        state = (
            _fold_range(start, term, merge, inputs, first, count) if stretch is None else stretch(inputs, first, count)
        )
        scatter(outputs, global_id(), state)

    return blas_stretch


def prepare(call: BlasCall, info: DeviceInfo) -> Callable[..., None]:
    """The function of the stream, the vectors and the 0-d result. Its arrays must always have the same types."""
    routine, dtype, (length,) = call.routine, call.dtype, call.shapes[0]
    dense = all(steps == (1,) for steps in call.strides[:-1])
    if as_reals := dense and length > _DEEP and dtype.kind == "c" and routine in ("nrm2", "asum"):
        dtype, length = dtypes.resolve(np.finfo(dtype).dtype), 2 * length
    reals = (length,), (dtype.itemsize,), 0, dtype
    kinds = [dtypes.resolve(value.dtype) for value in _fold(routine, dtype).start]
    passes: list[tuple[Kernel, tuple[int, ...], int]] = []
    shapes: list[tuple[int]] = []
    grouped = info.target.simt and capabilities.GROUPS in info.capabilities and info.max_group_size >= _WIDTH
    if not info.target.simt and length > _DEEP:
        depth = _STRETCH if dense else _DEEP
        length = -(-length // depth)
        passes.append((_stretches(routine, dtype, depth), (length,), depth))
        shapes.append((length,))
    while length > (_WIDTH * _SHALLOW if grouped else _DEEP):
        depth = (_DEEP // 4 if grouped else _DEEP) if length >> 22 else _SHALLOW
        width = min(_WIDTH, -(-length // depth))
        chunks = -(-length // (width * depth))
        passes.append((_pass(routine, dtype, not passes, False, grouped), (chunks, width), depth))
        length = chunks if grouped else chunks * width
        shapes.append((length,))
    passes.append((_pass(routine, dtype, not passes, True, grouped), (1, _WIDTH if grouped else 1), _DEEP))
    launches: dict[int, Callable[..., None]] = {}

    def run(stream: Any, *arrays: Array) -> None:
        inputs = (arrays[0]._view(*reals),) if as_reals else arrays[:-1]
        for k, (function, ndrange, depth) in enumerate(passes):
            outputs = arrays[-1:]
            if k < len(shapes):
                outputs = tuple([storage.allocate(shapes[k], kind, inputs[0]._buffer.device) for kind in kinds])
            if k not in launches:
                launches[k] = function._dispatcher.prepared(outputs, inputs, depth, ndrange=ndrange)
            launches[k](*outputs, *inputs, depth)
            inputs = outputs

    return run
