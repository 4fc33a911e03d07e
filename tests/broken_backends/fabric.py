"""Defects in agents, links, pointers and sharing, and the correct backend that has all four.

hal certify late --plugin tests.broken_backends.fabric:CORRECT
"""

import dataclasses

import numpy as np

import hal_core as hal
from hal_core import plugin
from hal_cpu.segments import Segment

from . import base
from .catalog import broken

EXTENTS = {}
"""By address: the size, kind and memory provider of each allocation, and the segment of a shared one."""


class Connected(base.Backend, base.Memory, base.Transport):
    """These abilities span three parts, so one class is all three. Each instance plays one of them."""

    capabilities = base.Backend.capabilities | {"ipc"}

    def __init__(self, streams=None):
        base.Backend.__init__(self, streams)
        base.Memory.__init__(self)

    def devices(self):
        return [dataclasses.replace(info, pci_address=f"0000:0{k}:00.0") for k, info in enumerate(super().devices())]

    @property
    def device(self):
        hooks = ("hal_memory", "hal_transport")
        return next(each for each in hal.devices(base.NAME) if any(each.provider(hook) is self for hook in hooks))

    def add(self, block, kind, segment=None):
        self.blocks[block.ctypes.data] = block
        EXTENTS[block.ctypes.data] = block.size, kind, self, segment
        return block.ctypes.data

    def allocate(self, size, kind):
        if kind != "shared":
            return self.add(self.blocks[super().allocate(size, kind)], kind)
        segment = Segment.create(size)
        return self.add(np.frombuffer(segment, np.uint8), kind, segment)

    def free(self, handle, kind):
        del EXTENTS[handle], self.blocks[handle]

    def copy_from_peer(self, dst, src, stream):
        return self.move(base.Transport.bytes(self, dst), base.Transport.bytes(self, src), stream)

    def agents(self):
        pools = (plugin.MemoryPool(8 << 30, "coarse"),)
        return [plugin.Agent("gpu", "late", each, each.info.pci_address, 0, pools) for each in hal.devices(base.NAME)]

    def link(self, other):
        return plugin.Link("wire", 1, True) if other.backend == base.NAME else None

    def locate(self, address):
        for start, (size, kind, memory, _) in EXTENTS.copy().items():
            if start <= address < start + size:
                return plugin.PointerInfo("device" if kind == "shared" else kind, memory.device, start, size)
        return None

    def export(self, handle, size):
        return EXTENTS[handle][3].token()

    def mapped(self, token, size):
        return np.frombuffer(Segment.open(token, size), np.uint8)

    def open(self, token, size):
        return self.device.provider("hal_memory").add(self.mapped(token, size), "shared")

    def close(self, handle):
        self.device.provider("hal_memory").free(handle, "shared")


CORRECT = base.Plugin(Connected)


@broken("transport.topology")
class AgentsAreMatchedToDevicesByOrder(Connected):
    def agents(self):
        agents = super().agents()
        return [dataclasses.replace(agent, device=agents[-1 - k].device) for k, agent in enumerate(agents)]


@broken("transport.topology")
class AgentsHaveNoPools(Connected):
    def agents(self):
        return [dataclasses.replace(agent, pools=()) for agent in super().agents()]


@broken("transport.topology")
class HopsDependOnTheDirection(Connected):
    def link(self, other):
        return super().link(other) and plugin.Link("wire", 1 + other.index, True)


@broken("transport.topology")
class LinkClaimsAccessThatCopiesLack(Connected):
    def reaches(self, other):
        return False


@broken("transport.pointers")
class AnAddressIsItsOwnBase(Connected):
    def locate(self, address):
        return (found := super().locate(address)) and dataclasses.replace(found, base=address)


@broken("transport.pointers")
class AnAllocationIncludesItsEnd(Connected):
    def locate(self, address):
        return super().locate(address) or super().locate(address - 1)


@broken("transport.pointers")
class PinnedMemoryIsCalledDeviceMemory(Connected):
    def locate(self, address):
        return (found := super().locate(address)) and dataclasses.replace(found, kind="device")


@broken("transport.pointers")
class EveryAddressIsOnTheDeviceThatAsks(Connected):
    def locate(self, address):
        return (found := super().locate(address)) and dataclasses.replace(found, device=self.device)


@broken("transport.pointers")
class UnknownAddressesAreCalledPinned(Connected):
    def locate(self, address):
        return super().locate(address) or plugin.PointerInfo("pinned", self.device)


@broken("transport.sharing")
class OpeningMakesACopy(Connected):
    def mapped(self, token, size):
        return super().mapped(token, size).copy()


@broken("transport.sharing")
class ExportRemembersItsFirstAnswerForASize(Connected):
    def export(self, handle, size):
        return vars(self).setdefault(f"token for {size}", super().export(handle, size))


@broken("transport.sharing")
class ClosingClearsTheOwnersMemory(Connected):
    def close(self, handle):
        self.device.provider("hal_memory").blocks[handle].fill(0)
        super().close(handle)
