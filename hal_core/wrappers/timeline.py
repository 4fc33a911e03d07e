"""Times operations for a trace: each call on its thread's track, and its device work on its stream's track."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import hal_core as hal
from hal_core.plugin import Handle, Streams, after_fork
from hal_core.wrappers.forwarding import key_of
from hal_core.wrappers.tracefile import TraceFile

T = TypeVar("T")
Event = dict[str, Any]

NO_STREAM = object()
"""Stands for the stream of a call that queues nothing."""


def _now() -> float:
    """Microseconds on a clock that all processes share."""
    return time.monotonic_ns() / 1000


@dataclass
class _StreamClock:
    """Times one stream's events, each from the one before (`latest`), since drivers give few significant digits."""

    track: int
    streams: Streams
    latest: Handle
    now: float
    owns_latest: bool = False
    queued: int = 0
    pending: collections.deque[tuple[Event, Handle, Handle]] = field(default_factory=collections.deque)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def advance(self, event: Handle) -> float:
        self.now += max(0.0, self.streams.elapsed(self.latest, event)) * 1e6
        self.release()
        self.latest, self.owns_latest = event, True
        return self.now

    def release(self) -> None:
        if self.owns_latest:
            self.owns_latest = False
            self.streams.release(self.latest)


class Timeline:
    """The timeline of this process."""

    def __init__(self, path: str) -> None:
        self._file = TraceFile(path)
        self._start()
        after_fork(self._forked)

    def _start(self) -> None:
        self._pid = os.getpid()
        self._tracks = itertools.count(1)
        self._local = threading.local()
        self._clocks: dict[tuple[hal.Device, Hashable], _StreamClock] = {}
        self._anchors: dict[hal.Device, tuple[Handle, float]] = {}
        self._stream_numbers: dict[hal.Device, itertools.count[int]] = collections.defaultdict(itertools.count)

    def _forked(self) -> None:
        """In a child: the parent's unfinished operations are the parent's to write."""
        self._file.forked()
        self._start()

    def run(
        self, device: hal.Device, category: str, name: str, details: Event, stream: Handle, call: Callable[[], T]
    ) -> T:
        """Make a call and record it. One that returns False has declined its work, and is left out."""
        details = {"device": str(device), **details}
        event = {"name": name, "cat": category, "ph": "X", "pid": self._pid, "args": details}
        clock = None if stream is NO_STREAM else self._clock(device, stream)
        start, queued = (clock.streams.record(stream), clock.queued) if clock else (None, 0)
        began = _now()
        try:
            result = call()
        except BaseException as error:
            details["error"] = f"{type(error).__name__}: {error}"
            self._on_thread(event, began)
            if clock:
                with contextlib.suppress(hal.HalError):
                    clock.streams.release(start)
            raise
        if result is not False:
            self._on_thread(event, began)
        if clock and (result is False or clock.queued != queued):  # If it launched kernels, those are its device time.
            clock.streams.release(start)
        elif clock:
            clock.queued += 1
            clock.pending.append((event | {"cat": f"{category},device"}, start, clock.streams.record(stream)))
            self._flush(clock, block=False)
        return result

    def flush(self, device: hal.Device, stream: Handle, *, ended: bool = False) -> None:
        """Write what a stream has finished. If it has `ended`, a later one with its handle gets a new track."""
        key = (device, key_of(stream))
        if clock := self._clocks.get(key):
            self._flush(clock, block=False)
            if ended and not clock.pending:
                self._clocks.pop(key, None)
                clock.release()

    def finish(self) -> None:
        """Wait for the work still queued, and write it."""
        for clock in list(self._clocks.values()):
            self._flush(clock, block=True)

    def _track(self, name: str) -> int:
        track, head = next(self._tracks), {"ph": "M", "pid": self._pid}
        if track == 1:
            program = os.path.basename(sys.argv[0]) if sys.argv else ""
            self._file.write(head | {"name": "process_name", "tid": track, "args": {"name": program or "python"}})
        self._file.write(head | {"name": "thread_name", "tid": track, "args": {"name": name}})
        return track

    def _on_thread(self, event: Event, began: float) -> None:
        duration = _now() - began
        if not hasattr(self._local, "track"):
            self._local.track = self._track(threading.current_thread().name)
        self._file.write(event | {"tid": self._local.track, "ts": began, "dur": round(duration, 3)})

    def _clock(self, device: hal.Device, stream: Handle) -> _StreamClock | None:
        streams, key = device.streams, (device, key_of(stream))
        if streams is None:
            return None
        if device not in self._anchors:  # One wait for each device ties its clock to the host's.
            anchor = streams.record(stream)
            streams.done(anchor, True)
            self._anchors.setdefault(device, (anchor, _now()))
        if key not in self._clocks:
            track = self._track(f"{device} stream {next(self._stream_numbers[device])}")
            self._clocks.setdefault(key, _StreamClock(track, streams, *self._anchors[device]))
        return self._clocks[key]

    def _flush(self, clock: _StreamClock, block: bool) -> None:
        if not clock.lock.acquire(block):
            return
        try:
            while clock.pending and clock.streams.done(clock.pending[0][2], block):
                event, start, end = clock.pending.popleft()
                began = clock.advance(start)
                self._file.write(event | {"tid": clock.track, "ts": began, "dur": round(clock.advance(end) - began, 3)})
        except hal.HalError:
            clock.pending.clear()  # The device has failed. The program's own next call reports that.
        finally:
            clock.lock.release()
