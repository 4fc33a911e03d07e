"""The HIP runtime as a `Driver`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal

from hal_core import BackendError, DeviceUnavailableError
from hal_core.gpu import Binding, DriverTable, IpcTable, Located, PeerTable
from hal_core.plugin import DeviceInfo, Kind, capabilities
from hal_rocm.declarations import Hip, changed_constants
from hal_rocm.events import EventSafeDriver

_BLOCK = 2 << 20
"""HSA cuts device memory from blocks of this size, and a process that opens a part of one gets all of it."""

_INTEGRATED = ("gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151")
"""The GPUs inside Ryzens that a HIP before 6.2 may meet. It calls no GPU integrated."""

_TABLE = DriverTable(
    allocate={
        "device": ("hipMalloc", ()),
        "pinned": ("hipHostMalloc", (Hip.hipHostMallocPortable | Hip.hipHostMallocMapped | Hip.hipHostMallocCoherent,)),
        "managed": ("hipMallocManaged", (Hip.hipMemAttachGlobal,)),
    },
    free="hipFree",
    free_pinned="hipHostFree",
    zero="hipMemsetAsync",
    priority_range="hipDeviceGetStreamPriorityRange",
    create_stream="hipStreamCreateWithPriority",
    destroy_stream="hipStreamDestroy",
    synchronize_stream="hipStreamSynchronize",
    wait_event="hipStreamWaitEvent",
    create_event="hipEventCreateWithFlags",
    destroy_event="hipEventDestroy",
    record_event="hipEventRecord",
    query_event="hipEventQuery",
    synchronize_event="hipEventSynchronize",
    elapsed="hipEventElapsedTime",
    load_module="hipModuleLoadData",
    unload_module="hipModuleUnload",
    function="hipModuleGetFunction",
    launch="hipModuleLaunchKernel",
    begin_capture="hipStreamBeginCapture",
    end_capture="hipStreamEndCapture",
    instantiate_graph="hipGraphInstantiateWithFlags",
    destroy_captured="hipGraphDestroy",
    launch_graph="hipGraphLaunch",
    destroy_graph="hipGraphExecDestroy",
    relaxed_capture=Hip.hipStreamCaptureModeRelaxed,
    non_blocking=Hip.hipStreamNonBlocking,
    untimed_event=Hip.hipEventDisableTiming,
    out_of_memory=Hip.hipErrorOutOfMemory,
    not_ready=Hip.hipErrorNotReady,
    peers=PeerTable("hipDeviceCanAccessPeer", "hipDeviceEnablePeerAccess", Hip.hipErrorPeerAccessAlreadyEnabled),
)


def _explain(api: Binding, status: int) -> str:
    # From 7 a failure stays on record until it is read, and PyTorch would take it for one of its own.
    api.function("hipGetLastError")()
    words = (api.text(api.function(name)(status)) for name in ("hipGetErrorName", "hipGetErrorString"))
    return ", ".join(dict.fromkeys(words))


class HipDriver(EventSafeDriver):
    """Making one starts HIP, or raises `DeviceUnavailableError`, which ends in `why_no_device` if it has none."""

    max_grid = (2**31 - 1, 65535, 65535)
    max_threads = 2**32 - 1

    def __init__(self, api: Binding, why_no_device: Callable[[], str]) -> None:
        api.explain = functools.partial(_explain, api)
        number = api.get("hipRuntimeGetVersion", "int")
        self.version = number // 10_000_000, number // 100_000 % 100
        flags = changed_constants(self.version[0])["hipIpcMemLazyEnablePeerAccess"]
        ipc = IpcTable("hipIpcMemHandle_t", "hipIpcGetMemHandle", "hipIpcOpenMemHandle", "hipIpcCloseMemHandle", flags)
        super().__init__(api, dataclasses.replace(_TABLE, ipc=ipc))
        self.numbers_partitions = self.version >= (6, 2)
        """Whether a PCI address is sure to tell the partitions of a card apart. Older versions may end each in 0."""
        self.targets: dict[str, str] = {}
        """The name with its features of each architecture that `devices` has listed."""
        what = "HIP {}.{} at {}".format(*self.version, api.path)
        if self.version < (5, 7):
            raise DeviceUnavailableError(f"{what} is too old: {api.advice}")
        try:
            api.call("hipInit", 0)
            self.count = api.get("hipGetDeviceCount", "int")
        except BackendError as error:
            if error.code not in (Hip.hipErrorNoDevice, Hip.hipErrorInvalidDevice):  # 5.7 may give either.
                raise
            raise DeviceUnavailableError(f"{what} found no AMD GPU ({error}): {why_no_device()}") from None

    def devices(self) -> Sequence[DeviceInfo]:
        return [self._describe(index) for index in range(self.count)]

    def _describe(self, index: int) -> DeviceInfo:
        api = self.api
        layout = "R0600" if self.version >= (6, 0) else ""
        properties = api.get(f"hipGetDeviceProperties{layout}", f"hipDeviceProp_t{layout}", index)

        def attribute(which: Hip) -> int:
            return int(api.get("hipDeviceGetAttribute", "int", which, index))

        target = api.text(properties.gcnArchName)
        architecture = target.partition(":")[0]
        self.targets[architecture] = target
        # No HOST_ATOMICS: without PCIe atomics they go wrong silently, and the compiler may assume device memory.
        optional = {
            capabilities.PINNED: attribute(Hip.hipDeviceAttributeCanMapHostMemory),
            capabilities.MANAGED: attribute(Hip.hipDeviceAttributeManagedMemory),
            capabilities.STREAM_PRIORITIES: True,
            capabilities.IPC: True,
            capabilities.CROSS_CORRELATION: True,
        }
        return DeviceInfo(
            name=api.text(properties.name) or f"AMD {architecture}",
            architecture=architecture,
            memory=properties.totalGlobalMem,
            capabilities=self.capabilities(optional),
            pci_address=api.get_text("hipDeviceGetPCIBusId", index).lower(),
            max_group_size=attribute(Hip.hipDeviceAttributeMaxThreadsPerBlock),
            max_shared_memory=attribute(Hip.hipDeviceAttributeMaxSharedMemoryPerBlock),
            wave_size=attribute(Hip.hipDeviceAttributeWarpSize),
            compute_units=attribute(Hip.hipDeviceAttributeMultiprocessorCount),
            integrated=architecture in _INTEGRATED or bool(attribute(Hip.hipDeviceAttributeIntegrated)),
        )

    def enter(self, index: int) -> int | None:
        previous: int = self.api.get("hipGetDevice", "int")
        if previous == index:
            return None
        self.api.call("hipSetDevice", index)
        return previous

    def leave(self, previous: int) -> None:
        self.api.call("hipSetDevice", previous)

    def allocate(self, size: int, kind: Kind) -> int:
        return super().allocate(-(-size // _BLOCK) * _BLOCK if kind == "shared" else size, kind)

    def locate(self, address: int) -> Located | None:
        """What HIP knows of an address that is not 0."""
        api = self.api
        try:
            found = api.get("hipPointerGetAttributes", "hipPointerAttribute_t", address)
        except BackendError as error:
            if error.code == Hip.hipErrorInvalidValue:  # Newer versions succeed, and leave the pointers null.
                return None
            raise
        if not found.devicePointer:
            return None
        # The struct's own word for the kind was renumbered in 6.
        kind: Literal["managed", "pinned", "device"]
        kind = "managed" if found.isManaged else "pinned" if found.hostPointer else "device"
        size = api.ffi.new("size_t *")
        base = api.get("hipMemGetAddressRange", "uintptr_t", size, address)
        if base:
            return Located(kind, found.device, base, size[0])
        # Registered host memory has no base. Nor has what others got from HSA, which HIP takes for device 0's.
        return None if kind == "device" else Located(kind, found.device)

    def close_memory(self, address: int) -> None:
        if self.version < (6, 2):  # Later ones wait, as hipFree does, for streams that we lent the memory to.
            self.api.call("hipDeviceSynchronize")
        super().close_memory(address)

    def copy(self, dst: int, src: int, size: int, stream: int) -> None:
        self.api.call("hipMemcpyAsync", dst, src, size, Hip.hipMemcpyDefault, stream)

    def best_block_size(self, function: int, limit: int) -> int:
        _, size = self.api.pair("hipModuleOccupancyMaxPotentialBlockSize", function, 0, limit)
        return min(size, limit) if size > 0 else limit

    def destroy_graph(self, graph: int) -> None:
        if self.version < (6, 2):  # Later ones keep a graph for its queued launches, and spoil captures if they wait.
            self.api.call("hipDeviceSynchronize")
        super().destroy_graph(graph)
