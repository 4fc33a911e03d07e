"""The machine's topology as a GPU runtime reports it: agents, their links, and the allocation around an address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from hal_core.plugin.transport import Agent


@dataclass(frozen=True)
class Located:
    """The whole allocation around an address. `index` is its device's, or None if it belongs to no one device."""

    kind: Literal["pinned", "device", "managed"]
    index: int | None
    base: int | None = None
    size: int | None = None


class Fabric(Protocol):
    """A runtime's topology, by the `Driver`'s indices. Each method is optional, and no device is made current."""

    def agents(self) -> Sequence[tuple[int | None, Agent]]:
        """Each agent with its index, which is None for a CPU or a hidden GPU. Leave `Agent.device` None.

        A CPU agent is merged with Linux's node of its `numa_node`. A GPU's is read from its PCI address if None.
        """
        return ()

    def link(self, index: int, other: int | None) -> tuple[str, int] | None:
        """The interconnect's name and the hops to another device, or to the host if `other` is None."""
        return None

    def locate(self, address: int) -> Located | None:
        """None for an address that the runtime does not know, as in plain host memory."""
        return None


class UnknownTopology(Fabric):
    """For a runtime that reports no topology."""
