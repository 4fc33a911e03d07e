"""HSA, the layer below HIP, which knows the machine's agents, their memory pools and the links between them.

tests/vendor checks the declarations against AMD's headers. Statuses and enums are `int`.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from hal_core.gpu import Binding
from hal_core.plugin import MemoryPool

# The pointer's struct has grown since. HSA fills no more of it than its `size` says.
HSA = """
typedef struct { uint64_t handle; } hsa_agent_t;
typedef struct { uint64_t handle; } hsa_amd_memory_pool_t;
typedef struct {
    uint32_t _rates[4]; char _support[4]; int link_type; uint32_t numa_distance;
} hsa_amd_memory_pool_link_info_t;
typedef struct {
    uint32_t size; int type; uintptr_t agentBaseAddress; uintptr_t hostBaseAddress; size_t sizeInBytes;
    uintptr_t _user; hsa_agent_t agentOwner; uint32_t _flags;
} hsa_amd_pointer_info_t;

int hsa_init(void);
int hsa_status_string(int, const char **);
int hsa_iterate_agents(int (*)(hsa_agent_t, void *), void *);
int hsa_agent_get_info(hsa_agent_t, int, void *);
int hsa_amd_agent_iterate_memory_pools(hsa_agent_t, int (*)(hsa_amd_memory_pool_t, void *), void *);
int hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t, int, void *);
int hsa_amd_agent_memory_pool_get_info(hsa_agent_t, hsa_amd_memory_pool_t, int, void *);
int hsa_amd_pointer_info(uintptr_t, hsa_amd_pointer_info_t *, void *(*)(size_t), uint32_t *, hsa_agent_t **);
"""


class Hsa(IntEnum):
    """Constants by their names in the headers."""

    HSA_AGENT_INFO_NAME = 0
    HSA_AGENT_INFO_NODE = 16
    HSA_AGENT_INFO_DEVICE = 17
    HSA_AMD_AGENT_INFO_BDFID = 0xA006
    HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009
    HSA_AMD_AGENT_INFO_DOMAIN = 0xA00F
    HSA_DEVICE_TYPE_CPU = 0
    HSA_DEVICE_TYPE_GPU = 1
    HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0
    HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1
    HSA_AMD_MEMORY_POOL_INFO_SIZE = 2
    HSA_AMD_SEGMENT_GLOBAL = 0
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4
    HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS = 1
    HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO = 2
    HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT = 0
    HSA_AMD_LINK_INFO_TYPE_QPI = 1
    HSA_AMD_LINK_INFO_TYPE_PCIE = 2
    HSA_AMD_LINK_INFO_TYPE_INFINBAND = 3
    HSA_AMD_LINK_INFO_TYPE_XGMI = 4
    HSA_EXT_POINTER_TYPE_HSA = 1
    HSA_EXT_POINTER_TYPE_LOCKED = 2
    HSA_EXT_POINTER_TYPE_GRAPHICS = 3
    HSA_EXT_POINTER_TYPE_IPC = 4


_LINKS: dict[int, tuple[str, int]] = {
    Hsa.HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT: ("HyperTransport", 20),
    Hsa.HSA_AMD_LINK_INFO_TYPE_QPI: ("QPI", 20),
    Hsa.HSA_AMD_LINK_INFO_TYPE_PCIE: ("PCIe", 20),
    Hsa.HSA_AMD_LINK_INFO_TYPE_INFINBAND: ("InfiniBand", 20),
    Hsa.HSA_AMD_LINK_INFO_TYPE_XGMI: ("xGMI", 13),
}
"""Each kind's name, and the distance that HIP counts as one hop of it."""

_ALLOCATED = (Hsa.HSA_EXT_POINTER_TYPE_HSA, Hsa.HSA_EXT_POINTER_TYPE_GRAPHICS, Hsa.HSA_EXT_POINTER_TYPE_IPC)


@dataclass(frozen=True)
class HsaAgent:
    """A NUMA node of the host, which has no `pci_address`, or a GPU. Links lead to the pool `main_pool`."""

    handle: int
    name: str
    node: int
    pci_address: str | None
    pools: tuple[MemoryPool, ...]
    main_pool: int | None


@dataclass(frozen=True)
class Route:
    """The way from an agent to another's memory. `distance` is in the units of Linux's NUMA table."""

    kind: str
    hops: int
    distance: int


@dataclass(frozen=True)
class Allocation:
    """A whole allocation. `gpu` is the handle of its agent: None in host memory, 0 on a GPU that HSA does not list."""

    base: int
    size: int
    gpu: int | None


def open_hsa(hip: Path) -> Binding:
    """Open the HSA that the runtime at `hip` uses, without starting it. Loading HIP has usually loaded it too."""
    advice = f"install the HSA runtime (ROCR) that belongs to {hip}"
    api = Binding(HSA, ["libhsa-runtime64.so.1", "libhsa-runtime64.so"], [hip.resolve().parent, None], advice)

    def explain(status: int) -> str:
        words = api.ffi.new("const char **")
        return "no description" if api.function("hsa_status_string")(status, words) else api.text(words[0])

    api.explain = explain
    return api


