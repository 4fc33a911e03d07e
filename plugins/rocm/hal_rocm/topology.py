"""The machine as HSA describes it, with HSA's agents matched to HIP's devices."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

from hal_core import DeviceUnavailableError
from hal_core.gpu import Fabric, Located
from hal_core.plugin import Agent, DeviceInfo
from hal_rocm.driver import HipDriver
from hal_rocm.hsa import HsaAgent, HsaRuntime, Route


def _card(pci_address: str | None) -> str:
    """An address without its function, which numbers the partitions of an MI300."""
    return (pci_address or "").partition(".")[0]


class HsaTopology(Fabric):
    """HSA also lists the host and the GPUs that HIP's own variables hide, so the two orders have nothing in common.

    `on_device(index, function, *arguments)` makes a call with one of `devices` current.
    """

    def __init__(
        self, hsa: HsaRuntime, driver: HipDriver, devices: Sequence[DeviceInfo], on_device: Callable[..., Any]
    ) -> None:
        self.hsa, self.driver, self.on_device = hsa, driver, on_device
        self.gpus = [self._match(index, info.pci_address) for index, info in enumerate(devices)]
        self.indices = {agent.handle: index for index, agent in enumerate(self.gpus)}

    def _match(self, index: int, address: str | None) -> HsaAgent:
        found = [agent for agent in self.hsa.agents if agent.pci_address and _card(agent.pci_address) == _card(address)]
        if len(found) > 1 and self.driver.numbers_partitions:
            found = [agent for agent in found if agent.pci_address == address]
        if len(found) > 1:
            owner = self._owner_of_memory(index)
            found = [agent for agent in found if agent.handle == owner]
        if not found:
            raise DeviceUnavailableError(f"{self.hsa.api.path} lists no GPU at {address}: {self.hsa.api.advice}")
        return found[0]

    def _owner_of_memory(self, index: int) -> int | None:
        """The agent that gets what HIP allocates on a device."""
        address = self.on_device(index, self.driver.allocate, 1, "device")
        try:
            allocation = self.hsa.allocation(address)
        finally:
            self.on_device(index, self.driver.free, address, "device")
        return allocation.gpu if allocation else None

    def _to_host(self, gpu: HsaAgent) -> tuple[int | None, Route | None]:
        """The nearest NUMA node, and the way there."""
        cpus = (agent for agent in self.hsa.agents if not agent.pci_address)
        routes = [(cpu.node, route) for cpu in cpus if (route := self.hsa.route(gpu, cpu))]
        return min(routes, key=lambda pair: pair[1].distance) if routes else (None, None)

    def agents(self) -> Sequence[tuple[int | None, Agent]]:
        def describe(agent: HsaAgent) -> Agent:
            if agent.pci_address:
                return Agent("gpu", agent.name, None, agent.pci_address, self._to_host(agent)[0], agent.pools)
            return Agent("cpu", agent.name, None, None, agent.node, agent.pools)

        return [(self.indices.get(agent.handle), describe(agent)) for agent in self.hsa.agents]

    def link(self, index: int, other: int | None) -> tuple[str, int] | None:
        gpu = self.gpus[index]
        if route := self._to_host(gpu)[1] if other is None else self.hsa.route(gpu, self.gpus[other]):
            return route.kind, route.hops
        if other is None:
            return None
        legs = (self._to_host(end)[1] for end in (gpu, self.gpus[other]))
        return "host", sum(leg.hops if leg else 1 for leg in legs)

    def locate(self, address: int) -> Located | None:
        if not address:  # Both runtimes take that for an error.
            return None
        by_hip = self.driver.locate(address)
        # HSA takes managed memory for the host's or has never heard of it, depending on the kernel driver.
        if (by_hip and by_hip.kind == "managed") or not (allocation := self.hsa.allocation(address)):
            return by_hip
        kind: Literal["pinned", "device"] = "pinned" if allocation.gpu is None else "device"
        known = dataclasses.replace(by_hip or Located(kind, None), base=allocation.base, size=allocation.size)
        if known.kind == "device" and allocation.gpu in self.indices:  # HIP 5.7 puts another process's on device 0.
            return dataclasses.replace(known, index=self.indices[allocation.gpu])
        return known
