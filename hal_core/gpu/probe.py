"""Looks for a vendor's GPUs and libraries without starting its runtime."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from hal_core.errors import HalError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GPU_CLASSES = ("0x03", "0x12")  # Display controllers and processing accelerators.


def has_gpu(pci_vendor: int, node: str) -> bool:
    """Whether a kernel driver's device `node` exists, or the PCI bus has a GPU of this vendor."""
    if os.path.exists(node):
        return True
    for vendor in _PCI_DEVICES.glob("*/vendor"):
        with contextlib.suppress(OSError, ValueError):  # A device may be unplugged or hidden while we look.
            if int(vendor.read_text(), 16) == pci_vendor and (vendor.parent / "class").read_text()[:4] in _GPU_CLASSES:
                return True
    return False


def describe_libraries(finders: Mapping[str, Callable[[], Path]]) -> dict[str, str]:
    """The answer to `Backend.libraries`, from a function for each library that opens it and gives its path."""

    def describe(find: Callable[[], Path]) -> str:
        try:
            return f"found: {find()}"
        except HalError as error:
            return f"missing: {error}"

    return {name: describe(find) for name, find in finders.items()}
