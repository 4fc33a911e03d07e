"""What a Python variable holds while a kernel is traced, and how two paths' values become one.

Constants and tuples stay the Python objects that they are. Run-time numbers and arrays are the classes here.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.compiler import ir
from hal_core.compiler.ir import Value, ops
from hal_core.dtypes import DType

WEAK: dict[type, str] = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
"""Python's own numbers, which adapt to the NumPy types that they meet, and how each is held."""


class Refusal(Exception):
    """An error in the user's kernel. The tracer makes it a `CompileError`, with the file and line."""


@dataclass(frozen=True, eq=False)
class Number:
    """`kind` is a Python or NumPy scalar type. A complex number has two parts, and any other one."""

    kind: type
    parts: tuple[Value, ...]

    @property
    def value(self) -> Value:
        return self.parts[0]


@dataclass(frozen=True, eq=False)
class View:
    """An array. `offset` and `strides` count elements of `dtype`."""

    name: str
    dtype: DType
    const: bool
    pointer: Value
    offset: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Keywords:
    """The `**kwargs` of a function, which can only be passed on."""

    items: dict[str, Any]

    def __bool__(self) -> bool:
        return bool(self.items)


@dataclass(frozen=True, eq=False)
class Maybe:
    """A variable that is assigned only where `bound` holds."""

    value: Any
    bound: Value


@dataclass(frozen=True)
class Unusable:
    """A variable that paths disagree on. Reading it is an error; with no `reason`, it is only perhaps unassigned."""

    reason: str = ""


def dtype_of(kind: type) -> DType:
    return dtypes.resolve(WEAK.get(kind, kind))


_machine_types: dict[type, ir.Type] = {}


def machine_type(kind: type) -> ir.Type:
    """The IR type of a number, or of each part of a complex one."""
    if kind not in _machine_types:
        name = dtype_of(kind).name
        _machine_types[kind] = ir.TYPES[{"complex64": "float32", "complex128": "float64"}.get(name, name)]
    return _machine_types[kind]


def category(kind: type) -> str:
    """NumPy's letter for a kind: "b", "i", "u", "f" or "c". That of bfloat16 is "f"."""
    return "c" if dtype_of(kind).kind == "c" else machine_type(kind).kind


def kind_of(x: Any) -> type | None:
    """The kind of a number, constant or not, and None for anything else."""
    if isinstance(x, Number):
        return x.kind
    if isinstance(x, np.generic):
        return dtypes.resolve(x.dtype).type if x.dtype.name in dtypes.NAMES else None
    return next((kind for kind in WEAK if isinstance(x, kind)), None)


def scalar_kind(dtype: Any) -> type:
    """The kind that a dtype names."""
    try:
        kind: type = dtypes.resolve(dtype).type
    except TypeError as error:
        raise Refusal(str(error)) from None
    return kind


def kinds_of(x: Any) -> Any:
    if isinstance(x, Maybe):
        return kinds_of(x.value)
    return tuple(map(kinds_of, x)) if isinstance(x, tuple) else kind_of(x)


def is_constant(x: Any) -> bool:
    return all(map(is_constant, x)) if isinstance(x, tuple) else not isinstance(x, Number | View | Keywords)


def describe(x: Any) -> str:
    if isinstance(x, View):
        return f"a {len(x.shape)}-d {x.pointer.type.space} {x.dtype} array"
    if kind := kind_of(x):
        return f"a Python {kind.__name__}" if kind in WEAK else f"a number of type {dtype_of(kind)}"
    if isinstance(x, tuple):
        return f"a tuple of {len(x)}"
    if isinstance(x, Keywords):
        return "a function's **keywords"
    return "None" if x is None else f"a {type(x).__name__}"


def need_kind(x: Any) -> type:
    kind = kind_of(x)
    if kind is None:
        hint = ": index it down to one element" if isinstance(x, View | tuple) else ""
        raise Refusal(f"a number is needed here, not {describe(x)}{hint}")
    return kind


def weak_int(value: Value) -> Any:
    """An int64 value as a Python int, constant if it can be."""
    return Number(int, (value,)) if ops.known(value) is None else ops.known(value)


