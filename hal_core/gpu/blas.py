"""BLAS through a vendor's library, with one handle for each thread and stream."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hal_core.errors import BackendError, OutOfMemoryError
from hal_core.gpu.blas_table import BlasLibrary
from hal_core.gpu.graphs import no_other_capture
from hal_core.gpu.providers import Context
from hal_core.plugin.providers import Blas, BlasCall, ColumnMajor, Replaceable
from hal_core.system.interrupts import uninterrupted

_INT_MAX = 2**31 - 1

_RUN = """
def make(handles, thread, open_handle, mode, function, fail, {fixed}):
    def run(stream, {operands}):
        handle = handles.get((thread(), stream))
        if handle is None or handle.mode != mode:
            handle = open_handle(stream, mode)
        if status := function(handle.native, {arguments}):
            fail(status)
    return run
"""


@dataclass(slots=True)
class _Handle:
    """A handle, and the pointer mode that it is in."""

    native: int
    mode: int | None = None


@functools.cache
def _maker(parameters: tuple[str, ...], positions: tuple[tuple[str, int], ...], pairs: bool) -> Any:
    """Generates the call for one signature, so that each run only adds up addresses."""
    scalars, arrays = [name for name in ("alpha", "beta") if name in parameters], dict(positions)

    def argument(name: str) -> str:
        if name in scalars:  # cffi builds the array on the C stack.
            return f"({name}.real, {name}.imag)" if pairs else f"({name},)"
        return f"array{arrays[name]}._buffer.handle + array{arrays[name]}._offset + {name}" if name in arrays else name

    names: dict[str, Any] = {}
    source = _RUN.format(
        fixed=", ".join([*dict.fromkeys(name for name in parameters if name not in scalars), "**unused"]),
        operands=", ".join([*scalars, *(f"array{k}" for k in range(len(arrays)))]),
        arguments=", ".join(map(argument, parameters)),
    )
    exec(compile(source, "<hal_core BLAS call>", "exec"), names)
    return names["make"]


def _fits(call: BlasCall, columns: ColumnMajor) -> bool:
    """Whether 32-bit arguments can describe the call. Some libraries also index a vector in 32 bits."""
    layouts = zip(call.shapes, call.strides, strict=True)
    reaches = [shape[0] * abs(steps[0]) for shape, steps in layouts if len(shape) == 1 and shape[0] > 1]
    counts = [abs(value) for name, value in columns.numbers.items() if not name.startswith("stride")]
    return max(reaches + counts) <= _INT_MAX


class VendorBlas(Blas):
    """Calls the library, and declines what that cannot take, such as a vector past 2^31 elements."""

    def __init__(self, context: Context, api: BlasLibrary) -> None:
        self.context, self.api, self.names = context, api, api.names
        self.signatures = {(routine, dtype): rest for routine, dtype, *rest in api.names.signatures()}
        self.handles: dict[tuple[int, int], _Handle] = {}
        """By thread and stream."""

    def prepare(self, call: BlasCall) -> Callable[..., None] | None:
        columns, names, dtype = call.columns, self.names, call.dtype
        if columns is None or not _fits(call, columns):
            return None
        batched = call.routine == "gemm" and (columns.numbers["batch"] > 1 or dtype.itemsize == 2)
        signature: Any = self.signatures.get(("gemm batch" if batched else call.routine, dtype.name))
        if signature is None:
            return None
        symbol, parameters = signature
        fixed = names.constants(dtype.name) | {k: start * dtype.itemsize for k, (_, start) in columns.arrays.items()}
        fixed |= {k: names.operations[v] if k.startswith("trans") else v for k, v in columns.numbers.items()}

        def fail(status: int) -> None:
            raise BackendError(symbol, status, self.api.explain(status), self.context.name)

        positions = tuple((name, position) for name, (position, _) in columns.arrays.items())
        make = _maker(tuple(parameters), positions, dtype.kind == "c")
        # Scalars come from the host, so they are read at once. Results stay on the device, so nothing waits.
        mode = names.pointer_modes["out" in parameters]
        run: Callable[..., None] = make(
            self.handles, threading.get_ident, self._handle, mode, self.api.function(symbol), fail, **fixed
        )
        return Replaceable(run if self.context.alone else functools.partial(self.context.call, run))

    def _handle(self, stream: int, mode: int) -> _Handle:
        key = threading.get_ident(), stream
        handle = self.handles.get(key) or self.context.with_room(lambda: self._add(key), "start its BLAS")
        handle.mode = None
        self.context.call(self.api.call, self.names.set_pointer_mode, handle.native, mode)
        handle.mode = mode
        return handle

    @uninterrupted
    def _add(self, key: tuple[int, int]) -> _Handle:
        return self.handles.setdefault(key, _Handle(self.context.call(self._open, key[1])))

    def _open(self, stream: int) -> int:
        api, names = self.api, self.names
        try:
            handle: int = api.get(names.create, "uintptr_t")
        except BackendError as error:
            raise OutOfMemoryError(str(error)) if error.code in names.no_room else error from None
        try:
            for function, value in ((names.set_stream, stream), *names.settings.items()):
                api.call(function, handle, value)
        except BaseException:
            api.call(names.destroy, handle)
            raise
        return handle

    def forget(self, stream: int) -> None:
        ended = [self.handles.pop(key) for key in list(self.handles) if key[1] == stream]
        if not ended:
            return
        with no_other_capture(), contextlib.ExitStack() as releases:  # A library waits for the device to end a handle.
            for handle in ended:
                releases.callback(self.context.call, self.api.call, self.names.destroy, handle.native)
