"""Running out of memory again and again, and long runs of small calls that must leave the process no larger."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hal_core as hal

from . import Run
from .accounts import balanced, resident
from .work import Work, add

_ROOM = 256 << 20
_MOST_CALLS, _BATCH = 1_000_000, 50
_SLACK_OBJECTS, _SLACK_BYTES = 1000, 4 << 20


@contextlib.contextmanager
def _address_space(room: int) -> Iterator[None]:
    with open("/proc/self/statm") as file:
        size = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size + room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def _fill(device: hal.Device, size: int, smallest: int) -> list[hal.Array]:
    """Take all memory in a few dozen allocations, by halving. None of it is touched."""
    ballast = []
    while size >= smallest:
        try:
            ballast.append(hal.empty(size, np.uint8, device=device))
        except hal.OutOfMemoryError as error:
            assert str(device) in str(error), error
            size //= 2
    return ballast


def exhaustion(run: Run) -> str:
    """On a full device an operation is right or is refused with an error. Once arrays are dropped, it is right."""
    os.environ["HIP_DOUBLE_MEMORY"] = str(_ROOM)
    rng, refused = run.random(), 0
    with hal.testing.simulate(memory=_ROOM // 8), ThreadPoolExecutor(4) as pool:
        work = Work(run.device).warm(rng)
        host = work.device.backend == "cpu"
        gc.freeze()  # Each refusal collects garbage first.

        def attempt(name: str) -> bool:
            try:
                getattr(work, name)(run.random(count, name))
            except (MemoryError, hal.BackendError):  # A driver also needs room for streams, handles and graphs.
                return True
            return False

        with balanced(work):
            for count in run.rounds(least=2):  # noqa: B007
                with _address_space(_ROOM) if host else contextlib.nullcontext():
                    room = _ROOM if host else work.device.info.memory
                    ballast = _fill(work.device, room // 2, 1 << 20 if host else rng.choice((256, 1 << 16, 1 << 20)))
                    # The system ends a process that has no room for a thread's stack or variables.
                    names = rng.sample(Work.ALL, len(Work.ALL))
                    refused += sum((map if host else pool.map)(attempt, names))
                    del ballast  # It is now in the pool, in sizes that nothing asks for.
                    if host:  # NumPy cannot ask the pool for room.
                        work.device.trim()
                    for name in names:
                        getattr(work, name)(rng)
            pool.shutdown()
    assert refused, "the device never ran out of memory"
    return f"filled {count + 1} times, and {refused} operations were refused"


def _calls(device: hal.Device) -> dict[str, tuple[Callable[[int], object], int]]:
    """Each kind of call, and how many of them fill the bounded tables behind it."""
    ones = np.ones(2000, np.float32)
    x, y, tree = hal.array(ones, device=device), hal.zeros(2000, np.float32, device=device), [ones[:8], ones[8:11]]
    bound, out = add.bind(y, 0, x, ndrange=2), np.zeros(2000, np.float32)

    def on_a_stream(k: int) -> None:
        with hal.Stream(device) as stream:
            bound()
            stream.record()

    def on_a_thread(k: int) -> None:
        thread = threading.Thread(target=add, args=(y, 0, x), kwargs={"ndrange": 2})
        thread.start()
        thread.join()

    def in_a_graph(k: int) -> None:
        with hal.capture(device) as graph:
            bound()
            bound()
        graph.replay()

    def new_shape(k: int) -> None:
        hal.empty((1 + k % 64, 1 + k // 64 % 64), np.uint8, device=device)
        hal.empty((0, k), device=device)

    ranges, views = (300, 2400) if device.backend != "ref" else (3, 600)
    calls = {
        "plain launches": (lambda k: add(y, 0, x, ndrange=2), 50),
        "bound launches": (lambda k: bound(), 50),
        "launches on changing views": (lambda k: add(y[k % 99 :], 0, x[: 300 + k % 97], ndrange=1 + k % ranges), views),
        "allocations": (lambda k: hal.empty(100, device=device), 50),
        "allocations of new shapes": (new_shape, 9000),
        "copies": (lambda k: x.copy(), 50),
        "tree moves": (lambda k: hal.to(tree, device), 50),
        "streams": (on_a_stream, 200),
        "threads": (on_a_thread, 200),
        "graphs": (in_a_graph, 50),
    }
    if device.backend == "cpu":
        calls["launches on NumPy arrays"] = (lambda k: add(out[k % 999 :], 0, ones[k % 997 :], ndrange=2), 2400)
    return calls


def growth(run: Run) -> str:
    """Up to a million calls of each kind. Tables fill and are emptied, so peaks are compared, give or take a batch."""
    device = hal.device(run.device)
    calls, lines = _calls(device), []

    def sample(call: Callable[[int], object], first: int, batches: Iterator[int]) -> tuple[int, int, int, int]:
        """The next call's number, the most objects, the most that one batch added, and the resident bytes."""
        most = step = 0
        objects = sys.getallocatedblocks()
        for batch in batches:
            for k in range(first + batch * _BATCH, first + (batch + 1) * _BATCH):
                call(k)
            device.synchronize()  # Simulated devices hold work back, in the process's memory.
            gc.collect()
            before, objects = objects, sys.getallocatedblocks()
            most, step = max(most, objects), max(step, objects - before if batch else 0)
        return k + 1, most, step, resident()

    for name, (call, filling) in calls.items():
        call(0)
        gc.collect()
        gc.freeze()
        start, objects, step, size = sample(call, 0, run.rounds(filling // _BATCH, 0.1 / len(calls)))
        batches = itertools.islice(run.rounds(6, 0.9 / len(calls)), _MOST_CALLS // _BATCH)
        end, objects_after, _, size_after = sample(call, start, batches)
        count, objects, size = end - start, objects_after - objects, size_after - size
        lines.append(f"{count:,} {name}: {objects:+,} objects, {size >> 10:+,} KiB")
        if objects > min(_SLACK_OBJECTS, count // 2) + 2 * step or size > _SLACK_BYTES:
            print(f"the process grew by {lines[-1]}", file=sys.stderr)
    return "\n  ".join(["", *lines])
