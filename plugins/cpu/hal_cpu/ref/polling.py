"""Finds the loops in which an item could wait for another, and what decides when each of them ends."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from hal_core.plugin.codegen import Inlined, Site

Line: TypeAlias = tuple[str, int]

_Guarded: TypeAlias = tuple[ast.AST, tuple[ast.AST, ...]]
"""A simple statement or the head of a compound one, and the heads that decide whether it runs."""


@dataclass(frozen=True, eq=False)
class PollingLoop:
    """A `while` loop with an atomic and no barrier. Its end depends only on `names`, and on what `lines` read.

    A count of its iterations is left out, unless that can end the loop or is written to memory.
    """

    site: Site
    names: tuple[str, ...]
    lines: frozenset[Line]

    @staticmethod
    def of(record: Inlined, loop: ast.While, site: Site) -> PollingLoop:
        parts = list(_parts(loop, ()))
        deciding: set[ast.AST] = set()
        names: set[str] = set()
        more: set[ast.AST] = {loop.test}
        while more:
            deciding |= more
            names.update(name for part in more for name in _names(record, part))
            more = {x for part, guards in parts if _decides(record, part, names) for x in (part, *guards)} - deciding
        return PollingLoop(site, tuple(names), frozenset(line for part in deciding for line in _reads(record, part)))


def polls(record: Inlined, node: ast.AST) -> bool:
    """Whether this is a `while` loop that may hold an atomic."""
    return isinstance(node, ast.While) and any(_may_be_atomic(*each) for each in _walk(record, node))


def distances(entry: Inlined) -> dict[Line, int]:
    """For each atomic that comes before such a loop in the source, how many atomics lie from it to the loop."""
    found: dict[Line, int] = {}
    passed: list[Line] = []
    for owner, node in _walk(entry, entry.tree):
        if polls(owner, node):
            found |= {line: len(passed) - k for k, line in enumerate(passed)}
            passed.clear()
        elif _may_be_atomic(owner, node):
            passed.append(_line(owner, node))
    return found


def _walk(record: Inlined, tree: ast.AST) -> Iterator[tuple[Inlined, ast.AST]]:
    """Every node of `tree` and of the helpers that it calls, in the order of the source, each with its function."""
    pending = [(record, tree)]
    while pending:
        yield (found := pending.pop())
        owner, node = found
        if helper := owner.calls.get(node):
            pending.append((helper, helper.tree))
        pending += reversed([(owner, child) for child in ast.iter_child_nodes(node)])


def _may_be_atomic(record: Inlined, node: ast.AST) -> bool:
    """Whether it hands an array to a built-in function. Which function may be known only when it runs."""
    if not isinstance(node, ast.Call) or node in record.calls or getattr(node.func, "id", "") == "len":
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    return any(record.kinds.get(x, int) is None or isinstance(x, ast.Starred) for x in arguments)


def _line(record: Inlined, node: Any) -> Line:
    return record.function.__code__.co_filename, node.lineno


def _parts(node: ast.stmt, guards: tuple[ast.AST, ...]) -> Iterator[_Guarded]:
    if not isinstance(node, ast.If | ast.While | ast.For):
        yield node, guards
        return
    head: ast.AST = ast.Assign([node.target], node.iter) if isinstance(node, ast.For) else node.test
    yield head, guards
    for inner in (*node.body, *node.orelse):
        yield from _parts(inner, (*guards, head))


def _decides(record: Inlined, part: ast.AST, names: set[str]) -> bool:
    """Whether it jumps, may write memory, or assigns one of `names`."""
    return isinstance(part, ast.Break | ast.Continue | ast.Return) or any(
        _may_be_atomic(owner, node)
        or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and owner is record and node.id in names)
        for owner, node in _walk(record, part)
    )


def _names(record: Inlined, part: ast.AST) -> Iterator[str]:
    """The variables that it reads."""
    for node in ast.walk(part):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif helper := record.calls.get(node):
            yield from helper.function.__code__.co_freevars


def _reads(record: Inlined, part: ast.AST) -> Iterator[Line]:
    """Where it reads memory. A value that is only written back counts where it is read from there."""
    unused = {node.value for _, node in _walk(record, part) if isinstance(node, ast.Expr)}
    for owner, node in _walk(record, part):
        loads = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
        if loads or (_may_be_atomic(owner, node) and node not in unused):
            yield _line(owner, node)