def retuple(like: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of `items`, named if `like` is."""
    return tuple.__new__(type(like), items) if hasattr(like, "_fields") else tuple(items)


def convert(x: Any, kind: type, wrap: bool = False) -> Number:
    """A number as another kind, as NumPy casts it. Unless `wrap`, a Python constant must fit, as in NumPy."""
    source, type = need_kind(x), machine_type(kind)
    if isinstance(x, Number):
        parts = (_as_double(x.value),) if source is int and type is ir.F32 else x.parts
    elif source is int:
        low, high = (-(1 << 63), (1 << 64) - 1) if kind is int else type.range
        if type.kind in "iu" and not wrap and not low <= x <= high:
            raise Refusal(f"the Python integer {x} is out of bounds for {dtype_of(kind)}: cast the other value first")
        if abs(x) >> 1023:
            raise Refusal("this Python integer is too large for any dtype")
        parts = (ops.const(type, x),)
    else:
        numbers = (x.real, x.imag) if category(source) == "c" else (x,)
        parts = tuple(ops.const(machine_type(source), number) for number in numbers)
    if category(kind) == "b" and len(parts) == 2:
        return Number(kind, (ops.make("or", *[ops.cast(part, ir.BOOL) for part in parts]),))
    cast = tuple(ops.cast(part, type) for part in parts)
    return Number(kind, (*cast, ops.const(type, 0))[:2] if category(kind) == "c" else cast[:1])


def _as_double(whole: Value) -> Value:
    """An int64 that gives the same float32 as the nearest double does, since NumPy takes a Python int through one.

    It is rounded to even in integers, which a device without float64 can do too.
    """
    if max(-whole.low, whole.high) < (1 << 53) + (1 << 29):  # The least tie of two float32 that has inexact neighbours.
        return whole
    bits = ops.cast(ops.make("bitcast", ops.cast(whole, ir.F32), to=ir.U32), ir.I64)
    exponent = ops.make("and", ops.make("shr", bits, ops.integer(23)), ops.integer(0xFF))
    dropped = ops.sub(exponent, ops.integer(127 + 52))
    half = ops.make("shl", ops.ONE, ops.sub(dropped, ops.ONE))
    odd = ops.make("and", ops.make("shr", whole, dropped), ops.ONE)
    capped = ops.make("min", whole, ops.integer((1 << 63) - (1 << 12)))  # So that the sum does not wrap.
    kept = ops.make("shr", ops.add(capped, ops.add(ops.sub(half, ops.ONE), odd)), dropped)
    return ops.select(ops.fits_double(whole), whole, ops.make("shl", kept, dropped))


def quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*arguments)


@functools.cache
def result_kind(function: Callable[..., Any], *kinds: type) -> type:
    """The kind of `function`'s result. NumPy itself is asked, on sample numbers."""
    try:
        with warnings.catch_warnings(action="ignore"):
            kind = kind_of(quietly(function, *[kind(1) for kind in kinds]))
    except TypeError:
        kind = None
    if kind is None:
        names = " and ".join(kind.__name__ for kind in kinds)
        raise Refusal(f"{function.__name__.strip('_')} is not defined for {names}")
    return kind


def promote(a: type, b: type) -> type:
    """The common kind of two numbers."""
    if a is b:
        return a
    if a in WEAK and b in WEAK:
        return max(a, b, key=list(WEAK).index)
    for weak, strong in ((a, b), (b, a)):
        if weak in (bool, int, float) and category(strong) == "f":
            return strong
    return result_kind(np.add, a, b)


def common_kinds(*kinds: Any) -> Any:
    """The kind, or the tuple of them, that holds each of several results of `kinds_of`. None where there is none."""
    if all(isinstance(each, tuple) and len(each) == len(kinds[0]) for each in kinds):
        return tuple(common_kinds(*column) for column in zip(*kinds, strict=True))
    return functools.reduce(promote, kinds) if all(isinstance(each, type) for each in kinds) else None


def same_constant(a: Any, b: Any) -> bool:
    """Whether two constants are interchangeable: unlike with `==`, 1 is not 1.0 and 0.0 is not -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, float | complex | np.generic):
        return repr(a) == repr(b)
    return isinstance(a, int | str | range | np.dtype) and bool(a == b)


def unify(a: Any, b: Any, merge: Callable[[Value, Value], Value]) -> Any:
    """One value for two paths. `merge` makes each run-time leaf, in a fixed order, from the two paths' leaves.

    A run-time Python int wraps here, so one that can be read afterwards goes through `Builder.fit` first.
    """
    if isinstance(a, Unusable) or isinstance(b, Unusable):
        raise Refusal((a if isinstance(a, Unusable) else b).reason)
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        a, b = (x if isinstance(x, Maybe) else Maybe(x, ops.TRUE) for x in (a, b))
        return Maybe(unify(a.value, b.value, merge), merge(a.bound, b.bound))
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return retuple(a if type(a) is type(b) else (), [unify(x, y, merge) for x, y in zip(a, b, strict=True)])
    if not isinstance(a, Number | View) and same_constant(a, b):
        return a
    if (first := kind_of(a)) and (second := kind_of(b)):
        kind = promote(first, second)
        return Number(kind, tuple(map(merge, convert(a, kind).parts, convert(b, kind).parts)))
    if isinstance(a, View) and isinstance(b, View) and describe(a) == describe(b):
        return replace(
            a,
            name=a.name if a.name == b.name else min(a.name, b.name),
            const=a.const or b.const,
            pointer=merge(a.pointer, b.pointer),
            offset=merge(a.offset, b.offset),
            shape=tuple(map(merge, a.shape, b.shape)),
            strides=tuple(map(merge, a.strides, b.strides)),
        )
    if describe(a) == describe(b):
        raise Refusal(f"is {describe(a)} that differs between paths, and so must be chosen by a constant condition")
    raise Refusal(f"is {describe(a)} on one path and {describe(b)} on another")


def map_leaves(x: Any, function: Callable[[Value], Value]) -> Any:
    """`x` with each run-time leaf replaced."""
    return x if isinstance(x, Unusable) else unify(x, x, lambda leaf, _: function(leaf))


def leaves(x: Any) -> list[Value]:
    found: list[Value] = []

    def note(leaf: Value) -> Value:
        found.append(leaf)
        return leaf

    map_leaves(x, note)
    return found


def absent(like: Any) -> Any:
    """A stand-in for `like` on a path that never reads it."""
    return map_leaves(like, lambda leaf: ops.undefined(leaf.type))


def at_run_time(x: Any) -> Any:
    """`x` with its constant numbers turned into run-time ones."""
    if isinstance(x, Maybe):
        return Maybe(at_run_time(x.value), x.bound)
    if isinstance(x, tuple):
        return retuple(x, map(at_run_time, x))
    kind = kind_of(x)
    return convert(x, kind) if kind else x
