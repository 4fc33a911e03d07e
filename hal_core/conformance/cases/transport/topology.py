"""The device's place in the machine: its agent, and its links."""

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal
from hal_core.conformance.samples import ramp


def _others(device: hal.Device) -> list[hal.Device]:
    """The host, and the devices of the same backend."""
    found = [agent.device for agent in hal.topology(device.backend) if agent.device not in (None, device)]
    return [other for other in dict.fromkeys(found) if other]


@case()
def each_device_has_an_agent(device: hal.Device) -> None:
    machine = hal.topology(device.backend)
    assert machine.cpus, "the host has no agent"
    for each in hal.devices(device.backend):
        agents = [agent for agent in machine if agent.device is each]
        assert agents, f"{each} has no agent"
        for agent in agents:
            assert agent.name and agent.kind == ("cpu" if each.supports("host_memory") else "gpu"), agent
            assert each.info.pci_address in (None, agent.pci_address), f"{each} is at {each.info.pci_address}: {agent}"


@case()
def an_agent_has_memory(device: hal.Device) -> None:
    pools = [pool for agent in hal.topology(device.backend) if agent.device is device for pool in agent.pools]
    assert any(pool.size > 0 for pool in pools), f"{device} has the pools {pools}"
    assert all(pool.grain in ("coarse", "fine") for pool in pools), pools


@case()
def the_answer_stays_the_same(device: hal.Device) -> None:
    assert hal.topology(device.backend) == hal.topology(device.backend)


@case()
def a_device_is_no_hops_from_itself(device: hal.Device) -> None:
    link = hal.link(device, str(device))
    assert (link.kind, link.hops, link.peer_access) == ("self", 0, True), link


@case()
def a_link_is_the_same_both_ways(device: hal.Device) -> None:
    for other in _others(device):
        links = [hal.link(device, other), hal.link(other, device)]
        for a, b in (device, other), (other, device):
            transport = a.provider("hal_transport", required=False)
            links += filter(None, [transport and transport.link(b)])
        assert len({(link.kind, link.hops) for link in links}) == 1, f"between {device} and {other}: {links}"
        both_on_the_host = device.supports("host_memory") and other.supports("host_memory")
        assert links[0].kind not in ("", "self") and links[0].hops >= (not both_on_the_host), links[0]


@case()
def peer_access_means_a_direct_copy(device: hal.Device) -> None:
    transport = device.provider("hal_transport", required=False)
    for other in hal.devices(device.backend)[:4]:
        if other is not device:
            equal(hal.array(ramp(8), np.int32, device=other).to(device), ramp(8), f"a copy from {other}")
            direct = bool(transport and transport.reaches(other))
            assert hal.link(device, other).peer_access == direct, f"{device} to {other}: copies are direct: {direct}"
