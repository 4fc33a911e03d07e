"""Puts HIP, hiprtc and HSA together as a backend."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hal_core import BackendError, DeviceUnavailableError
from hal_core.gpu import Binding, Driver, Fabric, GpuBackend, describe_libraries, has_gpu
from hal_core.plugin import Blas, DeviceInfo, Rng, capabilities, hookimpl

if TYPE_CHECKING:
    from hal_core import Device
    from hal_rocm.blas import RocblasLibrary
    from hal_rocm.catalogues import Catalogues
    from hal_rocm.driver import HipDriver
    from hal_rocm.toolchain import Hiprtc


class RocmBackend(GpuBackend):
    name = "rocm"
    dlpack_devices = (10,)
    priority = 20
    driver: HipDriver
    toolchain: Hiprtc
    blas: RocblasLibrary
    _architectures: Sequence[str] = ()
    """Those of the GPUs, once the runtime has started and has a compiler."""

    @functools.cached_property
    def _hip(self) -> Binding:
        from hal_rocm.libraries import open_hip

        return open_hip()

    def open_toolchain(self) -> Hiprtc:
        from hal_rocm.toolchain import Hiprtc

        return Hiprtc(self._hip.path)

    @functools.cached_property
    def _hsa(self) -> Binding:
        from hal_rocm.hsa import open_hsa

        return open_hsa(self._hip.path)

    def _miopen(self) -> Path:
        from hal_rocm.libraries import find_miopen

        return find_miopen(self._hip.path)

    @functools.cached_property
    def _rocrand(self) -> Binding:
        from hal_rocm.rng import open_rocrand

        return open_rocrand(self._hip.path)

    @hookimpl(wrapper=True, trylast=True)
    def hal_rng(self, device: Device) -> Generator[None, Rng, Rng]:
        provider = yield
        if device.backend != self.name:
            return provider
        from hal_rocm.rng import RocmRng

        return RocmRng(provider, device, lambda: self._rocrand)

    @hookimpl
    def hal_blas(self, device: Device) -> Blas | None:
        catalogues = self._catalogues() if device.backend == self.name else None
        if catalogues and (reason := catalogues.claim(device.info.architecture)):
            warnings.warn(f"hal.blas uses slower, portable kernels on {device}: {reason}", RuntimeWarning, stacklevel=1)
            return None
        return super().hal_blas(device)

    def open_driver(self) -> Driver:
        hip = self._hip
        from hal_rocm.driver import HipDriver

        with contextlib.suppress(DeviceUnavailableError):  # `devices` reports that.
            _ = self.toolchain  # It loads this install's comgr, which HIP asks for by bare name as it starts.
        return HipDriver(hip, self._why_no_device)

    def _why_no_device(self) -> str:
        from hal_rocm.diagnosis import why_no_device

        try:
            known, lack = self.toolchain.architectures, ""
        except DeviceUnavailableError as error:
            known, lack = [], f"; {error}"
        return why_no_device(self._hip.path, known) + lack + self._other_install()

    def _other_install(self) -> str:
        """A hint for errors if this ROCm came with pip, since a wheel's is taken before the system's."""
        from hal_rocm.libraries import is_from_wheel

        return "; this ROCm came with pip, and HAL_ROCM_PATH can name another" if is_from_wheel(self._hip.path) else ""

    def devices(self) -> Sequence[DeviceInfo]:
        infos = super().devices()
        # Even a fill needs a kernel, so a GPU without the compiler is not usable.
        known = self.toolchain.architectures
        self._architectures = sorted({info.architecture for info in infos})
        if infos and not any(architecture in known for architecture in self._architectures):
            raise DeviceUnavailableError(self._why_no_compiler(self._architectures[0]))
        return self._with_partitions(infos)

    def _with_partitions(self, infos: Sequence[DeviceInfo]) -> Sequence[DeviceInfo]:
        """Where HIP may give all partitions of an MI300 one PCI address, take each one's own from HSA."""
        if not self.driver.numbers_partitions and any(info.architecture.startswith("gfx94") for info in infos):
            with contextlib.suppress(DeviceUnavailableError):  # The devices work without HSA's view of them.
                places = {index: agent.pci_address for index, agent in self.fabric().agents()}
                return [dataclasses.replace(info, pci_address=places[index]) for index, info in enumerate(infos)]
        return infos

    def _why_no_compiler(self, architecture: str) -> str | None:
        if architecture in self.toolchain.architectures:
            return None
        advice = "install a newer ROCm, or hide that GPU with HIP_VISIBLE_DEVICES"
        return f"{self.toolchain.path} cannot compile for {architecture!r}: {advice}{self._other_install()}"

    def _catalogues(self) -> Catalogues | None:
        """The architectures that rocBLAS has kernels for. None without rocBLAS, whose lack is reported on its own."""
        from hal_rocm.catalogues import Catalogues

        try:
            return Catalogues(self.blas, self.driver.targets)
        except DeviceUnavailableError:
            return None

    def open_fabric(self) -> Fabric:
        from hal_rocm.hsa import HsaRuntime
        from hal_rocm.topology import HsaTopology

        def on_device(index: int, *call: Any) -> Any:
            return self._context(index).call(*call)

        try:
            return HsaTopology(HsaRuntime(self._hsa), self.driver, super().devices(), on_device)
        except BackendError as error:
            raise DeviceUnavailableError(f"{self._hsa.path} cannot describe the machine: {error}") from None

    def open_blas(self) -> RocblasLibrary:
        from hal_rocm.blas import RocblasLibrary

        return RocblasLibrary(self._hip.path)

    def libraries(self) -> Mapping[str, str]:
        found = describe_libraries(
            {
                "HIP": lambda: self._hip.path,
                "hiprtc": lambda: self.toolchain.path,
                "HSA": lambda: self._hsa.path,
                "rocBLAS": lambda: self.blas.path,
                "rocRAND": lambda: self._rocrand.path,
                "MIOpen": self._miopen,
            }
        )
        catalogues = self._catalogues() if self._architectures else None
        for architecture in self._architectures:
            if reason := self._why_no_compiler(architecture):
                found[f"hiprtc for {architecture}"] = f"missing: {reason}"
            if catalogues and (reason := catalogues.why_not(architecture)):
                found[f"rocBLAS for {architecture}"] = f"missing: {reason}"
        return found

    def missing(self, capability: str) -> str | None:
        if capability == capabilities.CROSS_CORRELATION:
            try:
                self._miopen()
            except DeviceUnavailableError as error:
                return str(error)
        return None

    def hardware_present(self) -> bool:
        from hal_rocm.diagnosis import under_wsl, windows_has_driver

        if not under_wsl():
            return has_gpu(0x1002, "/dev/kfd")
        try:  # WSL2's bus and device name no vendor. Whoever installed HIP there expects an AMD GPU.
            return self._hip is not None
        except DeviceUnavailableError:
            return windows_has_driver()
