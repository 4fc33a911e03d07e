"""Each device's default generator."""

from __future__ import annotations

from hal_core.random.generator import Generator
from hal_core.random.state import State, unsigned
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.system.forking import ForkSafeLock, after_fork

_lock = ForkSafeLock()
_generators: dict[Device, Generator] = {}
_seed: int | None = None


def default_rng(device: DeviceSpec = None) -> Generator:
    """The one generator that a device shares among all threads."""
    device = target(device)
    with _lock:
        if device not in _generators:
            _generators[device] = Generator(_seed, device)
        return _generators[device]


def moved(generator: Generator, device: Device) -> Generator:
    """What a generator becomes on `device`: a default one is that device's default, and any other carries on."""
    return default_rng(device) if _generators.get(generator.device) is generator else generator.to(device)


def seed(n: int | None = None) -> None:
    """Restart every device's default generator, used yet or not, as `Generator(n)`. None makes them unpredictable."""
    global _seed
    with _lock:
        _seed = None if n is None else unsigned(n, "a seed")
        for generator in _generators.values():
            generator.state = State.seeded(_seed)


def _reseed() -> None:
    """Give a child numbers of its own, unless there is a seed. The generators' locks may not have been renewed yet."""
    if _seed is None:
        for generator in _generators.values():
            generator._state = State.seeded(None)


after_fork(_reseed)
