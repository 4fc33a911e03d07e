"""One Python interface to any compute device."""

import importlib
from typing import TYPE_CHECKING

from hal_core.arrays.array import Array
from hal_core.arrays.assignment import copy
from hal_core.arrays.creation import array, asarray, empty, from_dlpack, full, ones, zeros
from hal_core.arrays.mirrored import Mirrored
from hal_core.arrays.operations import OPERATIONS as _OPERATIONS
from hal_core.compiler.annotations import Const, Static
from hal_core.errors import (
    BackendError,
    CompileError,
    DeviceMismatchError,
    DeviceUnavailableError,
    HalError,
    KernelError,
    OutOfMemoryError,
    UnsupportedError,
)
from hal_core.kernels.kernel import Kernel, kernel
from hal_core.ops import defaults as _defaults
from hal_core.plugin import hookimpl
from hal_core.runtime import dynamo as _dynamo
from hal_core.runtime import registry as _registry
from hal_core.runtime.device import Device
from hal_core.runtime.registry import backends, register
from hal_core.runtime.selection import current_device, device, device_for_rank, devices, set_device
from hal_core.runtime.streams import Event, Stream, current_stream
from hal_core.system.forking import unforked as _unforked
from hal_core.trees.placement import device_of
from hal_core.trees.structure import node

__all__ = [
    "Adapted",
    "Array",
    "BackendError",
    "Communicator",
    "CompileError",
    "Const",
    "ConvWeight",
    "Device",
    "DeviceMismatchError",
    "DeviceUnavailableError",
    "Event",
    "Fill",
    "Generator",
    "Graph",
    "HalError",
    "Kernel",
    "KernelError",
    "Mirrored",
    "OneElement",
    "OutOfMemoryError",
    "SharedHandle",
    "StaleHandleError",
    "Static",
    "Stream",
    "UnsupportedError",
    "argmax",
    "array",
    "asarray",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_sub",
    "atomic_xor",
    "backends",
    "barrier",
    "bitcast",
    "capture",
    "copy",
    "current_device",
    "current_stream",
    "default_rng",
    "device",
    "device_for_rank",
    "device_of",
    "devices",
    "elementwise",
    "empty",
    "fma",
    "free",
    "from_dlpack",
    "full",
    "global_id",
    "global_index",
    "global_size",
    "group_broadcast",
    "group_id",
    "group_max",
    "group_min",
    "group_scan",
    "group_size",
    "group_sum",
    "hookimpl",
    "kernel",
    "link",
    "local_id",
    "max",
    "min",
    "native_function",
    "native_kernel",
    "node",
    "num_groups",
    "ones",
    "philox",
    "pointer_info",
    "private",
    "register",
    "seed",
    "set_device",
    "share",
    "shared",
    "sigmoid",
    "sum",
    "to",
    "to_numpy",
    "to_with_pullback",
    "topology",
    "valid",
    "zeros",
]

# The lower layers reach the higher ones only through what is given to them here.
# A trace goes around a shadow, so that it leaves out the shadow's own work.
_registry.set_builtins(_defaults, shadow="hal_core.wrappers.shadow", trace="hal_core.wrappers.trace")
_OPERATIONS.provide("hal_core.arrays.assignment", "assign")
_OPERATIONS.provide("hal_core.arrays.copying", "duplicate", "fill", "route")
_OPERATIONS.provide("hal_core.ops.copies", "copy_by_kernel", "fill_by_kernel")
_OPERATIONS.provide("hal_core.arrays.exporting", "capsule", "dlpack_device", "interface")
_OPERATIONS.provide("hal_core.arrays.pickling", "reduce", "deep_copy")
_OPERATIONS.provide(
    "hal_core.ops.comparisons", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "contains"
)

if TYPE_CHECKING:
    from hal_core import blas as blas
    from hal_core import random as random
    from hal_core import testing as testing
    from hal_core.communicator import Communicator
    from hal_core.compiler.frontend.intrinsics import (
        atomic_add,
        atomic_and,
        atomic_cas,
        atomic_exchange,
        atomic_max,
        atomic_min,
        atomic_or,
        atomic_sub,
        atomic_xor,
        barrier,
        bitcast,
        fma,
        global_id,
        global_index,
        global_size,
        group_broadcast,
        group_id,
        group_max,
        group_min,
        group_scan,
        group_size,
        group_sum,
        local_id,
        num_groups,
        private,
        shared,
        valid,
    )
    from hal_core.kernels.graphs import Graph, capture
    from hal_core.kernels.native import native_function, native_kernel
    from hal_core.ops.elementwise import elementwise, sigmoid
    from hal_core.ops.philox import philox
    from hal_core.ops.reductions import argmax, max, min, sum
    from hal_core.random import Generator, default_rng, seed
    from hal_core.transport.leases import StaleHandleError
    from hal_core.transport.machine import link, topology
    from hal_core.transport.pointers import pointer_info
    from hal_core.transport.sharing import SharedHandle, share
    from hal_core.trees.moving import free, to, to_numpy
    from hal_core.trees.nodes import Adapted, ConvWeight, Fill, OneElement
    from hal_core.trees.pullback import to_with_pullback
else:
    _LAZY_MODULES = ("blas", "random", "testing")
    _LAZY_NAMES = {
        **dict.fromkeys(("Graph", "capture"), "kernels.graphs"),
        **dict.fromkeys(("native_function", "native_kernel"), "kernels.native"),
        **dict.fromkeys(("elementwise", "sigmoid"), "ops.elementwise"),
        **dict.fromkeys(("argmax", "max", "min", "sum"), "ops.reductions"),
        **dict.fromkeys(("Generator", "default_rng", "seed"), "random"),
        **dict.fromkeys(("link", "topology"), "transport.machine"),
        **dict.fromkeys(("SharedHandle", "share"), "transport.sharing"),
        "StaleHandleError": "transport.leases",
        "pointer_info": "transport.pointers",
        "philox": "ops.philox",
        **dict.fromkeys(("free", "to", "to_numpy"), "trees.moving"),
        **dict.fromkeys(("Adapted", "ConvWeight", "Fill", "OneElement"), "trees.nodes"),
        "to_with_pullback": "trees.pullback",
        "Communicator": "communicator",
    }

    def __getattr__(name):
        """Import the larger parts on first use. A name with no entry above is an intrinsic."""
        if name not in __all__ and name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = name if name in _LAZY_MODULES else _LAZY_NAMES.get(name, "compiler.frontend.intrinsics")
        with _unforked():
            module = importlib.import_module(f"{__name__}.{home}")
        globals()[name] = module if name in _LAZY_MODULES else getattr(module, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY_MODULES, *__all__})


_dynamo.watch()  # Last, so that it finds the modules whole.
