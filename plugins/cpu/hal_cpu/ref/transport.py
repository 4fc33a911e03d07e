"""The simulated links, direct copies over them, and simulated memory shared between processes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import hal_core as hal
from hal_core.plugin import Link, Transport, capabilities
from hal_cpu.ref.memory import Allocation, Region
from hal_cpu.segments import Segment

if TYPE_CHECKING:
    from hal_core.testing import Simulation
    from hal_cpu.ref.streams import Stream


class RefTransport(Transport):
    def __init__(self, simulation: Simulation, device: hal.Device) -> None:
        self.simulation, self.device = simulation, device

    def link(self, other: hal.Device) -> Link | None:
        if other.origin is self.device.origin:
            return self.simulation.link(self.device.index, other.index)
        return Link("PCIe", 1, True) if other.supports(capabilities.HOST_MEMORY) else None

    def reaches(self, other: hal.Device) -> bool:
        return other.origin is self.device.origin and self.simulation.linked(self.device.index, other.index)

    def copy_from_peer(self, dst: hal.Array, src: hal.Array, stream: Stream) -> bool:
        if not self.reaches(src.device):
            return False
        self.simulation.attempt("peer_copy", self.device.index)
        target, source = Region.of(dst), Region.of(src)
        stream.submit(lambda: target.copy(source))
        return True

    def export(self, handle: Allocation, size: int) -> bytes:
        if handle.segment is None:
            raise hal.UnsupportedError(
                f"this array on {self.device} is a copy that a fork made: share it in the parent, and open the handle"
            )
        return handle.segment.token()

    def open(self, token: bytes, size: int) -> Allocation:
        return Allocation(size, Segment.open(token, 2 * size))

    def close(self, handle: Allocation) -> None:
        handle.release()
