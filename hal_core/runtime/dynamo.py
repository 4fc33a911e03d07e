"""Keeps `torch.compile` out of hal-core: a call of ours breaks the graph, and then runs as it does anywhere else.

`torch.compiler.disable` does that with a wrapper, which would slow every launch and could not reach a name that was
imported earlier. We mark the functions themselves, at no cost to a call, once a program has imported Dynamo.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

_DYNAMO = "torch._dynamo"

_generated: set[weakref.ref[Callable[..., Any]]] = set()
_skip: Callable[[CodeType], None] | None = None
"""Once Dynamo is there: has it leave alone each frame of some code, and all that such a frame calls."""


def watch() -> None:
    """Mark hal-core's modules now if Dynamo has been imported, and else when it is."""
    sys.meta_path.insert(0, _Finder())
    if _DYNAMO in sys.modules:
        _start()


def exempt(function: Callable[..., Any]) -> None:
    """Mark a generated function too, which no module holds."""
    _generated.add(weakref.ref(function, _generated.discard))
    _mark(function)


def _start() -> None:
    global _skip
    with contextlib.suppress(AttributeError, KeyError):  # A PyTorch that lacks these must still be able to import.
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        assign, strategy = frames.set_code_exec_strategy, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2)
        _skip = lambda code: assign(code, strategy)  # noqa: E731
    for name, module in sys.modules.copy().items():
        if _ours(name):
            _mark_members(vars(module).values())
    for reference in _generated.copy():
        _mark(reference())


def _ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "hal_core"


def _mark_members(members: Iterable[Any]) -> None:
    """Mark the functions among `members`, and those inside their classes and descriptors."""
    pending, classes = list(members), set()
    for x in pending:
        if isinstance(x, type) and _ours(x.__module__) and x not in classes:
            classes.add(x)
            pending += vars(x).values()
        elif isinstance(x, property):
            pending += x.fget, x.fset
        elif isinstance(x, functools.cached_property):
            pending.append(x.func)
        elif isinstance(x, staticmethod | classmethod):
            pending.append(x.__func__)
        elif isinstance(x, FunctionType) and _ours(x.__module__):
            pending.append(vars(x).get("__wrapped__"))
            if _ours(x.__globals__.get("__name__")):  # The code of a wrapper from `contextlib` is everybody's.
                _mark(x)


def _mark(function: Any) -> None:
    if _skip and function:
        function._torchdynamo_disable = True  # Or Dynamo would trace it as a part of its caller.
        codes = [function.__code__]
        for code in codes:
            _skip(code)
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]


class _Finder:
    """An import hook that notices Dynamo's import, and each of ours after that. It leaves the finding to others."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == _DYNAMO:
            _start()
        elif _skip and _ours(name):
            for finder in sys.meta_path:
                if not isinstance(finder, _Finder) and (spec := finder.find_spec(name, path, target)):
                    spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs, and marks it afterwards."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _mark_members(vars(module).values())
