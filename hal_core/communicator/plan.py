"""How a tree's arrays are grouped into buckets for a call. Equal manifests give equal buckets on any device or layout.

A training loop passes the same structure at every step, often at new addresses, so plans are kept by structure.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hal_core import dtypes
from hal_core.arrays.aliasing import overlaps_itself
from hal_core.caching import BoundedCache
from hal_core.communicator import aliases, manifest
from hal_core.communicator.aliases import Aliases, Spec
from hal_core.communicator.channel import PIECE
from hal_core.communicator.treedef import TreeDef
from hal_core.dtypes import DType, HostArray
from hal_core.runtime.device import Device

FUSED = 256 << 10
"""Leaves of up to this many bytes share buckets."""

_KEPT = 16


class Call(NamedTuple):
    """`name` is what the ranks compare. This rank's leaves are `read`, `written`, or both and then reduced by `op`."""

    name: str
    read: bool
    written: bool
    op: str | None = None


class Member(NamedTuple):
    """A leaf, and the elements of a bucket that it takes."""

    leaf: int
    start: int
    size: int


class Bucket:
    """Leaves of one dtype that travel end to end, each in C order. Here they are put together on `device`.

    The `dense` ones are on that device too, and one bulk copy takes them all. Each `irregular` one needs its own.
    """

    def __init__(self, dtype: DType, leaves: Sequence[int], specs: Sequence[Spec], overlapping: frozenset[int]) -> None:
        sizes = [specs[k].size for k in leaves]
        self.dtype, self.size = dtype, sum(sizes)
        self.members = list(map(Member, leaves, itertools.accumulate(sizes, initial=0), sizes))
        self.device: Device | None = Counter(specs[k].device for k in leaves).most_common(1)[0][0]
        self.dense: list[Member] = []
        self.irregular: list[Member] = []
        for member in self.members:
            spec = specs[member.leaf]
            dense = spec.dense and spec.dtype.isnative and spec.device is self.device and member.leaf not in overlapping
            (self.dense if dense else self.irregular).append(member)
        self.table = np.array(self.dense, np.int64).reshape(-1, 3).T * [[1], [dtype.itemsize], [dtype.itemsize]]
        """Of the dense members: a row of leaves, and rows of their starts and sizes in bytes."""
        self.packer: Any = None
        """For `packing`."""


@dataclass(frozen=True)
class Plan:
    manifest: manifest.Manifest
    buckets: list[Bucket]
    aliased: frozenset[int]
    """The leaves that share memory here, and that are overwritten from a rank where they may not."""

    @property
    def sizes(self) -> list[int]:
        """Of the buckets, in bytes."""
        return [bucket.size * bucket.dtype.itemsize for bucket in self.buckets]


