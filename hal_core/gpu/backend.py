"""`GpuBackend`, which makes all of a backend's providers from a driver and a toolchain."""

from __future__ import annotations

import functools
import threading
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hal_core.errors import DeviceUnavailableError
from hal_core.gpu.blas_table import BlasLibrary
from hal_core.gpu.driver import Driver, Toolchain
from hal_core.gpu.providers import Context, GpuMemory, GpuStreams
from hal_core.gpu.topology import Fabric, UnknownTopology
from hal_core.plugin.hooks import hookimpl
from hal_core.plugin.providers import Backend, Blas, Compiled, DeviceInfo, Launcher, Memory, Streams
from hal_core.plugin.transport import Transport
from hal_core.system.forking import unforked

if TYPE_CHECKING:
    from hal_core.compiler.program import Program
    from hal_core.runtime.device import Device

_fabric_lock = threading.RLock()


class GpuBackend(Backend):
    """Subclass it with a name, a priority and the two `open_` methods. An instance is its own plugin."""

    gpu = True
    survives_fork = False

    @abstractmethod
    def open_driver(self) -> Driver:
        """Load and start the runtime, or raise `DeviceUnavailableError` saying why not and what to install."""

    @abstractmethod
    def open_toolchain(self) -> Toolchain:
        """Load the compiler without starting the runtime, or raise `DeviceUnavailableError` likewise."""

    def open_blas(self) -> BlasLibrary:
        """Load the vendor's BLAS without starting it, or raise `DeviceUnavailableError` likewise."""
        raise DeviceUnavailableError("its plugin names no library")

    def open_fabric(self) -> Fabric:
        """Start whatever describes the machine, or raise `DeviceUnavailableError` likewise. The driver has started."""
        return UnknownTopology()

    @functools.cached_property
    def _fabric(self) -> Fabric:
        return self.open_fabric()

    def fabric(self) -> Fabric:
        """What `open_fabric` gave. It succeeds at most once, however many threads ask."""
        with unforked(), _fabric_lock:
            return self._fabric

    @functools.cached_property
    def blas(self) -> BlasLibrary:
        return self.open_blas()

    @functools.cached_property
    def _has_blas(self) -> bool:
        try:
            return self.blas is not None
        except DeviceUnavailableError as error:
            message = f"{self.name} has no BLAS of its own, so hal.blas uses slower, portable kernels: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return False

    @functools.cached_property
    def driver(self) -> Driver:
        return self.open_driver()

    @functools.cached_property
    def toolchain(self) -> Toolchain:
        return self.open_toolchain()

    @functools.cached_property
    def _infos(self) -> Sequence[DeviceInfo]:
        return self.driver.devices()

    def devices(self) -> Sequence[DeviceInfo]:
        return self._infos

    def _context(self, index: int) -> Context:
        return Context(self.driver, index, f"{self.name}:{index}", alone=len(self._infos) == 1)

    def streams(self, index: int) -> Streams:
        return GpuStreams(self._context(index))

    def language(self) -> str:
        return self.toolchain.dialect.name

    def compile(self, program: Program, architecture: str) -> Compiled:
        from hal_core.gpu.launcher import build

        return build(program, self.toolchain, architecture)

    @hookimpl
    def hal_backends(self) -> Sequence[Backend]:
        return [self]

    @hookimpl
    def hal_memory(self, device: Device) -> Memory | None:
        return GpuMemory(self._context(device.index)) if device.backend == self.name else None

    @hookimpl
    def hal_launcher(self, device: Device) -> Launcher | None:
        if device.backend != self.name:
            return None
        from hal_core.gpu.launcher import GpuLauncher

        return GpuLauncher(self._context(device.index), device, lambda: self.toolchain)

    @hookimpl
    def hal_blas(self, device: Device) -> Blas | None:
        if device.backend != self.name or not self._has_blas:
            return None
        from hal_core.gpu.blas import VendorBlas

        return VendorBlas(self._context(device.index), self.blas)

    @hookimpl
    def hal_transport(self, device: Device) -> Transport | None:
        if device.backend != self.name:
            return None
        from hal_core.gpu.transport import GpuTransport

        return GpuTransport(self._context(device.index), device, self.fabric)
