"""The operations that the scenarios mix. Each checks its values, which are whole numbers and so exact everywhere."""

from __future__ import annotations

import collections
import random
import threading

import numpy as np

import hal_core as hal

_PATTERN = (np.arange(3 << 20, dtype=np.uint32) * 2654435761 >> 28).astype(np.float32)
_SEEDS, _WORDS = 4, 512


@hal.kernel
def add(y, a, x: hal.Const):
    i = hal.global_id()
    y[i] += a * x[i]


def values(rng: random.Random, count: int) -> np.ndarray:
    """Numbers from 0 to 15."""
    start = rng.randrange(len(_PATTERN) - count)
    return _PATTERN[start : start + count].copy()


def check(found, expected) -> None:
    found = found.numpy() if isinstance(found, hal.Array) else found
    if not np.array_equal(found, expected):
        wrong = np.flatnonzero(found != expected)
        raise AssertionError(
            f"{len(wrong)} of {found.size} values are wrong: at {wrong[0]}, "
            f"{found.flat[wrong[0]]} is not {np.asarray(expected).flat[wrong[0]]}"
        )


class Lender:
    """Stands for another library's array."""

    def __init__(self, array: hal.Array) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Work:
    """What threads share. Its operations take a `random.Random`, and leave nothing on the device but in `handed`."""

    ON_ARRAYS = ("allocate", "launch", "elementwise", "blas", "move", "transfer", "hand_over", "trim")
    ALL = (*ON_ARRAYS, "draw", "lend", "streams", "graph", "fault", "wait")

    def __init__(self, device: str) -> None:
        self.device = hal.device(device)
        self.peers = [*hal.devices(self.device.backend)[:2], hal.device("cpu")]
        self.longest = 48 if self.device.backend == "ref" else 300_000 if self.device.backend == "cpu" else 5000
        self.handed: collections.deque[tuple[hal.Array, np.ndarray]] = collections.deque()
        self.faulting = threading.Lock()
        """A wait for the whole device would rightly raise the fault that another thread has provoked."""
        self.words = [hal.Generator(seed, "ref").bits(_WORDS).numpy() for seed in range(_SEEDS)]

    def warm(self, rng: random.Random) -> Work:
        """Build the kernels, and make what this thread keeps on each device."""
        for peer in self.peers:
            hal.current_stream(peer)
        for name in self.ALL * 3:
            getattr(self, name)(rng)
        return self

    def step(self, rng: random.Random, names=ALL) -> None:
        getattr(self, rng.choice(names))(rng)

    def vectors(self, rng: random.Random, count: int) -> list[tuple[hal.Array, np.ndarray]]:
        length = rng.randint(2, rng.choice((16, self.longest)))
        hosts = [values(rng, length) for _ in range(count)]
        return [(hal.array(host, device=self.device), host) for host in hosts]

    def allocate(self, rng: random.Random) -> None:
        """Two arrays that were given one block would show each other's values."""
        held = []
        for _ in range(12):
            kind = rng.choice(("device",) * 7 + ("pinned",))
            host = values(rng, rng.choice((2, 60, 64, 1000, 30_000)))
            array = hal.empty(host.shape, np.float32, device=self.device, kind=kind)
            if rng.random() < 0.5:
                hal.copy(array, host)
            else:
                array.fill(0)
                host[:] = 0
            held.append((array, host))
            if rng.random() < 0.2:
                held.pop(rng.randrange(len(held)))[0].free()
            for _ in range(10):
                hal.empty(host.shape, np.float32, device=self.device)
        for array, host in held:
            check(array, host)

    def launch(self, rng: random.Random) -> None:
        (y, b), (x, a) = self.vectors(rng, 2)
        bound = add.bind(y, 2, x, ndrange=len(a))
        for _ in range(times := rng.randint(1, 4)):
            add(y, 1, x, ndrange=len(a))
            bound()
        check(y, b + 3 * times * a)

    def elementwise(self, rng: random.Random) -> None:
        ((x, a),) = self.vectors(rng, 1)
        check(_doubled(_doubled(x.copy())), 4 * a)

    def blas(self, rng: random.Random) -> None:
        a, b = (values(rng, 24 * 24).reshape(24, 24) for _ in range(2))
        x, y = hal.to((a, b), self.device)
        product, column = hal.blas.gemm(x, y.T), hal.blas.gemv(x, y[0])
        hal.blas.axpy(2, x[1], column)
        check(hal.blas.dot(column, y[2]), (a @ b[0] + 2 * a[1]) @ b[2])
        check(product, a @ b.T)

    def draw(self, rng: random.Random) -> None:
        seed, count = rng.randrange(_SEEDS), 4 * rng.randrange(1, _WORDS // 8)
        generator = hal.Generator(seed, self.device)
        first, second = generator.bits(count), generator.bits(count)
        check(second, self.words[seed][count : 2 * count])
        check(first, self.words[seed][:count])

    def move(self, rng: random.Random) -> None:
        leaves = [values(rng, rng.choice((1, 30, 2000, 40_000))) for _ in range(rng.randint(1, 12))]
        moved = hal.to({"leaves": leaves, "tied": leaves[0]}, self.device)
        assert moved["tied"] is moved["leaves"][0]
        kept = rng.sample(range(len(leaves)), rng.randint(1, len(leaves)))
        moved = hal.to([moved["leaves"][k] for k in kept], rng.choice(self.peers))
        for k, back in zip(kept, hal.to_numpy(moved), strict=True):
            check(back, leaves[k])
        if rng.random() < 0.5:
            hal.free(moved)

    def transfer(self, rng: random.Random) -> None:
        """Through the pinned chunks, on several threads."""
        host = values(rng, rng.randint(600_000, 1_500_000))[:: rng.choice((1, 1, -1))]
        check(hal.array(host, device=self.device).to(rng.choice(self.peers)), host)

    def hand_over(self, rng: random.Random) -> None:
        """Carry on with an array whose last kernel, on another thread's stream, nobody has waited for."""
        (y, b), (x, a) = self.vectors(rng, 2)
        add(y, 1, x, ndrange=len(a))
        self.handed.append((y, b + a))
        if len(self.handed) > 3:  # Each thread adds one before it takes one, so there is one to take.
            y, b = self.handed.popleft()
            check(y.copy(), b)

    def trim(self, rng: random.Random) -> None:
        if rng.random() < 0.2:
            self.device.trim()

    def lend(self, rng: random.Random) -> None:
        """The borrower's memory must outlast the lender's `free`, and the next array of that size."""
        ((x, a),) = self.vectors(rng, 1)
        if self.device.origin.dlpack_devices:
            borrowed = hal.from_dlpack(Lender(x))
        else:
            borrowed = np.from_dlpack(x, device="cpu")
        x.free()
        other = hal.array(a + 1, device=self.device)
        check(borrowed, a)
        check(other, a + 1)

    def streams(self, rng: random.Random) -> None:
        (y, b), (x, a) = self.vectors(rng, 2)
        first, second = hal.Stream(self.device), hal.Stream(self.device)
        with first:
            add(y, 1, x, ndrange=len(a))
        if rng.random() < 0.5:
            second.wait(first.record())
        with second:
            hal.blas.axpy(2, x, y)
        del x, first, second
        hal.array(a + 1, device=self.device)
        check(y, b + 3 * a)

    def graph(self, rng: random.Random) -> None:
        (y, b), (x, a) = self.vectors(rng, 2)
        with hal.capture(self.device) as graph:
            add(y, 1, x, ndrange=len(a))
            add(y, 2, x, ndrange=len(a))
            hal.blas.axpy(1, x, y)
        del x
        graph.replay()
        with hal.Stream(self.device):
            graph.replay()
        del graph
        check(y, b + 8 * a)

    def fault(self, rng: random.Random) -> None:
        (y, _), (x, a) = self.vectors(rng, 2)
        with self.faulting, hal.Stream(self.device) as stream:
            try:
                add(y, 1, x, ndrange=len(a) + 1)
                stream.synchronize()
            except IndexError:
                return
        raise AssertionError("an index out of range was not reported")

    def wait(self, rng: random.Random) -> None:
        with self.faulting:
            self.device.synchronize()


@hal.elementwise
def _doubled(x):
    return x + x
