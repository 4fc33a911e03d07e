"""Drives a run-time compiler that has the usual create, compile, log, fetch and destroy functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hal_core.errors import CompileError
from hal_core.gpu.binding import Binding


class RuntimeCompiler:
    """A compiler library whose functions all start with `prefix`. `helpers` are the other files that it is made of."""

    def __init__(self, api: Binding, prefix: str, helpers: Sequence[Path]) -> None:
        self.api, self.prefix, self.files = api, prefix, (api.path, *helpers)
        describe = api.function(f"{prefix}GetErrorString")
        api.explain = lambda status: api.text(describe(status))

    @staticmethod
    def declarations(prefix: str, *outputs: str) -> str:
        """The C declarations of what `compile` calls, for a library that can give each of `outputs`."""
        getters = "".join(
            f"int {prefix}Get{name}Size(uintptr_t, size_t *); int {prefix}Get{name}(uintptr_t, char *);"
            for name in ("ProgramLog", *outputs)
        )
        return f"""
            const char *{prefix}GetErrorString(int);
            int {prefix}CreateProgram(uintptr_t *, const char *, const char *, int, const char **, const char **);
            int {prefix}CompileProgram(uintptr_t, int, const char **);
            int {prefix}DestroyProgram(uintptr_t *);
            {getters}
        """

    @property
    def identity(self) -> str:
        """The files' names, sizes and times. A version number would not do: some compilers never change theirs."""
        return "; ".join(f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in self.files)

    def compile(self, source: str, options: Sequence[str], output: str, built_in: Sequence[str] = ()) -> bytes:
        """Build `source` and fetch one of the declared outputs, or raise `CompileError` with the log.

        The compiler knows what the `built_in` headers declare, but cannot find them, so including one does nothing.
        """
        for header in built_in:
            source = re.sub(rf'(?m)^[ \t]*#[ \t]*include[ \t]*[<"]{re.escape(header)}[>"]', "", source)
        api, ffi = self.api, self.api.ffi
        program = ffi.new("uintptr_t *")
        api.call(f"{self.prefix}CreateProgram", program, source.encode(), b"kernel.cu", 0, ffi.NULL, ffi.NULL)
        try:
            flags = [ffi.new("char[]", option.encode()) for option in options]
            name = f"{self.prefix}CompileProgram"
            if status := api.function(name)(program[0], len(flags), flags):
                log = self._fetch(program[0], "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
                if not log:  # The compiler failed, not the source.
                    api.check(name, status)
                raise CompileError(f"{name} failed with {api.explain(status)}:\n{log}")
            return self._fetch(program[0], output)
        finally:
            api.call(f"{self.prefix}DestroyProgram", program)

    def _fetch(self, program: Any, output: str) -> bytes:
        ffi = self.api.ffi
        size = ffi.new("size_t *")
        self.api.call(f"{self.prefix}Get{output}Size", program, size)
        if not size[0]:
            return b""
        buffer = ffi.new("char[]", size[0] + 1)
        self.api.call(f"{self.prefix}Get{output}", program, buffer)
        return bytes(ffi.buffer(buffer, size[0]))
