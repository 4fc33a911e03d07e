"""Fork safety. A child inherits every lock, but no thread except the one that forked.

Short work takes a `ForkSafeLock`, and must leave its data usable at every line. Work that cannot be left half done,
or that takes locks which are not ours, as imports and compilers do, runs `unforked`.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

_MAX_WAIT = 60
"""The seconds that a fork waits for `unforked` blocks, which could need a lock that the forking thread holds."""

_before_handlers: list[Callable[[], object]] = []
_child_handlers: weakref.WeakKeyDictionary[object, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def before_fork(function: Callable[[], object]) -> None:
    """Call `function` in the forking thread, once the other threads have left their `unforked` blocks."""
    _before_handlers.append(function)


def after_fork(function: Callable[[], object]) -> None:
    """Call `function` in each child, in the order given. An object has one such method, which does not keep it."""
    if isinstance(function, MethodType):
        _child_handlers[function.__self__] = function.__func__
    else:
        _child_handlers[function] = lambda _: function()


class ForkSafeLock:
    """A reentrant lock for `with`. A child finds it free, unless the forking thread held it.

    Its slots are a native lock's own methods, so Ctrl-C cannot come between taking it and entering the block.
    """

    __slots__ = ("__enter__", "__exit__", "__weakref__", "_native")
    __enter__: Callable[..., bool]
    __exit__: Callable[..., None]

    def __init__(self) -> None:
        self._renew()
        after_fork(self._forked)

    def _renew(self) -> None:
        self._native = native = threading.RLock()
        self.__enter__, self.__exit__ = native.__enter__, native.__exit__

    def _forked(self) -> None:
        if self._native.acquire(blocking=False):
            self._native.release()
        else:
            self._renew()


_busy: list[int] = []
_gate = threading.RLock()


@contextlib.contextmanager
def unforked() -> Iterator[None]:
    """No other thread forks during the block, if it ends within a minute. Any number of threads may be in one."""
    me = threading.get_ident()
    if me in _busy:
        yield
        return
    try:
        with _gate:
            _busy.append(me)
        yield
    finally:
        if me in _busy:
            _busy.remove(me)


def _before() -> None:
    _gate.acquire()
    deadline = time.monotonic() + _MAX_WAIT
    while set(_busy) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.002)
    for handler in _before_handlers:
        handler()


def _in_child() -> None:
    global _gate
    _gate = threading.RLock()
    _busy[:] = [thread for thread in _busy if thread == threading.get_ident()]
    with contextlib.ExitStack() as calls:  # One that fails must not keep the others from running.
        for owner, handler in reversed(list(_child_handlers.items())):
            calls.callback(handler, owner)


os.register_at_fork(before=_before, after_in_parent=lambda: _gate.release(), after_in_child=_in_child)
