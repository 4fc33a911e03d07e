"""Finds data races, whatever order the items happen to run in.

Two accesses are ordered if one item makes both, or if a barrier of their common group lies between them. Atomics order
nothing. Unordered accesses to one element race, unless both are plain reads or both are atomic.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeAlias

from hal_core.plugin.codegen import Site

if TYPE_CHECKING:
    from hal_cpu.ref.items import Item
    from hal_cpu.ref.memory import Region

READ, WRITE, ATOMIC = range(3)
VERBS = ("reads", "writes", "atomically updates")
_CONFLICTS = ((WRITE, ATOMIC), (WRITE, READ, ATOMIC), (WRITE, READ))

Access: TypeAlias = "tuple[Item, int, Site, int]"
"""The item, how many barriers its group had passed, the site, and `READ`, `WRITE` or `ATOMIC`."""


class History:
    """The accesses to one allocation in one launch, by cells of `cell_size` bytes.

    Two accesses of each kind are enough for a cell: two from different groups, else two from the latest phase.
    """

    def __init__(self) -> None:
        self.cell_size = 0
        self.seen: tuple[dict[int, tuple[Access, ...]], ...] = ({}, {}, {})

    def admit(self, region: Region) -> None:
        """Make the cells fine enough for an array's elements. Call it before any access."""
        self.cell_size = math.gcd(self.cell_size, region.dtype.itemsize, region.offset)

    def record(self, start: int, size: int, item: Item, site: Site, kind: int) -> Access | None:
        """Record an access to `size` bytes, and return an earlier one that it races with."""
        group, seen = item.group, self.seen
        access = (item, phase := group.phase, site, kind)
        for cell in range(start, start + size, self.cell_size):
            for conflicting in _CONFLICTS[kind]:
                for other in seen[conflicting].get(cell, ()):
                    if other[0] is not item and (other[0].group is not group or other[1] == phase):
                        return other
            kept = seen[kind].get(cell)
            if kept is None or kind == WRITE:
                seen[kind][cell] = (access,)
            elif kept[0][0].group is kept[-1][0].group:
                first = kept[0]
                if first[0].group is group and first[1] < phase:
                    seen[kind][cell] = (access,)
                elif first[0] is not item:
                    seen[kind][cell] = (first, access)
        return None
