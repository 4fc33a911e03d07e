"""Turns a device spec into a device, and keeps the current one."""

from __future__ import annotations

import contextlib
import copyreg
import operator
import os
import warnings
from collections.abc import Iterator
from typing import TypeAlias

from hal_core.errors import DeviceUnavailableError
from hal_core.plugin.providers import Backend
from hal_core.runtime import registry
from hal_core.runtime.device import Device, scope

DeviceSpec: TypeAlias = Device | str | None

_RANK_VARIABLES = (
    "LOCAL_RANK",  # torchrun, which may itself run under Slurm or MPI
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)

_named: dict[str, Device] = {}
_warned: set[str] = set()


def _ranked(gpu: bool) -> list[registry.Entry]:
    """The backends that may be chosen automatically, best first."""
    ranked = [
        (entry.backend.priority, entry)
        for entry in registry.entries().values()
        if entry.backend and entry.backend.priority is not None and (entry.backend.gpu or not gpu)
    ]
    return [entry for _, entry in sorted(ranked, key=lambda pair: -pair[0])]


def _discrete(found: list[Device]) -> list[Device]:
    """The devices to choose among: the discrete ones, if there are any."""
    return [each for each in found if not each.info.integrated] or found


def _first_functional(candidates: list[registry.Entry]) -> registry.Entry | None:
    """The first with a device. One whose GPUs are all integrated gives way to a later one with a discrete GPU."""
    integrated = None
    for entry in candidates:
        if integrated and not (entry.backend and entry.backend.gpu):
            continue
        if found := entry.devices():
            if not all(each.info.integrated for each in found):
                return entry
            integrated = integrated or entry
    return integrated


def _entry(name: str) -> registry.Entry:
    """The functional backend that `name` stands for."""
    known = registry.entries()
    if name == "gpu":
        candidates = _ranked(gpu=True)
    elif name in known:
        candidates = [known[name]]
    else:
        raise DeviceUnavailableError(f"there is no backend named {name!r}: the backends are {', '.join(known)}")
    if functional := _first_functional(candidates):
        return functional
    reasons = "; ".join(f"{entry.name}: {entry.reason}" for entry in candidates) or "no GPU backend is installed"
    usable = ", ".join(str(found) for entry in known.values() for found in _devices_without_starting(entry))
    raise DeviceUnavailableError(f"{name} is not available ({reasons}). This machine has {usable or 'no device'}")


def _devices_without_starting(entry: registry.Entry) -> list[Device]:
    return entry.found or [] if entry.backend is None or entry.backend.gpu else entry.devices()


def _best() -> Device:
    ranked = _ranked(gpu=False)
    if not (entry := _first_functional(ranked)):
        return device("cpu")
    chosen = _discrete(entry.devices())[0]
    if entry.backend and not entry.backend.gpu:
        _warn_of_unusable(ranked[: ranked.index(entry)], chosen)
    return chosen


def _warn_of_unusable(passed: list[registry.Entry], chosen: Device) -> None:
    for entry in passed:
        if not _warned and entry.backend and entry.backend.hardware_present():
            _warned.add(entry.name)
            warnings.warn(f"using {chosen}: a {entry.name} GPU is present but unusable: {entry.reason}", stacklevel=4)


def device(spec: DeviceSpec = None) -> Device:
    """The device that `spec` names: "cpu", "name", "name:1", "gpu" or a device. A named device never falls back.

    With no spec: `HAL_DEVICE`, else the best accelerator, else the CPU. With no index: the first discrete device.
    """
    if isinstance(spec, Device):
        return spec
    if spec is None:
        return device(chosen) if (chosen := os.environ.get("HAL_DEVICE", "").strip()) else _best()
    if not isinstance(spec, str):
        raise TypeError(f"a device is a hal.Device or a string such as 'cpu' or 'gpu:0', not {spec!r}")
    if spec in _named:
        return _named[spec]
    name, colon, index = (part.strip() for part in spec.lower().partition(":"))
    found = _entry(name).devices()
    if colon and not (index.isdecimal() and int(index) < len(found)):
        raise DeviceUnavailableError(f"{spec} does not exist: this machine has {' and '.join(map(str, found))}")
    result = found[int(index)] if colon else _discrete(found)[0]
    if name != "gpu":  # A plugin that is registered later may be a better GPU.
        _named[spec] = result
    return result


copyreg.pickle(Device, lambda chosen: (device, (str(chosen),)))


def devices(backend: str | None = None) -> list[Device]:
    """The usable devices of one backend, or of all."""
    known = registry.entries()
    if backend is None:
        return [found for entry in known.values() for found in entry.devices()]
    if not isinstance(backend, str):
        raise TypeError(f"a backend is named by a string such as 'cpu', not by {backend!r}")
    name = backend.strip().lower()
    if name == "gpu":
        return [found for entry in _ranked(gpu=True) for found in entry.devices()]
    return list((known.get(name) or _entry(name)).devices())


def device_for_rank(rank: int | None = None, backend: str | None = None) -> Device:
    """The device for a process, round robin. With no rank, the node-local one that the job's launcher set, else 0.

    An integrated GPU gets no rank if its backend has a discrete one.
    """
    if rank is None:
        variable = next((name for name in _RANK_VARIABLES if os.environ.get(name)), None)
        text = os.environ[variable].strip() if variable else "0"
        if not text.isdecimal():
            raise ValueError(f"{variable} is {text!r}, which is not a rank")
        rank = int(text)
    if operator.index(rank) < 0:
        raise ValueError(f"a rank cannot be negative, got {rank}")
    found = _discrete(_entry(backend.strip().lower() if backend else device().backend).devices())
    return found[rank % len(found)]


def current_device() -> Device:
    """Where new arrays go in this thread or task."""
    chosen, outer = scope.get()
    if chosen is None:
        chosen = device()
        scope.set((chosen, outer))
    return chosen


def set_device(spec: DeviceSpec) -> None:
    """Make a device current in this thread or task, until any enclosing `with device:` ends."""
    scope.set((device(spec), scope.get()[1]))


@contextlib.contextmanager
def substituted(backend: Backend) -> Iterator[None]:
    """Let `backend` stand for the one of its name, with new devices. A current device of that name follows."""
    name = backend.name.lower()
    original = registry.exchange(registry.Entry(name, registry.entries()[name].plugin, backend))
    _named.clear()
    chosen, outer = before = scope.get()
    try:
        if chosen and chosen.backend == name:
            scope.set((next(iter(devices(name)[chosen.index :] or devices(name)), None), outer))
        yield
    finally:
        registry.exchange(original)
        _named.clear()
        scope.set(before)


def target(spec: DeviceSpec) -> Device:
    """The device that a `device=` argument means."""
    return current_device() if spec is None else device(spec)
