"""A file that takes each result as it arrives, so that an interrupted certification can go on later.

Its first line names the device, and each other line is a result. Both are JSON.
"""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from hal_core.conformance.results import Result


class Journal:
    """`settled` has, by name, the cases that passed or were skipped when they were last run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self.path.open("a+b") as file:  # A path that cannot be written fails now, not after the first case.
            file.seek(0)
            *lines, unfinished = file.read().split(b"\n")
            try:
                self.subject = json.loads(lines[0] if lines else unfinished)["journal"] if file.tell() else None
                latest = {result.name: result for result in (Result(**json.loads(line)) for line in lines[1:])}
            except (ValueError, TypeError, KeyError):
                raise ValueError(f"{self.path} is not a journal of `hal certify --resume`: name a new file") from None
            if lines and unfinished:
                file.truncate(file.tell() - len(unfinished))
            elif unfinished:
                file.write(b"\n")
        self.settled = {name: result for name, result in latest.items() if result.verdict != "failed"}

    def belongs_to(self, device: str, info: dict[str, Any]) -> None:
        """Claim a new file for this device, and refuse another device's."""
        subject = f"{device} ({info['name']}, {info['architecture']})"
        if self.subject is None:
            self.subject = subject
            self._append({"journal": subject})
        if self.subject != subject:
            raise ValueError(f"{self.path} has the results of {self.subject}, not of {subject}: name a new file")

    def add(self, result: Result) -> None:
        self._append(dataclasses.asdict(result))

    def _append(self, entry: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            print(json.dumps(entry), file=file)
