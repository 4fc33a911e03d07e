"""Flattens a tree in the order of its paths. The `TreeDef` is cached, and flattens the next tree like it faster."""

from __future__ import annotations

import numbers
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, ValuesView
from itertools import chain
from typing import Any

import numpy as np

from hal_core.trees import structure
from hal_core.trees.leaves import PLAIN, is_array, naming, require_no_arrays
from hal_core.trees.nodes import Lazy

_KEPT = 32
_OTHER_DATA = (Iterator, ValuesView, bytearray, memoryview)
_MOST_PLACES = 1 << 22


def _picker(numbers: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """A function that gives the items of a list at these indices."""
    if len(numbers) > 1:
        return operator.itemgetter(*numbers)
    return operator.itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


class _Batch:
    """The containers of one type at one depth, which are opened together: a call for each costs more than its data."""

    def __init__(self, kind: Any, numbers: list[int], keys: list[Sequence[Hashable]]) -> None:
        self.numbers, self.kinds = numbers, [kind] * len(numbers)
        self.pick = _picker(numbers)
        self.lengths, self.keys = list(map(len, keys)), list(chain.from_iterable(keys))
        self.sequences, self.dicts = kind in (list, tuple), kind is dict
        self.records = (
            not issubclass(kind, dict | list | tuple)
            and kind.__getattribute__ is object.__getattribute__
            and not any(vars(base).get("__slots__") for base in kind.__mro__)
            and structure.has_dict(kind)
        )
        """Whether `vars` gives all that one holds."""

    def children(self, nodes: list[Any]) -> Iterable[Any] | None:
        """What the containers hold, if they have the same type and keys in this tree."""
        containers = self.pick(nodes)
        if list(map(type, containers)) != self.kinds:
            return None
        keys: Any
        values: Any
        if self.sequences:
            return chain.from_iterable(containers) if list(map(len, containers)) == self.lengths else None
        if self.dicts or self.records:
            keys = containers if self.dicts else list(map(vars, containers))
            values = map(dict.values, keys)
        else:
            keys, values = zip(*map(structure.children, containers), strict=True)
        same = list(map(len, keys)) == self.lengths and list(chain.from_iterable(keys)) == self.keys
        return chain.from_iterable(values) if same else None


class TreeDef:
    """The containers and leaf types of a tree, and none of its data. A shared container counts at each of its paths.

    A tree's nodes are numbered in the order that `batches` yield them. `arrays` and `others` number its leaves.
    """

    def __init__(self, tree: Any) -> None:
        containers = structure.Flat(tree).containers
        nodes, names, done = [tree], [structure.describe(())], 0
        self.batches: list[_Batch] = []
        leaves: dict[str, int] = {}
        while level := range(done, len(nodes)):
            by_type: defaultdict[type, list[int]] = defaultdict(list)
            for number in level:
                if id(nodes[number]) in containers:
                    by_type[type(nodes[number])].append(number)
                elif leaves.setdefault(names[number], number) != number:
                    raise ValueError(f"two leaves are at {names[number]}: use keys that print differently")
            for kind, batch in by_type.items():
                self.batches.append(_Batch(kind, batch, [containers[id(nodes[number])][1] for number in batch]))
                for number in batch:
                    _, keys, values = containers[id(nodes[number])]
                    nodes += values
                    names += [names[number] + structure.describe((key,)).removeprefix(names[0]) for key in keys]
                    if len(nodes) > _MOST_PLACES:
                        raise ValueError(f"this tree has over {_MOST_PLACES:,} paths: pass it in parts")
            done = level.stop
        self.types = list(map(type, nodes))
        order = sorted(leaves.items())
        self.paths = [path for path, number in order if is_array(nodes[number])]
        self.arrays = [leaves[path] for path in self.paths]
        self.others = [(path, number) for path, number in order if not is_array(nodes[number])]
        self.pick_arrays = _picker(self.arrays)
        self.array_types = {self.types[number] for number in self.arrays}
        self.unmarked = {self.types[number] for _, number in self.others} - PLAIN
        """Types that `hal.node` may yet make containers."""
        self.planners: list[Any] = []
        """For `plan.planner`."""
        self.last_call: Any = None
        """For `Buffers`."""

    def nodes(self, tree: Any) -> list[Any] | None:
        """The nodes of a tree, if it has this treedef."""
        nodes = [tree]
        for batch in self.batches:
            found = batch.children(nodes)
            if found is None:
                return None
            nodes += found
        if self.unmarked and any(map(structure.is_container, self.unmarked)):
            return None
        return nodes if list(map(type, nodes)) == self.types else None

    def rebuilt(self, nodes: list[Any], arrays: Iterable[Any]) -> Any:
        """A tree like the one with these nodes, but with other arrays."""
        nodes, end = list(nodes), len(nodes)
        for number, array in zip(self.arrays, arrays, strict=True):
            nodes[number] = array
        for number in reversed([number for batch in self.batches for number in batch.numbers]):
            keys, _ = structure.children(nodes[number]) or ((), ())  # Ours may be only equal, as 1 and True are.
            nodes[number] = structure.rebuild(nodes[number], keys, nodes[end - len(keys) : end])
            end -= len(keys)
        return nodes[0]

    def settings(self, nodes: list[Any]) -> tuple[tuple[str, str], ...]:
        """The path and value of each plain number. These do not travel, so the ranks must have the same."""
        found = []
        for path, number in self.others:
            leaf = nodes[number]
            if isinstance(leaf, np.generic) or (isinstance(leaf, numbers.Number) and not self.arrays):
                raise TypeError(f"{path} is the number {leaf}, and only arrays travel: pass a 0-d array")
            if isinstance(leaf, numbers.Number):
                found.append((path, f"the number {leaf}"))
            elif not self.batches or type(leaf) not in PLAIN:
                self._require_no_data(path, leaf)
        return tuple(found)

    def _require_no_data(self, path: str, leaf: Any) -> None:
        with naming(lambda: path):
            require_no_arrays(leaf, {})
            if isinstance(leaf, Lazy):
                raise TypeError(f"a hal.{type(leaf).__name__} has no memory: make it an array with hal.to")
            if not self.batches or isinstance(leaf, _OTHER_DATA) or hasattr(leaf, "__array__"):
                raise TypeError(f"a {type(leaf).__name__} is neither an array nor a container of a tree: pass arrays")


_known: list[TreeDef] = []


def flatten(tree: Any) -> tuple[TreeDef, list[Any]]:
    """A tree's treedef, and its nodes."""
    for treedef in _known:
        if nodes := treedef.nodes(tree):
            return treedef, nodes
    treedef = TreeDef(tree)
    _known[:] = [treedef, *_known[: _KEPT - 1]]
    if nodes := treedef.nodes(tree):
        return treedef, nodes
    raise ValueError("the tree changed while it was being read: keep other threads from it during the call")
