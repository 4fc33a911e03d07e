"""The typed IR: pure values that form a graph, and statements in structured, single-assignment blocks.

Values have no position. Every operation on them is total, so a pass may evaluate one early, late or twice. Equal
operations are one object. Statements hold the effects and the control flow, which is `if` and one kind of loop;
the front end has already turned `break`, `continue` and `return` into those.

| statement  | operands                      | results   | notes                                                      |
|------------|-------------------------------|-----------|------------------------------------------------------------|
| `let`      | value                         | its copy  | pins a costly value to this place                          |
| `load`     | pointer, offset               | element   |                                                            |
| `store`    | pointer, offset, value        |           |                                                            |
| `atomic`   | pointer, offset, values       | old value | `detail` names the operation                               |
| `check`    | condition, values to report   |           | faults unless the condition holds; `detail` is a `Site`    |
| `print`    | values                        |           | `detail` is a `Site`                                       |
| `barrier`  |                               |           | `detail` is a `Site`                                       |
| `group`    | values                        | result    | a group operation; `detail` is its name and a `Site`       |
| `if`       | condition                     | merged    | two blocks, which yield the results                        |
| `loop`     | start, stop, initial values   | final     | block: (index, carried) -> (go on?, next values); step 1   |
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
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
    """A parameter, an id, or the result of a statement. `serial` orders variables alike in every process."""

    __slots__ = ("name", "serial")
    _serials = itertools.count()

    def __init__(self, type: Type, name: str = "", bounds: tuple[int, int] | None = None) -> None:
        self.type, self.name, self.size, self.free = type, name, 1, frozenset((self,))
        self.low, self.high = bounds or type.range
        self.serial = next(self._serials)

    def __repr__(self) -> str:
        return f"%{self.name}{self.serial}"


class Table(Var):
    """A pointer to constants."""

    __slots__ = ("elements",)

    def __init__(self, element: Type, elements: tuple[Value, ...]) -> None:
        super().__init__(pointer(element, "constant"), "table")
        self.elements = elements


class Op(Value):
    """A pure operation; `hal_core.compiler.ops` makes them. `wraps` says that it may overflow."""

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


class _Unlocked(functools.cached_property[frozenset[Any]]):
    """Python 3.11 has one lock for each such property, and threads would take a block's and a statement's crosswise."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else instance.__dict__.setdefault(self.attrname, self.func(instance))


@dataclass(frozen=True, eq=False)
class Block:
    body: tuple[Stmt, ...] = ()
    yields: tuple[Value, ...] = ()
    params: tuple[Var, ...] = ()

    @_Unlocked
    def free(self) -> frozenset[Var]:
        """The variables that it takes from outside."""
        needed = set(free_of(self.yields))
        for stmt in reversed(self.body):
            needed.difference_update(stmt.results)
            needed.update(stmt.free)
        return frozenset(needed.difference(self.params))

    def __str__(self) -> str:
        lines = [f"({_list(self.params)}) {{" if self.params else "{"]
        lines += [f"  {line}" for stmt in self.body for line in str(stmt).splitlines()]
        return "\n".join([*lines, *([f"  yield {_list(self.yields)}"] if self.yields else []), "}"])


@dataclass(frozen=True, eq=False)
class Stmt:
    op: str
    operands: tuple[Value, ...] = ()
    results: tuple[Var, ...] = ()
    blocks: tuple[Block, ...] = ()
    detail: Any = field(default=None)

    @_Unlocked
    def free(self) -> frozenset[Var]:
        return free_of(self.operands).union(*[block.free for block in self.blocks])

    @_Unlocked
    def contains(self) -> frozenset[str]:
        """The kinds of statement in it, its own included."""
        return frozenset({self.op}).union(*[stmt.contains for block in self.blocks for stmt in block.body])

    def __str__(self) -> str:
        head = f"{_list(self.results)} = " if self.results else ""
        detail = f"[{self.detail}]" if isinstance(self.detail, str) else ""
        return " ".join([f"{head}{self.op}{detail} {_list(self.operands)}", *map(str, self.blocks)])


def _list(values: Iterable[Value]) -> str:
    return ", ".join(map(repr, values))


def free_of(values: Iterable[Value]) -> frozenset[Var]:
    return frozenset().union(*[value.free for value in values])


def ordered(variables: Iterable[Var]) -> list[Var]:
    return sorted(variables, key=lambda var: var.serial)


def walk(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    for stmt in body:
        yield stmt
        for block in stmt.blocks:
            yield from walk(block.body)


def defined(block: Block) -> set[Var]:
    """Every variable that a block defines, at any depth."""
    variables = set(block.params)
    for stmt in walk(block.body):
        variables.update(stmt.results, *[inner.params for inner in stmt.blocks])
    return variables


def operations(block: Block) -> Iterator[Op]:
    """Each operation that a block uses, once, after its own operands."""
    seen: set[Value] = set()

    def visit(values: Iterable[Value]) -> Iterator[Op]:
        for value in values:
            if isinstance(value, Op) and value not in seen:
                seen.add(value)
                yield from visit(value.args)
                yield value

    for stmt in walk(block.body):
        yield from visit(stmt.operands)
        for inner in stmt.blocks:
            yield from visit(inner.yields)
    yield from visit(block.yields)
