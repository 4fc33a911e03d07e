"""Seeded stress of one device, with every value checked: `python -m tests.stress --device D --seconds N --seed S`.

A scenario is a function of a `Run`. It has a process of its own, and returns a line on what it did.
"""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

SCENARIOS = {
    "threads": "threads",
    "interrupts": "interrupts",
    "exhaustion": "memory",
    "growth": "memory",
    "forks": "forks",
    "pools": "processes",
    "exits": "processes",
    "kills": "processes",
    "full_disk": "processes",
}
"""The module of each."""


@dataclass(frozen=True)
class Run:
    device: str
    seconds: float
    seed: int

    def random(self, *purpose: object) -> random.Random:
        return random.Random(repr((self.seed, *purpose)))

    def rounds(self, least: int = 1, share: float = 1) -> Iterator[int]:
        """Count until a share of the time is up, and at least to `least`."""
        end, count = time.monotonic() + self.seconds * share, 0
        while count < least or time.monotonic() < end:
            yield count
            count += 1

    def command(self, module: str, function: str, *arguments: object) -> list[str]:
        """What calls `function(run, *arguments)` in a new process that starts in `ROOT`, and prints any result."""
        script = (
            f"from tests.stress import Run, {module}\n"
            f"if said := {module}.{function}({self!r}, *{arguments!r}): print(said)"
        )
        return [sys.executable, "-X", "faulthandler", "-c", script]
