"""The math functions of `cpu`: their bounds, special values and exact results, in each math mode and with clang."""

import functools
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hal_core as hal
from hal_cpu import machine

FEATURES = machine.model().split()
pytestmark = [
    pytest.mark.skipif("sse2" in FEATURES and "fma" not in FEATURES, reason="without FMA, libm is used"),
    pytest.mark.filterwarnings("ignore:the C compiler has no OpenMP"),
]

UNARY = "exp exp2 expm1 sinh cosh tanh log log2 log10 log1p sin cos tan asin acos atan erf erfc cbrt".split()
NAMES = [*UNARY, "pow", "atan2", "hypot"]
FUNCTIONS = tuple((getattr(math, name), 1 if name in UNARY else 2) for name in NAMES)
DOCUMENTED = re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", (Path(__file__).parents[3] / "docs/math.md").read_text(), re.M)
BOUNDS = {name: float(bound) for name, bound in DOCUMENTED}
DTYPES = [np.float32, np.float64]
BUILDS = [("cc", "default"), ("cc", "exact"), ("cc", "fast"), ("clang", "default"), ("clang", "fast")]
WIDE = np.longdouble


def apply_each(functions, row, out, operands):
    if functions:
        function, count = functions[0]
        out[row, hal.global_id()] = function(*operands[:count])
        apply_each(functions[1:], row + 1, out, operands)


@functools.cache
def kernel_for(compiler, mode, functions):
    """Compiling takes most of the time, so one kernel serves many functions. Each compiler needs its own."""

    @hal.kernel(math=mode)
    def evaluate(out, x: hal.Const, y: hal.Const):
        apply_each(functions, 0, out, (x[hal.global_id()], y[hal.global_id()]))

    return evaluate


@pytest.fixture(params=BUILDS, ids="-".join)
def build(request, monkeypatch):
    if not shutil.which(request.param[0]):
        pytest.skip(f"{request.param[0]} is not installed")
    monkeypatch.setenv("CC", request.param[0])
    return request.param


@pytest.fixture(params=DTYPES)
def dtype(request):
    if np.finfo(WIDE).nmant <= np.finfo(request.param).nmant:
        pytest.skip("np.longdouble is no more precise than float64 here")
    return request.param


def only_in(*modes):
    return pytest.mark.parametrize("build", [each for each in BUILDS if each[1] in modes], indirect=True, ids="-".join)


@pytest.fixture(autouse=True)
def quietly_on_cpu():
    with np.errstate(all="ignore"), hal.device("cpu"):
        yield


def run(build, x, y):
    out = np.empty((len(NAMES), len(x)), x.dtype)
    kernel_for(*build, FUNCTIONS)(out, x, y, ndrange=len(x))
    return dict(zip(NAMES, out, strict=True))


def erf_and_erfc(x):
    """A series below 1 and a continued fraction above it. Neither has terms that cancel."""
    size = np.minimum(abs(x), 40)
    head = size.astype(np.float32).astype(WIDE)  # Its square is exact.
    bell = np.exp(-head * head) * np.exp((head - size) * (head + size)) / np.sqrt(np.arccos(WIDE(-1)))
    series, fraction = np.ones_like(size), size
    for n in range(30, 0, -1):
        series = 1 + series * size * size / (n + 0.5)
    for n in range(300, 0, -1):
        fraction = size + n / 2 / fraction
    erf, erfc = 2 * size * series * bell, bell / fraction
    erf, erfc = np.where(size < 1, erf, 1 - erfc), np.where(size < 1, 1 - erf, erfc)
    return np.copysign(erf, x), np.where(x < 0, 2 - erfc, erfc)


def precisely(x, y):
    operands = (x.astype(WIDE), y.astype(WIDE))
    own = dict(zip(("erf", "erfc"), erf_and_erfc(operands[0]), strict=True))
    return {
        name: own[name] if name in own else getattr(np, name)(*operands[:count])
        for name, (_, count) in zip(NAMES, FUNCTIONS, strict=True)
    }


def ulps(got, wanted):
    """The error of each result. An infinity or a NaN must match."""
    rounded = wanted.astype(got.dtype)
    unit = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max * 0.75))
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    error = np.nan_to_num(abs(got - wanted) / unit, nan=np.inf)
    return np.where(np.isfinite(rounded), error, np.where(same, 0, np.inf))


