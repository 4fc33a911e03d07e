"""`@hal.elementwise`: a function of numbers, applied to whole arrays with broadcasting."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, overload

import numpy as np

from hal_core import layout
from hal_core.arrays import aliasing, creation, foreign, mirrored, storage
from hal_core.arrays.array import Array
from hal_core.caching import BoundedCache
from hal_core.compiler.annotations import Static
from hal_core.compiler.frontend.intrinsics import global_index
from hal_core.compiler.frontend.trace import result_dtypes
from hal_core.kernels.decorated import Decorated
from hal_core.kernels.fastpath import layout_key
from hal_core.kernels.kernel import kernel
from hal_core.layout import Shape
from hal_core.ops import elementwise_fastpath
from hal_core.ops.outputs import check_apart, check_distinct
from hal_core.runtime.device import Device
from hal_core.runtime.queues import Queue
from hal_core.runtime.selection import target
from hal_core.system.forking import unforked

__hal_library__ = True


def _pick(at: Any, axes: Any) -> Any:
    return (at[axes[0]], *_pick(at, axes[1:])) if axes else ()


def _gather(inputs: Any, axes: Any, at: Any) -> Any:
    if not inputs:
        return ()
    first = inputs[0] if axes[0] is None else inputs[0][_pick(at, axes[0])]
    return (first, *_gather(inputs[1:], axes[1:], at))


def scatter(outputs: Any, at: Any, values: Any) -> None:
    """In a kernel: store each value in its array."""
    if outputs:
        outputs[0][at] = values[0]
        scatter(outputs[1:], at, values[1:])


def _apply(outputs: Any, function: Any, inputs: Any, axes: Static, several: Static) -> None:
    """`axes` has, for each input array, the axes of the range that it follows, and None for each number."""
    at = global_index()
    result = function(*_gather(inputs, axes, at))
    scatter(outputs, at, result if several else (result,))


def _collapse_axes(shape: Shape, layouts: list[tuple[Shape, Shape]], outputs: int) -> tuple[Shape, list[Any]]:
    """The range with the fewest axes, and each array's axes, shape and strides in it. The outputs come first."""
    strides = [layout.broadcast(*each, shape) for each in layouts]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    ndrange, merged = layout.merge(tuple(shape[k] for k in order), *[tuple(s[k] for k in order) for s in strides])
    ndrange, views = ndrange or (1,), []
    for k, steps in enumerate(merged):
        steps = steps or (0,)
        axes = tuple(axis for axis, step in enumerate(steps) if step or k < outputs)
        views.append((axes, tuple(ndrange[axis] for axis in axes), tuple(steps[axis] for axis in axes)))
    return ndrange, views


def _broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"arrays of shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


def _memory_order(shape: Shape, inputs: list[Any]) -> Shape:
    """The axes from the slowest in memory, if the inputs that are not broadcast agree on that. Else C order."""
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    whole = [x._strides for x in inputs if isinstance(x, Array) and x._shape == shape]
    orders = {tuple(sorted(long, key=lambda k: -abs(steps[k]))) for steps in whole if all(steps[k] for k in long)}
    slowest_first = iter(orders.pop() if len(orders) == 1 else long)
    return tuple(next(slowest_first) if extent > 1 else axis for axis, extent in enumerate(shape))


def operand(x: Any) -> Array:
    """An array argument. Host data is on the CPU, and is not copied if it need not be."""
    x = mirrored.readable(x)
    return x if isinstance(x, Array) else creation.asarray(x, device="cpu")


def _input(x: Any) -> Any:
    """A number, of a plain type if it is an enum or the like, or else an array."""
    if isinstance(x, np.generic):
        return x
    for kind in (bool, int, float, complex):
        if isinstance(x, kind):
            return kind(x)  # type: ignore[arg-type]
    return operand(x)


class _Plan(NamedTuple):
    """What calls with the same types and layouts share. If any operand needs a new layout, `views` has it."""

    device: Device
    queue: Callable[[], Queue]
    results: Sequence[storage.Block]
    result: storage.Block
    """The first of them."""
    several: bool
    lookups: Sequence[Any]
    views: Sequence[Any] = ()
    launch: Callable[..., None] | None = None
    """The launch in stream order, as a function of the operands. There is none for empty arrays."""
    run: Callable[..., None] | None = None
    """The bare launch, as a function of a stream and the operands."""

    def current(self) -> bool:
        for lookup in self.lookups:
            if not lookup.holds():
                return False
        return self.launch is not None


Result = TypeVar("Result", covariant=True)
Out = TypeVar("Out")


