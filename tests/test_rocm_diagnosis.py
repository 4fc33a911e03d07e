"""What `hal info` says of each thing that stops a user of ROCm. The machine's files are made up in a folder."""

import os
import shutil
from pathlib import Path

import pytest

from .hip_double import SOURCES
from .hip_double.harness import python, without

INFO = """
import os, pathlib, sys
from hal_core import cli
from hal_rocm import diagnosis

root = pathlib.Path(sys.argv[1])
diagnosis.KERNEL_DRIVER, diagnosis.RENDER_NODES, diagnosis.TOPOLOGY = root / "kfd", root / "dri", root / "nodes"
os.access = lambda path, mode: bool(os.stat(path).st_mode & 0o6)  # As for a stranger, even if the tests run as root.
sys.exit(cli.main(["info"]))
"""


@pytest.fixture
def machine(tmp_path):
    """A kernel driver that anyone may open, with a CPU and a gfx1201."""
    for name, text in {
        "kfd": "",
        "dri/renderD128": "",
        "nodes/0/properties": "cpu_cores_count 8\ngfx_target_version 0\ndrm_render_minor 0\n",
        "nodes/1/properties": "cpu_cores_count 0\ngfx_target_version 120001\ndrm_render_minor 128\n",
    }.items():
        (path := tmp_path / "machine" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o666)
    return tmp_path / "machine"


def info(root, machine, **options):
    """The paragraph on rocm."""
    paragraphs = python(root, "-c", INFO, machine, **options).stdout.split("\n\n")
    return next(paragraph for paragraph in paragraphs if paragraph.startswith("rocm: "))


def test_a_whole_install_lacks_nothing(install, machine):
    said = info(install(), machine)
    assert said.startswith("rocm: functional") and "missing" not in said and "cross_correlation" in said
    assert f"MIOpen: found: {install()}/lib/libMIOpen.so.1" in said and f"HSA: found: {install()}/lib/" in said


def test_no_kernel_driver_comes_before_a_variable(install, machine):
    (machine / "kfd").unlink()
    said = info(install(), machine, gpus=[], env={"HIP_VISIBLE_DEVICES": "0"})
    assert said.index(f"{machine}/kfd is missing, so load the amdgpu driver") < said.index("HIP_VISIBLE_DEVICES='0'")


@pytest.mark.parametrize("node", ["kfd", "dri/renderD128"])
def test_no_permission(install, machine, node):
    (machine / node).chmod(0o660)
    said = info(install(), machine, gpus=[])
    assert said.startswith("rocm: not functional") and f"may not open {machine / node}, so join the group" in said


def test_a_container_without_render_nodes(install, machine):
    shutil.rmtree(machine / "dri")
    assert "renderD128 is missing" in info(install(), machine, gpus=[])


@pytest.mark.parametrize("name", ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
def test_a_variable_that_hides_everything(install, machine, name):
    said = info(install(), machine, env={name: "7"})
    assert said.startswith("rocm: not functional") and f": check {name}='7', which may hide it\n" in said


def test_a_card_that_the_runtime_passes_over(install, machine):
    assert "does not know the machine's gfx1201, so install a newer one" in info(install("5.7"), machine, gpus=[])
    assert "check with rocminfo" in info(install(), machine, gpus=[])


def test_a_card_that_the_compiler_does_not_know(install, machine):
    alone, second = (info(install("5.7"), machine, gpus=gpus) for gpus in (["gfx1201"], ["gfx90a", "gfx1201"]))
    assert alone.startswith("rocm: not functional") and "cannot compile for 'gfx1201': install a newer ROCm" in alone
    assert (
        second.startswith("rocm: functional") and "hiprtc for gfx1201: missing" in second and "for gfx90a" not in second
    )


def test_no_runtime(install, machine, tmp_path):
    if Path("/opt/rocm").exists() or "ROCM_PATH" in os.environ:
        pytest.skip("this machine has a ROCm of its own")
    said = info(without(install(), tmp_path, "libamdhip64*"), machine)
    assert f"libamdhip64.so was not found in {tmp_path}/lib" in said and "or set HAL_ROCM_PATH" in said


@pytest.mark.parametrize("name", ["rocBLAS", "rocRAND", "MIOpen"])
def test_a_missing_library(install, machine, tmp_path, name):
    said = info(without(install(), tmp_path, f"lib{name.lower() if name[0] == 'r' else name}*"), machine)
    (line,) = (line for line in said.splitlines() if ": missing" in line)
    assert said.startswith("rocm: functional") and f"{name}: missing" in line and f"install the {name} that" in line


def test_filters_are_flipped_with_one_warning_without_miopen(install, tmp_path):
    code = """if True:
        import numpy as np, hal_core as hal
        for device in hal.devices("rocm"):
            assert hal.to(hal.ConvWeight(np.arange(3.0), [0]), device).weight.numpy().tolist() == [2, 1, 0]
    """
    assert python(install(), "-Walways", "-c", code).stderr == ""
    assert python(without(install(), tmp_path, "libMIOpen*"), "-Walways", "-c", code).stderr.count("the MIOpen") == 1


@pytest.mark.parametrize(
    "catalogue",
    [
        "library/TensileLibrary_lazy_gfx942.dat",
        "4.4.1/library/TensileLibrary_gfx942.dat",
        "library/gfx942-xnack-/TensileLibrary_lazy_gfx942.yaml",
    ],
)
def test_rocblas_is_kept_from_a_card_that_it_has_no_kernels_for(install, machine, tmp_path, catalogue):
    root = without(install(), tmp_path, "nothing")
    (path := root / "lib/rocblas" / catalogue).parent.mkdir(parents=True)
    path.touch()
    said = info(root, machine)
    assert "rocBLAS for gfx1100: missing" in said and "kernels for gfx942 only" in said and said.count(": missing") == 1
    code = """if True:
        import sys, hal_core as hal
        sys.path.insert(0, sys.argv[1])
        import control
        for device, handles in (("rocm:1", 0), ("rocm:0", 1)):
            a = hal.array([[1.0, 2], [3, 4]], device=device)
            assert hal.blas.gemm(a, a).numpy().tolist() == [[7, 10], [15, 22]] and control.live()["handles"] == handles
    """
    assert python(root, "-c", code, SOURCES).stderr.count("install a rocBLAS built for gfx1100") == 1
