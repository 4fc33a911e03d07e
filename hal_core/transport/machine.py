"""The machine's agents and the links between its devices, put together from what each backend says."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hal_core.errors import DeviceUnavailableError, HalError
from hal_core.plugin.transport import Agent, Link, MemoryPool
from hal_core.runtime import registry, selection
from hal_core.runtime.addresses import provider
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec
from hal_core.transport import host


@dataclass(frozen=True)
class Topology:
    """The agents, CPUs first. `unavailable` says, by backend, why one gave none or only what `Device.info` has."""

    agents: tuple[Agent, ...]
    unavailable: Mapping[str, str]

    @property
    def cpus(self) -> tuple[Agent, ...]:
        return tuple(agent for agent in self.agents if agent.kind == "cpu")

    @property
    def gpus(self) -> tuple[Agent, ...]:
        """Every accelerator, simulated ones too."""
        return tuple(agent for agent in self.agents if agent.kind == "gpu")

    def __iter__(self) -> Iterator[Agent]:
        return iter(self.agents)

    def __len__(self) -> int:
        return len(self.agents)


def _cpu() -> Device | None:
    entry = registry.entries().get("cpu")
    return next(iter(entry.devices()), None) if entry else None


def _default_agent(device: Device) -> Agent:
    pool = MemoryPool(device.info.memory, "fine" if device._host else "coarse")
    return Agent("cpu" if device._host else "gpu", device.info.name, device, pools=(pool,))


def _with_numa_node(agent: Agent) -> Agent:
    address = agent.pci_address or (agent.device.info.pci_address if agent.device else None)
    node = host.node_of(address) if address and agent.numa_node is None else agent.numa_node
    return dataclasses.replace(agent, pci_address=address, numa_node=node)


def _agents_of(devices: list[Device], unavailable: dict[str, str]) -> list[Agent]:
    """One backend's agents: its devices' in their order, then those that have no device."""
    known: dict[Device, Agent] = {}
    others: list[Agent] = []
    for device in devices:
        if device not in known and device.backend not in unavailable:
            try:
                reported = provider(device).agents()
            except HalError as error:
                unavailable[device.backend] = str(error)
                continue
            known = {agent.device: agent for agent in reported if agent.device} | known
            others = others or [agent for agent in reported if agent.device not in devices]
    return [*(known.get(device) or _default_agent(device) for device in devices), *others]


def _host_agents(cpu: Device | None, reported: list[Agent]) -> list[Agent]:
    """An agent for each node. A runtime knows more of its pools than Linux, and the nodes where Linux hides them."""
    name = cpu.info.name if cpu else "CPU"
    sizes = host.nodes()
    found: dict[int | None, Agent] = {
        node: Agent("cpu", name, cpu, None, node, (MemoryPool(size, "fine"),)) for node, size in sizes.items()
    }
    for agent in reported:
        if agent.numa_node in sizes:
            linux = found[agent.numa_node]
            found[agent.numa_node] = dataclasses.replace(linux, pools=agent.pools or linux.pools)
        elif agent.numa_node is not None or not sizes:
            found.setdefault(agent.numa_node, dataclasses.replace(agent, device=cpu))
    return sorted(found.values(), key=lambda agent: agent.numa_node or 0) or ([_default_agent(cpu)] if cpu else [])


def topology(backend: str | None = None) -> Topology:
    """The host's NUMA nodes, and the accelerators of one backend or of all. Each backend's runtime is started."""
    cpu, chosen = _cpu(), selection.devices(backend)
    name = backend.strip().lower() if backend else None
    unavailable = {
        entry.name: entry.reason
        for entry in registry.entries().values()
        if entry.reason and (name in (None, entry.name) or (name == "gpu" and entry.backend and entry.backend.gpu))
    }
    nodes: list[Agent] = []
    others: list[Agent] = []
    for each in dict.fromkeys(device.backend for device in chosen if device is not cpu):
        for agent in _agents_of([device for device in chosen if device.backend == each], unavailable):
            (nodes if agent.kind == "cpu" and agent.device in (None, cpu) else others).append(_with_numa_node(agent))
    return Topology((*_host_agents(cpu, nodes), *sorted(others, key=lambda agent: agent.kind)), unavailable)


def _end(end: DeviceSpec | Agent) -> Device:
    if not isinstance(end, Agent):
        return selection.target(end)
    if end.device is None:
        raise DeviceUnavailableError(f"{end.name} at {end.pci_address} is hidden from this process: make it visible")
    return end.device


def link(a: DeviceSpec | Agent, b: DeviceSpec | Agent) -> Link:
    """The way from device `a` to `b`'s memory. The kind and the hops are the same both ways."""
    first, second = _end(a), _end(b)
    if first is second:
        return Link("self", 0, True)
    forth, back = provider(first).link(second), provider(second).link(first)
    if forth and back:
        reported = max(forth, back, key=lambda each: (each.kind != "unknown", each.hops, each.kind))
        return Link(reported.kind, reported.hops, forth.peer_access)
    return forth or back or _inferred_link(first, second)


def _inferred_link(a: Device, b: Device) -> Link:
    if a._host or b._host:
        return Link("host", 0, True) if a._host and b._host else Link("unknown", 1, True)
    direct = provider(a).reaches(b)
    if direct or provider(b).reaches(a):
        return Link("unknown", 1, direct)
    cpu = _cpu()
    return Link("host", link(a, cpu).hops + link(cpu, b).hops if cpu else 2, False)
