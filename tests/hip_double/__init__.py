"""A strict double of ROCm's libraries, which the rocm plugin loads as it would the real ones.

`build` makes an install of it, and `environment` points a subprocess at one. Inside that process, `control` steers it.
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
VERSIONS = ("5.7", "6.4", "7.2")
GPUS = ("gfx942", "gfx1100")
"""One with 64-wide waves and managed memory, and one with 32-wide waves and without."""


def why_unavailable() -> str | None:
    """What keeps this machine from building the double, if anything."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the double of HIP runs on x86-64 Linux only"
    if not shutil.which("g++") or int(subprocess.check_output(["g++", "-dumpversion"]).split(b".")[0]) < 12:
        return "the double of HIP needs g++ 12 or later"
    return None


def build(root: Path, version: str = "6.4", include: str | None = None, kernels: Path | None = None) -> Path:
    """Make `root` an install of that ROCm version, on AMD's headers in `include` or else on stand-ins for them.

    Its hiprtc keeps what it builds in the folder `kernels`, which installs may share.
    """
    major, minor = map(int, version.split("."))
    lib = root / "lib"
    lib.mkdir(parents=True)
    (kernels := kernels or root / "kernels").mkdir(exist_ok=True)
    comgr = f"libamd_comgr.so.{2 if (major, minor) < (6, 4) else 3}"
    texts = {"ROOT": root, "SOURCES": SOURCES, "COMGR": comgr, "KERNELS": kernels}
    flags = [f"-DDOUBLE_MAJOR={major}", f"-DDOUBLE_MINOR={minor}", *(f'-DDOUBLE_{k}="{v}"' for k, v in texts.items())]
    if include:
        flags += ["-DDOUBLE_ON_AMD_HEADERS", "-D__HIP_PLATFORM_AMD__", "-idirafter", include]

    def gxx(*arguments: str | Path) -> None:
        subprocess.run(["g++", "-std=c++17", "-fPIC", *flags, *arguments], cwd=root, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source: gxx("-c", source), SOURCES.glob("*.cpp")))
    control = root / "control.so"
    gxx("-shared", "control.o", "-o", control)
    libraries = {
        comgr: ["comgr.o"],
        "libhsa-runtime64.so.1": ["hsa.o"],
        f"libamdhip64.so.{major}": ["runtime.o", *(["hiprtc.o"] if major < 7 else []), lib / "libhsa-runtime64.so.1"],
        **({f"libhiprtc.so.{major}": ["hiprtc.o"]} if major > 5 else {}),
        "librocrand.so.1": ["rocrand.o", lib / f"libamdhip64.so.{major}"],
        f"librocblas.so.{major - 2}": ["rocblas.o", lib / f"libamdhip64.so.{major}"],
    }
    for name, objects in libraries.items():
        gxx("-shared", *objects, control, f"-Wl,-soname,{name},-rpath,$ORIGIN", "-o", lib / name)
    (lib / "libMIOpen.so.1").write_text("This is to be found and never loaded.")
    (catalogues := lib / "rocblas/library").mkdir(parents=True)
    for architecture in ("gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"):
        (catalogues / f"TensileLibrary_lazy_{architecture}.dat").touch()
    return root


def environment(root: Path, gpus: Sequence[str] = GPUS, memory: int = 16 << 30, cpus: int = 2) -> dict[str, str]:
    """The whole environment of a process whose "rocm" is the double at `root`, with `memory` bytes on each GPU.

    The cards take turns among `cpus` NUMA nodes. One named "gfx942/4" is split into four partitions.
    """
    settings = ("_VISIBLE_DEVICES", "ROCBLAS_TENSILE_LIBPATH", "HSA_ENABLE_DXG_DETECTION")
    inherited = {name: value for name, value in os.environ.items() if not name.endswith(settings)}
    return inherited | {
        "HAL_ROCM_PATH": str(root),
        "HAL_CACHE_DIR": str(root / "cache"),
        "HIP_DOUBLE_GPUS": ",".join(gpus),
        "HIP_DOUBLE_CPUS": str(cpus),
        "HIP_DOUBLE_MEMORY": str(memory),
    }
