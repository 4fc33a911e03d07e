"""Holds a fork back while another thread imports or compiles, since the child would inherit its locks and pipes."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator

_PATIENCE = 60
"""In seconds. The busy thread could be waiting for a lock that the forking one holds."""

_busy: list[int] = []
_gate = threading.RLock()


@contextlib.contextmanager
def unforked() -> Iterator[None]:
    """No other thread forks during the block. Any number of threads may be in one."""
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


def _wait() -> None:
    _gate.acquire()
    deadline = time.monotonic() + _PATIENCE
    while set(_busy) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.002)


def _in_child() -> None:
    global _gate
    _gate = threading.RLock()
    _busy[:] = [thread for thread in _busy if thread == threading.get_ident()]


os.register_at_fork(before=_wait, after_in_parent=lambda: _gate.release(), after_in_child=_in_child)
