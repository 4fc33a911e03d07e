"""What `hal topology` prints: the agents, and a matrix of the links between devices."""

from __future__ import annotations

import dataclasses
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hal_core.plugin.transport import Agent, Link
from hal_core.transport.machine import link, topology

_WIDTH = 120


def _table(rows: Sequence[Sequence[str]], gap: str = "  ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + gap.join(map(str.ljust, row, widths))).rstrip() for row in rows]


def _agent_row(agent: Agent, size: Callable[[int], str]) -> list[str]:
    node = "-" if agent.numa_node is None else str(agent.numa_node)
    pools = ", ".join(f"{size(pool.size)} {pool.grain}" for pool in agent.pools)
    return [str(agent.device or "hidden"), agent.kind, agent.name, agent.pci_address or "-", node, pools or "-"]


def _label(each: Link) -> str:
    return "." if each.kind == "self" else f"{each.kind}/{each.hops}{'' if each.peer_access else '*'}"


def _compact(names: list[str], cells: list[list[str]]) -> Iterator[str]:
    """A symbol for each sort of link and a number for each device, in bands that fit the width."""
    sorts = list(dict.fromkeys(cell for row in cells for cell in row if cell != "."))
    letters = string.ascii_uppercase
    symbols = {sort: letters[k % 26] + str(k // 26 or "") for k, sort in enumerate(sorts)} | {".": "."}
    digits = len(str(len(names) - 1))
    labels = [f"{k:>{digits}} {name}" for k, name in enumerate(names)]
    band = max(8, (_WIDTH - 2 - max(map(len, labels))) // (max(digits, *map(len, symbols.values())) + 1) // 8 * 8)
    for first in range(0, len(names), band):
        columns = range(first, min(first + band, len(names)))
        rows = [[label, *(symbols[row[k]] for k in columns)] for label, row in zip(labels, cells, strict=True)]
        yield from _table([["", *(f"{k:<{digits}}" for k in columns)], *rows], " ")
        yield ""
    yield from (f"  {symbols[sort]} = {sort}" for sort in sorts)


def _matrix(names: list[str], links: list[list[Link]]) -> list[str]:
    cells = [[_label(each) for each in row] for row in links]
    lines = _table([["", *names], *([name, *row] for name, row in zip(names, cells, strict=True))])
    return lines if max(map(len, lines)) <= _WIDTH else list(_compact(names, cells))


def describe_machine(size: Callable[[int], str]) -> tuple[dict[str, Any], str]:
    """The machine as data for JSON, and as text in which `size` spells a count of bytes."""
    found = topology()
    devices = list(dict.fromkeys(agent.device for agent in found if agent.device))
    names, links = [str(device) for device in devices], [[link(a, b) for b in devices] for a in devices]
    data = {
        "agents": [
            vars(agent) | {"device": agent.device and str(agent.device), "pools": [vars(pool) for pool in agent.pools]}
            for agent in found
        ],
        "links": [
            {"from": a, "to": b} | dataclasses.asdict(each)
            for a, row in zip(names, links, strict=True)
            for b, each in zip(names, row, strict=True)
            if a != b
        ],
        "unavailable": dict(found.unavailable),
    }
    heading = ["device", "kind", "name", "PCI", "NUMA", "memory pools"]
    lines = ["agents", *_table([heading, *(_agent_row(agent, size) for agent in found)])]
    lines += ["", "links, as kind/hops (*: no peer access, so copies stop on the host)", *_matrix(names, links)]
    if found.unavailable:
        lines += ["", "unavailable", *(f"  {name}: {reason}" for name, reason in found.unavailable.items())]
    return data, "\n".join(lines)
