"""Which copy of a native library is opened, and what is said of one that does not load. The libraries are mocks."""

import subprocess
import sys

import pytest

import hal_core as hal
from hal_core.gpu import Binding
from hal_cuda import backend, blas

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the GPU backends run on Linux")


def library(path, source="", *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name},--no-as-needed", "-o", path, *options, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def versioned(path, version):
    """A library whose one function has that version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (script := path.with_name("versions")).write_text(f"{version} {{ global: *; }};")
    return library(path, "void needed(void) {}", f"-Wl,--version-script={script}")


def refusal(folder):
    with pytest.raises(hal.DeviceUnavailableError) as caught:
        Binding("", ["libruntime.so.1", "libruntime.so"], [folder], "install the runtime")
    return str(caught.value)


def runtime_on(needed, folder, found_in):
    library(
        folder / "libruntime.so.1", "void needed(void); void f(void) { needed(); }", needed, f"-Wl,-rpath,{found_in}"
    )
    (folder / "libruntime.so").symlink_to("libruntime.so.1")


@pytest.mark.parametrize("beside", [False, True])
def test_a_libstdcxx_that_is_too_old_is_named_with_its_fix(tmp_path, beside):
    name = "libstdc++.so.99"  # Not the one that this process has.
    old = versioned(tmp_path / "old" / name, "GLIBCXX_3.4.29")
    new = versioned(tmp_path / ("lib" if beside else "new") / name, "GLIBCXX_3.4.32")
    runtime_on(new, tmp_path / "lib", old.parent)
    said = refusal(tmp_path / "lib")
    assert said.count(f"needs GLIBCXX_3.4.32, and {old} is too old") == 1 and "install the runtime" not in said
    assert f"LD_PRELOAD set to {new if beside else 'a newer one'}," in said


def test_any_other_library_that_is_too_old_or_absent_is_named(tmp_path):
    old = versioned(tmp_path / "old/libbase.so.1", "BASE_1")
    runtime_on(versioned(tmp_path / "new/libbase.so.1", "BASE_2"), tmp_path, old.parent)
    assert f"needs BASE_2, and {old} is too old to have it: update libbase.so.1" in refusal(tmp_path)
    old.unlink()
    said = refusal(tmp_path)
    assert "needs libbase.so.1, which was not found: install it" in said and "install the runtime" not in said


def test_a_damaged_or_absent_library_gets_the_advice(tmp_path):
    assert refusal(tmp_path) == f"libruntime.so was not found in {tmp_path}: install the runtime"
    (tmp_path / "libruntime.so.1").write_text("This is no library.")
    assert refusal(tmp_path).endswith("file too short: install the runtime")


def toolkit(nvrtc, cublas):
    """CUDA 12's NVRTC and cuBLAS in those folders."""
    library(nvrtc / "libnvrtc.so.12")
    names = [line.partition("(")[0].split()[-1].lstrip("*") for line in blas.NAMES.declarations().splitlines()]
    needs = library(cublas / "libcublasLt.so.12"), "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
    library(cublas / "libcublas.so.12", "".join(f"void {name}(void) {{}}" for name in names), *needs)


@pytest.mark.parametrize("wheels", [("nvidia/cuda_nvrtc/lib", "nvidia/cublas/lib"), ("torch/lib", "torch/lib")])
def test_cuda_takes_the_copies_that_pytorch_will_load_unless_told_otherwise(sandbox, wheels):
    folders, home = [sandbox.folder / wheel for wheel in wheels], sandbox.folder / "toolkit"
    toolkit(*folders)
    toolkit(home / "lib", home / "lib")
    script = """
        import os
        from hal_cuda import blas, libraries
        opened = libraries.open_nvrtc(12), blas.open_cublas(12)
        mapped = {line.split()[-1] for line in open("/proc/self/maps") if "libcublas" in line or "libnvrtc" in line}
        print(*sorted({os.path.dirname(path) for path in mapped}))
    """
    system = {"HAL_CUDA_PATH": None, "CUDA_HOME": home, "CUDA_PATH": home, "LD_LIBRARY_PATH": home / "lib"}
    assert set(sandbox.run(script, **system).split()) == set(map(str, folders))
    assert sandbox.run(script, HAL_CUDA_PATH=home) == str(home / "lib")


def test_cuda_sees_a_gpu_under_wsl(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "has_gpu", lambda vendor, node: False)
    monkeypatch.setattr(backend, "WSL_DRIVER", tmp_path / "libcuda.so.1")
    assert not backend.CudaBackend().hardware_present()
    backend.WSL_DRIVER.touch()
    assert backend.CudaBackend().hardware_present()
