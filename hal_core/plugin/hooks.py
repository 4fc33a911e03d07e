"""The six pluggy hooks.

All but `hal_backends` are asked once a device, and return None for a device that they do not serve. Another
plugin's answer beats that of the device's own plugin, which beats the core's. A hook wrapper may wrap the answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from hal_core.plugin.providers import Backend, Blas, Launcher, Memory, Rng
    from hal_core.plugin.transport import Transport
    from hal_core.runtime.device import Device

PROJECT = "hal_core"
"""The pluggy project and the entry-point group."""

API_VERSION = 1
"""A plugin may set `HAL_API_VERSION` to the version it was written for; a mismatch then keeps it from loading."""

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def hal_backends() -> Sequence[Backend] | None:
    """The backends that this plugin adds."""


@hookspec(firstresult=True)
def hal_memory(device: Device) -> Memory | None:
    """Allocation and copies for `device`."""


@hookspec(firstresult=True)
def hal_launcher(device: Device) -> Launcher | None:
    """Kernel launches for `device`."""


@hookspec(firstresult=True)
def hal_rng(device: Device) -> Rng | None:
    """Random numbers for `device`."""


@hookspec(firstresult=True)
def hal_blas(device: Device) -> Blas | None:
    """Linear algebra for `device`."""


@hookspec(firstresult=True)
def hal_transport(device: Device) -> Transport | None:
    """Links from `device` to other devices and processes."""
