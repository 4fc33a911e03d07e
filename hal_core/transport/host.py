"""What Linux says of the host's NUMA nodes, and of the node that a PCI device hangs from."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

SYSFS = Path("/sys")


def nodes() -> dict[int, int]:
    """The bytes of memory of each node that has processors. Empty where the system does not say."""
    found = {}
    for folder in SYSFS.glob("devices/system/node/node[0-9]*"):
        with contextlib.suppress(OSError):  # A container may hide the files.
            total = re.search(r"MemTotal:\s*(\d+) kB", (folder / "meminfo").read_text())
            if total and (folder / "cpulist").read_text().strip():
                found[int(folder.name.removeprefix("node"))] = int(total[1]) << 10
    return dict(sorted(found.items()))


def node_of(pci_address: str) -> int | None:
    """The node nearest to a PCI device, if the firmware names one."""
    try:
        node = int((SYSFS / "bus/pci/devices" / pci_address / "numa_node").read_text())
    except (OSError, ValueError):
        return None
    return node if node >= 0 else None
