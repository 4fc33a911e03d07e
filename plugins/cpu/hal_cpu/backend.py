"""The CPU as a device. The providers that are slow to import are imported on first use."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import hal_core as hal
from hal_core.plugin import Backend, Blas, Compiled, DeviceInfo, Launcher, Memory, Transport, capabilities
from hal_cpu import machine
from hal_cpu.memory import HostMemory

if TYPE_CHECKING:
    from hal_core.plugin.codegen import Program


class CpuBackend(Backend):
    name = "cpu"
    priority = 0
    dlpack_devices = (1, 3, 11)  # The host's memory, plain or pinned by either GPU runtime.

    def devices(self) -> Sequence[DeviceInfo]:
        info = DeviceInfo(
            name=machine.name(),
            architecture=platform.machine(),
            memory=machine.memory(),
            capabilities=capabilities.ALL | ({capabilities.IPC} if hasattr(os, "memfd_create") else set()),
            max_shared_memory=256 * 1024,
            compute_units=machine.threads(),
        )
        return [info]

    def libraries(self) -> Mapping[str, str]:
        from hal_cpu import toolchain

        try:
            compiler = toolchain.find()
        except hal.HalError as error:
            return {"C compiler": f"missing: {error}"}
        openmp = "found: kernels use all cores" if compiler.openmp else f"missing: {toolchain.NO_OPENMP}"
        return {"C compiler": f"found: {' '.join(compiler.command)}", "OpenMP": openmp}

    def compile(self, program: Program, architecture: str) -> Compiled:
        from hal_cpu import launcher, toolchain

        if architecture not in ("native", platform.machine().lower()):
            raise hal.UnsupportedError(f"cpu compiles only for this machine: pass 'native', not {architecture!r}")
        _, text = launcher.generate(program)
        return Compiled(text, toolchain.find().build(text, program.math))

    def memory(self, device: hal.Device) -> Memory:
        return HostMemory(device.info.compute_units)

    def launcher(self, device: hal.Device) -> Launcher:
        from hal_cpu.launcher import CpuLauncher

        return CpuLauncher(str(device), device.info.compute_units)

    def rng(self, device: hal.Device) -> None:
        """The core's kernels draw the numbers."""

    def blas(self, device: hal.Device) -> Blas:
        from hal_cpu.blas import HostBlas

        return HostBlas()

    def transport(self, device: hal.Device) -> Transport:
        from hal_cpu.transport import HostTransport

        return HostTransport(device)
