"""Keeps Ctrl-C from being lost, and from coming between a native call and the record of what it made or released.

CPython raises it as a function starts, as a loop turns, and as a C function returns, but never at an attribute or an
operator. Hot paths rely on that, and hand things over in lines without a call. The others are `uninterrupted`.

Python 3.13 may raise it at a loop's turn without running the `with` or `finally` around the loop. So a loop that needs
one, a comprehension included, stands in a function of its own.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds microseconds of enums to each call.
import _thread
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_sigaction = ctypes.PyDLL(None).sigaction
_native = ctypes.create_string_buffer(256)
"""The system's own record of the handler, which setting Python's overwrites. A native library may have changed it."""

_noted: list[bool] = []


class _Signal(int):
    sent = property(_thread.interrupt_main)


def resend(interrupt: _Signal = _Signal(_signal.SIGINT)) -> None:  # noqa: B008
    """Have Ctrl-C raised once more, after this returns. A finaliser that ends so passes it on to the program.

    In an `except`, return at once. Python 3.12 leaves one by a jump, and would raise it there, inside the `try` again.
    """
    interrupt.sent  # noqa: B018  (a call would raise it here)


def _note(number: int, frame: object) -> None:
    if _noted:
        _noted.clear()
        raise KeyboardInterrupt
    _noted.append(True)


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """A first Ctrl-C waits until `function` has ended. Its result may then be dropped, so that must clean up itself."""

    @functools.wraps(function)
    def shielded(*arguments: P.args, **named: P.kwargs) -> T:
        handler = _signal.getsignal(_signal.SIGINT)
        if handler is _note or not callable(handler) or _thread.get_ident() != threading.main_thread().ident:
            return function(*arguments, **named)
        _noted.clear()
        _sigaction(_signal.SIGINT, None, _native)
        try:
            _signal.signal(_signal.SIGINT, _note)
            return function(*arguments, **named)
        finally:
            try:
                _signal.signal(_signal.SIGINT, handler)
            except KeyboardInterrupt:  # It runs the handlers that are due, perhaps before it has set this one.
                _signal.signal(_signal.SIGINT, handler)
                raise
            finally:
                _sigaction(_signal.SIGINT, _native, None)
            if _noted:
                resend()

    return shielded
