"""The default providers, for a device that no plugin gives one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hal_core.plugin.hooks import hookimpl
from hal_core.plugin.providers import Blas, Rng

if TYPE_CHECKING:
    from hal_core.runtime.device import Device


@hookimpl
def hal_rng() -> Rng:
    from hal_core.ops.rng import PortableRng

    return PortableRng()


@hookimpl
def hal_blas(device: Device) -> Blas:
    from hal_core.ops.blas import PortableBlas

    return PortableBlas(device.info)
