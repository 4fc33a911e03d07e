"""examples/train_mlp and examples/heat as a user runs them, alone and under mpiexec."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import hal_core as hal

from .. import hip_double
from ..hip_double.harness import install  # noqa: F401  (a fixture)
from ..public_names import private_names
from ..ranks import launcher, mpiexec

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = ["--hidden", 4, "--batch", 5, "--held-out", 4]
WITHOUT_MPI = """
import runpy, sys
sys.modules["mpi4py"] = None
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture
def example(sandbox, request):
    """Runs an example, on the double of ROCm if that is named, and returns what it printed. Alone, it has no mpi4py."""
    launcher()
    hidden = sandbox.write("without_mpi.py", WITHOUT_MPI)

    def run(name, *arguments, ranks=None):
        log = sandbox.write("misuse.log", "")
        if any("rocm" in str(argument) for argument in arguments):
            double = hip_double.environment(request.getfixturevalue("install")())
            sandbox.environment = double | {"HIP_DOUBLE_MISUSE_LOG": str(log)}
        if ranks:
            done = mpiexec(ranks, EXAMPLES / name, *arguments, env=sandbox.environment, cwd=sandbox.folder)
        else:
            done = sandbox.python(hidden, EXAMPLES / name, *arguments)
        assert done.returncode == 0 and not log.read_text(), done.stderr + log.read_text()
        return done.stdout

    return run


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    """Gives an example's globals, with the command line set for its `main`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hal.Communicator, "if_parallel", lambda: None)

    def load(name, arguments):
        pytest.importorskip({"heat": "PIL", "train_mlp": "sklearn"}[name])
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        return runpy.run_path(str(EXAMPLES / name / "__main__.py"), run_name="example")

    return load


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("train_mlp", "--checkpoint absent/run.npz", "folder that can be written"),
        ("train_mlp", "--checkpoint .", "must name a file"),
        ("train_mlp", "--resume cut.npz", "cut.npz is damaged"),
        ("train_mlp", "--resume other.npz", "other.npz is damaged, or is not from"),
        ("train_mlp", "--rate nan", "--rate above 0"),
        ("heat", "--picture heat.xyz", "a format such as .png"),
        ("heat", "--field cut.npz/field.npy", "folder that can be written"),
    ],
)
def test_a_bad_argument_is_named_before_the_work(in_process, capsys, name, arguments, words):
    np.savez("other.npz", x=1)
    Path("cut.npz").write_bytes(Path("other.npz").read_bytes()[:50])
    with pytest.raises(SystemExit) as stopped:
        in_process(name, f"--device cpu --steps 1 {arguments}")["main"]()
    assert words in str(stopped.value) + capsys.readouterr().err
    assert sorted(map(str, Path().iterdir())) == ["cut.npz", "other.npz"]


def test_a_run_that_fails_keeps_its_last_checkpoint(in_process, monkeypatch):
    program = in_process("train_mlp", "--device cpu --hidden 4 --steps 7 --every 2 --checkpoint run.npz")
    save = np.savez

    def until_the_disk_is_full(file, **arrays):
        if arrays["step"] > 4:
            raise OSError("no space left")
        save(file, **arrays)

    monkeypatch.setattr(np, "savez", until_the_disk_is_full)
    with pytest.raises(SystemExit, match="no space left"):
        program["main"]()
    assert list(Path().iterdir()) == [Path("run.npz")] and program["Run"].load(Path("run.npz")).step == 4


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
    output = example("train_mlp", "--batch", 5, *resume, "--device", "rocm", "--steps", 8, ranks=2)
    assert "steps 3 to 8 on rocm:0, 2 rank" in output and "of 4 images" in output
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
