"""Binds the arguments of an inlined call to its function's parameters, and notes what the trace depends on."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from hal_core.compiler.frontend.builder import Builder
from hal_core.compiler.frontend.values import Keywords, Number, Refusal, View
from hal_core.compiler.ir import ops

Env = dict[str, Any]
"""Symbolic values by the names of their variables."""


def bind(builder: Builder, function: FunctionType, arguments: Sequence[Any], keywords: Env) -> tuple[Env, Env]:
    """The value of each parameter, and of those among them that took their defaults."""
    # A bare copy has no `__signature__` or `__wrapped__` to pass itself off with.
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    try:
        bound = inspect.signature(bare).bind(*arguments, **keywords)
    except TypeError as error:
        raise Refusal(f"{function.__name__}(): {error}") from None
    parameters = bound.signature.parameters
    defaults = {n: p.default for n, p in parameters.items() if n not in bound.arguments and p.default is not p.empty}
    bound.apply_defaults()
    given = {
        name: Keywords(x) if parameters[name].kind is inspect.Parameter.VAR_KEYWORD else builder.pin(x, name)
        for name, x in bound.arguments.items()
    }
    return given, defaults


def watch(builder: Builder, function: FunctionType, defaults: Env) -> None:
    """Have each launch look again at the function's code and defaults. Gaining some changes no call that worked."""
    for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
        if value := getattr(function, attribute):
            builder.lookups[id(function), "attribute", attribute] = (function, value)
    by_keyword = function.__kwdefaults__ or {}
    for name in by_keyword.keys() & defaults.keys():
        builder.lookups[id(by_keyword), "item", name] = (by_keyword, by_keyword[name])


def signature(x: Any) -> Any:
    """A hashable summary of an argument, with all that the types in a function can depend on."""
    if isinstance(x, tuple | Keywords):
        return type(x), *map(signature, x if isinstance(x, tuple) else x.items.items())
    if isinstance(x, View):
        return x.dtype, x.pointer.type, x.const, x.name, *map(ops.known, x.shape)
    if isinstance(x, Number):
        return x.kind
    return (type(x), x) if isinstance(x, int | float | complex | str | np.generic) else id(x)
