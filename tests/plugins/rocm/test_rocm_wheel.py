"""The ROCm inside PyTorch's wheel, on a mock of that wheel made from the double."""

import shutil

import pytest

from ... import hip_double
from ...hip_double.harness import python, torch_wheel

PROGRAM = """
import pathlib, sys
lib, order = sys.argv[1:]
if order == "torch first":
    import torch
import hal_core as hal

a = hal.array([[1.0, 2], [3, 4]], device="rocm")
assert hal.blas.gemm(a, a).numpy().tolist() == [[7, 10], [15, 22]] and hal.sum(a).item() == 10
assert 0 <= hal.random.Generator(1, device="rocm", engine="vendor").random(1).item() < 1
(status,) = (backend for backend in hal.backends() if backend.name == "rocm")
assert [text.startswith(f"found: {lib}/") for text in status.libraries.values()] == [True] * 6, status
assert ("torch" in sys.modules) == (order == "torch first")

import torch
assert torch.hip.double_started() & 1
mapped = {pathlib.Path(line.split()[-1]) for line in pathlib.Path("/proc/self/maps").read_text().splitlines()}
ours = [path for path in mapped if path.name.startswith(("libamd", "libhip", "libhsa", "libroc"))]
assert {str(path.parent) for path in ours} == {lib}, ours
"""


def run(root, site, lib, order, **variables):
    env = {"HAL_ROCM_PATH": "", "ROCM_PATH": "", "PYTHONPATH": str(site)} | variables
    python(root, "-Werror", "-c", PROGRAM, lib, order, gpus=["gfx1100"], env=env)


@pytest.mark.parametrize("version", hip_double.VERSIONS)
def test_the_wheel_is_enough(install, tmp_path, version):
    run(install(version), tmp_path, torch_wheel(install(version), tmp_path), "hal first")


@pytest.mark.parametrize("order", ["hal first", "torch first"])
def test_one_runtime_is_loaded_beside_the_systems(install, tmp_path, order):
    root = install()
    run(root, tmp_path, torch_wheel(root, tmp_path), order, ROCM_PATH=str(root), LD_LIBRARY_PATH=str(root / "lib"))


def test_the_libraries_of_amds_wheels_are_not_mixed_with_pytorchs(install, tmp_path):
    (torch_wheel(install(), tmp_path) / "librocrand.so").unlink()
    shutil.copytree(install() / "lib", tmp_path / "_rocm_sdk_libraries_gfx110X/lib")
    code = "import hal_rocm; print(hal_rocm.hal_backends()[0].libraries()['rocRAND'])"
    said = python(install(), "-c", code, env={"HAL_ROCM_PATH": "", "PYTHONPATH": str(tmp_path)}).stdout
    assert said.startswith("missing: librocrand.so was not found")


@pytest.mark.parametrize(("name", "file"), [("rocBLAS", "librocblas.so.4"), ("rocRAND", "librocrand.so.1")])
def test_a_name_without_a_version_is_taken_unless_it_leads_to_another_version(install, tmp_path, name, file):
    lib = shutil.copytree(install() / "lib", tmp_path / "lib")
    code = f"import hal_rocm; print(hal_rocm.hal_backends()[0].libraries()[{name!r}])"
    bare = (lib / file).rename(lib / file[:-2])
    assert python(tmp_path, "-c", code).stdout == f"found: {bare}\n"
    bare.symlink_to(bare.rename(f"{bare}.99"))
    assert python(tmp_path, "-c", code).stdout.startswith("missing")
