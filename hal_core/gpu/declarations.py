"""C declarations as a cffi `FFI`. Parsing is slow, so the disk cache keeps cffi's parsed, out-of-line form."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

import _cffi_backend

from hal_core.compiler.cache import cached

if TYPE_CHECKING:
    from cffi import FFI


def declared(declarations: str) -> FFI:
    """An `FFI` that knows `declarations`. It takes no further `cdef`."""
    module: dict[str, Any] = {}
    exec(cached(("cffi", _cffi_backend.__version__, declarations), lambda: _module_source(declarations)), module)
    ffi: FFI = module["ffi"]
    return ffi


def _module_source(declarations: str) -> bytes:
    from cffi import FFI, recompiler

    ffi, source = FFI(), io.StringIO()
    ffi.cdef(declarations)
    recompiler.make_py_source(ffi, "declarations", source)  # `FFI.emit_python_code` is this, and a line on stdout.
    return source.getvalue().encode()