class Elementwise(Decorated, Generic[Result]):
    """Call it with arrays and numbers, and optionally `out=`. Inside a kernel it is a function of numbers."""

    __hal_function__: ClassVar[Any]

    def __init__(self, function: FunctionType, math: str, checked: bool) -> None:
        super().__init__(function, math, checked)
        type(self).__hal_function__ = staticmethod(function)  # On the class, whence `functools.wraps` copies nothing.
        named = FunctionType(_apply.__code__, globals(), function.__name__)
        named.__annotations__ = _apply.__annotations__
        self._kernel = kernel(named, math=math, checked=checked)
        self._plans: BoundedCache[tuple[Any, ...], _Plan] = BoundedCache(1024)
        self._fast_paths: dict[tuple[tuple[type, ...], bool], Callable[..., Any]] = {}
        """By the inputs' types, and whether there is an `out`. They have the parameters of `_code`."""
        self._code = function.__code__

    def _positional(self, arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = inspect.signature(self.__hal_function__, follow_wrapped=False).bind(*arguments, **named)
        except TypeError as error:
            raise TypeError(f"{self.__name__}: {error}") from None
        if named:
            bound.apply_defaults()
        if named.keys() & bound.kwargs:
            raise TypeError(f"{self.__name__} cannot be given keyword-only arguments: make them ordinary parameters")
        return bound.args

    @overload
    def __call__(self, /, *arguments: complex | np.generic, out: None = None, **named: complex | np.generic) -> Any: ...
    @overload
    def __call__(self, /, *arguments: Any, out: None = None, **named: Any) -> Result: ...
    @overload
    def __call__(self, /, *arguments: Any, out: Out, **named: Any) -> Out: ...
    def __call__(self, /, *arguments: Any, out: Any = None, **named: Any) -> Any:
        if named or len(arguments) != self.__hal_function__.__code__.co_argcount:
            arguments = self._positional(arguments, named)
        given = () if out is None else out if isinstance(out, tuple) else (out,)
        operands, count = [*given, *arguments], len(given)
        key: list[Any] = [count]
        for k, x in enumerate(operands):
            if type(x) is not Array:
                if isinstance(x, mirrored.Mirrored):
                    uses = [(each, k < count) for k, each in enumerate(operands)]
                    result = mirrored.call(lambda *each: self(*each[count:], out=each[:count] or None), uses)
                    return result if out is None else out
                x = operands[k] = self._output(x) if k < count else _input(x)
            if type(x) is Array:
                key += layout_key(x)
            else:
                key.append(type(x) if type(x) is not int or abs(x) >> 63 == 0 else x)
        plan = self._plans.get(signature := (*key, None if len(key) > len(operands) + 1 else target(None)))
        if plan is None or not plan.current():
            plan = self._plans.put(signature, self._plan(operands[:count], operands[count:]))
        if not plan.several and arguments and signature[-1] is None:
            self._use_fast_path(tuple([Array if type(x) is np.ndarray else type(x) for x in arguments]), out)
        if not count:
            operands[:0] = [block.allocate(plan.device) for block in plan.results]
        outputs = operands[: len(plan.results)]
        if count > 1:  # A plan knows layouts and not places, so this is checked in every call.
            check_apart(self.__name__, given, outputs)
        for output in outputs if count else ():
            memory = output._buffer
            for x in operands[count:]:
                if (
                    type(x) is Array
                    and (x._buffer is memory or memory.foreign or x._buffer.foreign)
                    and _clobbered(x, output)
                ):
                    return self(*[x.copy() if each is x else each for each in operands[count:]], out=out)
        if plan.views:
            operands = [x._view(*view) if view else x for x, view in zip(operands, plan.views, strict=True)]
        if plan.launch:
            plan.launch(*operands)
        for k, host in enumerate(given):
            if host is not outputs[k] and not outputs[k]._buffer.foreign:
                host[...] = outputs[k].numpy()
        return out if out is not None else tuple(outputs) if plan.several else outputs[0]

    def _use_fast_path(self, kinds: tuple[type, ...], out: Any) -> None:
        pattern, code = (kinds, out is not None), self.__hal_function__.__code__
        if code is not self._code:
            self._code, self._fast_paths = code, {}
        if (path := self._fast_paths.get(pattern)) is None:
            if not all(kind in _FAST_TYPES or issubclass(kind, np.generic) for kind in kinds):
                return
            general = functools.partial(Elementwise.__call__, self)
            path = elementwise_fastpath.entry(self.__hal_function__, *pattern, self._plans, general)
            self._fast_paths[pattern] = path
        self._install(path)

    def _output(self, x: Any) -> Array:
        if isinstance(adopted := foreign.adopted(x), Array):
            return adopted
        if not isinstance(x, np.ndarray):
            raise TypeError(f"out must have an array for each result of {self.__name__}, not {type(x).__name__}")
        if not x.flags.writeable:
            raise ValueError(f"out of {self.__name__} is a read-only array")
        if not storage.borrowable(x):  # The plan will see only its copy.
            check_distinct(self.__name__, "out", x.shape, x.strides, x.itemsize)
        return operand(x)

    @unforked()
    def _plan(self, outputs: list[Array], inputs: list[Any]) -> _Plan:
        """Check a call, and prepare its launch."""
        function = self.__hal_function__
        found, lookups = result_dtypes(function, [x._dtype.type if isinstance(x, Array) else type(x) for x in inputs])
        several = isinstance(found, tuple)
        dtypes = found if isinstance(found, tuple) else (found,)
        if outputs and len(outputs) != len(dtypes):
            raise TypeError(f"out must have an array for each of the {len(dtypes)} results of {self.__name__}")
        for x, dtype in zip(outputs, dtypes, strict=False):
            if _KIND_ORDER[x.dtype.kind] < _KIND_ORDER[dtype.kind]:
                raise TypeError(f"{self.__name__} gives {dtype}, which cannot be cast to the {x.dtype} of out")
            if not x.writable:
                raise ValueError(f"out of {self.__name__} is a read-only array")
            check_distinct(self.__name__, "out", x._shape, x._strides, x.itemsize)
        arrays = [x for x in (*outputs, *inputs) if isinstance(x, Array) and x._live()]
        device, shape = creation.common_device(arrays) or target(None), _broadcast(*[x._shape for x in arrays])
        if any(x._shape != shape for x in outputs):
            raise ValueError(f"the result of {self.__name__} has shape {shape}, and out has {outputs[0].shape}")
        blocks = [storage.Block.of(dtype, shape, _memory_order(shape, inputs)) for dtype in dtypes]
        plan = _Plan(device, device._queue, blocks, blocks[0], several, lookups)
        if 0 in shape:
            return plan
        count = len(dtypes)
        operands = [*(outputs or [block.allocate(device) for block in blocks]), *inputs]
        ndrange, layouts = _collapse_axes(
            shape, [(x._shape, x._strides) for x in operands if isinstance(x, Array)], count
        )
        found_layouts = [layouts.pop(0) if isinstance(x, Array) else None for x in operands]
        axes = tuple(each and each[0] for each in found_layouts[count:])
        views = [
            each[1:] if each and each[1:] != (x._shape, x._strides) else None
            for x, each in zip(operands, found_layouts, strict=True)
        ]
        leaves = tuple(x._view(*view) if view else x for x, view in zip(operands, views, strict=True))
        given = leaves[:count], function, leaves[count:], axes, several
        launch, run = self._kernel._dispatcher.prepared_and_bare(*given, ndrange=ndrange)
        return plan._replace(views=views if any(views) else (), launch=launch, run=run)


_FAST_TYPES = (Array, bool, int, float, complex)

_KIND_ORDER = {"b": 0, "u": 1, "i": 2, "f": 3, "V": 3, "c": 4}
"""NumPy's "same_kind" casts never go down this order. bfloat16 is of kind V."""


def _clobbered(x: Array, output: Array) -> bool:
    """Whether writing `output` could change an element of `x` that another item has yet to read."""
    if not aliasing.overlap(x, output, exact=False):
        return False
    aligned = (x._shape, x._strides, x.itemsize) == (output._shape, output._strides, output.itemsize)
    same_start = (
        x._offset == output._offset
        if x._buffer is output._buffer
        else x.handle + x._offset == output.handle + output._offset
    )
    return not (aligned and same_start)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[..., complex | np.generic], /) -> Elementwise[Array]: ...
    @overload
    def __call__(self, function: Callable[..., tuple[Any, ...]], /) -> Elementwise[tuple[Array, ...]]: ...


@overload
def elementwise(
    function: Callable[..., complex | np.generic], /, *, math: str = ..., checked: bool = ...
) -> Elementwise[Array]: ...
@overload
def elementwise(
    function: Callable[..., tuple[Any, ...]], /, *, math: str = ..., checked: bool = ...
) -> Elementwise[tuple[Array, ...]]: ...
@overload
def elementwise(*, math: str = ..., checked: bool = ...) -> _Decorator: ...
def elementwise(function: Callable[..., Any] | None = None, /, *, math: str = "default", checked: bool = True) -> Any:
    """Make a function that returns a number, or a tuple of them, work on arrays. The options are `hal.kernel`'s."""
    return Elementwise._decorate(function, math, checked)


@elementwise
def sigmoid(x: float) -> float:
    """The logistic function, `1 / (1 + exp(-x))`. Floats keep their dtype, and integers give float64."""
    dtype = np.dtype(type(x))
    if dtype.kind in ("b", "i", "u"):
        return 1 / (1 + math.exp(-np.float64(x)))
    return type(x)(1 / (1 + math.exp(-(np.float32(x) if dtype.itemsize == 2 else x))))