class Planner:
    """Makes and keeps the plans for the trees of one treedef whose arrays have the same specs."""

    def __init__(self, paths: Sequence[str], key: list[Any], specs: Sequence[Spec]) -> None:
        self.paths, self.key, self.specs = paths, key, specs
        self.dtypes = [_resolved(path, spec.dtype) for path, spec in zip(paths, specs, strict=True)]
        self.strided = [k for k, spec in enumerate(specs) if not spec.dense]
        self.finder = aliases.Finder(specs)
        self.plans: BoundedCache[tuple[Any, ...], Plan] = BoundedCache(_KEPT)
        self.last: tuple[tuple[bytes, bool], Aliases] | None = None

    def plan(self, call: Call, addresses: HostArray, settings: tuple[tuple[str, str], ...]) -> Plan:
        found = aliases.NONE
        if call.written and len(addresses) > 1:
            placing, last = (addresses.tobytes(), call.op is not None), self.last
            found = last[1] if last and last[0] == placing else self.finder.find(addresses, placing[1])
            self.last = placing, found
        key = call, found, settings
        return self.plans.get(key) or self.plans.put(key, self._make(call, found, dict(settings)))

    def _make(self, call: Call, found: Aliases, described: dict[str, str]) -> Plan:
        views = {k: f", a view of {self.paths[owner]} {where}" for k, owner, where in found.views}
        overlaps = self._describe_overlaps(found) if call.op else {}
        groups: list[tuple[DType, list[int]]] = []
        filling: dict[DType, tuple[list[int], int]] = {}
        for k, (path, spec, dtype) in enumerate(zip(self.paths, self.specs, self.dtypes, strict=True)):
            _check(call, path, spec)
            described[path] = f"{dtype.name} of shape {spec.shape}{views.get(k, '')}{overlaps.get(k, '')}"
            size = spec.size * dtype.itemsize
            if size > FUSED and k not in views:
                groups.append((dtype, [k]))
            elif size and k not in views:
                group, used = filling.get(dtype, ([], PIECE))
                if used + size > PIECE:
                    group, used = [], 0
                    groups.append((dtype, group))
                group.append(k)
                filling[dtype] = group, used + size
        overlapping = frozenset(leaf for pair in found.overlaps for leaf in pair[:2])
        buckets = [Bucket(dtype, leaves, self.specs, overlapping) for dtype, leaves in groups]
        return Plan(manifest.of_call(call.name, described), buckets, frozenset() if call.op else overlapping)

    def _describe_overlaps(self, found: Aliases) -> dict[int, str]:
        """How leaves overlap in part. Each is reduced and written in turn, which is right if all ranks do the same."""
        texts: defaultdict[int, str] = defaultdict(str)
        for k, j, distance in found.overlaps:
            a, b = self.specs[k], self.specs[j]
            if a.dtype != b.dtype or any(n % a.dtype.itemsize for n in (distance, *a.steps, *b.steps)):
                raise ValueError(
                    f"{self.paths[k]} ({a.dtype}) and {self.paths[j]} ({b.dtype}) share memory, but not element for "
                    "element, so both cannot be reduced in place: leave one out, or pass a copy"
                )
            texts[k] += f", overlapping {self.paths[j]} from byte {distance} with strides {a.steps} and {b.steps}"
        return texts


def _resolved(path: str, dtype: DType) -> DType:
    try:
        return dtypes.resolve(dtype)
    except TypeError:
        raise TypeError(f"{path} has the dtype {dtype}, which cannot travel: use {', '.join(dtypes.NAMES)}") from None


def _check(call: Call, path: str, spec: Spec) -> None:
    if call.written and not spec.writable:
        raise ValueError(f"{path} is read-only, and this call writes it in place: pass a copy")
    if call.written and overlaps_itself(spec.shape, spec.strides, spec.dtype.itemsize):
        raise ValueError(
            f"{path} repeats its elements, being broadcast or a window, so it cannot be written: pass a copy"
        )
    if call.op == "mean" and spec.dtype.kind in "biu":
        raise TypeError(f"{path} is {spec.dtype}, which cannot hold a mean: cast it, or use op='sum'")


def planner(treedef: TreeDef, leaves: Sequence[Any]) -> Planner:
    """The planner for leaves like these. The key has no more than settles their specs, as every call builds it."""
    key = [
        (x.shape, x.dtype, x.flags.carray or (x.strides, x.flags.writeable))
        if type(x) is np.ndarray
        else (x._shape, x._dtype, x._strides, x._writable, x._buffer.device)
        for x in leaves
    ]
    planners: list[Planner] = treedef.planners
    for known in planners:
        if known.key == key:
            return known
    found = Planner(treedef.paths, key, list(map(_spec, leaves)))
    planners[:] = [found, *planners[: _KEPT - 1]]
    return found


def _spec(x: Any) -> Spec:
    if type(x) is np.ndarray:
        return Spec(None, x.shape, x.strides, x.dtype, x.flags.writeable)
    return Spec(None if x.device._host else x.device, x.shape, x.strides, x.dtype, x.writable)
