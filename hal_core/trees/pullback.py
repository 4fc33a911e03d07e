"""`hal.to_with_pullback`: a move, and the way back for its gradients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import batch, foreign, mirrored
from hal_core.arrays.array import Array
from hal_core.dtypes import DType
from hal_core.layout import Shape
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.trees import leaves, structure, transfer
from hal_core.trees.moving import Move, gc_paused
from hal_core.trees.nodes import Adapted, Lazy
from hal_core.trees.transfer import Place, Source


@dataclass(frozen=True, eq=False)
class _Origin:
    """Where an array came from. The array itself is not kept.

    `order` has its axes from the slowest in memory. Arrays that shared memory have one `family`.
    """

    place: Place
    dtype: DType
    shape: Shape
    order: Shape
    backward: Callable[..., Any] | None
    args: tuple[Hashable, ...]
    family: int

    @staticmethod
    def of(leaf: Any, moved: Any) -> _Origin | None:
        backward, args = (leaf.backward, leaf.args) if isinstance(leaf, Adapted) else (None, ())
        leaf = leaf.array if isinstance(leaf, Adapted) else leaf
        if not isinstance(leaf, Lazy) and not leaves.is_array(leaf):
            return None
        leaf = foreign.to_read(leaf) if foreign.is_foreign(leaf) else leaf
        place = leaf.device if isinstance(leaf, Array | mirrored.Mirrored) else None
        strides = getattr(leaf, "strides", ())
        order = sorted(range(len(leaf.shape)), key=lambda axis: -abs(strides[axis]) if strides and all(strides) else 0)
        family = id(moved.base if isinstance(moved, Array) and moved.base is not None else moved)
        return _Origin(place, dtypes.resolve(leaf.dtype), leaf.shape, tuple(order), backward, args, family)


@dataclass(frozen=True, eq=False)
class _Branch:
    """The origins inside a container, and the settings that it changed when it adapted itself."""

    inside: dict[Hashable, _Branch | _Origin | None]
    settings: dict[str, Any]


class _Gradient:
    """A gradient that is ready to be copied, with its axes in its origin's memory order."""

    def __init__(self, gradient: Any, origin: _Origin) -> None:
        if isinstance(gradient, Lazy):
            gradient = gradient.make(origin.dtype, origin.place)
        array = leaves.source(gradient)
        if origin.backward:
            array = leaves.source(origin.backward(array, *origin.args))
        if array.shape != origin.shape:
            raise ValueError(f"the gradient has shape {array.shape}, and its array {origin.shape}")
        self.origin, self.array = origin, array.transpose(origin.order)


class _Pairing:
    """Matches a tree of gradients with their origins, by path."""

    def __init__(self) -> None:
        self.known: dict[tuple[int, int], tuple[Any, Any]] = {}
        self.ready: list[_Gradient] = []

    def pair(self, gradient: Any, origin: _Branch | _Origin | None, path: structure.Path) -> Any:
        key = id(gradient), id(origin)
        if key not in self.known:
            self.known[key] = gradient, self._pair(gradient, origin, path)
        return self.known[key][1]

    def _pair(self, gradient: Any, origin: _Branch | _Origin | None, path: structure.Path) -> Any:
        found = structure.children(gradient)
        if found and isinstance(origin, _Branch):
            values = []
            for key, value in zip(*found, strict=True):
                paired = self.pair(value, origin.inside.get(key), (*path, key))
                values.append(origin.settings.get(key, paired))  # type: ignore[call-overload]
            return structure.rebuild(gradient, found[0], values)
        if not any(isinstance(x, Lazy) or leaves.is_array(x) for x in structure.reachable(gradient)):
            return gradient
        if isinstance(origin, _Branch) and not found:  # A bare gradient for a node around one array.
            origins = [x for x in origin.inside.values() if isinstance(x, _Origin)]
            origin = origins[0] if len(origins) == 1 else None
        with leaves.naming(lambda: structure.describe(path)):
            if found or not isinstance(origin, _Origin):
                raise ValueError("the gradients do not match the tree that was moved")
            self.ready.append(_Gradient(gradient, origin))
        return self.ready[-1]


def _pull_back(gradients: Any, root: _Branch | _Origin | None) -> Any:
    pairing = _Pairing()
    flat = structure.Flat(pairing.pair(gradients, root, ()))
    places: defaultdict[Place, list[_Gradient]] = defaultdict(list)
    for each in pairing.ready:
        places[each.origin.place].append(each)
    results: dict[int, Source] = {}
    with batch.freed_on_error([]) as made:
        for place, ready in places.items():
            kinds = [(each.array.dtype, each.origin.dtype, each.origin.family) for each in ready]
            copies = transfer.copy_all([x.array for x in ready], [x.origin.dtype for x in ready], kinds, place, made)
            for each, copy in zip(ready, copies, strict=True):
                order = each.origin.order
                results[id(each)] = copy if list(order) == sorted(order) else copy.transpose(np.argsort(order).tolist())
        return flat.rebuilt(results)


def to_with_pullback(
    tree: Any, device: DeviceSpec, *, precision: str | None = None
) -> tuple[Any, Callable[[Any], Any]]:
    """`hal.to(tree, device)`, and a function that takes a tree of gradients back.

    Each gradient gets the device, dtype and memory order of the array at its path, and loses that one's adaptation.
    Gradients may be None or left out. The function keeps none of the arrays alive.
    """
    with gc_paused():
        move = Move(tree, target(device), precision)
        moved = move.run()
    origins: dict[int, _Branch | _Origin | None] = {
        key: _Origin.of(leaf, move.results.get(key, leaf)) for key, leaf in move.flat.leaves.items()
    }
    for identity, (_, keys, values) in move.flat.containers.items():
        inside = {key: origins[id(value)] for key, value in zip(keys, values, strict=True)}
        replaced = move.replaced.get(identity, {})
        origins[identity] = _Branch(inside, {name: was for name, was in replaced.items() if inside[name] is None})
    root = origins[id(tree)]
    return moved, lambda gradients: _pull_back(gradients, root)
