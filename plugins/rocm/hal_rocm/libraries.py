"""Finds one ROCm install: HIP by searching, and then its compiler's libraries beside it."""

from __future__ import annotations

import mmap
import re
from collections.abc import Sequence
from pathlib import Path

from hal_core import DeviceUnavailableError
from hal_core.gpu import Binding, install_folders
from hal_rocm import declarations
from hal_rocm.diagnosis import WSL_ADVICE, under_wsl

_VERSIONS = (".7", ".6", ".5", "")
_WHEELS = ("torch/lib", "_rocm_sdk_core/lib")
"""PyTorch has either a whole ROCm of its own, or AMD's wheels."""


def is_from_wheel(library: Path) -> bool:
    """Whether a library came with pip, and so is the one that PyTorch uses."""
    package = library.parent.parent.name
    return package == "torch" or package.startswith("_rocm_sdk_")


def unversioned(stem: str, folders: Sequence[Path]) -> list[str]:
    """The name `stem`.so if a file is really called that, as in PyTorch's wheel. A link may lead to any version."""
    name = f"{stem}.so"
    paths = [path for folder in folders if (path := folder / name).exists()]
    return [name] if paths and paths[0].resolve().name == name else []


def open_hip() -> Binding:
    """Open the runtime without starting it. A copy that the process already has comes first."""
    folders = install_folders(("HAL_ROCM_PATH",), _WHEELS, "/opt/rocm", common=("ROCM_PATH",))
    advice = "install the HIP runtime of ROCm 5.7, 6 or 7, or set HAL_ROCM_PATH to where it is"
    if under_wsl():
        advice += f" ({WSL_ADVICE})"
    return Binding(declarations.HIP, [f"libamdhip64.so{version}" for version in _VERSIONS], folders, advice)


def open_hiprtc(hip: Path) -> Binding:
    """Open the hiprtc that belongs to the runtime at `hip`."""
    hip = hip.resolve()
    # The version comes from the file's name, because asking the runtime for it would start the runtime.
    major = re.search(r"\.so(\.\d+)", hip.name)
    names = [f"libhiprtc.so{version}" for version in ((major[1],) if major else _VERSIONS[::-1])]
    names += unversioned("libhiprtc", [hip.parent])
    if not major or major[1] != ".7":
        names.append(hip.name)  # Before 7 the runtime has the compiler's functions too, and 5.7 may have no other.
    advice = f"install the hiprtc that belongs to {hip}"
    return Binding(declarations.HIPRTC, names, [hip.parent], advice, reuse=False)


def math_folders(hip: Path) -> list[Path]:
    """Where the math libraries of the runtime at `hip` are: beside it, or in a pip package of their own."""
    lib = hip.resolve().parent
    packages = lib.parent.parent.glob("_rocm_sdk_libraries*/lib") if lib.parent.name == "_rocm_sdk_core" else ()
    return [lib, *sorted(packages)]


def find_miopen(hip: Path) -> Path:
    """The MIOpen that belongs to the runtime at `hip`. It is not opened: it is huge, and we call nothing in it."""
    folders = math_folders(hip)
    if found := [path for folder in folders for path in sorted(folder.glob("libMIOpen*.so*")) if path.exists()]:
        return found[0]
    raise DeviceUnavailableError(
        f"libMIOpen.so was not found in {', '.join(map(str, folders))}: install the MIOpen that belongs to {hip} "
        "(miopen-hip from AMD, libmiopen1 from Debian)"
    )


def open_comgr(hiprtc: Path) -> Binding:
    """Open the comgr that does the work of the hiprtc at that path.

    hiprtc and HIP ask the loader for it by bare name: without it one crashes, and the other finds no GPU. Once we have
    opened it they get this copy, whatever its file is called.
    """
    with hiprtc.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        # Its major version does not follow HIP's, so take the name that hiprtc itself has.
        found = re.search(rb"libamd_comgr[-\w]*\.so[.\d]*", image)
        name = found[0].decode() if found else None
        del found  # A match holds on to the mapping.
    if name is None:
        raise DeviceUnavailableError(f"{hiprtc} names no libamd_comgr: use the hiprtc of ROCm 5.7, 6 or 7")
    advice = f"install the {name} that belongs to {hiprtc}, or add its folder to LD_LIBRARY_PATH"
    if renamed := unversioned("libamd_comgr", [hiprtc.parent]):
        return Binding(declarations.COMGR, [name, *renamed], [hiprtc.parent], advice, reuse=False)
    return Binding(declarations.COMGR, [name], [hiprtc.parent, None], advice, reuse=False)
