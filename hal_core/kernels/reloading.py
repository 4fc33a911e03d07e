"""Lets IPython's `%autoreload` update a kernel or an elementwise function in place, as it does a plain function."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

from hal_core.compiler.frontend import source


class Decorated:
    """What a decorator makes of a function and its options. A subclass's constructor takes the same arguments."""

    __name__: str
    __qualname__: str

    def __init__(self, function: FunctionType, *options: Any) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        source.snapshot(function)
        self._definition = function, options
        # A reload makes the new object before it updates the old one, so this is early enough in any order of imports.
        rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
        if rules is not None and _RULE not in rules:
            rules.append(_RULE)


def _same_kind(old: object, new: object) -> bool:
    return isinstance(old, Decorated) and type(old).__bases__ == type(new).__bases__


def _redefine(old: Decorated, new: Decorated) -> None:
    (replaced, _), (function, options) = old._definition, new._definition
    if "__call__" in vars(type(old)):  # A fast path.
        delattr(type(old), "__call__")
    vars(old).clear()
    type(old).__init__(old, function, *options)
    replaced.__code__ = replaced.__code__.replace()  # Kernels that inlined it watch its code, and will compile again.


_RULE = _same_kind, _redefine
