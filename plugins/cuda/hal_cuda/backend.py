"""Puts the CUDA driver and NVRTC together as a backend."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hal_core import HalError
from hal_core.gpu import Binding, BlasLibrary, Driver, Fabric, GpuBackend, describe_libraries, has_gpu

if TYPE_CHECKING:
    from hal_cuda.toolchain import Nvrtc

WSL_DRIVER = Path("/usr/lib/wsl/lib/libcuda.so.1")
"""What NVIDIA's Windows driver gives to WSL2, which shows the GPU neither on its bus nor under its own name."""


class CudaBackend(GpuBackend):
    name = "cuda"
    dlpack_devices, dlpack_null_stream = (2, 13), 1  # Device and managed memory.
    priority = 10
    toolchain: Nvrtc

    @functools.cached_property
    def _cuda(self) -> Binding:
        from hal_cuda.libraries import open_cuda

        return open_cuda()

    def open_toolchain(self) -> Nvrtc:
        from hal_cuda.libraries import cuda_version
        from hal_cuda.toolchain import Nvrtc

        try:
            driver_major = cuda_version(self._cuda)[0]
        except HalError:
            driver_major = None  # Compiling ahead of time needs no driver.
        return Nvrtc(driver_major)

    def open_driver(self) -> Driver:
        cuda = self._cuda
        from hal_cuda.driver import CudaDriver

        driver = CudaDriver(cuda)
        _ = self.toolchain  # Even a fill needs a kernel, so a GPU without the compiler is not usable.
        return driver

    def open_fabric(self) -> Fabric:
        from hal_cuda.topology import CudaTopology

        return CudaTopology(self._cuda)

    def open_blas(self) -> BlasLibrary:
        from hal_cuda.blas import open_cublas
        from hal_cuda.libraries import cuda_version

        return open_cublas(cuda_version(self._cuda)[0])

    def libraries(self) -> Mapping[str, str]:
        return describe_libraries(
            {
                "CUDA driver": lambda: self._cuda.path,
                "NVRTC": lambda: self.toolchain.path,
                "cuBLAS": lambda: self.blas.path,
            }
        )

    def hardware_present(self) -> bool:
        return has_gpu(0x10DE, "/dev/nvidiactl") or WSL_DRIVER.exists()
