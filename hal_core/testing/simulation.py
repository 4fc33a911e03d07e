"""Configures the machine that the `ref` backend simulates."""

from __future__ import annotations

import contextlib
import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hal_core.errors import BackendError, DeviceUnavailableError, OutOfMemoryError
from hal_core.plugin import capabilities as known
from hal_core.plugin.providers import DeviceInfo
from hal_core.plugin.transport import Link
from hal_core.runtime import registry, selection
from hal_core.system.forking import ForkSafeLock

OPERATIONS = (
    *("allocate", "free", "upload", "download", "copy", "fill", "peer_copy", "load", "launch", "draw"),
    *("create_stream", "destroy_stream", "wait", "synchronize"),
)
"""The calls to a simulated device that are counted and can be made to fail."""

_POSSIBLE = known.KNOWN - {known.HOST_MEMORY, known.NATIVE}
_USUAL = _POSSIBLE - {known.CROSS_CORRELATION}
_DIRECT = Link("PCIe", 1, True)


@dataclass
class _Injection:
    operation: str
    error: Exception | None
    after: int
    times: int | None
    device: int | None


class Simulation:
    """A simulated machine. `calls` counts the attempts at each of `OPERATIONS`.

    `memory` is in bytes a device. `links` lists the pairs of devices that copy directly; by default all do.
    A mapping gives each such pair its kind, or its kind and hops: `{(0, 1): "xGMI", (1, 2): ("PCIe", 2)}`.
    `capabilities` defaults to all that ref can have but "cross_correlation"; `without` takes some away. Each of
    `faults` fails an operation once with the given error. `races=False` skips the search for data races. `limits` are
    fields of `DeviceInfo`.
    """

    def __init__(
        self,
        *,
        devices: int = 2,
        memory: int = 2 << 30,
        links: Iterable[tuple[int, int]] | Mapping[tuple[int, int], str | tuple[str, int]] | None = None,
        capabilities: Iterable[str] = _USUAL,
        without: Iterable[str] = (),
        faults: Mapping[str, Exception | None] | None = None,
        races: bool = True,
        **limits: Any,
    ) -> None:
        if devices < 0 or memory < 0:
            raise ValueError(f"devices and memory cannot be negative, got {devices} and {memory}")
        self.devices, self.races = devices, races
        self.links = None if links is None else _links(links, devices)
        declared = _capabilities(capabilities) - _capabilities(without)
        self.info = DeviceInfo("simulated accelerator", "python", memory, declared, **limits)
        self.calls: Counter[str] = Counter()
        self._injections: list[_Injection] = []
        self._lock = ForkSafeLock()
        for operation, error in (faults or {}).items():
            self.fail(operation, error)

    def fail(
        self,
        operation: str,
        error: Exception | None = None,
        *,
        after: int = 0,
        times: int | None = 1,
        device: int | None = None,
    ) -> None:
        """Let `operation` succeed `after` more times, then fail `times` times (None: always), on one device or any.

        The default error is `OutOfMemoryError` for "allocate", and `BackendError` for the rest.
        """
        if operation not in OPERATIONS:
            raise ValueError(f"{operation!r} cannot be made to fail: choose from {', '.join(OPERATIONS)}")
        self._injections.append(_Injection(operation, error, after, times, device))

    def linked(self, a: int, b: int) -> bool:
        """Whether two devices copy directly."""
        return self.links is None or frozenset((a, b)) in self.links

    def link(self, a: int, b: int) -> Link | None:
        """The link between two devices, or None if their copies go through the host."""
        return _DIRECT if self.links is None else self.links.get(frozenset((a, b)))

    def attempt(self, operation: str, device: int) -> None:
        """For the backend: count a call, and raise the error that is due."""
        with self._lock:
            self.calls[operation] += 1
            for due in self._injections:
                if due.operation != operation or due.device not in (None, device) or due.times == 0:
                    continue
                if due.after:
                    due.after -= 1
                    continue
                due.times = due.times and due.times - 1
                if due.error:
                    raise copy.copy(due.error)
                if operation == "allocate":
                    raise OutOfMemoryError(f"injected fault on ref:{device}")
                raise BackendError(operation, 1, "injected fault", f"ref:{device}")


def _links(links: Iterable[tuple[int, int]], devices: int) -> dict[frozenset[int], Link]:
    found: dict[frozenset[int], Link] = {}
    for ends in links:
        pair = frozenset(ends)
        if len(pair) != 2 or not all(index in range(devices) for index in pair):
            raise ValueError(f"a link joins two different devices below {devices}, not {sorted(pair)}")
        match links[ends] if isinstance(links, Mapping) else _DIRECT.kind:
            case str(kind) if kind:
                link = Link(kind, 1, True)
            case (str(kind), int(hops)) if kind and hops > 0:
                link = Link(kind, hops, True)
            case wrong:
                raise ValueError(f"the link {ends} needs a kind, or a kind and hops such as ('PCIe', 2), not {wrong!r}")
        if found.setdefault(pair, link) != link:
            raise ValueError(f"the link {ends} is given twice, differently: a link is the same both ways")
    return found


def _capabilities(names: Iterable[str]) -> frozenset[str]:
    chosen = frozenset(name.lower() for name in ([names] if isinstance(names, str) else names))
    if unknown := chosen - _POSSIBLE:
        raise ValueError(f"ref cannot simulate {', '.join(sorted(unknown))}: it has {', '.join(sorted(_POSSIBLE))}")
    return chosen


@contextlib.contextmanager
def simulate(**settings: Any) -> Iterator[Simulation]:
    """Within the block, `ref` is a new machine, in every thread. The settings are those of `Simulation`.

    Devices and arrays from outside the block stay usable, as those of another machine.
    """
    simulation, entry = Simulation(**settings), registry.entries().get("ref")
    simulating = getattr(entry and entry.backend, "simulating", None)
    if simulating is None:
        raise DeviceUnavailableError("there is no ref backend to simulate with: enable the cpu plugin")
    with selection.substituted(simulating(simulation)):
        yield simulation
