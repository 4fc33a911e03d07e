"""Forks at the worst moments of another thread's work. No timing is involved: the thread stops for each fork."""

from __future__ import annotations

import copy
import faulthandler
import gc
import os
import pickle
import queue
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from types import FrameType

import numpy as np

import hal_core as hal
from hal_core.system import forking

from . import Run
from .work import Work, add, check

_LOCKS = type(threading.Lock()), type(threading.RLock())


class Shared:
    """Operations on objects that the stopped thread and the child both use."""

    ALL = ("carry_on", "mirror", "generate", "share", "store")

    def __init__(self, device: hal.Device) -> None:
        self.device, self.ones = device, hal.ones(4, np.float32, device=device)
        self.mirrored, self.generator = hal.Mirrored(np.ones(4, np.float32), device), hal.Generator(0, device)
        self.latest = self.ones, 1

    def carry_on(self) -> None:
        """Read an array whose kernel is still queued on another stream."""
        array, value = self.latest
        check(array, np.full(4, value))
        with hal.Stream(self.device):
            add(array := hal.zeros(4, np.float32, device=self.device), value + 1, self.ones, ndrange=4)
        self.latest = array, value + 1
        check(array, np.full(4, value + 1))

    def mirror(self) -> None:
        with self.mirrored.write() as host:
            host[:] = 1
        add(self.mirrored, 2, self.ones, ndrange=4)
        check(self.mirrored.numpy(), np.full(4, 3))

    def generate(self) -> None:
        self.generator.reserve(1)
        for generator in (self.generator, *self.generator.spawn(1), hal.default_rng(self.device)):
            assert 0 <= generator.random(1).item() < 1

    def share(self) -> None:
        array = hal.ones(4, device=self.device, kind="shared")
        check(hal.share(array).open(), np.ones(4))

    def store(self) -> None:
        check(pickle.loads(pickle.dumps(copy.deepcopy(self.ones))), np.ones(4))
        check(self.ones.astype("bfloat16").astype(np.float32), np.ones(4))


def _place(frame: FrameType | None) -> str | None:
    """The innermost line of hal-core's on a stack."""
    while frame and not frame.f_globals.get("__name__", "").startswith(("hal_core", "hal_cpu")):
        frame = frame.f_back
    return frame and f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _survives(operation: Callable[[], None], device: str) -> bool:
    if not (child := os.fork()):
        try:
            faulthandler.dump_traceback_later(60, exit=True)
            operation()
            gc.collect()
            stats = hal.device(device).memory_stats
            before = stats().in_use
            hal.empty(100, device=device).free()
            assert stats().in_use == before, "the child cannot free memory"
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    return not os.waitpid(child, 0)[1]


def forks(run: Run) -> str:
    """A thread stops once at each line where it holds a lock or imports, unless a fork would wait for it there.

    A child then does the same operation. Nothing is warm, so that every first use is among them.
    """
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    stops: queue.SimpleQueue[tuple[str, Callable[[], None]] | None] = queue.SimpleQueue()
    resume, seen = threading.Semaphore(0), set()

    def stopping(operation: Callable[[], None], occasion: str = "") -> None:
        def profile(frame: FrameType, event: str, function) -> None:
            if event == "c_call":
                holding = isinstance(function.__self__, _LOCKS) and function.__name__ in ("__exit__", "release")
            else:
                holding = event == "call" and frame.f_code.co_name == "<module>"
            if holding and threading.get_ident() not in forking._busy and (place := _place(frame)):
                if (place, occasion) not in seen and "forking.py" not in place:
                    seen.add((place, occasion))
                    stops.put((place, operation))
                    resume.acquire()

        sys.setprofile(profile)
        try:
            operation()
        finally:
            sys.setprofile(None)

    def operate() -> None:
        try:
            stopping(lambda: Work(run.device))
            work = Work(run.device)
            for name in Work.ALL:
                if name not in ("fault", "wait"):  # They hold a lock of the test's own.
                    stopping(lambda name=name: getattr(work, name)(run.random(name)))
            shared = Shared(work.device)
            for name in Shared.ALL:
                stopping(getattr(shared, name), name)
        finally:
            stops.put(None)

    threading.Thread(target=operate, daemon=True).start()
    while stop := stops.get():
        if not _survives(stop[1], run.device):
            print(f"a child failed that was forked while another thread was at {stop[0]}", file=sys.stderr, flush=True)
            os._exit(1)  # An ordinary exit would wait for that thread's locks.
        resume.release()
    assert len(seen) >= 10, seen
    return f"forked at {len(seen)} places"
