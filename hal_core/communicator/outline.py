"""Finds the leaves of a tree in the order of their paths, and remembers the way for the next tree like it."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable, Iterator, Sequence, ValuesView
from typing import Any

import numpy as np

from hal_core.trees import intake, structure
from hal_core.trees.nodes import Lazy

_KEPT = 32
_OTHER_DATA = (Iterator, ValuesView, bytearray, memoryview)
_MOST_PLACES = 1 << 22


class Outline:
    """The containers and leaf types of a tree, and none of its data. A shared container counts at each of its paths.

    A tree's nodes are numbered breadth first. `arrays` and `others` have the numbers of its leaves.
    """

    def __init__(self, tree: Any) -> None:
        containers = structure.Flat(tree).containers
        nodes, names = [tree], [structure.describe(())]
        self.steps: list[tuple[int, Sequence[Hashable]]] = []
        leaves: dict[str, int] = {}
        for number, node in enumerate(nodes):
            if id(node) not in containers:
                if leaves.setdefault(names[number], number) != number:
                    raise ValueError(f"two leaves are at {names[number]}: use keys that print differently")
                continue
            _, keys, values = containers[id(node)]
            self.steps.append((number, keys))
            nodes += values
            names += [names[number] + structure.describe((key,)).removeprefix(names[0]) for key in keys]
            if len(nodes) > _MOST_PLACES:
                raise ValueError(f"this tree has over {_MOST_PLACES:,} paths: pass it in parts")
        self.types = list(map(type, nodes))
        order = sorted(leaves.items())
        self.paths = [path for path, number in order if intake.is_array(nodes[number])]
        self.arrays = [leaves[path] for path in self.paths]
        self.others = [(path, number) for path, number in order if not intake.is_array(nodes[number])]
        self.kinds = {self.types[number] for number in self.arrays}
        self.surveys: list[Any] = []
        """For `plan.survey`."""
        self.last: Any = None
        """For `Cargo`."""

    def nodes(self, tree: Any) -> list[Any] | None:
        """The nodes of a tree, if it has this outline."""
        nodes, children = [tree], structure.children
        for number, keys in self.steps:
            found = children(nodes[number])
            if found is None or found[0] != keys:
                return None
            nodes += found[1]
        return nodes if list(map(type, nodes)) == self.types else None

    def rebuilt(self, nodes: list[Any], arrays: Iterable[Any]) -> Any:
        """A tree like the one with these nodes, but with other arrays."""
        nodes, end = list(nodes), len(nodes)
        for number, array in zip(self.arrays, arrays, strict=True):
            nodes[number] = array
        for number, keys in reversed(self.steps):
            nodes[number] = structure.rebuild(nodes[number], keys, nodes[end - len(keys) : end])
            end -= len(keys)
        return nodes[0]

    def settings(self, nodes: list[Any]) -> tuple[tuple[str, str], ...]:
        """The path and value of each plain number. These do not travel, so the ranks must have the same."""
        found = []
        for path, number in self.others:
            leaf = nodes[number]
            if isinstance(leaf, np.generic) or (isinstance(leaf, numbers.Number) and not self.arrays):
                raise TypeError(f"{path} is the number {leaf}, which cannot be written in place: pass a 0-d array")
            if isinstance(leaf, numbers.Number):
                found.append((path, f"the number {leaf}"))
            elif not self.steps or type(leaf) not in intake.PLAIN:
                self._require_no_data(path, leaf)
        return tuple(found)

    def _require_no_data(self, path: str, leaf: Any) -> None:
        with intake.naming(lambda: path):
            intake.require_no_arrays(leaf, {})
            if isinstance(leaf, Lazy):
                raise TypeError(f"a hal.{type(leaf).__name__} has no memory: make it an array with hal.to")
            if not self.steps or isinstance(leaf, _OTHER_DATA) or hasattr(leaf, "__array__"):
                raise TypeError(f"a {type(leaf).__name__} is neither an array nor a container of a tree: pass arrays")


_known: list[Outline] = []


def outline_of(tree: Any) -> tuple[Outline, list[Any]]:
    """A tree's outline, and its nodes."""
    for outline in _known:
        if nodes := outline.nodes(tree):
            return outline, nodes
    outline = Outline(tree)
    _known[:] = [outline, *_known[: _KEPT - 1]]
    if nodes := outline.nodes(tree):
        return outline, nodes
    raise ValueError("the tree changed while it was being read: keep other threads from it during the call")
