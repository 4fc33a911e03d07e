"""The `cpu` backend: kernels become C, built by the system's compiler, and run on all cores.

This plugin also brings `ref`, a simulated accelerator that runs kernels in CPython and checks every access.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import hal_core as hal
from hal_core.plugin import Backend, hookimpl
from hal_cpu.backend import CpuBackend
from hal_cpu.ref.backend import RefBackend

HAL_API_VERSION = 1


@hookimpl
def hal_backends() -> Sequence[Backend]:
    return [CpuBackend(), RefBackend()]


def _answered_by(method: str) -> Callable[[hal.Device], Any]:
    """A hook that gets the provider of a `cpu` or `ref` device from that method of its backend."""

    @hookimpl
    def hook(device: hal.Device) -> Any:
        ours = device.backend == "cpu" or isinstance(device.origin, RefBackend)
        return getattr(device.origin, method)(device) if ours else None

    return hook


hal_memory = _answered_by("memory")
hal_launcher = _answered_by("launcher")
hal_rng = _answered_by("rng")
hal_blas = _answered_by("blas")
hal_transport = _answered_by("transport")