def samples(dtype, count, seed=0):
    """Random bits, each scale at which a function changes method, and powers out to both ends of the range."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)

    def spread():
        parts = [rng.uniform(-scale, scale, count) for scale in (0.6, 1.1, 3, 11, 30, 160, 1100)]
        parts += [2 ** rng.uniform(-30, 70, count), rng.integers(1, 1 << 21, count) * (np.pi / 2)]
        parts += [1 + rng.uniform(-1, 1, count) ** 9, rng.uniform(-1, 1, count) * info.smallest_normal]
        return np.concatenate([np.frombuffer(rng.bytes(count * info.bits // 8), dtype), *parts], dtype=dtype)

    bases = np.concatenate([rng.uniform(0.6, 1.5, count), 2 ** rng.uniform(info.minexp, info.maxexp, count)])
    exponents = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, 2 * count) / np.log2(bases)
    nearest_to_a_quarter_turn = 16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797
    x = np.concatenate([spread(), bases, [nearest_to_a_quarter_turn]], dtype=dtype)
    return x, np.concatenate([rng.permutation(spread()), exponents, [1]], dtype=dtype)


@functools.cache
def cases(dtype):
    x, y = samples(dtype, 2000)
    return x, y, precisely(x, y)


def assert_within_bounds(results, x, y, wanted):
    for name, got in results.items():
        errors = ulps(got, wanted[name])
        at = errors.argmax()
        assert errors[at] <= BOUNDS[name], f"{name} of {x[at]!r}, {y[at]!r} is {got[at]!r}, not {wanted[name][at]}"


def test_errors_stay_within_the_documented_bounds(build, dtype):
    x, y, wanted = cases(dtype)
    assert_within_bounds(run(build, x, y), x, y, wanted)


def test_special_values_are_numpys(build, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 3, 2**info.nmant + 1, info.max]
    sizes = np.array([*sizes, np.inf, np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid([sizes, -sizes], [sizes, -sizes]))
    results, wanted = run(build, x, y), precisely(x, y)
    assert_within_bounds(results, x, y, wanted)
    for name, got in results.items():
        zero = wanted[name] == 0
        assert not got[zero].any(), name
        assert build[1] == "fast" or (np.signbit(got) == np.signbit(wanted[name]))[zero].all(), name


def test_results_that_should_be_exact_are(build, dtype):
    def check(name, x, wanted, y=0):
        x, y, wanted = (np.array(each, dtype) for each in np.broadcast_arrays(x, y, wanted))
        np.testing.assert_array_equal(run(build, x, y)[name], wanted, name)

    info = np.finfo(dtype)
    octaves, whole = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(1.0, 256)
    for name in ("exp", "cos", "cosh", "erfc"):
        check(name, [0], 1)
    check("exp2", octaves, np.ldexp(1.0, octaves))
    check("log2", np.ldexp(1.0, octaves), octaves)
    check("pow", 2, np.ldexp(1.0, octaves), octaves)
    check("log10", [float(10**n) for n in range(23)], range(23))
    check("cbrt", whole**3, whole)
    check("hypot", 3 * whole, 5 * whole, 4 * whole)
    check("pow", whole**2, whole, 0.5)
    powers = [(a, n, float(a**n)) for a in range(-200, 201) for n in range(40) if abs(a**n) <= 2 << info.nmant]
    bases, exponents, wanted = zip(*powers, strict=True)
    check("pow", bases, wanted, exponents)


CONSTANT_OPERANDS = (
    lambda x: x**7,
    lambda x: x**-1,
    lambda x: x**-300.5,
    lambda x: 10.0**x,
    lambda x: 0.75**x,
    lambda x: np.hypot(x, 3),
    lambda x: np.atan2(3, x),
)


@only_in("fast")
def test_a_constant_operand_costs_no_accuracy(build, dtype):
    """It gives a C compiler that may reorder more to fold."""
    x = cases(dtype)[0]
    out = np.empty((len(CONSTANT_OPERANDS), len(x)), dtype)
    kernel_for(*build, tuple((function, 1) for function in CONSTANT_OPERANDS))(out, x, x, ndrange=len(x))
    errors = [ulps(got, function(x.astype(WIDE))).max() for got, function in zip(out, CONSTANT_OPERANDS, strict=True)]
    assert np.less_equal(errors, [BOUNDS["pow"]] * 5 + [BOUNDS["hypot"], BOUNDS["atan2"]]).all(), errors


@only_in("default", "exact")
def test_a_value_does_not_depend_on_its_lane(build, dtype):
    x, y = samples(dtype, 30)
    together = run(build, x, y)
    alone = [run(build, x[k : k + 1], y[k : k + 1]) for k in range(len(x))]
    for name in NAMES:
        np.testing.assert_array_equal(together[name], np.concatenate([each[name] for each in alone]), name)


@pytest.mark.skipif("fma" not in FEATURES or not shutil.which("objdump"), reason="reads x86 code with objdump")
@only_in("default")
def test_a_loop_with_every_function_is_vectorised(build, dtype, tmp_path):
    x = np.ones(8, dtype)
    compiled = kernel_for(*build, FUNCTIONS).compile_for("cpu", "native", np.ones((len(NAMES), 8), dtype), x, x)
    assert not re.search(rf"__builtin_({'|'.join(NAMES)})f?\(", compiled.source)
    (tmp_path / "kernel.so").write_bytes(compiled.binary)
    code = subprocess.run(["objdump", "-d", tmp_path / "kernel.so"], capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"vfn?m\w+p[sd] .*[yz]mm", code)) > 200


def survey(rounds):
    """Print the largest errors over many more arguments, for the table in docs/math.md."""
    worst = np.zeros((len(NAMES), len(DTYPES)))
    for column, dtype in enumerate(DTYPES):
        for seed in range(rounds):
            x, y = samples(dtype, 10_000, seed)
            wanted = precisely(x, y)
            for compiler, mode in BUILDS:
                os.environ["CC"] = compiler
                errors = [ulps(got, wanted[name]).max() for name, got in run((compiler, mode), x, y).items()]
                worst[:, column] = np.maximum(worst[:, column], errors)
    for name, (single, double) in zip(NAMES, worst, strict=True):
        print(f"| `{name}` | {BOUNDS[name]:g} | {single:.2f} | {double:.2f} |")


if __name__ == "__main__":
    with np.errstate(all="ignore"), hal.device("cpu"):
        survey(rounds=10)
