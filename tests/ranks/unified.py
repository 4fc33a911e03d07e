"""A backend whose memory the core may not touch but MPI can: a GPU as a GPU-aware MPI sees it."""

import dataclasses

import hal_core as hal
from hal_core.plugin import Memory, capabilities
from hal_cpu.backend import CpuBackend
from hal_cpu.launcher import CpuLauncher
from hal_cpu.memory import HostMemory


class Unified(CpuBackend):
    name, priority, dlpack_devices = "unified", None, ()

    def devices(self):
        return [dataclasses.replace(super().devices()[0], capabilities=capabilities.ALL - {capabilities.HOST_MEMORY})]


class Counted(HostMemory):
    assign, fill = Memory.assign, Memory.fill
    transfers = 0

    def upload(self, *arguments):
        Counted.transfers += 1
        super().upload(*arguments)

    def download(self, *arguments):
        Counted.transfers += 1
        super().download(*arguments)


@hal.hookimpl
def hal_backends():
    return [Unified()]


@hal.hookimpl
def hal_memory(device):
    return Counted() if device.backend == "unified" else None


@hal.hookimpl
def hal_launcher(device):
    return CpuLauncher(str(device), 1) if device.backend == "unified" else None
