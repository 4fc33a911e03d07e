"""What HIP-like GPU runtimes share. A plugin supplies a `Driver`, a `Toolchain` and a dialect to `GpuBackend`."""

from hal_core.gpu.backend import GpuBackend
from hal_core.gpu.binding import Binding, install_folders
from hal_core.gpu.blas_table import BlasLibrary, BlasNames
from hal_core.gpu.driver import Dim3, Driver, Toolchain
from hal_core.gpu.probe import describe_libraries, has_gpu
from hal_core.gpu.rtc import RuntimeCompiler
from hal_core.gpu.table_driver import DriverTable, IpcTable, PeerTable, TableDriver
from hal_core.gpu.topology import Fabric, Located
from hal_core.system.libraries import is_loaded

__all__ = [
    "Binding",
    "BlasLibrary",
    "BlasNames",
    "Dim3",
    "Driver",
    "DriverTable",
    "Fabric",
    "GpuBackend",
    "IpcTable",
    "Located",
    "PeerTable",
    "RuntimeCompiler",
    "TableDriver",
    "Toolchain",
    "describe_libraries",
    "has_gpu",
    "install_folders",
    "is_loaded",
]
