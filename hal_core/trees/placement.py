"""Says which device a tree is on."""

from __future__ import annotations

from typing import Any

from hal_core.arrays.creation import common_device
from hal_core.runtime.device import Device
from hal_core.trees import structure


def device_of(obj: Any) -> Device | None:
    """The device of an array or generator, or of all in a tree. NumPy's is the CPU. None if there is no data."""
    return common_device(structure.reachable(obj))
