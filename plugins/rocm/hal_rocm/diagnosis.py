"""What keeps ROCm from working on this machine, and what to do about it. Nothing here starts the runtime."""

from __future__ import annotations

import contextlib
import grp
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

KERNEL_DRIVER = Path("/dev/kfd")
RENDER_NODES = Path("/dev/dri")
TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
WSL_DEVICE = Path("/dev/dxg")
WSL_DRIVERS = Path("/usr/lib/wsl/drivers")
WSL_ADVICE = "under WSL2 the GPU needs AMD's Windows driver, ROCm 7.1 or later and AMD's librocdxg, and no amdgpu"
_FILTERS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def under_wsl() -> bool:
    """Whether GPUs, of any vendor, are reached through Windows."""
    return WSL_DEVICE.exists() and not KERNEL_DRIVER.exists()


def windows_has_driver() -> bool:
    """Whether AMD's graphics driver is among those that Windows shows to WSL2."""
    return any(WSL_DRIVERS.glob("u0*/*/amdxc64.so"))


def _wsl_causes(hip: Path) -> list[str | None]:
    causes: list[str | None] = [WSL_ADVICE]
    if os.environ.get("HSA_ENABLE_DXG_DETECTION") != "1":
        causes.append("set HSA_ENABLE_DXG_DETECTION=1")
    if hip.parent.parent.name == "torch" and (hsa := hip.with_name("libhsa-runtime64.so")).exists():
        causes.append(f"if rocminfo lists the GPU, replace PyTorch's {hsa} with the one that rocminfo uses")
    return causes


def _cards() -> Iterator[tuple[str, Path]]:
    """The architecture and the render node of each GPU that the kernel driver has."""
    for path in sorted(TOPOLOGY.glob("*/properties")):
        with contextlib.suppress(OSError):  # A container may list GPUs that it may not read.
            numbers = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)$", path.read_text())}
            if target := numbers.get("gfx_target_version"):
                architecture = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
                yield architecture, RENDER_NODES / f"renderD{numbers.get('drm_render_minor')}"


def _obstacle(node: Path) -> str | None:
    """Why this process cannot use a device file."""
    if not node.exists():
        return (
            f"{node} is missing, so load the amdgpu driver, or pass {KERNEL_DRIVER} and {RENDER_NODES} to the container"
        )
    if os.access(node, os.R_OK | os.W_OK):
        return None
    group = str(owner := node.stat().st_gid)
    with contextlib.suppress(KeyError):  # A container has no names for the host's groups.
        group = grp.getgrgid(owner).gr_name
    return f"this user may not open {node}, so join the group that owns it ({group}) and log in again"


def why_no_device(hip: Path, architectures: Collection[str]) -> str:
    """Each cause that can be seen for `hip`'s finding no GPU. `architectures` are those that it knows, if any."""
    cards = list(_cards())
    causes = _wsl_causes(hip) if under_wsl() else [_obstacle(KERNEL_DRIVER)]
    if not causes[0] and all(closed := [_obstacle(node) for _, node in cards]):
        causes += closed[:1]
    if filters := [f"{name}={os.environ[name]!r}" for name in _FILTERS if name in os.environ]:
        causes.append(f"check {' and '.join(filters)}, which may hide it")
    if architectures and (unknown := sorted({name for name, _ in cards if name not in architectures})):
        causes.append(f"this ROCm does not know the machine's {' or '.join(unknown)}, so install a newer one")
    if "HSA_OVERRIDE_GFX_VERSION" in os.environ:
        causes.append(f"check HSA_OVERRIDE_GFX_VERSION={os.environ['HSA_OVERRIDE_GFX_VERSION']!r}")
    return "; ".join(filter(None, causes)) or "check with rocminfo that this ROCm supports the card"
