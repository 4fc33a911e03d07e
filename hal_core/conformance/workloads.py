"""Work that cases in several groups put on a device."""

from __future__ import annotations

import functools
import gc
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import Skip

T = TypeVar("T")

STALL = 0.01
"""About how many seconds `stall` keeps a stream busy, at the least."""


@hal.kernel
def add(x: Any, amount: Any) -> None:
    x[hal.global_id()] += amount


@hal.kernel
def double_into(y: Any, x: Any) -> None:
    y[hal.global_id()] = 2 * x[hal.global_id()]


@hal.kernel
def poke(x: Any, index: Any) -> None:
    x[index] = 1


@hal.kernel(ndrange=1)
def _spin(state: Any, turns: Any) -> None:
    # It takes no array, since sharing one would order the streams. The assert keeps a compiler from dropping the loop.
    for _ in range(turns):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
    assert state != 0


def _seconds(launch: Callable[[], None]) -> float:
    """How long a launch and the wait for it take. The best of three leaves out compiling and other users' work."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        launch()
        hal.current_stream().synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def _turns(device: hal.Device) -> int:
    def seconds(turns: int) -> float:
        return _seconds(lambda: _spin(np.uint32(1), turns))

    turns = 256
    with device, hal.Stream(device):
        while turns < 1 << 26 and seconds(turns) < STALL + 2 * seconds(0):
            turns *= 2
    return turns


def stall() -> None:
    """Keep the current stream of the current device busy, so that work which should wait for it could overtake."""
    _spin(np.uint32(1), _turns(hal.current_device()))


def add_late(x: hal.Array, amount: int) -> None:
    """Add to a vector, but only after a stall."""
    with x.device:
        stall()
    add(x, amount, ndrange=len(x))


def wide_group(device: hal.Device) -> int:
    """A power of two that spans several waves of any GPU, as far as the device allows."""
    return min(256, 1 << device.info.max_group_size.bit_length() - 1)


def huge(size: int, of: int = 1) -> hal.Array:
    """An array of `size` bytes, if the current device has room for `of` such arrays."""
    device = hal.current_device()
    device.trim()
    if device.info.memory < 1.25 * of * size:
        raise Skip(f"{device} has no room for {of * size / 2**30:.0f} GiB")
    return hal.empty(size, np.uint8)


def need_speed(items: int) -> None:
    """Skip where a range of `items` would take over ten minutes, as it does on a simulator."""
    x = hal.zeros(1 << 18, np.int32)
    if _seconds(lambda: add(x, 1, ndrange=len(x))) * items / len(x) > 600:
        raise Skip(f"{x.device} would need over ten minutes for 2**32 items")


def in_threads(*jobs: Callable[[], T]) -> list[T]:
    """Run each job in a new thread, with this thread's device current, and wait until the threads have ended."""
    device = hal.current_device()

    def run(job: Callable[[], T]) -> T:
        with device:
            return job()

    pools = [ThreadPoolExecutor(1) for _ in jobs]
    futures = [pool.submit(run, job) for pool, job in zip(pools, jobs, strict=True)]
    for pool in pools:
        pool.shutdown()
    return [future.result() for future in futures]


def settle(device: hal.Device) -> int:
    """Empty the pool, and return the bytes still in use. Earlier cases leave cycles that could otherwise go later."""
    gc.collect()
    device.synchronize()
    device.trim()
    return device.memory_stats().in_use
