"""Native graphs, made by capturing launches on a stream of their own."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from hal_core.gpu.providers import Context
from hal_core.system.interrupts import Finalizer

_capture_lock = threading.Lock()
"""Held to capture and to destroy. Destroying a graph may wait for the device, and that spoils every open capture."""

_dropped: list[tuple[int, Context, int]] = []
"""The process, device and handle of each graph that has yet to be destroyed."""


def _destroy_dropped() -> None:
    """Destroy the dropped graphs, or leave that to whoever holds the lock: a finaliser can run inside a capture."""
    while _dropped and _capture_lock.acquire(blocking=False):
        try:
            if _dropped:
                pid, context, graph = _dropped.pop()
                if pid == os.getpid():
                    context.call(context.driver.destroy_graph, graph)
        finally:
            _capture_lock.release()


@contextlib.contextmanager
def no_other_capture() -> Iterator[None]:
    """Keep other captures out, during a capture or a call that may wait for the whole device."""
    try:
        with _capture_lock:
            yield
    finally:
        _destroy_dropped()


class NativeGraph:
    """Calling it replays `launches` on `stream`. Each of those takes the stream to be captured on."""

    def __init__(self, context: Context, launches: Sequence[Callable[[int], None]], stream: int) -> None:
        self.context, self.stream, self.finalizer = context, stream, Finalizer(_drop)
        with no_other_capture():
            context.call(self._capture, launches)

    def _capture(self, launches: Sequence[Callable[[int], None]]) -> None:
        driver = self.context.driver
        spare = driver.create_stream("normal", False)
        try:

            def run() -> None:
                for launch in launches:
                    launch(spare)

            self.graph = driver.capture(spare, run)
            self.finalizer.arm(os.getpid(), self.context, self.graph)
        finally:
            driver.destroy_stream(spare)

    def __call__(self) -> None:
        self.context.call(self.context.driver.launch_graph, self.graph, self.stream)


def _drop(pid: int, context: Context, graph: int) -> None:
    _dropped.append((pid, context, graph))
    _destroy_dropped()
