"""Keeps Ctrl-C from being lost, and from coming between a native call and the record of what it made or released.

Python runs a signal's handler in the main thread, between any two bytecodes, and never inside a call of a C function.
That is all that these tools assume, and no other module assumes more.
"""

from __future__ import annotations

import _thread
import ctypes
import functools
import itertools
import signal
import sys
import threading
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar

from hal_core.system.forking import after_fork

P = ParamSpec("P")
T = TypeVar("T")

_sigaction = ctypes.PyDLL(None).sigaction
_SigactionRecord = ctypes.c_char * 256


class _Shield:
    """A SIGINT handler that holds back a first Ctrl-C. Each call has its own, as a finaliser may run inside another."""

    def __init__(self, handler: Callable[..., object]) -> None:
        self.handler = handler
        self.held: tuple[Any, ...] = ()
        self.native = _SigactionRecord()
        """The system's record of the handler, which setting Python's overwrites. A library may have changed it."""
        _sigaction(signal.SIGINT, None, self.native)

    def __call__(self, *arguments: Any) -> None:
        if self.held:
            self.held = ()
            raise KeyboardInterrupt
        self.held = arguments


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """A first Ctrl-C waits until `function` has ended. Its result may then be dropped, so that must clean up itself."""

    @functools.wraps(function)
    def shielded(*arguments: P.args, **named: P.kwargs) -> T:
        handler = _thread.get_ident() == threading.main_thread().ident and signal.getsignal(signal.SIGINT)
        if type(handler) is _Shield or not callable(handler):
            return function(*arguments, **named)
        shield = _Shield(handler)
        try:
            signal.signal(signal.SIGINT, shield)
            return function(*arguments, **named)
        finally:
            try:
                signal.signal(signal.SIGINT, handler)
            except KeyboardInterrupt:  # It runs the handlers that are due, perhaps before it has set this one.
                signal.signal(signal.SIGINT, handler)
                raise
            finally:
                _sigaction(signal.SIGINT, shield.native, None)
            if shield.held:
                try:
                    handler(*shield.held)
                finally:
                    shield.held = ()  # It has a frame, which would form a cycle with this one.

    return shielded


def _lift_shield() -> None:
    """A child may never return from the shielded call, and a Ctrl-C that is being held back was its parent's."""
    if isinstance(shield := signal.getsignal(signal.SIGINT), _Shield):
        shield.held = ()
        signal.signal(signal.SIGINT, shield.handler)
        _sigaction(signal.SIGINT, shield.native, None)


after_fork(_lift_shield)


def move(source: list[T], target: list[T]) -> None:
    """Move the last item of a list to another, with no moment at which neither has it. Raises `IndexError` if none."""
    target.extend(map(list.pop, [source]))


def finish(step: Callable[[], object]) -> None:
    """Call `step`, which must be safe to repeat, until Ctrl-C lets it end. Then raise that."""
    try:
        step()
    except KeyboardInterrupt:
        finish(step)
        raise


class _Resend:
    """Sends SIGINT again when it is dropped. It runs no Python code, in which the interrupt would be ignored."""

    __del__ = staticmethod(_thread.interrupt_main)


def _when_closed(step: Callable[[], object], finalizing: Callable[[], bool]) -> Generator[None, None, None]:
    """Call `step` when this generator is dropped. Unlike `__del__`, it resumes inside a `try`, which sees Ctrl-C."""
    try:
        try:
            yield
        finally:
            if not finalizing():
                step()
    except KeyboardInterrupt:  # Python would ignore it, so it is sent again as this frame ends.
        step()
        _last = _Resend()


class Finalizer:
    """Once armed, it calls `release` exactly once: at `run`, or when it is dropped, unless Python is exiting.

    Ctrl-C neither cuts the call short nor gets lost in it. A `native` function needs no shield for that.
    """

    __slots__ = ("_armed", "_generator", "run")

    def __init__(self, release: Callable[..., object], native: bool = False) -> None:
        armed: list[tuple[Any, ...]] = []

        def step() -> None:
            if armed:
                next(itertools.starmap(release, map(list.pop, [armed])))

        self._armed, self.run = armed, step if native else functools.partial(_run_if, armed, step)
        self._generator = _when_closed(self.run, sys.is_finalizing)
        next(self._generator)

    def arm(self, *arguments: Any) -> Finalizer:
        """Give the arguments of `release`."""
        self._armed[:] = [arguments]
        return self


_shielded_call = uninterrupted(lambda step: step())


def _run_if(armed: list[Any], step: Callable[[], None]) -> None:
    if armed:
        _shielded_call(step)
