"""Cuts a generated module down while a judge's verdict on it stays the same."""

import ast
import copy
import warnings


def _is_gated(kernel):
    """Whether a kernel is one of `integer_kernels`. Its judge relies on the gate, and on each item's own column."""
    return kernel.args.args[0].arg == "on"


def _places(tree):
    """Each holder of a statement or expression in a function, outer ones first: (node, field, index or None)."""
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    nodes = [node for function in functions for node in [function, *(n for s in function.body for n in ast.walk(s))]]
    bodies = [(node, name) for node in nodes for name in ("body", "orelse") if type(getattr(node, name, 0)) is list]
    places = [(node, name, k) for node, name in bodies for k in reversed(range(len(getattr(node, name))))]
    for node in nodes:
        for name, value in ast.iter_fields(node):
            if name in ("value", "test", "left", "right", "operand", "slice") and isinstance(value, ast.expr):
                places.append((node, name, None))
    if not _is_gated(kernel := functions[-1]):
        return places
    kept = [*kernel.body[:2], *(node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))]
    kept = {node for each in kept for node in ast.walk(each)}
    return [(node, name, k) for node, name, k in places if (node if k is None else getattr(node, name)[k]) not in kept]


def _simpler(node, filler):
    """What might stand in a node's place: lists for a statement."""
    if isinstance(node, ast.stmt):
        return [[], *filter(None, (getattr(node, "body", None), getattr(node, "orelse", None)))]
    if isinstance(node, ast.Name | ast.Constant | ast.Attribute):
        return []
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [ast.parse(filler, mode="eval").body, *(part for part in parts if isinstance(part, ast.expr))]


def _compiles(text):
    try:
        with warnings.catch_warnings(action="error"):
            compile(text, "generated", "exec")
    except SyntaxError:
        return False
    return True


def _without_unused_arrays(tree):
    *_, kernel, arrays, _ = tree.body
    unused = {key.value for key in arrays.value.keys} - {getattr(node, "id", None) for node in ast.walk(kernel)}
    kernel.args.args = [each for each in kernel.args.args if each.arg not in unused]
    kept = [k for k, key in enumerate(arrays.value.keys) if key.value not in unused]
    arrays.value = ast.Dict([arrays.value.keys[k] for k in kept], [arrays.value.values[k] for k in kept])
    return tree


def shrink(text, still_fails):
    """A smaller module of which `still_fails` is true."""
    tree, k, progress = ast.parse(text), 0, False
    filler = "i" if _is_gated(tree.body[-3]) else "1"  # CPython's judge cannot tell which constants a compiler folds.
    while k < len(places := _places(tree)) or progress:
        if k >= len(places):
            k, progress = 0, False
        node, name, index = places[k]
        before = copy.copy(getattr(node, name)) if index is not None else getattr(node, name)
        for new in _simpler(before if index is None else before[index], filler):
            setattr(node, name, new if index is None else [*before[:index], *new, *before[index + 1 :]])
            if (getattr(node, name) or name == "orelse") and _compiles(cut := ast.unparse(tree)) and still_fails(cut):
                progress = True
                break
            setattr(node, name, before)
        else:
            k += 1
    return ast.unparse(_without_unused_arrays(tree))
