"""`hal.to`, `hal.to_numpy` and `hal.free`."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from hal_core import dtypes
from hal_core.arrays import batch, foreign
from hal_core.arrays.array import Array
from hal_core.arrays.foreign import Tensor
from hal_core.arrays.mirrored import Mirrored
from hal_core.dtypes import DType, HostArray
from hal_core.random import Generator, defaults
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.system.forking import after_fork
from hal_core.trees import leaves, structure, transfer
from hal_core.trees.nodes import Adapted, Lazy
from hal_core.trees.transfer import Place, Source

Tree = TypeVar("Tree")
Untyped: TypeAlias = dict[Any, Any] | list[Any] | tuple[Any, ...] | Mirrored
"""What changes its type in a move in a way that no annotation can say."""

_PRECISIONS: dict[str | None, dict[DType, str]] = {
    None: {},
    "single": {dtypes.named("float64"): "float32", dtypes.named("complex128"): "complex64"},
}


class _GcPause:
    """Pauses the cycle collector, which would walk a large tree again and again while we add to it."""

    def __init__(self) -> None:
        self.active = False
        after_fork(self._resume)  # The thread that would do it is not in the child.

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        if not gc.isenabled():
            yield
            return
        try:
            self.active = True
            gc.disable()
            yield
        finally:
            gc.enable()
            self.active = False

    def _resume(self) -> None:
        if self.active:
            gc.enable()


gc_paused = _GcPause()


class DTypePolicy(dict[DType, DType]):
    """The dtype that each one becomes."""

    def __init__(self, precision: str | None) -> None:
        name = precision.lower() if isinstance(precision, str) else precision
        if not isinstance(name, str | None) or name not in _PRECISIONS:
            raise ValueError(f"precision must be None or 'single', not {precision!r}")
        self.narrowed = _PRECISIONS[name]

    def __missing__(self, dtype: DType) -> DType:
        known = dtypes.resolve(dtype)  # Not its `name`: each read leaves a new string in CPython's method cache.
        self[dtype] = found = dtypes.named(self.narrowed[known]) if known in self.narrowed else known
        return found


class Move:
    """One tree on its way to one place. Every leaf is checked before any is copied."""

    def __init__(self, tree: Any, place: Place, precision: str | None = None) -> None:
        self.place, self.device, self.policy = place, place or target("cpu"), DTypePolicy(precision)
        self.replaced: dict[int, dict[str, Any]] = {}
        """For each node that adapts itself: the attributes that it replaced, as they were."""
        self.flat = structure.Flat(tree, self._expand)
        self.results: dict[int, Any] = {}
        self.copied: dict[int, Source] = {}
        self.kinds: dict[int, Hashable] = {}
        self.lazy: list[Any] = []
        self._adapted: dict[Hashable, int] = {}
        self._borrowed: list[Array] = []
        self._duplicates: list[tuple[int, int]] = []
        self._searched: dict[int, Any] = {}
        leaf = None
        with leaves.naming(lambda: self.flat.place(leaf)):
            for identity, leaf in self.flat.leaves.items():
                if type(leaf) is np.ndarray and leaf.dtype in self.policy:
                    self.copied[identity] = leaf
                elif type(leaf) is Array:
                    self._add_array(leaf)
                elif type(leaf) not in leaves.PLAIN:
                    self._classify(leaf)

    def _expand(self, obj: Any) -> structure.Children | None:
        found = structure.children(obj)
        if found and hasattr(type(obj), "__hal_adapt__") and (changes := obj.__hal_adapt__(self.device)):
            own = structure.attributes(obj)
            if unknown := [name for name in changes if name not in own]:
                raise ValueError(f"{type(obj).__name__}.__hal_adapt__ replaces {unknown[0]!r}, which it does not have")
            self.replaced[id(obj)] = {name: own[name] for name in changes}
            keys, values = found
            count = len(keys) - len(own)
            return keys, [*values[:count], *(own | changes).values()]
        return found

    def _classify(self, leaf: Any) -> None:
        if isinstance(leaf, Adapted):
            first = self._adapted.setdefault((id(leaf.array), leaf.forward, leaf.args), id(leaf))
            if first != id(leaf):
                self._duplicates.append((id(leaf), first))
            elif isinstance(leaf.array, Lazy):
                self.lazy.append(leaf)
            else:
                self._adapt(leaf, leaf.array)
        elif isinstance(leaf, Lazy):
            self.lazy.append(leaf)
        elif isinstance(leaf, Generator):
            self.results[id(leaf)] = defaults.moved(leaf, self.device)
        elif not leaves.is_array(leaf):
            leaves.require_no_arrays(leaf, self._searched)
        else:
            self._add_array(leaf)

    def _add_array(self, leaf: Any) -> None:
        home = leaf._live().device if isinstance(leaf, Array) else isinstance(leaf, Mirrored) and leaf.device
        if home is not self.place or self.policy[leaf.dtype] is not leaf.dtype:
            self.copied[id(leaf)] = array = self._source(leaf)
            self.policy[array.dtype]  # The next NumPy array of this dtype needs no check.

    def _source(self, leaf: Any) -> Source:
        array = leaves.source(leaf)
        if type(leaf) is not Array and isinstance(array, Array) and foreign.is_foreign(leaf):
            self._borrowed.append(array)
        return array

    def _adapt(self, leaf: Adapted, array: Any) -> None:
        if not leaves.is_array(array):
            raise TypeError(f"hal.Adapted takes an array, not {type(array).__name__}")
        self.copied[id(leaf)] = adapted = leaves.source(leaf.forward(self._source(array), *leaf.args))
        self.kinds[id(leaf)] = adapted.dtype, leaf.forward

    def run(self) -> Any:
        """The moved tree."""
        results, copied, policy = self.results, self.copied, self.policy
        with batch.freed_on_error([]) as made:
            for leaf in self.lazy:
                lazy = leaf.array if isinstance(leaf, Adapted) else leaf
                results[id(leaf)] = array = lazy.make(policy[lazy.dtype], self.place)
                made += [array] if isinstance(array, Array) else []
                if lazy is not leaf:
                    self._adapt(leaf, array)
            sources = list(copied.values())
            given = [array.dtype for array in sources]
            kinds = list(map(self.kinds.get, copied, given))
            types = list(map(policy.__getitem__, given))
            results.update(zip(copied, transfer.copy_all(sources, types, kinds, self.place, made), strict=True))
            results.update((duplicate, results[first]) for duplicate, first in self._duplicates)
            moved = self.flat.rebuilt(results)
        self._return_loans()
        return moved

    def _return_loans(self) -> None:
        """Give other libraries their GPU memory back now, as a program that moves a model off the GPU expects."""
        for array in self._borrowed:
            array.free()
        for home in {array.device for array in self._borrowed}:
            home._queues.return_loans(wait=True)


@overload
def to(tree: Tensor | Lazy, device: DeviceSpec, *, precision: str | None = None) -> Array: ...
@overload
def to(tree: Untyped, device: DeviceSpec, *, precision: str | None = None) -> Any: ...
@overload
def to(tree: Tree, device: DeviceSpec, *, precision: str | None = None) -> Tree: ...
def to(tree: Any, device: DeviceSpec, *, precision: str | None = None) -> Any:
    """A tree like this one with every array on `device`. The input is not changed.

    A `hal.Array` that is there already is returned as it is, and every other array is copied. What is shared stays
    shared, and views that overlap stay views. `precision="single"` narrows float64 and complex128.
    """
    with gc_paused():
        return Move(tree, target(device), precision).run()


@overload
def to_numpy(tree: Tensor | Lazy | Mirrored) -> HostArray: ...
@overload
def to_numpy(tree: Untyped) -> Any: ...
@overload
def to_numpy(tree: Tree) -> Tree: ...
def to_numpy(tree: Any) -> Any:
    """A tree like this one with a fresh NumPy copy of every array."""
    with gc_paused():
        return Move(tree, None).run()


def free(tree: Any) -> None:
    """Free every `hal.Array` in a tree, as its `free` method does."""
    for leaf in structure.reachable(tree):
        if isinstance(leaf, Array):
            leaf.free()
