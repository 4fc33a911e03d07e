"""The simulated machine and its devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import hal_core as hal
from hal_core.plugin import Backend, Blas, DeviceInfo, Handle, Launcher, Memory, Rng, Streams, Transport

if TYPE_CHECKING:
    from hal_core.testing import Simulation


class RefBackend(Backend):
    """The backend of one `Simulation`, which is used only by name. Its providers are imported on first use."""

    name = "ref"

    def __init__(self, simulation: Simulation | None = None) -> None:
        self._simulation = simulation

    @property
    def simulation(self) -> Simulation:
        self._simulation = self._simulation or hal.testing.Simulation()
        return self._simulation

    def simulating(self, simulation: Simulation) -> RefBackend:
        """Another machine, for `hal.testing.simulate`."""
        return type(self)(simulation)

    def devices(self) -> Sequence[DeviceInfo]:
        simulation = self.simulation
        if not simulation.devices:
            raise hal.DeviceUnavailableError("it simulates a machine with no devices")
        return [simulation.info] * simulation.devices

    def streams(self, index: int) -> Streams:
        from hal_cpu.ref.streams import LazyStreams

        return LazyStreams(self.simulation, index)

    def on_reuse(self, handle: Handle, stream: Handle) -> None:
        handle.reissue(stream)

    def memory(self, device: hal.Device) -> Memory:
        from hal_cpu.ref.memory import RefMemory

        return RefMemory(self.simulation, device.index)

    def launcher(self, device: hal.Device) -> Launcher:
        from hal_cpu.ref.launcher import RefLauncher

        return RefLauncher(self.simulation, device.index)

    def rng(self, device: hal.Device) -> Rng:
        from hal_cpu.ref.rng import RefRng

        return RefRng(self.simulation, device.index)

    def blas(self, device: hal.Device) -> Blas:
        from hal_cpu.ref.blas import RefBlas

        device.provider("hal_launcher")  # It reports the streams' faults, even if no kernel ever runs.
        return RefBlas(self.simulation, device.index)

    def transport(self, device: hal.Device) -> Transport:
        from hal_cpu.ref.transport import RefTransport

        return RefTransport(self.simulation, device)
