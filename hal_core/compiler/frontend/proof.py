"""Checks that a piece of source is that of a live function, by compiling it and comparing the code."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_GUESSES = 64


def compiles_to(function: FunctionType, node: Definition) -> bool:
    """Whether `node` compiles to the function's code. This is far quicker than compiling its file."""
    code = function.__code__
    wanted, future = _fingerprint(code), code.co_flags & __future__.annotations.compiler_flag
    try:
        for imported in itertools.islice(_imports(function, node), _GUESSES):
            scope = compile(_surrounded(code, node, imported), "", "exec", future, dont_inherit=True)
            for _ in ("class", "enclosing function", "function"):
                scope = _inner(scope)[-1]
            if _fingerprint(scope) == wanted:
                return True
    except (SyntaxError, RecursionError):  # Python compiles deeper expressions from text than from a tree.
        pass
    return False


def file_compiles_to(function: FunctionType, text: str) -> bool:
    """Whether the whole text compiles to the function's code, and to nothing else of that name on that line."""
    code, outer = function.__code__, function.__globals__
    pytest = outer.get("@pytest_ar")  # Its assertion rewriter, which it imports into each module that it rewrites.
    codes = _compiled(text, pytest, pytest and getattr(outer.get("__loader__"), "config", None))
    found = [each for each in codes if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno)]
    return len(found) == 1 and _fingerprint(found[0]) == _fingerprint(code)


@functools.lru_cache(maxsize=32)
def _compiled(text: str, pytest: Any, config: Any) -> list[CodeType]:
    """The code of all that a file defines, with its asserts rewritten if pytest did so on import."""
    try:
        module: Any = text
        if pytest:
            pytest.rewrite_asserts(module := ast.parse(text), text.encode(), "", config)
        return _nested(compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))
    except (SyntaxError, ValueError):
        return []


def _inner(code: CodeType) -> list[CodeType]:
    return [x for x in code.co_consts if isinstance(x, CodeType)]


def _nested(code: CodeType) -> list[CodeType]:
    """The code, and then all that is defined inside it."""
    codes = [code]
    for each in codes:
        codes += _inner(each)
    return codes


def _fingerprint(x: Any) -> Any:
    """What code or a constant does, without where it was written. Unlike `==`, it finds a NaN equal to itself."""
    if isinstance(x, frozenset):
        return sorted(map(repr, x))
    if not isinstance(x, CodeType):
        return repr(x)
    constants = list(x.co_consts)
    if constants and isinstance(constants[0], str):
        constants[0] = constants[0].split()  # A docstring, which IPython indents anew when it reloads.
    parameters = x.co_argcount, x.co_posonlyargcount, x.co_kwonlyargcount, x.co_flags & _KIND
    names = x.co_names, x.co_varnames, x.co_freevars, x.co_cellvars
    return x.co_code, x.co_exceptiontable, parameters, names, list(map(_fingerprint, constants))


def _imports(function: FunctionType, node: Definition) -> Iterator[Iterable[str]]:
    """Guesses at the names that were imported in the text that the function was compiled with, the likeliest first.

    CPython compiles `np.f()` differently if `np` is one of them. The meaning is the same, so any guess is safe.
    """
    outer = function.__globals__
    names = {name for code in _nested(function.__code__) for name in (*code.co_names, *code.co_varnames)}
    yield [name for name in names if name.isidentifier() and isinstance(outer.get(name), ModuleType)]
    called = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    owners = {f.value.id for f in called if isinstance(f, ast.Attribute) and isinstance(f.value, ast.Name)}
    for count in range(len(owners) + 1):
        yield from itertools.combinations(sorted(owners), count)


def enclosing_class(qualname: str) -> str:
    """The name of the innermost class in a function's qualified name, or "" if there is none."""
    scopes = itertools.pairwise(qualname.split("."))
    classes = [name for name, following in scopes if name.isidentifier() and following != "<locals>"]
    return classes[-1] if classes else ""


def _surrounded(code: CodeType, node: Definition, imported: Iterable[str]) -> ast.Module:
    """A module with `node` inside a function that has its closure's names, inside a class that mangles as its own."""
    binding = "pass" if code.co_name in ("<lambda>", *code.co_freevars) else f"global {code.co_name}"
    text = f"class {enclosing_class(code.co_qualname) or '_'}:\n def _({', '.join(code.co_freevars)}): {binding}"
    module = ast.parse("".join(f"import {name}\n" for name in imported) + text)
    owner: Any = module.body[-1]
    bare = copy.copy(node)
    vars(bare).update(decorator_list=[], type_params=[])
    owner.body[0].body.append(ast.copy_location(ast.Expr(bare), bare) if isinstance(bare, ast.Lambda) else bare)
    return module
