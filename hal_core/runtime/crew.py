"""A few threads that make host copies for whoever asks.

`concurrent.futures` refuses work once the interpreter starts to exit, which is when programs save their state. Here
a job that no thread can take is done by the caller.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

MOST = 12
"""More threads than this no longer copy faster."""

_calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
_threads: list[threading.Thread] = []
_hiring = threading.RLock()


class Job:
    """One call of `work(*arguments)`, on some thread. `sequel` is the caller's."""

    __slots__ = ("error", "finished", "lock", "pending", "sequel")

    def __init__(self, finished: SimpleQueue[Job], sequel: Any, work: Callable[..., None], *arguments: Any) -> None:
        self.finished, self.sequel = finished, sequel
        self.pending = [(work, arguments)]
        self.lock = threading.RLock()
        self.error: BaseException | None = None

    def run(self) -> None:
        with self.lock:
            if self.pending:
                work, arguments = self.pending.pop()
                try:
                    work(*arguments)
                except BaseException as error:
                    self.error = error
                del work, arguments
                self.finished.put(self)

    def cancel(self) -> None:
        """Once this returns, the work is over or will never start."""
        self.lock.acquire()
        self.pending.clear()
        self.sequel = self.error = None
        self.lock.release()


class Shift:
    """Jobs on up to `threads` threads. However the block ends, no job is at work after it."""

    def __init__(self, threads: int) -> None:
        self.threads = min(threads, MOST)
        self.open: list[Job] = []
        self._finished: SimpleQueue[Job] = SimpleQueue()

    def start(self, sequel: Any, work: Callable[..., None], *arguments: Any) -> None:
        job = Job(self._finished, sequel, work, *arguments)
        self.open.append(job)
        if self.threads < 2 or not _submit(job.run, min(self.threads, len(self.open))):
            job.run()

    def finish(self) -> Any:
        """Wait for any job, and return its `sequel` or raise its error."""
        while True:
            try:
                job = self._finished.get(timeout=1)
                break
            except Empty:  # The threads may be gone, as they are late in the interpreter's exit.
                self.open[0].run()
        if job.error:
            raise job.error
        self.open.remove(job)
        sequel, job.sequel = job.sequel, None
        return sequel

    def __enter__(self) -> Shift:
        return self

    def __exit__(self, *exception: object) -> None:
        while self.open:
            with contextlib.suppress(KeyboardInterrupt):  # An error is on its way already.
                self.open[-1].cancel()
                self.open.pop()


def _serve(calls: SimpleQueue[Callable[[], None] | None]) -> None:
    while call := calls.get():
        call()
        del call


def _submit(call: Callable[[], None], wanted: int) -> bool:
    with _hiring:
        try:
            while len(_threads) < wanted:
                thread = threading.Thread(target=_serve, args=(_calls,), name="hal-copy", daemon=True)
                thread.start()
                _threads.append(thread)
        except RuntimeError:  # No thread can start at exit, or past the system's limit.
            pass
        if _threads:
            _calls.put(call)
        return bool(_threads)


def _dismiss() -> None:
    """Python warns of a fork with threads alive. One that is busy may need a lock that the forking thread holds."""
    global _calls, _threads
    with _hiring:
        calls, threads, _calls, _threads = _calls, _threads, SimpleQueue(), []
    for _ in threads:
        calls.put(None)
    for thread in threads:
        thread.join(0.05)


def _in_child() -> None:
    global _calls, _threads, _hiring
    _calls, _threads, _hiring = SimpleQueue(), [], threading.RLock()


os.register_at_fork(before=_dismiss, after_in_child=_in_child)
