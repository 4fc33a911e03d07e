"""`HAL_SHADOW=1`: a plugin that repeats each operation on the host, and raises at the first that differs.

It keeps no copy of device memory. Each operation is checked alone, from what its operands held just before it, so
rounding does not pile up, unwritten outputs compare equal, and other libraries may write to the arrays.
"""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import BlasCall, ForkSafeLock, Handle, Launcher, assign_host
from hal_core.wrappers import algebra, describe
from hal_core.wrappers.describe import operand
from hal_core.wrappers.forwarding import (
    WatchedExecutable,
    WrappedLauncher,
    WrappedProvider,
    in_place_of,
    key_of,
    wrapping,
)
from hal_core.wrappers.replay import Replay, unequal
from hal_core.wrappers.snapshot import Snapshot, read

if TYPE_CHECKING:
    from hal_core.plugin.codegen import Program


class ShadowError(hal.HalError):
    """An operation gave one result on its device and another on the host."""


_lock = ForkSafeLock()
"""Operations run one at a time, so that no other thread changes an operand between two looks at it."""
_numbers = itertools.count(1)
_unwrapped_providers: dict[tuple[str, hal.Device], Any] = {}
"""Providers without any wrapper. The shadow's own reads and launches go to these."""


def _unwrapped(hook: str, device: hal.Device) -> Any:
    device.provider(hook)
    return _unwrapped_providers[hook, device]


def _host() -> Launcher:
    launcher: Launcher = _unwrapped("hal_launcher", hal.device("cpu"))
    return launcher


class _Shadowed(WrappedProvider):
    def _read(self, handle: Handle, offset: int, size: int, stream: Handle) -> NDArray[np.uint8]:
        return read(_unwrapped("hal_memory", self._device), handle, offset, size, stream)

    def _snapshot(self, arrays: Sequence[hal.Array], stream: Handle) -> Snapshot:
        return Snapshot(_unwrapped("hal_memory", self._device), arrays, stream)

    def _compare(self, operation: str, *results: tuple[str, NDArray[Any], NDArray[Any], NDArray[np.bool_]]) -> None:
        """Raise if a result differs. Each is a name, the device's values, the host's, and a mask of the wrong ones."""
        number = next(_numbers)
        for name, found, expected, wrong in results:
            if wrong.any():
                first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                raise ShadowError(
                    f"HAL_SHADOW: operation {number} on {self._device} differs from the host: {operation}\n"
                    f"  {name}{list(first)} is {found[first]!s} on the device and {expected[first]!s} on the host; "
                    f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
                )

    def _compare_bytes(self, operation: str, found: NDArray[np.uint8], expected: NDArray[np.uint8]) -> None:
        self._compare(operation, ("bytes", found, expected, found != expected))


class _Memory(_Shadowed):
    def upload(self, dst: Handle, offset: int, src: NDArray[np.uint8], stream: Handle) -> None:
        with _lock:
            self._inner.upload(dst, offset, src, stream)
            found = self._read(dst, offset, src.size, stream)
            self._compare_bytes(f"upload of {src.size} bytes at offset {offset}", found, src)

    def download(self, dst: NDArray[np.uint8], src: Handle, offset: int, stream: Handle) -> None:
        with _lock:
            self._inner.download(dst, src, offset, stream)
            expected = self._read(src, offset, dst.size, stream)
            self._compare_bytes(f"download of {dst.size} bytes at offset {offset}", dst, expected)

    def copy(self, dst: Handle, dst_offset: int, src: Handle, src_offset: int, size: int, stream: Handle) -> Any:
        with _lock:
            if done := self._inner.copy(dst, dst_offset, src, src_offset, size, stream):
                found, expected = self._read(dst, dst_offset, size, stream), self._read(src, src_offset, size, stream)
                self._compare_bytes(f"copy of {size} bytes from offset {src_offset} to {dst_offset}", found, expected)
            return done

    def assign(self, dst: hal.Array, src: hal.Array, stream: Handle) -> Any:
        with _lock:
            if done := self._inner.assign(dst, src, stream):
                found, source = self._snapshot([dst, src], stream).copies()
                expected = np.empty_like(found)
                assign_host(expected, source)
                wrong = unequal(found, expected) & _has_defined_cast(source, dst.dtype)
                self._compare(f"assign of {operand(src)} to {operand(dst)}", ("dst", found, expected, wrong))
            return done

    def fill(self, dst: hal.Array, value: Any, stream: Handle) -> Any:
        with _lock:
            if done := self._inner.fill(dst, value, stream):
                (found,) = self._snapshot([dst], stream).copies()
                expected = np.broadcast_to(value, dst.shape)
                wrong = unequal(found, expected)
                self._compare(f"fill of {operand(dst)} with {value!s}", ("dst", found, expected, wrong))
            return done


