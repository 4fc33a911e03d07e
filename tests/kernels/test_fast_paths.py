"""Each fast path gives what the general path gives, and is taken whenever a call is repeated."""

import contextlib
import random

import numpy as np
import pytest

import hal_core as hal
from hal_core.blas import dispatch
from hal_core.blas.routines import ROUTINES
from hal_core.kernels.dispatch import Dispatcher
from hal_core.kernels.fastpath import FastPath
from hal_core.ops.elementwise import Elementwise


def _shift(y, /, x: hal.Const, by=1, *, scale=2):
    i = hal.global_id()
    y[i] = scale * x[i] + by


def _mix(a, b):
    return 2 * a + b


def _operands(rng, device, count):
    """Views of two arrays, which may overlap, be NumPy's, be read-only or have been freed."""
    dtype = rng.choice([np.float32, np.float32, np.float64])
    hosts = [np.arange(12, dtype=dtype) + 20 * k for k in range(2)]
    bases = hosts if device == "numpy" else [hal.array(host, device=device) for host in hosts]
    keys = [np.s_[:4], np.s_[:4], np.s_[2:6], np.s_[8:], np.s_[::3], np.s_[3::-1], np.s_[:3]]
    views = [rng.choice(bases)[rng.choice(keys)] for _ in range(count)]
    if rng.random() < 0.1:
        if device == "numpy":
            views[0].flags.writeable = False
        else:
            bases.pop().free()
    return bases, views


def _outcome(call, seed, device):
    rng = random.Random(seed)
    bases, views = _operands(rng, device, 3)
    try:
        result = call(rng, rng.choice([3, 0, 0.5, True, np.float32(2), 1 << 70]), *views)
        return [None if x is None else (str(x.dtype), hal.to_numpy(x).tolist()) for x in (result, *bases)]
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        with contextlib.suppress(IndexError):
            hal.device("cpu" if device == "numpy" else device).synchronize()
        return type(error), str(error)


def _launches(shift):
    return lambda rng, n, x, y, _: rng.choice(
        [
            lambda: shift(y, x, n, ndrange=3),
            lambda: shift(y, x, ndrange=(3,)),
            lambda: shift(y, by=n, x=x, ndrange=3),
            lambda: shift(y, x, scale=n, ndrange=3),
            lambda: shift(y, ndrange=3),
            lambda: shift(y, x, n, n, ndrange=3),
            lambda: shift(y=y, x=x, ndrange=3),
        ]
    )()


def _elementwise_calls(mix):
    return lambda rng, n, x, y, z: rng.choice(
        [lambda: mix(x, y), lambda: mix(x, b=n), lambda: mix(x, y, out=z), lambda: mix(n, x, out=x), lambda: mix(x)]
    )()


def _blas_calls(run):
    def call(rng, n, x, y, _):
        name, scalars, arrays = rng.choice(
            [("axpy", [n], [x, y]), ("swap", [], [x, y]), ("scal", [n], [x]), ("dot", [], [x, y, None])]
        )
        result = run(name, scalars, arrays)
        return None if name == "swap" else result

    return call


@pytest.mark.parametrize("device", ["cpu", "ref", "numpy"])
def test_fast_and_general_paths_agree(device, monkeypatch):
    fast = [
        _launches(hal.kernel(_shift)),
        _elementwise_calls(hal.elementwise(_mix)),
        _blas_calls(lambda name, scalars, arrays: getattr(hal.blas, name)(*scalars, *arrays)),
    ]
    found = [[_outcome(call, seed, device) for seed in range(40) for _ in range(2)] for call in fast]
    make = FastPath.guarded

    def declining(path, *arguments):
        path.guards.insert(0, "False")
        return make(path, *arguments)

    monkeypatch.setattr(FastPath, "guarded", declining)
    general = [
        _launches(hal.kernel(_shift)),
        _elementwise_calls(hal.elementwise(_mix)),
        _blas_calls(lambda name, scalars, arrays: dispatch.call(ROUTINES[name], scalars, arrays)),
    ]
    for call, outcomes in zip(general, found, strict=True):
        assert outcomes == [_outcome(call, seed, device) for seed in range(40) for _ in range(2)]
        assert {type(outcome) for outcome in outcomes} == {list, tuple}


@pytest.mark.parametrize("make", [np.ones, lambda n: np.ones(2 * n)[::2], lambda n: hal.ones(n, device="ref")])
def test_a_repeated_call_leaves_the_general_path_alone(make, monkeypatch):
    entered = []

    def noting(general):
        return lambda *arguments, **named: (entered.append(general), general(*arguments, **named))[1]

    monkeypatch.setattr(Dispatcher, "launch", noting(Dispatcher.launch))
    monkeypatch.setattr(Elementwise, "__call__", noting(Elementwise.__call__))
    monkeypatch.setattr(dispatch, "_array", noting(dispatch._array))
    shift, mix, x, y = hal.kernel(_shift), hal.elementwise(_mix), make(4), make(4)
    for call in (
        lambda: shift(y, x, 1, ndrange=4),
        lambda: shift(y, x, ndrange=4),
        lambda: shift(y, scale=0.5, x=x, ndrange=4),
        lambda: mix(x, y),
        lambda: mix(b=2.0, a=x, out=y),
        lambda: hal.blas.axpy(2.0, x, y),
        lambda: hal.blas.dot(x, y),
    ):
        call()
        entered.clear()
        call()
        assert not entered


def test_parameters_may_have_the_names_of_the_generated_code():
    @hal.kernel
    def clash(queue, epoch, more, named, x0, a0=5):
        queue[0] = epoch + 2 * more + 4 * named + 8 * x0 + 16 * a0

    out = np.zeros(1, int)
    for _ in range(3):
        clash(x0=4, named=3, more=2, epoch=1, queue=out, ndrange=1)
        assert out[0] == 129
        out[0] = 0


def test_a_guard_does_not_take_the_truth_of_an_argument():
    class Touchy:
        def __bool__(self):
            raise AssertionError

    a = np.eye(2)
    with pytest.raises(TypeError, match="must be a number"):
        hal.blas.gemm(a, a, beta=Touchy())
