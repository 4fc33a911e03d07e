"""Finds the CUDA driver's library and NVRTC."""

from __future__ import annotations

from pathlib import Path

from hal_core.gpu import Binding, install_folders
from hal_cuda import declarations


def toolkit_search(package: str, driver_major: int | None) -> tuple[list[int], list[Path | None], str]:
    """For the library in pip's nvidia-`package`: the versions that the driver can run, its folders, and the advice."""
    majors = [12] if driver_major and driver_major < 13 else [13, 12]
    wheels = ("torch/lib", "nvidia/cu13/lib", f"nvidia/{package.replace('-', '_')}/lib")
    folders = install_folders(("HAL_CUDA_PATH",), wheels, "/usr/local/cuda", common=("CUDA_PATH", "CUDA_HOME"))
    wheel = f"nvidia-{package}" + ("-cu12" if majors[0] == 12 else "")
    return majors, folders, f"run `pip install {wheel}`, or set HAL_CUDA_PATH to a CUDA {majors[0]} toolkit"


def open_cuda() -> Binding:
    """Open the driver without starting it. It comes with the kernel module, so a toolkit has only a stub of it."""
    api = Binding(declarations.CUDA, ["libcuda.so.1"], [None], "install NVIDIA's driver, version 525 or later")

    def words(name: str, status: int) -> str:
        text = api.ffi.new("const char **")
        return "unknown error" if api.function(name)(status, text) else api.text(text[0])

    api.explain = lambda status: f"{words('cuGetErrorName', status)}, {words('cuGetErrorString', status)}"
    return api


def cuda_version(cuda: Binding) -> tuple[int, int]:
    """The newest CUDA that the driver can run. Asking does not start it."""
    number = cuda.get("cuDriverGetVersion", "int")
    return number // 1000, number % 1000 // 10


def open_nvrtc(driver_major: int | None) -> Binding:
    """Open an NVRTC whose output the driver can load. A copy that the process already has comes first."""
    majors, folders, advice = toolkit_search("cuda-nvrtc", driver_major)
    return Binding(declarations.NVRTC, [f"libnvrtc.so.{major}" for major in majors], folders, advice)


def open_builtins(nvrtc: Binding, version: tuple[int, int]) -> Binding | None:
    """Open the builtins beside NVRTC, if any. It asks for them by bare name, which misses a wheel's folder."""
    name = "libnvrtc-builtins.so.{}.{}".format(*version)
    if not (nvrtc.path.parent / name).exists():
        return None
    return Binding("", [name], [nvrtc.path.parent], nvrtc.advice, reuse=False)
