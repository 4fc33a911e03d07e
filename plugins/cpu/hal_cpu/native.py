"""Runs a user's own C kernel: a function of a range of items, which each thread calls with its share."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.plugin import Executable, NativeCode
from hal_cpu import toolchain

_ITEMS_A_THREAD = 1024

# The team always has all the threads, though only `threads` get work: GNU OpenMP ends those that a team leaves out.
_CALLER = """
void hal_run(void (*kernel)(long long, long long{types}), long long items, long long threads,
             long long team{parameters}) {{
  const long long each = items / threads, extra = items % threads;
#pragma omp parallel for num_threads(team) schedule(static) if (threads > 1)
  for (long long turn = 0; turn < threads; ++turn) {{
    const long long first = turn * each + (turn < extra ? turn : extra);
    kernel(first, first + each + (turn < extra){arguments});
  }}
}}
"""
_C_TYPES = {"b1": "_Bool", "f4": "float", "f8": "double"} | {
    f"{kind}{size}": f"{sign} {name}"
    for kind, sign in (("i", "signed"), ("u", "unsigned"))
    for size, name in ((1, "char"), (2, "short"), (4, "int"), (8, "long long"))
}


class NativeExecutable(Executable):
    def __init__(self, code: NativeCode, threads: int) -> None:
        compiler = toolchain.find()
        library = toolchain.load(code.code if isinstance(code.code, bytes) else compiler.build(code.code, "default"))
        if not hasattr(library, code.name):
            raise hal.CompileError(f"the native code defines no function {code.name}, or defines it static")
        types = ["void *" if dtype is None else _C_TYPES[dtype.str[1:]] for dtype in code.parameters]
        caller = _CALLER.format(
            types="".join(f", {name}" for name in types),
            parameters="".join(f", {name} a{k}" for k, name in enumerate(types)),
            arguments="".join(f", a{k}" for k in range(len(types))),
        )
        self.kernel, self.threads = library[code.name], threads
        self.run = toolchain.load(compiler.build(caller, "default"))["hal_run"]
        own = [ctypes.c_void_p if dtype is None else np.ctypeslib.as_ctypes_type(dtype) for dtype in code.parameters]
        self.run.argtypes, self.run.restype = [ctypes.c_void_p, *[ctypes.c_int64] * 3, *own], None
        self.share = math.prod(code.group) if code.group else _ITEMS_A_THREAD

    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        items = math.prod(ndrange)
        threads = max(1, min(self.threads, items // self.share))

        def launch(stream: int, *arguments: Any) -> None:
            self.run(
                self.kernel,
                items,
                threads,
                self.threads,
                *[x.handle + x.offset if isinstance(x, hal.Array) else x for x in arguments],
            )

        return launch
