"""Links and pointers, as the CUDA driver reports them."""

from __future__ import annotations

from hal_core.gpu import Binding, Fabric, Located
from hal_cuda.declarations import Cu

_POINTER = {
    Cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE: "unsigned",
    Cu.CU_POINTER_ATTRIBUTE_IS_MANAGED: "unsigned",
    Cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: "int",
    Cu.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: "uintptr_t",
    Cu.CU_POINTER_ATTRIBUTE_RANGE_SIZE: "size_t",
}


class CudaTopology(Fabric):
    """The driver lists no agents besides its devices, and names no link. Only NVLink carries every atomic operation."""

    def __init__(self, api: Binding) -> None:
        self.api = api

    def link(self, index: int, other: int | None) -> tuple[str, int]:
        api = self.api
        device = api.get("cuDeviceGet", "int", index)
        if other is not None:
            peer = api.get("cuDeviceGet", "int", other)
            atomics = Cu.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
            return ("NVLink", 1) if api.get("cuDeviceGetP2PAttribute", "int", atomics, device, peer) else ("PCIe", 2)
        if api.get("cuDeviceGetAttribute", "int", Cu.CU_DEVICE_ATTRIBUTE_INTEGRATED, device):
            return "integrated", 1
        atomics = Cu.CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED
        return "NVLink" if api.get("cuDeviceGetAttribute", "int", atomics, device) else "PCIe", 1

    def locate(self, address: int) -> Located | None:
        results = [self.api.ffi.new(f"{ctype} *") for ctype in _POINTER.values()]
        self.api.call("cuPointerGetAttributes", len(results), list(_POINTER), results, address)
        memory, managed, index, base, size = (result[0] for result in results)
        if not memory:
            return None
        if memory == Cu.CU_MEMORYTYPE_HOST and not managed:
            return Located("pinned", None, base or None, size or None)
        return Located("managed" if managed else "device", index if index >= 0 else None, base or None, size or None)
