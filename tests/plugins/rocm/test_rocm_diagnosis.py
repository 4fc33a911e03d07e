"""What `hal info` says of each thing that stops a user of ROCm. The machine's files are made up in a folder."""

import os
import shutil
from pathlib import Path

import pytest

from ...hip_double.harness import python, torch_wheel, without

MACHINE = """
import os, pathlib, sys
import hal_core as hal
from hal_core import cli
from hal_rocm import diagnosis

root = pathlib.Path(sys.argv[1])
diagnosis.KERNEL_DRIVER, diagnosis.RENDER_NODES, diagnosis.TOPOLOGY = root / "kfd", root / "dri", root / "nodes"
diagnosis.WSL_DEVICE, diagnosis.WSL_DRIVERS = root / "dxg", root / "drivers"
# As for a stranger, even if the tests run as root.
os.access = lambda path, mode: os.path.exists(path) and bool(os.stat(path).st_mode & 0o6)
"""
INFO = MACHINE + "sys.exit(cli.main(['info']))"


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


@pytest.fixture
def wsl(tmp_path):
    """WSL2, with some vendor's GPU."""
    (folder := tmp_path / "wsl").mkdir()
    (folder / "dxg").touch()
    return folder


def without_hip(root, tmp_path):
    if Path("/opt/rocm").exists() or "ROCM_PATH" in os.environ:
        pytest.skip("this machine has a ROCm of its own")
    return without(root, tmp_path, "libamdhip64*")


def info(root, machine, **options):
    """The paragraph on rocm."""
    paragraphs = python(root, "-c", INFO, machine, **options).stdout.split("\n\n")
    return next(paragraph for paragraph in paragraphs if paragraph.startswith("rocm: "))


def test_a_whole_install_lacks_nothing(install, machine):
    said = info(install(), machine, gpus=["gfx1100"])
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


def test_wsl_gets_its_own_advice(install, wsl):
    said = info(install("7.2"), wsl, gpus=[])
    assert "librocdxg" in said and "set HSA_ENABLE_DXG_DETECTION=1" in said and "load the amdgpu" not in said
    assert "set HSA_ENABLE" not in info(install("7.2"), wsl, gpus=[], env={"HSA_ENABLE_DXG_DETECTION": "1"})
    assert info(install("7.2"), wsl).startswith("rocm: functional")


def test_wsl_names_the_hsa_of_pytorchs_wheel(install, wsl, tmp_path):
    lib = torch_wheel(install(), tmp_path / "site")
    said = info(install(), wsl, gpus=[], env={"HAL_ROCM_PATH": "", "PYTHONPATH": str(tmp_path / "site")})
    assert f"replace PyTorch's {lib}/libhsa-runtime64.so" in said and "HAL_ROCM_PATH can name another" in said


def test_wsl_falls_to_the_cpu_in_silence_only_with_no_sign_of_amd(install, wsl, tmp_path):
    def warning(root):
        env = {"HAL_DEVICE": "", "HAL_DISABLE_PLUGINS": "cuda"}
        return python(root, "-c", MACHINE + "assert hal.device().backend == 'cpu'", wsl, gpus=[], env=env).stderr

    assert "librocdxg" in warning(install())
    bare = without_hip(install(), tmp_path)
    assert warning(bare) == ""
    (driver := wsl / "drivers/u0198633.inf_amd64_f6ca/B025777").mkdir(parents=True)
    (driver / "amdxc64.so").touch()
    assert "install the HIP runtime" in (said := warning(bare)) and "librocdxg" in said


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
    said = info(without_hip(install(), tmp_path), machine)
    assert f"libamdhip64.so was not found in {tmp_path}/lib" in said and "or set HAL_ROCM_PATH" in said


@pytest.mark.parametrize("name", ["rocBLAS", "rocRAND", "MIOpen"])
def test_a_missing_library(install, machine, tmp_path, name):
    said = info(
        without(install(), tmp_path, f"lib{name.lower() if name[0] == 'r' else name}*"), machine, gpus=["gfx90a"]
    )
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
