"""A thread pool that shares a list of host copies with the calling thread.

`concurrent.futures` does not serve: it refuses work once the interpreter starts to exit, which is when programs save
their state, and its `submit` takes locks that Ctrl-C can leave held. Here the caller works through the list itself, so
the workers only ever make it faster.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from hal_core.system.forking import after_fork, before_fork
from hal_core.system.interrupts import finish

T = TypeVar("T")


class _Job(Generic[T]):
    def __init__(self, action: Callable[[T], None], tasks: Sequence[T]) -> None:
        self.action: Callable[[T], None] | None = action
        self.tasks = list(reversed(tasks))
        self.errors: list[BaseException] = []
        self.busy: list[threading.Lock] = []
        """A lock that each helper holds from before it takes its first task."""

    def work(self) -> None:
        while self.action:
            try:
                task = self.tasks.pop()
            except IndexError:
                return
            try:
                self.action(task)
            except BaseException as error:
                self.tasks.clear()
                self.errors.append(error)

    def help(self) -> None:
        with (lock := threading.Lock()):
            self.busy.append(lock)
            self.work()

    def close(self) -> None:
        """Wait until no helper touches the caller's memory."""
        self.tasks.clear()
        while self.busy:
            with self.busy[0]:
                del self.busy[0]
        self.action = None


class _Pool:
    """The threads, and the queue that they serve."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.calls: queue.SimpleQueue[_Job[Any] | None] = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []

    def stop(self) -> None:
        """End the threads, or Python warns at a fork. The wait is short, as one may need the forker's lock."""
        calls, threads = self.calls, self.threads
        self.reset()
        for _ in threads:
            calls.put(None)
        for thread in threads:
            thread.join(0.05)


_pool = _Pool()
before_fork(_pool.stop)
after_fork(_pool.reset)


def _serve(calls: queue.SimpleQueue[_Job[Any] | None]) -> None:
    while job := calls.get():
        job.help()


def run(action: Callable[[T], None], tasks: Sequence[T], threads: int) -> None:
    """Call `action` on each task, on up to `threads` threads. The first error stops the rest, and is raised."""
    if len(tasks) == 1:
        return action(tasks[0])
    job, helpers = _Job(action, tasks), min(len(tasks), threads) - 1
    calls, workers = _pool.calls, _pool.threads
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start at exit, or past the system's limit.
            while len(workers) < helpers:
                thread = threading.Thread(target=_serve, args=(calls,), name="hal-copy", daemon=True)
                thread.start()
                workers.append(thread)
        for _ in workers[:helpers]:
            calls.put(job)
        job.work()
        job.close()
    finally:
        finish(job.close)
    if job.errors:
        try:
            raise job.errors[0]
        finally:
            job.errors.clear()  # The error's traceback holds the job, and so the caller's arrays.
