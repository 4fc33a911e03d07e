"""A kernel specialised on its argument types: what the front end makes and what a launcher is given."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from hal_core.compiler.ir import Block, Id, Var
from hal_core.dtypes import DType

PADDING = 1 << 17
"""No item lies further than this past the end of the range."""


@dataclass(frozen=True)
class ArrayParam:
    """An array argument. `strides` count elements; that of `unit_axis` is known to be 1.

    In a `small` array, every extent and every element's offset is below 2**30.
    """

    name: str
    dtype: DType
    pointer: Var
    shape: tuple[Var, ...]
    strides: tuple[Var, ...]
    unit_axis: int | None
    const: bool
    small: bool
    written: bool = False
    atomic: bool = False


@dataclass(frozen=True)
class ScalarParam:
    """A number argument of a Python or NumPy type. It arrives as one 8-byte word, or two if it is complex."""

    name: str
    kind: type
    parts: tuple[Var, ...]


@dataclass(frozen=True)
class Ids:
    """A work-item's ids, with one entry for each axis."""

    position: tuple[Id, ...]
    local: tuple[Id, ...]
    group: tuple[Id, ...]
    extent: tuple[Id, ...]
    valid: Id


@dataclass
class Inlined:
    """One call of one Python function as the front end typed it, for backends that run the source itself.

    A *kind* is the type of a number (`int`, `float`, `np.float32`, ...), a tuple of kinds, or None for anything else.
    Nodes that a constant condition rules out have no entry anywhere. A chain of `elif`s or of conditional expressions
    joins its paths once, at its first node. Private names in `tree` are mangled.
    """

    function: FunctionType
    tree: ast.FunctionDef | ast.Lambda
    lines: Sequence[str]
    """The text of its file, as Python loaded it."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """The parameters that the call left to their defaults, with the values that those had."""
    names: dict[str, Any] = field(default_factory=dict)
    """The globals, closure values and builtins that it read."""
    constants: dict[ast.AST, Any] = field(default_factory=dict)
    """What each attribute of a module, class or other constant was."""
    kinds: dict[ast.AST, Any] = field(default_factory=dict)
    """The kind of each expression whose value is known only at run time. That of `tree` is the kind it returns."""
    joins: dict[ast.AST, dict[str, Any]] = field(default_factory=dict)
    """The kinds that variables take after each `if` and each loop. Those that cannot be read again are left out."""
    heads: dict[ast.AST, dict[str, Any]] = field(default_factory=dict)
    """The same, at the start of each iteration of a loop."""
    calls: dict[ast.AST, Inlined] = field(default_factory=dict)
    """The Python function behind each call of one."""


@dataclass(frozen=True)
class Program:
    """`rank` is the number of axes of the range, at least 1.

    Unless `uses_group`, the kernel cannot tell how items are grouped, and `group` is only the user's wish, or None.
    Items that pad the last groups run only if `padded`. If `cooperative` and not `padded`, there are none.
    """

    name: str
    params: tuple[ArrayParam | ScalarParam, ...]
    rank: int
    group: tuple[int, ...] | None
    uses_group: bool
    cooperative: bool
    padded: bool
    math: str
    checked: bool
    ids: Ids
    arrays: dict[Var, int]
    """The shared and private arrays, and their lengths in elements."""
    body: Block
    entry: Inlined
    arguments: Callable[[Sequence[Any]], list[Any]]
    """From one value for each of `params` to one for each parameter of the Python function."""

    @property
    def fields(self) -> list[Var]:
        """The variables that a launch passes, in order: the range, then the arguments."""
        variables: list[Var] = list(self.ids.extent)
        for param in self.params:
            variables += (param.pointer, *param.shape, *param.strides) if isinstance(param, ArrayParam) else param.parts
        return variables

    def memory(self, *spaces: str) -> int:
        """The bytes of "shared" memory for each group, or of "private" memory for each item."""
        return sum(
            -(-length * var.type.element.bits // 128) * 16
            for var, length in self.arrays.items()
            if var.type.space in spaces and var.type.element
        )

    def __str__(self) -> str:
        return f"kernel {self.name}({', '.join(param.name for param in self.params)}) {self.body}"
