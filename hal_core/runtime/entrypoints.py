"""Lists installed entry points as `importlib.metadata` does. Importing that takes a quarter as long as NumPy does."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple


class EntryPoint(NamedTuple):
    """`value` is "module" or "module:attribute", perhaps with "[extras]" after it."""

    name: str
    value: str

    def load(self) -> object:
        module, _, attributes = self.value.partition("[")[0].partition(":")
        return functools.reduce(getattr, attributes.replace(".", " ").split(), importlib.import_module(module.strip()))


def entry_points(group: str) -> list[EntryPoint]:
    """Those of one group. Of two copies of a distribution, the first on the path counts."""
    if not _only_folders():
        from importlib import metadata

        return [EntryPoint(point.name, point.value) for point in metadata.entry_points(group=group)]
    distributions: dict[str, str] = {}
    for folder in map(os.path.abspath, sys.path):
        for name in _children(folder):
            if name.lower().endswith((".dist-info", ".egg-info")):
                project = re.sub(r"[_.]+", "_", name.lower().rpartition(".")[0].partition("-")[0])
                distributions.setdefault(project, os.path.join(folder, name, "entry_points.txt"))
    return [point for file in distributions.values() for point in _section(file, group)]


def _only_folders() -> bool:
    """Whether no distribution can lie in an archive or an egg, or come from a finder such as a frozen program's."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    packed = any(os.path.isfile(place) or str(place).lower().endswith(".egg") for place in sys.path)
    return finders == [PathFinder] and not packed


def _children(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _section(file: str, group: str) -> Iterator[EntryPoint]:
    text, inside = "", False
    with contextlib.suppress(OSError), open(file, "rb") as opened:
        text = opened.read().decode(errors="replace")
    for line in map(str.strip, text.splitlines()) if group in text else ():
        if line.startswith("[") and line.endswith("]"):
            inside = line[1:-1] == group
        elif inside and line and not line.startswith("#"):
            name, _, value = line.partition("=")
            yield EntryPoint(name.strip(), value.strip())
