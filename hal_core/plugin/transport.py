"""The transport provider, and what it says of agents, links and pointers. Every method has a default."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from hal_core.errors import UnsupportedError

if TYPE_CHECKING:
    from hal_core.arrays.array import Array
    from hal_core.plugin.providers import Handle
    from hal_core.runtime.device import Device


@dataclass(frozen=True)
class MemoryPool:
    """Memory that belongs to an agent. Others see writes to a "fine" pool at once, to a "coarse" one after a wait."""

    size: int
    grain: Literal["coarse", "fine"]


@dataclass(frozen=True)
class Agent:
    """A processor with its memory: one NUMA node of the host, or one accelerator.

    `device` is None for an accelerator that a runtime can see but that is hidden from this process.
    """

    kind: Literal["cpu", "gpu"]
    name: str
    device: Device | None
    pci_address: str | None = None
    numa_node: int | None = None
    pools: tuple[MemoryPool, ...] = ()


@dataclass(frozen=True)
class Link:
    """The way from one device to another's memory. With `peer_access`, a copy needs no stop on the host.

    `kind` is the interconnect's own name, such as "PCIe"; or "self", "host" (through host memory) or "unknown".
    """

    kind: str
    hops: int
    peer_access: bool


@dataclass(frozen=True)
class PointerInfo:
    """Whose memory an address is in. `base` and `size` are those of the driver's whole allocation, where known."""

    kind: Literal["host", "pinned", "device", "managed"]
    device: Device
    base: int | None = None
    size: int | None = None


class Transport(Protocol):
    """How one device reaches other devices and processes."""

    def agents(self) -> Sequence[Agent]:
        """This device's agent, and any others that its runtime knows. With none, the core makes one from `info`."""
        return ()

    def link(self, other: Device) -> Link | None:
        """The link to another device, of any backend. None leaves the answer to the other side, then to the core."""
        return None

    def locate(self, address: int) -> PointerInfo | None:
        """What this device's runtime knows of an address, on any of its devices. None if it knows nothing."""
        return None

    def reaches(self, other: Device) -> bool:
        """Whether `copy_from_peer` can read the memory of `other`."""
        return False

    def copy_from_peer(self, dst: Array, src: Array, stream: Handle) -> bool:
        """Copy a dense array straight from another device, in order on `dst`'s stream. False stages it on the host."""
        return False

    def export(self, handle: Handle, size: int) -> bytes:
        """What another process on this machine needs to `open` an allocation of kind "shared".

        The core keeps the allocation until every such process has closed it. Needed for the capability "ipc".
        """
        raise UnsupportedError("this device cannot share memory with other processes: send a copy")

    def open(self, token: bytes, size: int) -> Handle:
        """The handle here of another process's allocation. The core has each open at most once at a time."""
        raise UnsupportedError("this device cannot share memory with other processes: send a copy")

    def close(self, handle: Handle) -> None:
        """Undo `open`, once no stream uses the memory."""
        return
