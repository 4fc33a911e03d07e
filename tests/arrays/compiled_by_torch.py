"""A program that calls hal-core inside `torch.compile`. Its argument is the order of its first steps."""

import importlib
import sys

import numpy as np


def define():
    global hal, add, twice, copy
    import hal_core as hal
    from hal_core import copy

    @hal.kernel
    def add(x, amount):
        x[hal.global_id()] += amount

    @hal.elementwise
    def twice(v):
        return 2 * v


def launch():
    """Leaves fast paths, a bound launch and a graph for each device."""
    for device in ("cpu", "ref"):
        x = hal.zeros(4, np.float32, device=device)
        add(x, 0, ndrange=4), twice(x), hal.blas.scal(1, x)
        with hal.capture(device) as graph:
            add(x, 10, ndrange=4)
        early[device] = x, add.bind(x, 1, ndrange=4), graph


early = {}
for step in sys.argv[1].split(","):
    globals()[step]() if step in ("define", "launch") else importlib.import_module(step)
torch = importlib.import_module("torch")


def kernel(t, n):
    t = t * 2
    add(t, n, ndrange=len(t))
    return t + 1


def kernel_in_a_loop(t, n):
    t = t * 2
    for amount in (1, 2.0, np.float32(n), True):
        add(t, amount, ndrange=4)
    return t + 1


def elementwise(t, n):
    twice(t + n, out=(out := torch.empty_like(t)))
    return torch.from_dlpack(twice(out)) + torch.from_dlpack(hal.sigmoid(t * 0))


def reductions(t, n):
    return t * float(hal.sum(t + n)) + hal.max(t).item() + int(hal.argmax(t))


def blas(t, n):
    hal.blas.axpy(n, t * 2, y := t + 1)
    return y * hal.blas.dot(t, y).item()


def draws(t, n):
    hal.Generator(n, device="cpu").random(out=hal.from_dlpack(u := t * 2))
    return u + 1


def copies(t, n):
    copy(u := torch.empty_like(t), t + n)
    hal.from_dlpack(u)[0] = 7
    return u + torch.from_dlpack(hal.array(t * 2, device="cpu"))


def own_arrays(t, n, device):
    with hal.device(device):
        x = hal.array(t + n)
        add(x, 1, ndrange=x.shape[0])
        y = hal.blas.axpy(2, twice(x), hal.Generator(n).random(4, np.float32))
        hal.copy(x[:2], y[2:])
        return torch.from_numpy(x.numpy()) * hal.sum(y).item()


def bound_and_replayed(t, n, device):
    x, bound, graph = early[device]
    hal.copy(x, t * n)
    bound()
    graph.replay()
    add.bind(x, n, ndrange=4)()
    with hal.capture(device) as inner:
        add(x, 100, ndrange=4)
    inner.replay()
    return torch.from_numpy(x.numpy()) + 1


def backend(graph, inputs):
    graphs.append(graph)
    return graph.forward


def check(function, *more):
    compiled = torch.compile(function, backend=backend)
    for n in (1, 2, 3, 1):
        got = compiled(torch.arange(4.0), n, *more)
        assert torch.equal(got, function(torch.arange(4.0), n, *more)), (function.__name__, n, got)


graphs = []
for function in (kernel, kernel_in_a_loop, elementwise, reductions, blas, draws, copies):
    check(function)
for device in ("cpu", "ref"):
    check(own_arrays, device)
if not early:
    launch()
for device in ("cpu", "ref"):
    check(bound_and_replayed, device)

# Launches elsewhere keep changing the fast path. That must not use up Dynamo's recompilations, of which it warns.
compiled = torch.compile(kernel, backend=backend)
for dtype in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split():
    add(hal.zeros(1, dtype, device="ref"), 1, ndrange=1)
    assert compiled(torch.zeros(4), 1).tolist() == [2] * 4

graphs.clear()
torch.compiler.reset()
assert torch.compile(kernel, backend=backend)(torch.arange(4.0), 1).tolist() == [2, 4, 6, 8]
assert len(graphs) == 2, "PyTorch's own operations, before and after the launch, are still compiled"

torch.compiler.reset()
try:
    torch.compile(kernel, backend=backend, fullgraph=True)(torch.arange(4.0), 1)
except torch._dynamo.exc.Unsupported as error:
    assert "add(t, n, ndrange=len(t))" in str(error), error
else:
    raise AssertionError("a launch is no part of a graph")
