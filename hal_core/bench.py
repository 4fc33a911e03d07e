"""`hal bench`: the headline figures of one device, beside NumPy's on the host. Each result is checked."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.dtypes import HostArray

_SHORT, _LONGEST = 256, 1 << 26


@dataclass(frozen=True)
class Figure:
    """The median time of one call. `rate` is in `unit`, for work that has one."""

    name: str
    elements: int
    seconds: float
    numpy_seconds: float
    rate: float | None
    unit: str | None


@dataclass(frozen=True)
class _Work:
    """Two ways to one result. Ours makes `calls` calls, and does `amount` of the work that the unit counts."""

    ours: Callable[[], Any]
    numpy: Callable[[], Any]
    amount: float = 0
    calls: int = 1
    summary: Callable[[HostArray], Any] = np.asarray


@hal.kernel
def _saxpy(out: Any, a: float, x: Any, y: Any) -> None:
    i = hal.global_id()
    out[i] = a * x[i] + y[i]


def _values(n: int, seed: int = 0) -> HostArray:
    return np.random.default_rng(seed).random(n, np.float32)


def _launching(how: str) -> Callable[[int], _Work]:
    def make(n: int) -> _Work:
        x, y, host = _values(n), _values(n, 1), np.empty(n, np.float32)
        arguments = (out := hal.empty(n, np.float32)), 2.0, hal.array(x), hal.array(y)
        bound, calls = _saxpy.bind(*arguments, ndrange=n), 100 if how == "graph" else 1
        with hal.capture() as graph:
            for _ in range(calls):
                bound()
        ways: dict[str, Callable[[], Any]] = {
            "plain": lambda: _saxpy(*arguments, ndrange=n) or out,
            "bound": lambda: bound() or out,
            "graph": lambda: graph.replay() or out,  # type: ignore[func-returns-value]
        }
        return _Work(ways[how], lambda: np.add(np.multiply(x, 2, out=host), y, out=host), 12 * n, calls)

    return make


def _allocation(n: int) -> _Work:
    return _Work(lambda: hal.empty(n, np.float32), lambda: np.empty(n, np.float32), summary=np.shape)


def _sum(n: int) -> _Work:
    there = hal.array(x := _values(n))
    return _Work(lambda: hal.sum(there), x.sum, 4 * n)


def _drawing(distribution: str, numpy_name: str) -> Callable[[int], _Work]:
    def make(n: int) -> _Work:
        out, host = hal.empty(n, np.float32), np.empty(n, np.float32)
        ours, theirs = getattr(hal.Generator(0), distribution), getattr(np.random.default_rng(0), numpy_name)

        def moments(sample: HostArray) -> Any:
            """The mean and the mean square, as coarsely as a sample of a thousand is sure to give them."""
            return round(2 * sample.mean()), round(2.5 * np.square(sample).mean() + 0.5)

        return _Work(lambda: ours(out=out), lambda: theirs(dtype=np.float32, out=host), n, summary=moments)

    return make


def _gemm(n: int) -> _Work:
    side = math.isqrt(n // 4)
    a = _values(side * side).reshape(side, side)
    there, out, host = hal.array(a), hal.empty(a.shape, np.float32), np.empty_like(a)
    return _Work(lambda: hal.blas.gemm(there, there, out), lambda: np.matmul(a, a, out=host), 2 * side**3)


def _upload(n: int) -> _Work:
    x = _values(n)
    return _Work(lambda: hal.array(x), x.copy, 4 * n)


def _download(n: int) -> _Work:
    x = _values(n)
    return _Work(hal.array(x).numpy, x.copy, 4 * n)


def _tree(n: int) -> _Work:
    leaves = [_values(n // 300, seed) for seed in range(300)]
    return _Work(lambda: hal.to(leaves, None)[-1], lambda: [leaf.copy() for leaf in leaves][-1])


_PROBLEMS: list[tuple[str, Callable[[int], _Work], int | str]] = [
    ("one launch", _launching("plain"), _SHORT),
    ("one bound launch", _launching("bound"), _SHORT),
    ("one launch in a graph", _launching("graph"), _SHORT),
    ("allocate and free", _allocation, _SHORT),
    ("300 arrays from NumPy", _tree, 300 * _SHORT),
    ("saxpy", _launching("plain"), "GB/s"),
    ("sum", _sum, "GB/s"),
    ("uniforms", _drawing("random", "random"), "G/s"),
    ("normals", _drawing("normal", "standard_normal"), "G/s"),
    ("gemm", _gemm, "GFLOP/s"),
    ("from NumPy", _upload, "GB/s"),
    ("to NumPy", _download, "GB/s"),
]
"""Each has a fixed number of elements, or the unit of its rate and as many as the device can do in good time."""


def _timed(call: Callable[[], Any], wait: Callable[[], None], count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def _median(call: Callable[[], Any], wait: Callable[[], None], budget: float) -> float:
    count = 1
    while (once := _timed(call, wait, count)) * count < budget / 20:
        count *= 4
    return statistics.median(_timed(call, wait, count) for _ in range(max(3, int(budget / (once * count)))))


def _sized(make: Callable[[int], _Work], device: hal.Device, budget: float) -> int:
    """The most elements, up to a limit, for which one call takes a small part of the budget."""
    n, most = 4 * _SHORT, min(_LONGEST, device.info.memory // 64)
    while 16 * n <= most:
        work = make(n)
        if min(_timed(work.ours, device.synchronize) for _ in range(2)) > budget / 40:
            break
        n *= 16
    return n


def measure(device: hal.Device, budget: float) -> Iterator[Figure]:
    """Time each problem, in float32, for about `budget` seconds. A wrong result raises `HalError`."""
    for name, make, size in _PROBLEMS:
        with device:
            n = size if isinstance(size, int) else _sized(make, device, budget)
            work = make(n)
            found, expected = work.summary(hal.to_numpy(work.ours())), work.summary(work.numpy())
            if not np.allclose(found, expected, rtol=1e-3):
                raise hal.HalError(f"{name} is wrong on {device}: `hal certify {device}` may say why")
            seconds = _median(work.ours, device.synchronize, budget) / work.calls
            on_host = _median(work.numpy, lambda: None, budget / 2)
        unit = size if isinstance(size, str) else None
        yield Figure(name, n, seconds, on_host, work.amount / seconds / 1e9 if unit else None, unit)


def table(device: hal.Device, figures: list[Figure]) -> str:
    lines = [f"{device} ({device.info.name}), float32, medians", ""]
    lines.append(f"{'':24}{'elements':>12}{'microseconds':>15}{'NumPy':>15}{'rate':>12}")
    for each in figures:
        rate = f"{each.rate:12,.{4 if each.rate < 1 else 1}f} {each.unit}" if each.rate else ""
        lines.append(
            f"{each.name:24}{each.elements:12,}{each.seconds * 1e6:15,.2f}{each.numpy_seconds * 1e6:15,.2f}{rate}"
        )
    return "\n".join(lines)
