"""Programs for test_wrappers.py, which runs each in a process of its own: `python -m tests.wrappers.scenarios NAME`."""

import dataclasses
import math
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numpy as np

import hal_core as hal

from .. import broken_backends
from ..broken_backends import base, code

INCONCLUSIVE = 77


class Unusual(base.Executable):
    """Right, but unlike `cpu`: it fuses nothing, has its own `exp`, and sums groups and atomics in another order."""

    dialect = code.spelling("exp", ["float32"], "__builtin_nextafterf(__builtin_exp({0}), 0)")
    functions = (("group_sum", code.sum_of_whole_waves),)

    def __init__(self, program, device):
        super().__init__(program, device)
        self.source = dataclasses.replace(self.source, widest=min(self.source.widest, 16))
        forwards = self.run_groups
        self.contends = False
        self.run_groups = lambda params, report, first, last: [
            forwards(params, report, k, k + 1) for k in reversed(range(first, last))
        ]


class Passing:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def wrap(hook, wrapper):
    class Plugin:
        @hal.hookimpl(wrapper=True, specname=hook)
        def provider(self, device):
            return wrapper((yield))

    hal.register(Plugin())


def use(part=object):
    hal.register(base.Plugin(part))
    hal.set_device("late")


@hal.kernel
def saxpy(y, a, x):
    i = hal.global_id()
    y[i] += a * x[i]


@hal.kernel(ndrange=1)
def poke(x, index):
    x[index] = 1


def everything(device):
    use()
    hal.set_device(device)
    x, y = hal.array(np.arange(8, dtype=np.float32)), hal.zeros(16, np.float32)
    saxpy(y[::2], 2.0, x, ndrange=8)
    bound = saxpy.bind(y[::2], np.float32(0.5), x, ndrange=8, group=4)
    bound()
    bound()
    assert y.copy().astype(np.int32).numpy()[-2] == 21
    if device == "late":
        x.to("late:1")


def libraries(device):
    use()
    a = hal.Generator(1, device).normal((4, 4), np.float32)
    hal.blas.gemm(a, a.T).numpy()


def faulty_library(hook):
    class Repeating(Passing):
        def fill(self, out, distribution, parameters, key, counter, stream):
            self.inner.fill(out, distribution, parameters, key, 0, stream)

    class Narrowing(Passing):
        def prepare(self, call):
            run = self.inner.prepare(call)
            return lambda stream, alpha, *rest: run(stream, float(np.float16(alpha)), *rest)

    wrap(hook, Repeating if hook == "hal_rng" else Narrowing)
    generator = hal.Generator(1, "cpu")
    a, b = (generator.normal((64, 64), np.float32) for _ in range(2))
    hal.blas.gemm(a, b, alpha=0.1)


def declined():
    class Plain(base.Memory):
        def fill(self, dst, value, stream):
            return False

    use(Plain)
    hal.ones(3)


def graph():
    class Bypassing(base.Launcher):
        def graph(self, launches, stream):
            return lambda: None

    use(Bypassing)
    x = hal.zeros(2, np.int32)
    with hal.capture() as recorded:
        poke(x, 0)
        poke(x, 1)
    recorded.replay()
    recorded.replay()
    assert x.numpy().all()


def native():
    source = "void clear(long long first, long long last, float *x, int n) { while (first < last) x[first++] = n; }"
    hal.native_kernel(source, "clear", "float *x, int32 n")(np.ones(3, np.float32), 0, ndrange=3)
    hal.native_function("libc.so.6", "bzero", "float *x, int64 n")(np.ones(3, np.float32), 12)


def threads_and_streams():
    class Slow(base.Executable):
        def run(self, *arguments):
            time.sleep(0.05)
            super().run(*arguments)

    use(Slow)
    x = hal.zeros(4, np.int32)
    with hal.Stream():
        poke(x, 0)
    worker = threading.Thread(target=poke, args=(x, 1), name="worker")
    worker.start()
    worker.join()  # Nothing has waited for either launch when the process ends.


def fault(device):
    use()
    x = hal.zeros(4, np.int32, device=device)
    try:
        poke(x, 9)
        poke(x, 1)
        x.device.synchronize()
    except IndexError as error:
        print(error)


def fill_in_child(size):
    hal.zeros(size, np.uint8, device="cpu")


def children():
    use()
    pending = hal.zeros(1, np.uint8)
    child = multiprocessing.get_context("fork").Process(target=fill_in_child, args=(2,))
    child.start()
    child.join()
    if not os.fork():
        fill_in_child(3)
        sys.exit()
    os.wait()
    subprocess.run([sys.executable, "-c", "import hal_core; hal_core.zeros(4, 'uint8', device='cpu')"], check=True)
    assert pending.item() == 0
    fill_in_child(5)


def killed():
    fill_in_child(6)
    os._exit(0)


def loaded():
    hal.zeros(1, device="cpu")
    print(*sorted(name for name in ("shadow", "trace") if f"hal_core.wrappers.{name}" in sys.modules))
    print(type(hal.device("cpu").provider("hal_memory")).__module__)


def unknown_method():
    class Novel(base.Memory):
        def prefetch(self):
            return "prefetched"

    use(Novel)
    print(hal.current_device().provider("hal_memory").prefetch())


