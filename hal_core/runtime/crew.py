"""A few threads that help whoever has a list of host copies to make.

`concurrent.futures` refuses work once the interpreter starts to exit, which is when programs save their state. Here
the caller works through the list itself, so helpers only ever make it faster.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from hal_core.runtime.lockfree import take

T = TypeVar("T")

MOST = 8
"""More threads than this no longer copy faster."""

_calls: queue.SimpleQueue[_Job[Any]] = queue.SimpleQueue()
_threads: list[threading.Thread] = []


class _Job(Generic[T]):
    def __init__(self, action: Callable[[T], None], tasks: Sequence[T]) -> None:
        self.action: Callable[[T], None] | None = action
        self.tasks = list(reversed(tasks))
        self.errors: list[BaseException] = []
        self.busy: list[threading.Lock] = []
        """A lock that each helper holds from before it takes its first task."""

    def work(self) -> None:
        while (task := take(self.tasks)) is not None and self.action:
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
        """Return, or raise Ctrl-C, only once no helper touches the caller's memory."""
        self.tasks.clear()
        interrupt = None
        while self.busy:
            try:
                with self.busy[0]:
                    del self.busy[0]
            except KeyboardInterrupt as error:
                interrupt = error
        self.action = None
        if interrupt:
            raise interrupt


def _serve(calls: queue.SimpleQueue[_Job[Any]]) -> None:
    while True:
        calls.get().help()


def size() -> int:
    """How many threads work on a long list, the caller included. Two overlap a copy with a wait even on one core."""
    return max(2, min(MOST, len(os.sched_getaffinity(0))))


def run(action: Callable[[T], None], tasks: Sequence[T]) -> None:
    """Call `action` on each task, in any order and thread. The first error stops the rest, and is raised."""
    if len(tasks) == 1:
        return action(tasks[0])
    job, helpers = _Job(action, tasks), min(len(tasks), size()) - 1
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start at exit, or past the system's limit.
            while len(_threads) < helpers:
                thread = threading.Thread(target=_serve, args=(_calls,), name="hal-copy", daemon=True)
                thread.start()
                _threads.append(thread)
        for _ in _threads[:helpers]:
            _calls.put(job)
        job.work()
    finally:
        job.close()
    if job.errors:
        try:
            raise job.errors[0]
        finally:
            job.errors.clear()  # The error's traceback holds the job, and so the caller's arrays.


def _after_fork() -> None:
    global _calls
    _calls = queue.SimpleQueue()
    _threads.clear()


os.register_at_fork(after_in_child=_after_fork)
