"""Renames the private names of a function that is defined in a class, as Python's compiler does."""

from __future__ import annotations

import ast
import copy
import functools

from hal_core.compiler.frontend.proof import Definition, enclosing_class

_NAME_FIELDS: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}


@functools.lru_cache(maxsize=1024)
def mangled(tree: Definition, qualname: str) -> Definition:
    """The tree with `__name` as `_Class__name`, for the innermost class in the function's qualified name."""
    if not (prefix := enclosing_class(qualname).lstrip("_")):
        return tree
    root = copy.copy(tree)
    pending: list[ast.AST] = [root]
    while pending:  # Trees are shared, and may be too deep for `copy.deepcopy`.
        node = pending.pop()
        for field, value in ast.iter_fields(node):
            if field == _NAME_FIELDS.get(type(node)) and value.startswith("__") and not value.endswith("__"):
                setattr(node, field, f"_{prefix}{value}")
            elif isinstance(value, ast.AST | list):
                setattr(node, field, list(map(copy.copy, value)) if isinstance(value, list) else copy.copy(value))
        pending += ast.iter_child_nodes(node)
    return root
