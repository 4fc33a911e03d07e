"""Writes to other libraries' arrays: PyTorch's autograd hears of each, and JAX's arrays refuse them."""

import numpy as np
import pytest

import hal_core as hal


@hal.kernel
def increase(y, x):
    y[hal.global_id()] += x[hal.global_id()]


@hal.elementwise
def double(x):
    return 2 * x


def _bound(y, x):
    return increase.bind(y, x, ndrange=4)


def _graph(y, x):
    with hal.capture(hal.device_of(y)) as graph:
        increase(y, x, ndrange=4)
    return graph.replay


def _native(y, x):
    code = "void add(long long first, long long last, float *y, const float *x) { y[first] += x[first]; }"
    add = hal.native_kernel(code, "add", "float *y, const float *x")
    return lambda: add(hal.asarray(y), hal.asarray(x), ndrange=1)


WRITERS = {
    "launch": lambda y, x: lambda: increase(y, x, ndrange=4),
    "bound": _bound,
    "graph": _graph,
    "native": _native,
    "elementwise": lambda y, x: lambda: double(x, out=y),
    "blas": lambda y, x: lambda: hal.blas.axpy(2, x, y),
    "copy": lambda y, x: lambda: hal.copy(y, x),
    "upload": lambda y, x: lambda: hal.copy(y, np.ones(4, np.float32)),
    "cast": lambda y, x: lambda: hal.copy(y, np.ones(4, np.int8)),
    "download": lambda y, x: lambda: hal.copy(y, hal.ones(4, np.float32, device="ref")),
    "fill": lambda y, x: lambda: hal.asarray(y)[1:].fill(3),
    "draw": lambda y, x: lambda: hal.Generator(0, "cpu").random(out=hal.asarray(y)),
}


@pytest.mark.parametrize("wrap", [lambda x: x, hal.asarray], ids=["direct", "wrapped"])
@pytest.mark.parametrize("writer", WRITERS)
def test_autograd_refuses_a_saved_tensor_that_was_written(writer, wrap):
    torch = pytest.importorskip("torch")
    written, read, weight = torch.ones(4), torch.ones(4), torch.ones(4, requires_grad=True)
    write = WRITERS[writer](wrap(written), wrap(read))
    for _ in range(3):
        spoilt, sound = (weight * written).sum(), (weight * read).sum()
        write()
        sound.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            spoilt.backward()


def test_a_tensor_of_inference_mode_can_be_written():
    torch = pytest.importorskip("torch")
    with torch.inference_mode():
        y = torch.ones(4)
        increase(y, y, ndrange=4)
    assert y.tolist() == [2] * 4


@pytest.mark.parametrize("writer", WRITERS)
def test_a_jax_array_can_be_read_and_not_written(writer):
    jax = pytest.importorskip("jax")
    frozen, ours = jax.device_put(np.ones(4, np.float32), jax.devices("cpu")[0]), hal.ones(4, np.float32, device="cpu")
    with pytest.raises(ValueError, match="read-only"):
        WRITERS[writer](frozen, ours)()
    WRITERS[writer](ours, frozen)()
    assert frozen.tolist() == [1] * 4
