"""The capture that this thread or task is inside, if any. Operations ask it whether to run or to be recorded."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hal_core.errors import DeviceMismatchError, UnsupportedError
from hal_core.plugin.providers import Launch

if TYPE_CHECKING:
    from hal_core.runtime.buffers import Buffer
    from hal_core.runtime.device import Device

Step = Launch | Callable[[], object]
"""A kernel launch, or a function that repeats some other operation on the current stream."""


@dataclass(eq=False)
class Recording:
    """The steps of a capture, and the buffers that they use."""

    device: Device
    steps: list[Step] = field(default_factory=list)
    reads: dict[Buffer, None] = field(default_factory=dict)
    writes: dict[Buffer, None] = field(default_factory=dict)

    def add(self, device: Device, reads: Collection[Buffer], writes: Collection[Buffer], *steps: Step) -> None:
        if device is not self.device:
            raise DeviceMismatchError(f"work on {device} cannot be part of a capture on {self.device}: do it outside")
        if any(buffer.queue is None for buffer in (*reads, *writes)):
            raise ValueError(f"this array on {device} has been freed")
        self.reads.update(dict.fromkeys(reads))
        self.writes.update(dict.fromkeys(writes))
        self.steps += steps


ACTIVE: list[Recording] = []
"""Every open capture of the process. While it is empty, hot paths need look no further."""

innermost: ContextVar[Recording | None] = ContextVar("hal_recording", default=None)


def current() -> Recording | None:
    recording = innermost.get() if ACTIVE else None
    return recording if recording in ACTIVE else None  # A task made inside a capture may outlive it.


def refuse(what: str) -> None:
    if ACTIVE and (recording := current()):
        raise UnsupportedError(
            f"{what} cannot be replayed, so it is refused in a capture on {recording.device}: do it outside"
        )
