"""A few threads that help whoever has a list of host copies to make.

`concurrent.futures` refuses work once the interpreter starts to exit, which is when programs save their state. Here
the caller works through the list itself, so helpers only ever make it faster.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from hal_core.runtime.forking import after_fork, before_fork
from hal_core.runtime.interrupts import finish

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


class _Crew:
    """The threads, and the queue that they serve."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.calls: queue.SimpleQueue[_Job[Any] | None] = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []

    def dismiss(self) -> None:
        """Python warns of a fork with threads alive. A busy one may need a lock that the forking thread holds."""
        calls, threads = self.calls, self.threads
        self.forget()
        for _ in threads:
            calls.put(None)
        for thread in threads:
            thread.join(0.05)


_crew = _Crew()
before_fork(_crew.dismiss)
after_fork(_crew.forget)


def _serve(calls: queue.SimpleQueue[_Job[Any] | None]) -> None:
    while job := calls.get():
        job.help()


def run(action: Callable[[T], None], tasks: Sequence[T], threads: int) -> None:
    """Call `action` on each task, on up to `threads` threads. The first error stops the rest, and is raised."""
    if len(tasks) == 1:
        return action(tasks[0])
    job, helpers = _Job(action, tasks), min(len(tasks), threads) - 1
    calls, crew = _crew.calls, _crew.threads
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start at exit, or past the system's limit.
            while len(crew) < helpers:
                thread = threading.Thread(target=_serve, args=(calls,), name="hal-copy", daemon=True)
                thread.start()
                crew.append(thread)
        for _ in crew[:helpers]:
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