def _has_defined_cast(source: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """Where a cast has one right result. Processors disagree on a float that does not fit an integer."""
    if dtype.kind not in "iu" or source.dtype.kind in "biu":
        return True
    with np.errstate(all="ignore"):
        whole, limits = np.trunc(source.real.astype(np.float64)), np.iinfo(dtype)
        return (whole >= limits.min) & (whole < limits.max + 1)


class _Launcher(_Shadowed, WrappedLauncher):
    def __init__(self, inner: Any, device: hal.Device) -> None:
        super().__init__(inner, device)
        self._faulted: set[Hashable] = set()
        """The streams with a fault still to be raised. Their kernels may stop early until it is."""

    def load(self, program: Program) -> Any:
        executable, replay = self._inner.load(program), Replay(program, _host)
        if replay.unrepeatable:
            return executable
        return WatchedExecutable(executable, functools.partial(self._launch, program, replay))

    def check(self, stream: Handle) -> None:
        self._faulted.discard(key_of(stream))
        self._inner.check(stream)

    def _launch(
        self,
        program: Program,
        replay: Replay,
        ndrange: tuple[int, ...],
        stream: Handle,
        values: Sequence[Any],
        run: Callable[[], None],
    ) -> None:
        if key_of(stream) in self._faulted:
            return run()
        arrays = [x for x in values if isinstance(x, hal.Array)]
        with _lock:
            before = self._snapshot(arrays, stream)
            run()
            try:
                expected = replay.expected(ndrange, values, before)
            except (hal.CompileError, hal.DeviceUnavailableError) as error:
                return warnings.warn(f"HAL_SHADOW cannot repeat kernel {program.name}: {error}", stacklevel=1)
            if expected is None:
                return self._faulted.add(key_of(stream))
            found = self._snapshot(arrays, stream).copies()
            wrong = replay.wrong(ndrange, values, before, found, expected)
            names = [param.name for param, x in zip(program.params, values, strict=True) if isinstance(x, hal.Array)]
            listed = ", ".join(f"{name}: {text}" for name, text in describe.arguments(program, values).items())
            operation = f"launch of kernel {program.name}({listed}) over {ndrange}, from {describe.place(program)}"
            self._compare(operation, *zip(names, found, expected, wrong, strict=False))


class _Rng(_Shadowed):
    def fill(
        self, out: hal.Array, distribution: str, parameters: tuple[int, ...], key: int, counter: int, stream: Handle
    ) -> None:
        with _lock:
            self._inner.fill(out, distribution, parameters, key, counter, stream)
            (found,) = self._snapshot([out], stream).copies()
            expected, host = np.empty_like(found), hal.current_stream("cpu")
            draw = _unwrapped("hal_rng", host.device).fill
            draw(hal.asarray(expected, copy=False), distribution, parameters, key, counter, host.handle)
            operation = f"draw of {distribution} into {operand(out)} with key {key} from counter {counter}"
            self._compare(operation, ("out", found, expected, unequal(found, expected)))


class _Blas(_Shadowed):
    def prepare(self, call: BlasCall) -> Any:
        run = self._inner.prepare(call)
        checked = run and call.routine in algebra.ROUTINES
        return in_place_of(run, functools.partial(self._call, call.routine, run)) if checked else run

    def _call(self, routine: str, run: Callable[..., None], stream: Handle, *operands: Any) -> None:
        arrays = [x for x in operands if isinstance(x, hal.Array)]
        with _lock:
            before = self._snapshot(arrays, stream).copies()
            run(stream, *operands)
            after = self._snapshot(arrays, stream).copies()
            outputs = algebra.compare(routine, operands[: -len(arrays)], before, after)
            operation = f"BLAS {routine}({', '.join(map(operand, operands))})"
            self._compare(operation, *[("output", *output) for output in outputs])


class _Transport(_Shadowed):
    def copy_from_peer(self, dst: hal.Array, src: hal.Array, stream: Handle) -> Any:
        theirs = hal.current_stream(src.device).handle
        with _lock:
            if done := self._inner.copy_from_peer(dst, src, stream):
                found = self._read(dst.handle, dst.offset, dst.nbytes, stream)
                expected = read(_unwrapped("hal_memory", src.device), src.handle, src.offset, src.nbytes, theirs)
                self._compare_bytes(f"copy of {operand(src)} from {src.device}", found, expected)
            return done


def _keeping(hook: str) -> Callable[..., Any]:
    """A hook wrapper, inside all others, that notes the provider."""

    @hal.hookimpl(wrapper=True, trylast=True, specname=hook)
    def innermost(device: hal.Device) -> Generator[None, Any, Any]:
        _unwrapped_providers[hook, device] = provider = yield
        return provider

    return innermost


keep_memory = _keeping("hal_memory")
keep_launcher = _keeping("hal_launcher")
keep_rng = _keeping("hal_rng")
hal_memory = wrapping(_Memory)
hal_launcher = wrapping(_Launcher)
hal_rng = wrapping(_Rng)
hal_blas = wrapping(_Blas)
hal_transport = wrapping(_Transport)
