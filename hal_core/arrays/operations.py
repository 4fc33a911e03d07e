"""The one table through which an array reaches the operations that higher layers implement.

An operator such as `==` needs kernels, and kernels need arrays. So arrays look the operator up here by name, and
`hal_core/__init__.py` says which module has it. That module is imported at first use, since most need the compiler.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from hal_core.system.forking import unforked


class _Table(dict[str, Callable[..., Any]]):
    def __init__(self) -> None:
        self._modules: dict[str, str] = {}

    def provide(self, module: str, *names: str) -> None:
        """Each of these operations is the function of that name in `module`."""
        self._modules.update(dict.fromkeys(names, module))

    def __missing__(self, name: str) -> Callable[..., Any]:
        with unforked():
            self[name] = getattr(importlib.import_module(self._modules[name]), name)
        return self[name]


OPERATIONS = _Table()
