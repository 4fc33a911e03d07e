"""Finds the allocation around a host address, and shares host memory between processes."""

from __future__ import annotations

import hal_core as hal
from hal_core.plugin import PointerInfo, Transport
from hal_cpu.memory import EXTENTS
from hal_cpu.segments import Segment


class HostTransport(Transport):
    def __init__(self, device: hal.Device) -> None:
        self.device = device

    def locate(self, address: int) -> PointerInfo | None:
        extents = EXTENTS.copy()
        base = address if address in extents else max((start for start in extents if start < address), default=None)
        if base is None:
            return None
        size, kind, _ = extents[base]
        if address >= base + size:
            return None
        return PointerInfo(kind if kind == "pinned" or kind == "managed" else "host", self.device, base, size)

    def export(self, handle: int, size: int) -> bytes:
        segment = EXTENTS[handle][2] if handle in EXTENTS else None
        if segment is None:
            raise hal.UnsupportedError("another plugin allocates cpu's memory, so it must answer hal_transport too")
        return segment.token()

    def open(self, token: bytes, size: int) -> int:
        segment = Segment.open(token, size)
        EXTENTS[segment.address] = size, "shared", segment
        return segment.address

    def close(self, handle: int) -> None:
        del EXTENTS[handle]
