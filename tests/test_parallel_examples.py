"""examples/train_mlp and examples/heat as a user runs them, alone and under mpiexec."""

import re
from pathlib import Path

import numpy as np
import pytest

from . import hip_double
from .hip_double.harness import install  # noqa: F401  (a fixture)
from .public_names import private_names
from .ranks import launcher, mpiexec

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY = ["--hidden", 4, "--batch", 5, "--held-out", 4]


@pytest.fixture
def example(sandbox, request):
    """Runs an example, on the double of ROCm if that is named, and returns what it printed."""
    launcher()

    def run(name, *arguments, ranks=None):
        log = sandbox.write("misuse.log", "")
        if any("rocm" in str(argument) for argument in arguments):
            double = hip_double.environment(request.getfixturevalue("install")())
            sandbox.environment = double | {"HIP_DOUBLE_MISUSE_LOG": str(log)}
        if ranks:
            done = mpiexec(ranks, EXAMPLES / name, *arguments, env=sandbox.environment, cwd=sandbox.folder)
        else:
            done = sandbox.python(EXAMPLES / name, *arguments)
        assert done.returncode == 0 and not log.read_text(), done.stderr + log.read_text()
        return done.stdout

    return run


@pytest.mark.parametrize("name", ["heat", "train_mlp"])
def test_they_use_public_names(name):
    assert not list(private_names((EXAMPLES / name / "__main__.py").read_text(), ("hal_core.blas", "hal_core.random")))


def test_the_network_learns_digits(example):
    pytest.importorskip("sklearn")
    output = example("train_mlp", "--device", "cpu", "--steps", 600)
    assert float(re.search(r"accuracy ([\d.]+)% of 360", output)[1]) >= 95


def test_a_run_resumes_on_other_devices_and_ranks(example, sandbox):
    pytest.importorskip("sklearn")
    example("train_mlp", *TINY, "--device", "cpu", "--steps", 8, "--checkpoint", "whole.npz")
    example("train_mlp", *TINY, "--device", "ref", "--steps", 3, "--checkpoint", "parts.npz", ranks=2)
    resume = ["--resume", "parts.npz", "--checkpoint", "parts.npz"]
    assert "steps 3 to 8 on rocm:0, 2 rank" in example(
        "train_mlp", *TINY, *resume, "--device", "rocm", "--steps", 8, ranks=2
    )
    with np.load(sandbox.folder / "whole.npz") as whole, np.load(sandbox.folder / "parts.npz") as parts:
        assert whole["rng"].tolist() == parts["rng"].tolist()
        for name in ("weight0", "bias0", "weight1", "bias1"):
            np.testing.assert_allclose(parts[name], whole[name], atol=1e-5)


def test_heat_spreads_alike_however_it_is_split(example, sandbox):
    image = pytest.importorskip("PIL.Image")
    options = ["--size", 19, "--field", "field.npy"]
    example("heat", *options, "--devices", "cpu", "--steps", 0)
    plate = np.pad(np.load(sandbox.folder / "field.npy"), 1)
    assert plate.max() == 1
    for _ in range(7):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] += 0.2 * (around - 4 * plate[1:-1, 1:-1])
    for devices, ranks in (("ref:0,cpu,ref:1", None), ("ref,cpu", 3), ("rocm:0,rocm:1", 2)):
        (sandbox.folder / "field.npy").unlink()
        example("heat", *options, "--devices", devices, "--steps", 7, ranks=ranks)
        assert np.array_equal(np.load(sandbox.folder / "field.npy"), plate[1:-1, 1:-1]), devices
    with image.open(sandbox.folder / "heat.png") as picture:
        assert (picture.format, picture.size) == ("PNG", (19, 19))
        assert picture.getpixel(divmod(int(plate[1:-1, 1:-1].argmax()), 19)[::-1]) == (255, 255, 220)
