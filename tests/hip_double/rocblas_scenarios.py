"""What test_rocblas_double.py runs, each in a process of its own: `python rocblas_scenarios.py NAME`."""

import ctypes
import os
import sys
import threading
import warnings
from pathlib import Path

import control
import numpy as np
import pytest

import hal_core as hal
from hal_core import blas, conformance


def rocblas():
    return ctypes.CDLL(str(next(Path(os.environ["HAL_ROCM_PATH"]).glob("lib/librocblas.so.?"))))


def handles():
    return control.live()["handles"]


def status():
    return next(backend for backend in hal.backends() if backend.name == "rocm").libraries["rocBLAS"]


def computes():
    assert status().startswith(f"found: {os.environ['HAL_ROCM_PATH']}/lib/librocblas.so.")
    for case in conformance.select(["blas.matrices.every_routine_on_every_type", "blas.calls.threads"]):
        case.run(hal.devices("rocm")[-1])


def uses_views_in_place_and_never_waits():
    device = hal.device("rocm:1")
    host = np.arange(48.0).reshape(6, 8)
    a, x, y, c = (hal.array(each, device=device) for each in (host, np.ones(12), np.ones(6), np.ones((6, 6))))
    out = hal.empty((), device=device)
    peak = device.memory_stats().peak
    control.fail("hipStreamSynchronize")
    blas.gemv(a[1:, 2:].T, x[9::-2], y)
    blas.gemm(a[:, :3], a[:3, 1:7], c.T)
    blas.dot(a[:, 0], y, out)
    assert not control.failed()
    control.fail(after=-1)
    assert device.memory_stats().peak == peak and control.live()["modules"] == 0
    assert float(out) == host[:, 0] @ host[1:, 2:].sum(0) and (c.numpy().T == host[:, :3] @ host[:3, 1:7]).all()


def releases_handles():
    device = hal.device("rocm:1")
    x, stream = hal.array([1.0], device=device), hal.Stream(device)

    def work():
        blas.scal(2, x)
        with stream:
            blas.scal(2, x)

    work()
    work()
    assert handles() == 2
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    device.synchronize()
    assert handles() == 3
    stream = None
    device.synchronize()
    assert handles() == 1 and x.item() == 64


def survives_each_failure():
    device = hal.device("rocm:0")
    x = hal.array([1.0], device=device)
    for call in ("create_handle", "set_stream", "set_atomics_mode", "set_pointer_mode", "dscal"):
        before = x.item()
        with hal.Stream(device):
            control.fail(f"rocblas_{call}")
            with pytest.raises(hal.BackendError, match=f"rocblas_{call} failed on rocm:0 with code 6: a double's"):
                blas.scal(3, x)
            assert blas.scal(2, x).item() == 2 * before
        device.synchronize()
        assert handles() == 0


def is_missing():
    assert status().startswith("missing: librocblas.so was not found")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        arrays = [hal.array([[1.0, 2], [3, 4]], device=device) for device in hal.devices("rocm")]
        assert not said
        for a in arrays * 2:
            assert blas.gemm(a, a).numpy().tolist() == [[7, 10], [15, 22]]
    (warning,) = said
    assert "install the rocBLAS that belongs to" in str(warning.message)


def multiplies(*expected):
    """Each of `expected` is a device, "=", and words of the reason why rocBLAS is kept from it, if it is."""
    for device, _, reason in (each.partition("=") for each in expected):
        a, before = hal.array([[1.0, 2], [3, 4]], device=device), handles()
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            for _ in range(2):
                assert blas.gemm(a, a).numpy().tolist() == [[7, 10], [15, 22]]
        assert handles() - before == (not reason)
        assert [reason in str(warning.message) for warning in said] == [True] * bool(reason), said
        libraries = next(backend for backend in hal.backends() if backend.name == "rocm").libraries
        state = libraries.get(f"rocBLAS for {a.device.info.architecture}", "")
        assert reason in state and state.startswith("missing") == bool(reason)


def captured_axpy_and_gemv():
    """The graph of the two calls, and their outputs after two replays."""
    random = np.random.default_rng(0)
    a, x, y, z = (hal.array(random.random(shape, np.float32), device="rocm:0") for shape in ((9, 300), 300, 300, 9))
    expected = a.numpy() @ (y.numpy() + 0.6 * x.numpy())
    with hal.capture("rocm:0") as graph:
        blas.axpy(0.3, x, y)
        blas.gemv(a, y, z)
    graph.replay()
    graph.replay()
    assert np.allclose(z.numpy(), expected, rtol=1e-4)
    return graph, y.numpy(), z.numpy()


def captures_kernels():
    graph, y, z = captured_axpy_and_gemv()
    assert handles() == 0, "rocBLAS was called"
    print([step.ndrange for step in graph._recorded.steps], y.tobytes().hex(), z.tobytes().hex())


def replays_through_a_wrapper():
    called = []

    class Counting:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def prepare(self, call):
            run = self.inner.prepare(call)

            def counted(*arguments):
                called.append(call.routine)
                run(*arguments)

            return counted

    class Plugin:
        @hal.hookimpl(wrapper=True)
        def hal_blas(self):
            return Counting((yield))

    hal.register(Plugin())
    captured_axpy_and_gemv()
    assert called == ["axpy", "gemv"] * 2 and handles() == 1


def is_strict():
    x = hal.array(np.ones(32), device="rocm:0")
    library, handle = rocblas(), ctypes.c_void_p()
    address, alpha = ctypes.c_void_p(x.handle), ctypes.byref(ctypes.c_double(2))
    assert library.rocblas_create_handle(ctypes.byref(handle)) == library.rocblas_set_atomics_mode(handle, 0) == 0
    assert library.rocblas_dscal(handle, 32, alpha, address, 1) == 0 == control.misuses()
    assert library.rocblas_dscal(handle, 33, alpha, address, 1)
    assert library.rocblas_dscal(handle, 32, alpha, address, -1)
    assert library.rocblas_dasum(handle, 32, address, 1, address)
    assert library.rocblas_dger(handle, 4, 4, alpha, address, 1, address, 1, address, 3)
    assert control.misuses() == 4
    sys.exit()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    assert control.misuses() == 0