def defect(name):
    @hal.kernel
    def halve(out, x):
        out[hal.global_id()] = x[hal.global_id()] // 3

    @hal.kernel
    def grow(x):
        x[hal.global_id()] = math.exp(x[hal.global_id()])

    use(broken_backends.DEFECTS[name].part)
    x, y = hal.array(np.arange(-8, 8, dtype=np.int32)), hal.ones(16, np.int32)
    hal.copy(y[2:4], np.array([5, 6], np.int32))
    x[3:].numpy()
    hal.copy(y[:4], x[4:8])
    y[::2].fill(7)
    hal.copy(y, x[::-1])
    x[1:].to("late:1")
    halve.bind(y, x, ndrange=16)()
    saxpy(hal.zeros(4), 0.1, hal.ones(4), ndrange=4)
    grow(hal.ones(4), ndrange=4)


def faulty_wrapper():
    class Lossy(Passing):
        def fill(self, dst, value, stream):
            return self.inner.fill(dst[1:], value, stream)

    wrap("hal_memory", Lossy)
    hal.array([1, 2, 3], device="cpu").fill(0)


def small_values_lost():
    class Flushing(base.Executable):
        dialect = code.spelling("exp", ["float32"], "({0} < 9 ? 0 : __builtin_expf({0}))")

    @hal.kernel
    def grow(x):
        x[hal.global_id()] = math.exp(x[hal.global_id()])

    use(Flushing)
    grow(hal.array(np.log([1e7, *range(1, 10)]), np.float32), ndrange=10)


def _differs_from_cpu(kernel, *arrays, **options):
    use(Unusual)
    results = []
    for device in ("late", "cpu"):
        placed = [hal.array(array, device=device) for array in arrays]
        kernel(*placed, **options)
        results.append(placed[0].numpy())
    sys.exit(INCONCLUSIVE if np.array_equal(*results) else 0)


def _noise(size):
    return np.random.default_rng(0).standard_normal(size, np.float32)


def cancellation():
    @hal.kernel
    def residual(out, x, square):
        i = hal.global_id()
        out[i] = x[i] * x[i] - square[i]

    _differs_from_cpu(residual, _noise(999), _noise(999), _noise(999) ** 2, ndrange=999)


def cancelling_products():
    @hal.kernel
    def determinant(out, a, b):
        i = hal.global_id()
        out[i] = a[i] * b[i] - (a[i] + np.float32(1e-3)) * b[i]

    x = _noise(200_000)
    _differs_from_cpu(determinant, x, x * 10 ** x[::-1], x[::-1].copy(), ndrange=len(x))


def chaos():
    @hal.kernel
    def escape(out):
        a, b = np.float32(hal.global_id(0) / 48 - 2), np.float32(hal.global_id(1) / 63)
        x, y, turns = a, b, 0
        while turns < 2000 and x * x + y * y < 4:
            x, y, turns = x * x - y * y + a, 2 * x * y + b, turns + 1
        out[hal.global_index()] = turns

    _differs_from_cpu(escape, np.zeros((128, 64), np.int32), ndrange=(128, 64))


def math_library():
    @hal.kernel(math="exact")
    def growth(out, x):
        out[hal.global_id()] = math.exp(x[hal.global_id()]) - 1

    _differs_from_cpu(growth, _noise(99), _noise(99) * np.float32(1e-6), ndrange=99)


def convergence():
    @hal.kernel
    def solve(out):
        x, last = np.float32(1), np.float32(0)
        while abs(x - last) > 2e-7:
            x, last = math.exp(-x) * np.float32(0.3 + hal.global_id() / 99), x
        out[hal.global_id()] = x

    _differs_from_cpu(solve, _noise(64), ndrange=64)


def atomic_sum():
    @hal.kernel
    def total(out, x):
        hal.atomic_add(out, 0, x[hal.global_id()])

    x = np.sort(np.concatenate([_noise(50_000), -_noise(50_000)]))
    _differs_from_cpu(total, np.zeros(1, np.float32), x, ndrange=len(x))


def group_sum():
    @hal.kernel(group=256, math="exact")
    def totals(out, x):
        out[hal.global_id()] = hal.group_sum(x[hal.global_id()])

    _differs_from_cpu(totals, _noise(256), _noise(256) - _noise(256).mean(), ndrange=256)


def tickets():
    @hal.kernel
    def queue_up(out, counter):
        out[hal.atomic_add(counter, 0, 1)] = hal.global_id()

    _differs_from_cpu(queue_up, np.zeros(99, np.int32), np.zeros(1, np.int32), ndrange=99)


def awkward_arguments(device):
    @hal.kernel(ndrange=1)
    def cascade(later, earlier, nothing):
        for k in range(len(later)):
            later[k] = earlier[k] + len(nothing) + 1
        print("ran", later[0])

    use()
    x = hal.zeros(8, np.int16, device=device) if device != "numpy" else np.zeros(8, np.int16)
    cascade(x[::-1][1:], x[::-1][:-1], x[:0])
    assert hal.array(x).numpy().tolist() == [7, 6, 5, 4, 3, 2, 1, 0]
    unwritten = hal.empty(999, np.float32, device=hal.device_of(x))
    poke(unwritten, 5)
    unwritten.astype(np.int32)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