class HsaRuntime:
    """Making one starts HSA and lists its agents. HSA is never shut down, since HIP lives on it."""

    def __init__(self, api: Binding) -> None:
        self.api = api
        api.call("hsa_init")
        handles = self._iterate("hsa_agent_t", "hsa_iterate_agents")
        self.agents = [agent for handle in handles if (agent := self._describe(handle))]
        self._cpus = {agent.handle for agent in self.agents if not agent.pci_address}

    def _iterate(self, item: str, name: str, *leading: Any) -> list[int]:
        """The handles that one of HSA's iterators visits. They are only collected, since a callback cannot raise."""
        found: list[int] = []

        def note(each: Any, _: Any) -> int:
            found.append(each.handle)
            return 0

        self.api.call(name, *leading, self.api.ffi.callback(f"int({item}, void *)", note), self.api.ffi.NULL)
        return found

    def _get_info(self, name: str, ctype: str, handles: tuple[int, ...], attribute: Hsa, count: int = 1) -> Any:
        """An array of `count` answers. Each handle crosses as a struct with one field."""
        answers = self.api.ffi.new(f"{ctype}[]", count)
        self.api.call(name, *((handle,) for handle in handles), attribute, answers)
        return answers

    def _describe(self, handle: int) -> HsaAgent | None:
        def number(attribute: Hsa) -> int:
            return int(self._get_info("hsa_agent_get_info", "uint32_t", (handle,), attribute)[0])

        def text(attribute: Hsa) -> str:  # All 64 characters may be used, so one more ends the string.
            return self.api.text(self._get_info("hsa_agent_get_info", "char", (handle,), attribute, 65)).strip()

        kind, address = number(Hsa.HSA_AGENT_INFO_DEVICE), None
        if kind == Hsa.HSA_DEVICE_TYPE_GPU:
            domain, place = number(Hsa.HSA_AMD_AGENT_INFO_DOMAIN), number(Hsa.HSA_AMD_AGENT_INFO_BDFID)
            address = f"{domain:04x}:{place >> 8 & 0xFF:02x}:{place >> 3 & 0x1F:02x}.{place & 7}"
        elif kind != Hsa.HSA_DEVICE_TYPE_CPU:  # Such as a laptop's neural engine.
            return None
        name = text(Hsa.HSA_AMD_AGENT_INFO_PRODUCT_NAME) or text(Hsa.HSA_AGENT_INFO_NAME)
        pools = self._pools(handle)
        # Any linked agent may reach a coarse pool, but a GPU's fine one is closed to those beyond xGMI.
        main = min(pools, key=lambda pool: pools[pool].grain != "coarse", default=None)
        distinct = tuple(dict.fromkeys(pool for pool in pools.values() if pool.size))
        return HsaAgent(handle, name, number(Hsa.HSA_AGENT_INFO_NODE), address, distinct, main)

    def _pools(self, agent: int) -> dict[int, MemoryPool]:
        """An agent's pools of global memory, by handle."""

        def ask(pool: int, attribute: Hsa, ctype: str = "uint32_t") -> int:
            return int(self._get_info("hsa_amd_memory_pool_get_info", ctype, (pool,), attribute)[0])

        pools = {}
        for pool in self._iterate("hsa_amd_memory_pool_t", "hsa_amd_agent_iterate_memory_pools", (agent,)):
            if ask(pool, Hsa.HSA_AMD_MEMORY_POOL_INFO_SEGMENT) == Hsa.HSA_AMD_SEGMENT_GLOBAL:
                flags = ask(pool, Hsa.HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)
                coarse = flags & Hsa.HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED
                size = ask(pool, Hsa.HSA_AMD_MEMORY_POOL_INFO_SIZE, "size_t")
                pools[pool] = MemoryPool(size, "coarse" if coarse else "fine")
        return pools

    def route(self, start: HsaAgent, end: HsaAgent) -> Route | None:
        """None if `start` cannot reach the memory of `end`, or is `end`."""
        if end.main_pool is None:
            return None
        name, pair = "hsa_amd_agent_memory_pool_get_info", (start.handle, end.main_pool)
        count = self._get_info(name, "uint32_t", pair, Hsa.HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS)[0]
        if not count:
            return None
        hops = self._get_info(
            name, "hsa_amd_memory_pool_link_info_t", pair, Hsa.HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, count
        )
        kind, step = _LINKS.get(hops[0].link_type, ("unknown", 20))
        distance = sum(hop.numa_distance for hop in hops)
        # HSA has always folded a route into one entry, so only the distance shows how long it is.
        return Route(kind, max(count, distance // step), distance)

    def allocation(self, address: int) -> Allocation | None:
        """The allocation around an address that is not 0, if HSA made it, mapped it or locked it."""
        ffi = self.api.ffi
        info: Any = ffi.new("hsa_amd_pointer_info_t *", {"size": ffi.sizeof("hsa_amd_pointer_info_t")})
        self.api.call("hsa_amd_pointer_info", address, info, ffi.NULL, ffi.NULL, ffi.NULL)
        if info.type == Hsa.HSA_EXT_POINTER_TYPE_LOCKED:  # GPUs may know locked memory by another address.
            by_host = 0 <= address - info.hostBaseAddress < info.sizeInBytes
            return Allocation(info.hostBaseAddress if by_host else info.agentBaseAddress, info.sizeInBytes, None)
        if info.type not in _ALLOCATED:
            return None
        owner = info.agentOwner.handle
        return Allocation(info.agentBaseAddress, info.sizeInBytes, None if owner in self._cpus else owner)
