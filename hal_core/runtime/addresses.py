"""Asks the backends' transport providers whose memory an address is in."""

from __future__ import annotations

import contextlib

from hal_core.errors import DeviceUnavailableError
from hal_core.plugin.transport import PointerInfo, Transport
from hal_core.runtime import registry
from hal_core.runtime.device import Device


class _NoTransport(Transport):
    """Stands for the provider of a backend that has none."""


def provider(device: Device) -> Transport:
    """A device's transport provider, or one that knows nothing. Raises if the device was lost in a fork."""
    device._queues.usable()
    return device._transport or _NoTransport()


def locate(address: int, start: bool) -> PointerInfo | None:
    """Which memory holds an address. Without `start`, runtimes that have not started or cannot answer are skipped."""
    if not address:
        return None
    asked = [(entry.backend.gpu, entry) for entry in registry.entries().values() if entry.backend]
    for gpu, entry in sorted(asked, key=lambda pair: pair[0]):
        devices = entry.devices() if start or not gpu else entry.found
        with contextlib.nullcontext() if start else contextlib.suppress(DeviceUnavailableError):
            if devices and (found := provider(devices[0]).locate(address)):
                return found
    return None
