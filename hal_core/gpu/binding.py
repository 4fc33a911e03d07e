"""Calls into a native library whose functions return a status, with every status checked."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import _cffi_backend

from hal_core.errors import BackendError, DeviceUnavailableError
from hal_core.system.libraries import open_library


def install_folders(
    variables: Sequence[str], wheels: Sequence[str], default: str, *, common: Sequence[str] = ()
) -> list[Path | None]:
    """Where to look for a toolkit: the roots that `variables` name, pip's `wheels`, the loader's path, `default`.

    The `common` variables, which are set for every program's sake, come after the wheels. A package that is imported
    later loads its wheel's copy whatever they say, and a process can have only one.
    """

    def below(root: str) -> list[Path]:
        root = os.path.abspath(root)
        return [*(path for name in ("lib", "lib64") if (path := Path(root, name)).is_dir()), Path(root)]

    def named(variables: Sequence[str]) -> list[Path]:
        return [path for variable in variables if (root := os.environ.get(variable)) for path in below(root)]

    installed = [path for site in sys.path for wheel in wheels if (path := Path(site, wheel).absolute()).is_dir()]
    return [*named(variables), *installed, *named(common), None, *below(default)]


class _Symbols:
    """A library's declared functions as attributes. One that it lacks is an `AttributeError`, not cffi's own error."""

    def __init__(self, ffi: Any, name: str) -> None:
        # The library is never unloaded, because its functions and its threads may outlive this object.
        self._library, self._absent = ffi.dlopen(name, os.RTLD_NOW | os.RTLD_NODELETE), ffi.error

    def __dir__(self) -> list[str]:
        return dir(self._library)

    def __getattr__(self, name: str) -> Any:
        try:
            symbol = vars(self)[name] = getattr(self._library, name)
        except self._absent as error:
            raise AttributeError(str(error)) from None
        return symbol


class Binding:
    """The first of `sonames` in `folders`, with its C `declarations`. `advice` says what to do if there is none."""

    def __init__(
        self,
        declarations: str,
        sonames: Sequence[str],
        folders: Iterable[Path | None],
        advice: str,
        *,
        reuse: bool = True,
    ) -> None:
        searcher: Any = _cffi_backend.FFI()
        library = open_library(searcher, sonames, folders, reuse=reuse, advice=advice)
        from hal_core.gpu.declarations import declared  # After the search: most machines lack most libraries.

        self.ffi = declared(declarations)
        self.symbols: Any = _Symbols(self.ffi, library.opened_as)
        self.path, self.advice = library.path, advice
        self.explain: Callable[[int], str] = lambda status: "no description"
        """Gives the library's own words for a failed status."""

    def function(self, name: str) -> Callable[..., Any]:
        """A declared function, to be called unchecked."""
        try:
            function: Callable[..., Any] = getattr(self.symbols, name)
        except AttributeError:
            raise DeviceUnavailableError(f"{self.path} has no {name}: {self.advice}") from None
        return function

    def check(self, name: str, status: int) -> None:
        """Raise `BackendError` unless the status is 0."""
        if status:
            raise BackendError(name, status, self.explain(status))

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function and check its status."""
        self.check(name, self.function(name)(*arguments))

    def get(self, name: str, ctype: str, *arguments: Any) -> Any:
        """Call a function that writes its result, a `ctype`, through its first parameter."""
        result = self.ffi.new(f"{ctype} *")
        self.call(name, result, *arguments)
        return result[0]

    def pair(self, name: str, *arguments: Any) -> tuple[int, int]:
        """Call a function that writes two ints through its first two parameters."""
        results = self.ffi.new("int[2]")
        self.call(name, results, results + 1, *arguments)
        return results[0], results[1]

    def get_text(self, name: str, *arguments: Any) -> str:
        """Call a function that writes text into a buffer, given first with its size."""
        buffer = self.ffi.new("char[256]")
        self.call(name, buffer, len(buffer) - 1, *arguments)
        return self.text(buffer)

    def text(self, pointer: Any) -> str:
        """A C string, which may be null."""
        raw = self.ffi.string(pointer) if pointer else b""
        return raw.decode(errors="replace") if isinstance(raw, bytes) else raw
