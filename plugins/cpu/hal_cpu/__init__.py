"""The `cpu` backend: kernels become C, built by the system's compiler, and run on all cores.

This plugin also brings `ref`, the oracle.
"""

from __future__ import annotations

from collections.abc import Sequence

import hal_core as hal
from hal_core.plugin import Backend, Blas, Launcher, Memory, Rng, Transport, hookimpl
from hal_cpu.backend import CpuBackend
from hal_cpu.memory import HostMemory
from hal_cpu.ref.backend import RefBackend

HAL_API_VERSION = 1


@hookimpl
def hal_backends() -> Sequence[Backend]:
    return [CpuBackend(), RefBackend()]


@hookimpl
def hal_memory(device: hal.Device) -> Memory | None:
    if isinstance(device.origin, RefBackend):
        return device.origin.memory(device)
    return HostMemory(device.info.compute_units) if device.backend == "cpu" else None


@hookimpl
def hal_launcher(device: hal.Device) -> Launcher | None:
    if isinstance(device.origin, RefBackend):
        return device.origin.launcher(device)
    if device.backend != "cpu":
        return None
    from hal_cpu.launcher import CpuLauncher

    return CpuLauncher(str(device), device.info.compute_units)


@hookimpl
def hal_rng(device: hal.Device) -> Rng | None:
    return device.origin.rng(device) if isinstance(device.origin, RefBackend) else None


@hookimpl
def hal_blas(device: hal.Device) -> Blas | None:
    if isinstance(device.origin, RefBackend):
        return device.origin.blas(device)
    if device.backend != "cpu":
        return None
    from hal_cpu.blas import HostBlas

    return HostBlas()


@hookimpl
def hal_transport(device: hal.Device) -> Transport | None:
    if isinstance(device.origin, RefBackend):
        return device.origin.transport(device)
    if device.backend != "cpu":
        return None
    from hal_cpu.transport import HostTransport

    return HostTransport(device)
