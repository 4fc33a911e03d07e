"""`hal.native_kernel` and `hal.native_function`, in each backend's own language."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.workloads import add, add_late, stall
from hal_core.runtime import registry

N = 3000
X = np.linspace(-6, 6, N, dtype=np.float32)

AFFINE = "float *y, const float *x, int8 a, double b, short c, bool on, float d, size_t n"
AFFINE_GPU = (Path(__file__).parents[1] / "vendor/native.hip").read_text()
AFFINE_C = """
#include <stddef.h>
#include <stdint.h>
void affine(int64_t first, int64_t last,
            float *y, const float *x, int8_t a, double b, short c, _Bool on, float d, size_t n) {
    for (int64_t i = first; i < last; i++)
        if (on) y[i] += (float)(a * x[i] + b + c + d);
}
"""
NUMBER_GPU = """
extern "C" __global__ void number(int *out, int rows, int columns) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows && column < columns) out[row * columns + column] = row * columns + column;
}
"""
NUMBER_C = """
void number(long long first, long long last, int *out, int rows, int columns) {
    for (; first < last; first++) out[first] = first;
}
"""

SIGMOID = "float *y, const float *x, int64 n, stream"
SIGMOID_C = """
#include <math.h>
int sigmoid(float *y, const float *x, long long n, void *stream) {
    for (long long i = 0; i < n; i++) y[i] = 1 / (1 + expf(-x[i]));
    return n < 0 ? 22 : 0;
}
"""
SIGMOID_GPU = """
__global__ void each(float *y, const float *x, long long n) {
    long long i = blockIdx.x * 256ll + threadIdx.x;
    if (i < n) y[i] = 1 / (1 + expf(-x[i]));
}
extern "C" int sigmoid(float *y, const float *x, long long n, API(Stream_t) stream) {
    if (n < 0) return 22;
    each<<<(n + 255) / 256, 256, 0, stream>>>(y, x, n);
    return API(GetLastError)();
}
"""
# The double has no offline compiler, so this computes on the host, between copies on the stream that it is given.
SIGMOID_DOUBLE = f"""
{SIGMOID_C.replace("int sigmoid", "static int on_host")}
int hipMemcpyAsync(void *, const void *, unsigned long, int, void *), hipStreamSynchronize(void *);
int sigmoid(float *y, const float *x, long long n, void *stream) {{
    static float host[{N}];
    if (n < 0) return 22;
    return hipMemcpyAsync(host, x, 4 * n, 4, stream) || hipStreamSynchronize(stream) || on_host(host, host, n, 0)
        || hipMemcpyAsync(y, host, 4 * n, 4, stream);
}}
"""


@pytest.fixture
def device(hal_device):
    if hal_device.backend not in ("cpu", "rocm", "cuda"):
        pytest.skip(f"there is no native code here for {hal_device}")
    return hal_device


@pytest.fixture(scope="module")
def shared_library(tmp_path_factory):
    @functools.cache
    def build(source, compiler="cc", suffix=".c", flags=("-fPIC", "-lm")):
        if not shutil.which(compiler):
            pytest.skip(f"building the library needs {compiler}")
        path = tmp_path_factory.mktemp("native") / f"library{suffix}"
        path.write_text(source)
        subprocess.run([compiler, "-shared", path, *flags, "-o", path.with_suffix(".so")], check=True)
        return path.with_suffix(".so")

    return build


@pytest.fixture
def library(device, shared_library):
    if device.backend == "cpu":
        return shared_library(SIGMOID_C)
    if device.backend == "cuda":
        flags = ("-Xcompiler=-fPIC", f"-arch={device.info.architecture}")
        return shared_library(f"#define API(name) cuda##name\n{SIGMOID_GPU}", "nvcc", ".cu", flags)
    if device.info.name.startswith("HIP double"):
        runtime = next(Path(os.environ["HAL_ROCM_PATH"]).glob("lib/libamdhip64.so.?"))
        return shared_library(SIGMOID_DOUBLE, flags=("-fPIC", "-lm", runtime))
    source = f"#include <hip/hip_runtime.h>\n#define API(name) hip##name\n{SIGMOID_GPU}"
    return shared_library(source, "hipcc", ".hip", ("-fPIC", f"--offload-arch={device.info.architecture}"))


@pytest.fixture
def sigmoid(library):
    return hal.native_function(library, "sigmoid", SIGMOID, status=True)


def by_backend(c, gpu):
    return {"cpu": c, "rocm": gpu, "CUDA": gpu}


affine = hal.native_kernel(by_backend(AFFINE_C, AFFINE_GPU), "affine", AFFINE)


def accumulate(y, x, kernel=affine, **options):
    """`y += x`."""
    kernel(y, x, 1, 0.0, 0, True, 0.0, len(y), **{"ndrange": len(y)} | options)


def assert_sigmoid(y, x):
    np.testing.assert_allclose(y.numpy(), 1 / (1 + np.exp(-x.astype(np.float64))), rtol=1e-6)


def test_scalars_of_every_size_and_views_arrive(device):
    y, x = hal.ones(N, np.float32), hal.array(np.arange(N, dtype=np.float32))
    affine(y[5:], x[:-5], -3, 0.5, np.int64(-300), True, np.float32(0.25), N - 5, ndrange=N - 5)
    affine(y, x, 1, 1, 1, False, 1, N, ndrange=N, group=64)
    assert y.numpy().tolist() == [1] * 5 + (1 - 3 * np.arange(N - 5) - 299.25).tolist()


@pytest.mark.parametrize("group", [None, (2, 16)])
def test_the_last_axis_is_the_fastest(device, group):
    number = hal.native_kernel(by_backend(NUMBER_C, NUMBER_GPU), "number", "int *, int, int")
    out = hal.full((7, 300), -1, np.int32)
    number(out, 7, 300, ndrange=(7, 300), group=group)
    np.testing.assert_array_equal(out.numpy().ravel(), np.arange(2100))


def test_a_kernel_from_a_code_object(device, shared_library):
    if device.backend == "cpu":
        code = shared_library(AFFINE_C).read_bytes()
    else:
        toolchain = registry.entries()[device.backend].backend.toolchain
        code = toolchain.compile(AFFINE_GPU, toolchain.options(device.info.architecture, "default"))
    y = hal.zeros(N, np.float32)
    accumulate(y, hal.array(X), hal.native_kernel(code, "affine", AFFINE))
    np.testing.assert_array_equal(y.numpy(), X)


def test_an_empty_range_runs_nothing(device):
    y = hal.ones(N, np.float32)
    accumulate(y, y, ndrange=0)
    assert set(y.numpy()) == {1}


def test_a_kernel_is_ordered_with_other_streams(device):
    y, x, stream = hal.zeros(N, np.float32), hal.zeros(N, np.float32), hal.Stream(device)
    for total in (2, 6):  # The first round may wait for the device as it compiles.
        add_late(x, 2)
        with stream:
            stall()
            accumulate(y, x)
        assert set(y.numpy()) == {total}


def test_kernels_are_captured(device):
    y, x = hal.zeros(N, np.float32), hal.zeros(N, np.float32)
    with hal.capture() as graph:
        add(x, 1, ndrange=N)
        accumulate(y, x)
        accumulate(y, x, group=32)
    graph.replay()
    graph.replay()
    assert set(y.numpy()) == {6}


def test_only_a_mirror_that_is_not_const_counts_as_written(device):
    y, x = hal.Mirrored(X, device), hal.Mirrored(X, device)
    accumulate(y, x)
    np.testing.assert_array_equal(y.read(), 2 * x.read())
    assert (y.transfers, x.transfers) == (2, 1)


def test_code_that_does_not_build_or_load_is_explained(device):
    y = hal.zeros(N, np.float32)
    for code, name, error, words in [
        ("int broken = no_such_name;", "affine", hal.CompileError, "no_such_name"),
        (by_backend(AFFINE_C, AFFINE_GPU), "absent", hal.HalError, "define absent with C linkage"),
        (b"this is no code object" * 8, "affine", hal.HalError, "code object, built for"),
        ({"other": ""}, "affine", hal.UnsupportedError, device.backend),
    ]:
        with pytest.raises(error, match=words):
            accumulate(y, y, hal.native_kernel(code, name, AFFINE))
    accumulate(y, hal.array(X))
    np.testing.assert_array_equal(y.numpy(), X)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"ndrange": None}, TypeError, "ndrange"),
        ({"ndrange": -1}, ValueError, "ndrange"),
        ({"ndrange": (1 << 40, 1 << 40)}, ValueError, "limit"),
        ({"group": 0}, ValueError, "group"),
        ({"group": (2, 2)}, ValueError, "axes"),
        ({"group": 1 << 20}, ValueError, "max_group_size"),
    ],
)
def test_a_bad_range_is_refused(device, options, error, words):
    y = hal.zeros(N, np.float32)
    with pytest.raises(error, match=words):
        accumulate(y, y, **options)


def test_a_sigmoid_from_a_shared_library(sigmoid):
    y = hal.zeros(N, np.float32)
    sigmoid(y[1:], hal.array(X)[:-1], N - 1)
    assert_sigmoid(y[1:], X[:-1])
    assert y[0].item() == 0


def test_a_function_is_ordered_with_other_streams(device, sigmoid):
    y, x, stream = hal.zeros(N, np.float32), hal.zeros(N, np.float32), hal.Stream(device)
    for value in (1, 2):
        add_late(x, 1)
        with stream:
            stall()
            sigmoid(y, x, N)
        assert_sigmoid(y, np.full(N, value))


def test_a_function_is_called_at_each_replay(sigmoid):
    y, x = hal.zeros(N, np.float32), hal.zeros(N, np.float32)
    with hal.capture() as graph:
        add(x, 1, ndrange=N)
        sigmoid(y, x, N)
    assert not y.numpy().any()
    graph.replay()
    graph.replay()
    assert_sigmoid(y, np.full(N, 2))


def test_a_function_without_arrays_is_replayed_on_the_captures_device(device, shared_library):
    fail = hal.native_function(shared_library("int fail(void) { return 7; }"), "fail", "void", status=True)
    with hal.capture() as graph:
        fail()
    with hal.device("ref"), pytest.raises(hal.BackendError, match=f"fail failed on {device} with code 7"):
        graph.replay()


def test_a_status_is_checked_only_on_request(library, sigmoid):
    y = hal.zeros(N, np.float32)
    hal.native_function(library, "sigmoid", SIGMOID)(y, y, -1)
    with pytest.raises(hal.BackendError, match=r"sigmoid failed on .* with code 22"):
        sigmoid(y, y, -1)


def test_bad_arguments_are_refused_before_anything_runs(device):
    y, x, freed = (hal.ones(4, np.float32) for _ in range(3))
    freed.free()
    good = {"y": y, "x": x, "a": 1, "b": 0.0, "c": 0, "on": True, "d": 0.0, "n": 4}
    for name, value, error, words in [
        ("x", hal.ones(4, np.int32), TypeError, "const float .x.*float32, not one of int32"),
        ("x", [1.0] * 4, TypeError, "not list"),
        ("x", 0, TypeError, "not int"),
        ("x", x[::2], ValueError, "contiguous"),
        ("x", freed, ValueError, "freed"),
        ("x", hal.ones(4, np.float32, device="ref"), hal.DeviceMismatchError, "ref"),
        ("y", np.frombuffer(bytes(16), np.float32), ValueError, "read-only"),
        ("a", 128, OverflowError, "int8 a"),
        ("a", 1.0, TypeError, "int8 a"),
        ("n", np.int64(-1), OverflowError, "size_t n"),
        *(("d", value, TypeError, "float d") for value in (None, "1", b"1", [1.0], np.complex64(1j), x[0])),
        ("on", None, TypeError, "bool on"),
    ]:
        with pytest.raises(error, match=words):
            affine(*(good | {name: value}).values(), ndrange=4)
    with pytest.raises(TypeError, match="takes 8 arguments, but 2"):
        affine(y, x, ndrange=4)
    assert set(y.numpy()) == {1}


def test_numpy_arrays_are_used_in_place():
    y = X.copy()
    accumulate(y, np.frombuffer(X.tobytes(), np.float32))
    np.testing.assert_array_equal(y, 2 * X)


@pytest.mark.parametrize(
    "signature",
    ["quad *x", "float **x", "float x[]", "float &x", "long double", "void x", "int,", "half h", "stream *s", "stream"],
)
def test_a_bad_signature_is_refused(signature):
    with pytest.raises(ValueError, match="parameter"):
        hal.native_kernel("", "k", signature)


def test_bad_names_are_refused(shared_library, tmp_path):
    with pytest.raises(TypeError, match="a signature is a string"):
        hal.native_kernel("", "k", [np.float32])
    with pytest.raises(ValueError, match="not the name of a C function"):
        hal.native_kernel("", "a b", "")
    with pytest.raises(OSError, match=r"absent\.so"):
        hal.native_function(tmp_path / "absent.so", "sigmoid", SIGMOID)
    with pytest.raises(AttributeError, match="no_such_symbol"):
        hal.native_function(shared_library(SIGMOID_C), "no_such_symbol", SIGMOID)
