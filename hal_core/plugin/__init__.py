"""The public plugin API. The bundled backends use nothing else of the core, besides `hal_core.gpu`.

The compiler's parts are in `hal_core.plugin.codegen`, so that listing backends does not import them.
"""

from hal_core.caching import BoundedCache
from hal_core.compiler.render.dialect import Dialect
from hal_core.host_memory import address as host_address
from hal_core.host_memory import assign as assign_host
from hal_core.host_memory import view as view_host
from hal_core.plugin import capabilities
from hal_core.plugin.hooks import API_VERSION, hookimpl
from hal_core.plugin.providers import (
    Backend,
    Blas,
    BlasCall,
    ColumnMajor,
    Compiled,
    DeviceInfo,
    Engine,
    Executable,
    Handle,
    Kind,
    Launch,
    Launcher,
    Memory,
    NativeCode,
    Priority,
    Replaceable,
    Rng,
    Streams,
)
from hal_core.plugin.transport import Agent, Link, MemoryPool, PointerInfo, Transport
from hal_core.system.forking import ForkSafeLock, after_fork, before_fork, unforked
from hal_core.system.interrupts import Finalizer, uninterrupted
from hal_core.system.libraries import Library, open_library

__all__ = [
    "API_VERSION",
    "Agent",
    "Backend",
    "Blas",
    "BlasCall",
    "BoundedCache",
    "ColumnMajor",
    "Compiled",
    "DeviceInfo",
    "Dialect",
    "Engine",
    "Executable",
    "Finalizer",
    "ForkSafeLock",
    "Handle",
    "Kind",
    "Launch",
    "Launcher",
    "Library",
    "Link",
    "Memory",
    "MemoryPool",
    "NativeCode",
    "PointerInfo",
    "Priority",
    "Replaceable",
    "Rng",
    "Streams",
    "Transport",
    "after_fork",
    "assign_host",
    "before_fork",
    "capabilities",
    "hookimpl",
    "host_address",
    "open_library",
    "unforked",
    "uninterrupted",
    "view_host",
]
