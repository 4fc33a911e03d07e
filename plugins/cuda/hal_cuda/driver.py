"""The CUDA driver API as a `Driver`. It works in each device's primary context, which PyTorch and CuPy use too."""

from __future__ import annotations

import os
from collections.abc import Sequence

from hal_core import BackendError, DeviceUnavailableError
from hal_core.gpu import Binding, Dim3, DriverTable, IpcTable, PeerTable, TableDriver
from hal_core.plugin import DeviceInfo, capabilities
from hal_cuda.declarations import Cu
from hal_cuda.libraries import cuda_version

_TABLE = DriverTable(
    allocate={
        "device": ("cuMemAlloc_v2", ()),
        "pinned": ("cuMemHostAlloc", (Cu.CU_MEMHOSTALLOC_PORTABLE | Cu.CU_MEMHOSTALLOC_DEVICEMAP,)),
        "managed": ("cuMemAllocManaged", (Cu.CU_MEM_ATTACH_GLOBAL,)),
    },
    free="cuMemFree_v2",
    free_pinned="cuMemFreeHost",
    zero="cuMemsetD8Async",
    priority_range="cuCtxGetStreamPriorityRange",
    create_stream="cuStreamCreateWithPriority",
    destroy_stream="cuStreamDestroy_v2",
    synchronize_stream="cuStreamSynchronize",
    wait_event="cuStreamWaitEvent",
    create_event="cuEventCreate",
    destroy_event="cuEventDestroy_v2",
    record_event="cuEventRecord",
    query_event="cuEventQuery",
    synchronize_event="cuEventSynchronize",
    elapsed="cuEventElapsedTime",
    load_module="cuModuleLoadData",
    unload_module="cuModuleUnload",
    function="cuModuleGetFunction",
    launch="cuLaunchKernelEx",
    begin_capture="cuStreamBeginCapture_v2",
    end_capture="cuStreamEndCapture",
    instantiate_graph="cuGraphInstantiateWithFlags",
    destroy_captured="cuGraphDestroy",
    launch_graph="cuGraphLaunch",
    destroy_graph="cuGraphExecDestroy",
    relaxed_capture=Cu.CU_STREAM_CAPTURE_MODE_RELAXED,
    non_blocking=Cu.CU_STREAM_NON_BLOCKING,
    untimed_event=Cu.CU_EVENT_DISABLE_TIMING,
    out_of_memory=Cu.CUDA_ERROR_OUT_OF_MEMORY,
    not_ready=Cu.CUDA_ERROR_NOT_READY,
    peers=PeerTable(
        can_access="cuDeviceCanAccessPeer",
        enable="cuCtxEnablePeerAccess",
        already_enabled=Cu.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
        refusals=(Cu.CUDA_ERROR_TOO_MANY_PEERS,),
    ),
    ipc=IpcTable(
        handle="CUipcMemHandle",
        export="cuIpcGetMemHandle",
        open="cuIpcOpenMemHandle_v2",
        close="cuIpcCloseMemHandle",
        open_flags=Cu.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
    ),
)


class CudaDriver(TableDriver):
    """Making one starts the driver, or raises `DeviceUnavailableError`."""

    max_grid = (2**31 - 1, 65535, 65535)
    max_threads = 2**63 - 1

    def __init__(self, api: Binding) -> None:
        super().__init__(api, _TABLE)
        try:
            version = cuda_version(api)
            if version < (12, 0):
                raise DeviceUnavailableError("the driver is for CUDA {}.{}: {}".format(*version, api.advice))
            api.call("cuInit", 0)
        except BackendError as error:
            what = "found no NVIDIA GPU" if error.code == Cu.CUDA_ERROR_NO_DEVICE else "did not start"
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            check = "that nvidia-smi lists the card" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r}"
            raise DeviceUnavailableError(f"{api.path} {what} ({error}): check {check}") from None
        self._devices = [api.get("cuDeviceGet", "int", index) for index in range(api.get("cuDeviceGetCount", "int"))]
        self._contexts: dict[int, int] = {}

    def devices(self) -> Sequence[DeviceInfo]:
        return [self._describe(device) for device in self._devices]

    def _describe(self, device: int) -> DeviceInfo:
        api = self.api

        def attribute(which: Cu) -> int:
            return int(api.get("cuDeviceGetAttribute", "int", which, device))

        major = attribute(Cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = attribute(Cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        optional = {
            capabilities.PINNED: attribute(Cu.CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY),
            capabilities.MANAGED: attribute(Cu.CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
            capabilities.STREAM_PRIORITIES: attribute(Cu.CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED),
            capabilities.IPC: attribute(Cu.CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED),
            capabilities.HOST_ATOMICS: True,  # Among one device's threads, which is all that kernels ask.
        }
        return DeviceInfo(
            name=api.get_text("cuDeviceGetName", device),
            architecture=f"sm_{major}{minor}",
            memory=api.get("cuDeviceTotalMem_v2", "size_t", device),
            capabilities=self.capabilities(optional),
            pci_address=api.get_text("cuDeviceGetPCIBusId", device).lower(),
            max_group_size=attribute(Cu.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            max_shared_memory=attribute(Cu.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
            wave_size=attribute(Cu.CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            compute_units=attribute(Cu.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            integrated=bool(attribute(Cu.CU_DEVICE_ATTRIBUTE_INTEGRATED)),
        )

    def device_id(self, index: int) -> int:
        return int(self._devices[index])

    def peer_id(self, index: int) -> int:
        """The device's primary context. It is never released, so it does no harm if two threads both retain it."""
        if index not in self._contexts:
            self._contexts[index] = self._create("cuDevicePrimaryCtxRetain", self._devices[index])
        return self._contexts[index]

    def enter(self, index: int) -> int | None:
        api = self.api
        context = self._contexts.get(index) or self.peer_id(index)
        previous: int = api.get("cuCtxGetCurrent", "uintptr_t")
        if previous == context:
            return None
        api.call("cuCtxSetCurrent", context)
        return previous or None

    def leave(self, previous: int) -> None:
        self.api.call("cuCtxSetCurrent", previous)

    def copy(self, dst: int, src: int, size: int, stream: int) -> None:
        self.api.call("cuMemcpyAsync", dst, src, size, stream)

    def best_block_size(self, function: int, limit: int) -> int:
        _, size = self.api.pair("cuOccupancyMaxPotentialBlockSize", function, 0, 0, limit)
        return size

    def launch_arguments(self, function: int, grid: Dim3, block: Dim3, stream: int) -> tuple[object, int]:
        return self.api.ffi.new("CUlaunchConfig *", (*grid, *block, 0, stream, 0, 0)), function
