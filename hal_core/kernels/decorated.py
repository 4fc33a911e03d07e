"""The base of kernels and elementwise functions: how they are made, pickled, and updated by IPython's `%autoreload`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from hal_core.compiler.frontend import source


class Decorated:
    """A decorated function and its options. A subclass's constructor takes the same arguments.

    Each object has a subclass of its own, whose `__call__` is the fast path for its latest signature.
    """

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

    @classmethod
    def _decorate(cls, function: Callable[..., Any] | None, *options: Any) -> Any:
        """The object for `function`, or for None the decorator that makes one."""

        def decorate(function: Callable[..., Any]) -> Any:
            if not isinstance(function, FunctionType):
                raise TypeError(f"@hal.{cls.__name__.lower()} goes on a plain Python function, not on {function!r}")
            return type(cls.__name__, (cls,), {})(function, *options)

        return decorate if function is None else decorate(function)

    def _install(self, fast_path: Callable[..., Any]) -> None:
        if type(self).__call__ is not fast_path:
            type(self).__call__ = staticmethod(fast_path)  # type: ignore[method-assign]

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<hal.{type(self).__name__.lower()} {self.__name__}>"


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
