"""The types and the values of the IR."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Type:
    """A machine type. `kind` is "b", "i", "u" or "f" as in NumPy, or "p" for a pointer into `space`."""

    name: str
    kind: str
    bits: int
    element: Type | None = None
    space: str = ""

    @functools.cached_property
    def range(self) -> tuple[int, int]:
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    @property
    def integral(self) -> bool:
        return self.kind in "biu"

    def __repr__(self) -> str:
        return self.name


BOOL = Type("bool", "b", 32)
I8, I16, I32, I64 = (Type(f"int{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"uint{bits}", "u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type(f"float{bits}", "f", bits) for bits in (16, 32, 64))
BF16 = Type("bfloat16", "f", 16)
TYPES = {t.name: t for t in (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)}

_POINTERS = {
    (element, space): Type(f"{space} {element}*", "p", 64, element, space)
    for element in TYPES.values()
    for space in ("global", "shared", "private", "constant")
}


def pointer(element: Type, space: str) -> Type:
    return _POINTERS[element, space]


class Value:
    """`low` and `high` bound an integer everywhere. `free` holds the variables in it; `size` counts it as a tree."""

    __slots__ = ("__weakref__", "free", "high", "low", "size", "type")
    type: Type
    low: int
    high: int
    size: int
    free: frozenset[Var]


class Const(Value):
    """A number. With `value` None, it stands where no path can read it."""

    __slots__ = ("value",)

    def __init__(self, type: Type, value: Any) -> None:
        self.type, self.value, self.size, self.free = type, value, 0, frozenset()
        self.low, self.high = (int(value), int(value)) if type.integral and value is not None else type.range

    def __repr__(self) -> str:
        return "undefined" if self.value is None else repr(self.value)


class Var(Value):
    """A parameter or the result of a statement. `serial` orders variables alike in every process."""

    __slots__ = ("name", "serial")
    _serials = itertools.count()

    def __init__(self, type: Type, name: str = "", bounds: tuple[int, int] | None = None) -> None:
        self.type, self.name, self.size, self.free = type, name, 1, frozenset((self,))
        self.low, self.high = bounds or type.range
        self.serial = next(self._serials)

    def __repr__(self) -> str:
        return f"%{self.name}{self.serial}"


class IdKind(enum.Enum):
    """What an `Id` gives. A program has the first five, and lowering puts those in terms of its target's."""

    POSITION = "the item's place in the range"
    LOCAL = "the item's place in its group"
    GROUP = "the group's place"
    EXTENT = "the size of the range"
    VALID = "whether the item lies within the range"
    THREAD = "a GPU thread's place in its block"
    BLOCK = "the block's place in its grid"
    GRID_THREAD = "the thread's place in its grid"
    FIRST_GROUP = "the first group that a CPU thread runs"
    LAST_GROUP = "one past its last"
    LAUNCH_WORD = "a number that the launcher passes"


class Id(Var):
    """The operation that asks where the running code is, along one axis.

    A `shifted` place counts from the start of the range, which an earlier grid may have begun. With a `run`, each
    thread takes several items that lie that far apart, and the place is that of its first.
    """

    __slots__ = ("axis", "kind", "run", "shifted")

    def __init__(
        self, kind: IdKind, axis: int, bounds: tuple[int, int], shifted: bool = False, run: int = 0, name: str = "id"
    ) -> None:
        super().__init__(BOOL if kind is IdKind.VALID else I64, name, bounds)
        self.kind, self.axis, self.shifted, self.run = kind, axis, shifted, run


class Table(Var):
    """A pointer to constants."""

    __slots__ = ("elements",)

    def __init__(self, element: Type, elements: tuple[Value, ...]) -> None:
        super().__init__(pointer(element, "constant"), "table")
        self.elements = elements


class Op(Value):
    """A pure operation; `ops` makes them. `wraps` says that it may overflow."""

    __slots__ = ("args", "name", "wraps")

    def __init__(self, name: str, type: Type, args: tuple[Value, ...], bounds: tuple[int, int] | None) -> None:
        self.name, self.type, self.args = name, type, args
        self.size = 1 + sum(arg.size for arg in args)
        self.free = args[0].free.union(*[arg.free for arg in args[1:]])
        low, high = type.range
        self.wraps = bounds is None or bounds[0] < low or bounds[1] > high
        self.low, self.high = (low, high) if bounds is None or self.wraps else bounds

    def __repr__(self) -> str:
        return f"{self.name}{f'.{self.type}' if 'cast' in self.name else ''}({', '.join(map(repr, self.args))})"


def free_of(values: Iterable[Value]) -> frozenset[Var]:
    return frozenset().union(*[value.free for value in values])


def ordered(variables: Iterable[Var]) -> list[Var]:
    return sorted(variables, key=lambda var: var.serial)
