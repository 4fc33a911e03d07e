"""Links, pointers, peer copies and memory shared between processes, on a HIP-like driver."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hal_core.errors import DeviceUnavailableError
from hal_core.gpu.providers import Context
from hal_core.gpu.topology import Fabric
from hal_core.plugin.transport import Agent, Link, PointerInfo, Transport
from hal_core.runtime import selection

if TYPE_CHECKING:
    from hal_core.arrays.array import Array
    from hal_core.runtime.device import Device


class GpuTransport(Transport):
    """Copies and sharing need only the driver, so `fabric` is called only for the topology and for pointers."""

    def __init__(self, context: Context, device: Device, fabric: Callable[[], Fabric]) -> None:
        self.call, self.driver = context.call, context.driver
        self.device, self.fabric = device, fabric
        self._enabled: dict[int, bool] = {}

    def _sibling(self, index: int) -> Device:
        return selection.devices(self.device.backend)[index]

    def agents(self) -> Sequence[Agent]:
        return [
            agent if index is None else dataclasses.replace(agent, device=self._sibling(index))
            for index, agent in self.fabric().agents()
        ]

    def link(self, other: Device) -> Link | None:
        sibling = other.origin is self.device.origin
        if not sibling and not other._host:
            return None
        try:
            route = self.fabric().link(self.device.index, other.index if sibling else None)
        except DeviceUnavailableError:
            route = None
        direct = not sibling or self._may_reach(other.index)
        return Link(*(route or ("unknown", 1 if direct else 2)), direct)

    def locate(self, address: int) -> PointerInfo | None:
        found = self.fabric().locate(address)
        if found is None:
            return None
        if found.index is not None:
            device = self._sibling(found.index)
        else:
            device = selection.device("cpu") if found.kind == "pinned" else self.device
        return PointerInfo(found.kind, device, found.base, found.size)

    def _may_reach(self, peer: int) -> bool:
        """Unlike `reaches`, this changes nothing and makes no context."""
        return self._enabled[peer] if peer in self._enabled else self.driver.can_access_peer(self.device.index, peer)

    def reaches(self, other: Device) -> bool:
        if other.origin is not self.device.origin or other is self.device:
            return False
        peer = other.index
        if peer not in self._enabled:
            with self.device._lock:
                if peer not in self._enabled:
                    self._enabled[peer] = self._may_reach(peer) and self.call(self.driver.enable_peer_access, peer)
        return self._enabled[peer]

    def copy_from_peer(self, dst: Array, src: Array, stream: int) -> bool:
        if not self.reaches(src.device):
            return False
        self.call(self.driver.copy, dst.handle + dst.offset, src.handle + src.offset, dst.nbytes, stream)
        return True

    def export(self, handle: int, size: int) -> bytes:
        return self.call(self.driver.export_memory, handle)

    def open(self, token: bytes, size: int) -> int:
        return self.call(self.driver.open_memory, token)

    def close(self, handle: int) -> None:
        self.call(self.driver.close_memory, handle)
