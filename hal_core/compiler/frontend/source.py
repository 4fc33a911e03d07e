"""Finds the syntax tree of a live Python function.

Files change under a running program, and dates and caches do not always show it, so no text is used without proof.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import io
import linecache
import threading
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from hal_core.compiler.frontend import proof
from hal_core.compiler.frontend.proof import Definition
from hal_core.errors import CompileError

_VERSIONS_KEPT = 8

_parsing = threading.RLock()
"""Python 3.11's parser keeps one depth counter for all threads, and fails if they interleave."""

_versions: dict[str, list[list[str]]] = {}
"""The lines that each file has been seen to have, the latest first. It may be edited or reloaded while we run."""

_sources: dict[int, tuple[Definition, list[str]]] = {}
"""By the `id` of each live code object, since equal ones may come from different files."""


def snapshot(function: FunctionType) -> list[str]:
    """The lines of the function's file as they are now, which are kept in case it changes."""
    return _snapshot(function.__code__.co_filename, function.__globals__)


def definition(function: FunctionType) -> tuple[Definition, list[str]]:
    """The function's tree, and the lines of its file."""
    code = function.__code__
    if id(code) not in _sources:
        with _parsing, warnings.catch_warnings(action="ignore"):  # Python gave the text's warnings on import.
            found = _search(function)
        weakref.finalize(code, _sources.pop, id(code), None)
        _sources[id(code)] = found
    return _sources[id(code)]


def _snapshot(file: str, outer: dict[str, Any]) -> list[str]:
    linecache.checkcache(file)  # For tracebacks and debuggers.
    lines, known = _read(file, outer) or _cached(file, outer), _versions.setdefault(file, [])
    if lines and lines not in known:
        known[:] = [lines, *known[: _VERSIONS_KEPT - 1]]
    return lines


def _read(file: str, outer: dict[str, Any]) -> list[str]:
    """The lines of a file on disk or in an archive, past every cache."""
    with contextlib.suppress(Exception), open(file, "rb") as stream:
        return _decoded(stream.read())
    with contextlib.suppress(Exception):  # Each loader has its own errors, as does a half-written archive.
        return _decoded(outer["__loader__"].get_data(file))
    return []


def _cached(file: str, outer: dict[str, Any]) -> list[str]:
    """The lines that `linecache` has. Notebooks and doctests keep theirs nowhere else."""
    with contextlib.suppress(Exception):  # It may ask the loader.
        return linecache.getlines(file, outer)
    return []


@functools.lru_cache(maxsize=32)
def _decoded(data: bytes) -> list[str]:
    return io.StringIO(importlib.util.decode_source(data)).readlines()


def _texts(function: FunctionType) -> Iterator[list[str]]:
    """Each text that the function may have come from, the likeliest first."""
    file, outer = function.__code__.co_filename, function.__globals__
    yield snapshot(function)
    yield from _versions[file][:]
    yield _cached(file, outer)
    if isinstance(home := outer.get("__file__"), str):  # IPython's autoreload compiles new functions as "<string>".
        yield _snapshot(home, outer)
        yield from _versions[home][:]


def _search(function: FunctionType) -> tuple[Definition, list[str]]:
    code = function.__code__
    tried: list[list[str]] = []
    for lines in _texts(function):
        if lines not in tried:
            if found := _in_place(function, lines):
                return found, lines
            tried.append(lines)
    for lines in tried:
        if found := _anywhere(function, lines):
            return found, lines
    why = (
        "its file has changed since it was imported, so reload it. If that does not help, delete the __pycache__ "
        "beside it, or turn off any import hook that rewrites it"
        if _versions[code.co_filename]
        else "define it in a file or a notebook cell that no %%magic wraps"
    )
    raise CompileError(f"cannot read the source of {function.__name__}(): {why}", code.co_filename, code.co_firstlineno)


def _in_place(function: FunctionType, lines: list[str]) -> Definition | None:
    """The function's definition, if it is on the line where the code says that it is."""
    code = function.__code__
    if code.co_name != "<lambda>" and (block := _block(code, lines)) and proof.compiles_to(function, block):
        return block
    text = "".join(lines)
    nodes = [node for node in _definitions(text).get(code.co_name, []) if _line(node) == code.co_firstlineno]
    for node in nodes:
        if proof.compiles_to(function, node):
            return node
    return nodes[0] if len(nodes) == 1 and proof.file_compiles_to(function, text) else None


def _anywhere(function: FunctionType, lines: list[str]) -> Definition | None:
    """The function's definition, if it has moved, or if IPython's autoreload compiled it from `ast.unparse`."""
    for node in _definitions("".join(lines)).get(function.__code__.co_name, []):
        if proof.compiles_to(function, node):
            return node
        with contextlib.suppress(RecursionError):
            printed: Any = ast.parse(ast.unparse(node)).body[0]  # Bytecode depends on where the lines break.
            if proof.compiles_to(function, printed.value if isinstance(node, ast.Lambda) else printed):
                return node
    return None


def _line(node: Definition) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[str, list[Definition]]:
    found: dict[str, list[Definition]] = {}
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            found.setdefault(getattr(node, "name", "<lambda>"), []).append(node)
    return found


def _parse_block(text: str, first: int) -> ast.FunctionDef | None:
    indented = text[:1].isspace()
    try:
        node = ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + text).body[0]
    except (SyntaxError, ValueError, IndexError):
        return None
    node = node.body[0] if isinstance(node, ast.If) else node
    return node if isinstance(node, ast.FunctionDef) else None


def _block(code: CodeType, lines: list[str]) -> ast.FunctionDef | None:
    """Parse a `def` alone, which is far quicker than parsing a long file."""
    first = code.co_firstlineno
    if first > len(lines):
        return None
    end = max([first, *(last for _, last, _, _ in code.co_positions() if last)])
    margin = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    while end < len(lines) and lines[end][: margin + 1].strip()[:1] in ("", "#"):
        end += 1
    node = _parse_block("".join(lines[first - 1 : end]), first)
    return node if node and node.name == code.co_name else None
