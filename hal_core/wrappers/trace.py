"""`HAL_TRACE=file.json`: a plugin that records what every provider is asked to do, as a timeline for Perfetto."""

from __future__ import annotations

import atexit
import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import BlasCall, Executable, Handle, Kind, NativeCode
from hal_core.wrappers import describe
from hal_core.wrappers.describe import operand
from hal_core.wrappers.forwarding import WatchedExecutable, WrappedLauncher, WrappedProvider, in_place_of, wrapping
from hal_core.wrappers.timeline import NO_STREAM, Timeline

if TYPE_CHECKING:
    from hal_core.plugin.codegen import Program

T = TypeVar("T")

_timeline = Timeline(os.environ["HAL_TRACE"])
atexit.register(_timeline.finish)


class _Traced(WrappedProvider):
    _category: str

    def _record(self, name: str, details: dict[str, Any], stream: Handle, call: Callable[[], T]) -> T:
        return _timeline.run(self._device, self._category, name, details, stream, call)

    def _queued(self, method: str, details: dict[str, Any], *arguments: Any) -> Any:
        """Record a call of the provider's method whose last argument is the stream."""
        return self._record(method, details, arguments[-1], lambda: getattr(self._inner, method)(*arguments))


class _Memory(_Traced):
    _category = "memory"

    def allocate(self, size: int, kind: Kind) -> Handle:
        details = {"bytes": size, "kind": kind}
        return self._record("allocate", details, NO_STREAM, lambda: self._inner.allocate(size, kind))

    def free(self, handle: Handle, kind: Kind) -> None:
        self._record("free", {"kind": kind}, NO_STREAM, lambda: self._inner.free(handle, kind))

    def upload(self, dst: Handle, offset: int, src: NDArray[Any], stream: Handle) -> None:
        self._queued("upload", {"bytes": src.size}, dst, offset, src, stream)

    def download(self, dst: NDArray[Any], src: Handle, offset: int, stream: Handle) -> None:
        self._queued("download", {"bytes": dst.size}, dst, src, offset, stream)

    def copy(self, dst: Handle, dst_offset: int, src: Handle, src_offset: int, size: int, stream: Handle) -> Any:
        return self._queued("copy", {"bytes": size}, dst, dst_offset, src, src_offset, size, stream)

    def assign(self, dst: hal.Array, src: hal.Array, stream: Handle) -> Any:
        return self._queued("assign", {"bytes": dst.nbytes, "dst": operand(dst), "src": operand(src)}, dst, src, stream)

    def fill(self, dst: hal.Array, value: Any, stream: Handle) -> Any:
        details = {"bytes": dst.nbytes, "dst": operand(dst), "value": operand(value)}
        return self._queued("fill", details, dst, value, stream)


class _Launcher(_Traced, WrappedLauncher):
    _category = "launch"

    @property
    def spans_allocations(self) -> bool:
        """A trace reads no argument's memory, so the wrapped launcher decides."""
        return hasattr(type(self._inner), "spans_allocations") and self._inner.spans_allocations

    def load(self, program: Program) -> WatchedExecutable:
        details = {"source": describe.place(program), "math": program.math, "checked": program.checked}
        return self._load(program, details, functools.partial(describe.arguments, program), self._inner.load)

    def load_native(self, code: NativeCode) -> WatchedExecutable:
        return self._load(code, {}, lambda values: list(map(operand, values)), self._inner.load_native)

    def _load(
        self,
        kernel: Program | NativeCode,
        details: dict[str, Any],
        arguments: Callable[[Sequence[Any]], Any],
        load: Callable[[Any], Executable],
    ) -> WatchedExecutable:
        def launch(ndrange: tuple[int, ...], stream: Handle, values: Sequence[Any], run: Callable[[], None]) -> None:
            details = {"ndrange": ndrange, "group": kernel.group, "arguments": arguments(values)}
            self._record(kernel.name, details, stream, run)

        name = f"compile {kernel.name}"
        loaded = _timeline.run(self._device, "compile", name, details, NO_STREAM, lambda: load(kernel))
        return WatchedExecutable(loaded, launch)

    def call_native(self, function: Callable[[], Any]) -> Any:
        stream = hal.current_stream(self._device).handle
        return self._record("native function", {}, stream, lambda: self._inner.call_native(function))

    def check(self, stream: Handle) -> None:
        _timeline.flush(self._device, stream)
        self._inner.check(stream)

    def forget(self, stream: Handle) -> None:
        _timeline.flush(self._device, stream, ended=True)
        self._inner.forget(stream)


class _Rng(_Traced):
    """Wraps a vendor's engine too, whose `fill` starts and ends with the same parameters."""

    _category = "rng"

    def fill(self, out: hal.Array, distribution: str, *rest: Any) -> Any:
        fill = functools.partial(self._inner.fill, out, distribution, *rest)
        return self._record(distribution, {"out": operand(out)}, rest[-1], fill)

    def vendor(self, seed: int) -> _Rng | None:
        engine = self._inner.vendor(seed)
        return None if engine is None else _Rng(engine, self._device)


class _Blas(_Traced):
    _category = "blas"

    def prepare(self, call: BlasCall) -> Callable[..., None] | None:
        run = self._inner.prepare(call)

        def traced(stream: Handle, *operands: Any) -> None:
            details = {"arguments": list(map(operand, operands))}
            self._record(call.routine, details, stream, lambda: run(stream, *operands))

        return None if run is None else in_place_of(run, traced)


class _Transport(_Traced):
    _category = "transport"

    def copy_from_peer(self, dst: hal.Array, src: hal.Array, stream: Handle) -> Any:
        return self._queued("copy_from_peer", {"bytes": dst.nbytes, "from": str(src.device)}, dst, src, stream)


hal_memory = wrapping(_Memory)
hal_launcher = wrapping(_Launcher)
hal_rng = wrapping(_Rng)
hal_blas = wrapping(_Blas)
hal_transport = wrapping(_Transport)
