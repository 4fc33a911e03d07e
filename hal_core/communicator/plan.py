"""How a tree's arrays are grouped into parcels for a call. Equal manifests give equal parcels on any device or layout.

A training loop passes the same structure at every step, often at new addresses, so plans are kept by structure.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hal_core import dtypes, layout
from hal_core.communicator import manifest, ties
from hal_core.communicator.channel import PIECE
from hal_core.communicator.outline import Outline
from hal_core.communicator.ties import Form, Ties
from hal_core.dtypes import DType, HostArray
from hal_core.ops.outputs import overlaps_itself
from hal_core.runtime.device import Device

FUSED = 256 << 10
"""Leaves of up to this many bytes share parcels."""

_KEPT = 16


class Call(NamedTuple):
    """`name` is what the ranks compare. This rank's leaves are `read`, `written`, or both and then reduced by `op`."""

    name: str
    read: bool
    written: bool
    op: str | None = None


class Member(NamedTuple):
    """A leaf, and the elements of a parcel that it takes."""

    leaf: int
    start: int
    size: int


class Parcel:
    """Leaves of one dtype that travel end to end, each in C order. Here they are put together on `home`.

    The `plain` ones are there already and are dense, so one bulk copy takes them all. The `odd` ones are not.
    """

    def __init__(self, dtype: DType, leaves: Sequence[int], forms: Sequence[Form], tangled: frozenset[int]) -> None:
        sizes = [forms[k].size for k in leaves]
        self.dtype, self.size = dtype, sum(sizes)
        self.members = list(map(Member, leaves, itertools.accumulate(sizes, initial=0), sizes))
        self.home: Device | None = Counter(forms[k].device for k in leaves).most_common(1)[0][0]
        self.plain: list[Member] = []
        self.odd: list[Member] = []
        for member in self.members:
            form = forms[member.leaf]
            dense = form.dtype.isnative and layout.is_dense(form.shape, form.strides, dtype.itemsize)
            plain = dense and form.device is self.home and member.leaf not in tangled
            (self.plain if plain else self.odd).append(member)
        self.table = np.array(self.plain, np.int64).reshape(-1, 3).T * [[1], [dtype.itemsize], [dtype.itemsize]]
        """Of the plain members: a row of leaves, and rows of their starts and sizes in bytes."""
        self.packer: Any = None
        """For `packing`."""


@dataclass(frozen=True)
class Plan:
    manifest: manifest.Manifest
    parcels: list[Parcel]
    doubtful: frozenset[int]
    """The leaves that share memory here, and that are overwritten from a rank where they may not."""

    @property
    def sizes(self) -> list[int]:
        """Of the parcels, in bytes."""
        return [parcel.size * parcel.dtype.itemsize for parcel in self.parcels]


class Survey:
    """The plans for the trees of one outline whose arrays have given forms."""

    def __init__(self, paths: Sequence[str], key: list[Any], forms: Sequence[Form]) -> None:
        self.paths, self.key, self.forms = paths, key, forms
        self.dtypes = [_resolved(path, form.dtype) for path, form in zip(paths, forms, strict=True)]
        self.spans = ties.Spans(forms)
        self.plans: dict[tuple[Any, ...], Plan] = {}
        self.last: tuple[tuple[bytes, bool], Ties] | None = None

    def plan(self, call: Call, addresses: HostArray, settings: tuple[tuple[str, str], ...]) -> Plan:
        found = ties.NONE
        if call.written and len(addresses) > 1:
            placing, last = (addresses.tobytes(), call.op is not None), self.last
            found = last[1] if last and last[0] == placing else self.spans.ties(addresses, placing[1])
            self.last = placing, found
        key = call, found, settings
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) >= _KEPT:
                self.plans.clear()
            plan = self.plans[key] = self._make(call, found, dict(settings))
        return plan

    def _make(self, call: Call, found: Ties, described: dict[str, str]) -> Plan:
        views = {k: f", a view of {self.paths[owner]} from its elements {how}" for k, owner, how in found.views}
        overlaps = self._described(found) if call.op else {}
        groups: list[tuple[DType, list[int]]] = []
        filling: dict[DType, tuple[list[int], int]] = {}
        for k, (path, form, dtype) in enumerate(zip(self.paths, self.forms, self.dtypes, strict=True)):
            _check(call, path, form)
            described[path] = f"{dtype.name} of shape {form.shape}{views.get(k, '')}{overlaps.get(k, '')}"
            size = form.size * dtype.itemsize
            if size > FUSED and k not in views:
                groups.append((dtype, [k]))
            elif size and k not in views:
                group, used = filling.get(dtype, ([], PIECE))
                if used + size > PIECE:
                    group, used = [], 0
                    groups.append((dtype, group))
                group.append(k)
                filling[dtype] = group, used + size
        tangled = found.tangled
        parcels = [Parcel(dtype, leaves, self.forms, tangled) for dtype, leaves in groups]
        return Plan(manifest.of_call(call.name, described), parcels, frozenset() if call.op else tangled)

    def _described(self, found: Ties) -> dict[int, str]:
        """How leaves overlap in part. Each is reduced and written in turn, which is right if all ranks do the same."""
        texts: defaultdict[int, str] = defaultdict(str)
        for k, j, distance in found.overlaps:
            a, b = self.forms[k], self.forms[j]
            if a.dtype != b.dtype or distance % a.dtype.itemsize or not (a.on_grid and b.on_grid):
                raise ValueError(
                    f"{self.paths[k]} ({a.dtype}) and {self.paths[j]} ({b.dtype}) share memory, but not element for "
                    "element, so both cannot be reduced in place: leave one out, or pass a copy"
                )
            texts[k] += f", overlapping {self.paths[j]} from byte {distance} with strides {a.moves} and {b.moves}"
        return texts


def _resolved(path: str, dtype: DType) -> DType:
    try:
        return dtypes.resolve(dtype)
    except TypeError:
        raise TypeError(f"{path} has the dtype {dtype}, which cannot travel: use {', '.join(dtypes.NAMES)}") from None


def _check(call: Call, path: str, form: Form) -> None:
    if call.written and not form.writable:
        raise ValueError(f"{path} is read-only, and this call writes it in place: pass a copy")
    if call.written and overlaps_itself(form.shape, form.strides, form.dtype.itemsize):
        raise ValueError(
            f"{path} repeats its elements, being broadcast or a window, so it cannot be written: pass a copy"
        )
    if call.op == "mean" and form.dtype.kind in "biu":
        raise TypeError(f"{path} is {form.dtype}, which cannot hold a mean: cast it, or use op='sum'")


def survey(outline: Outline, key: list[Any]) -> Survey:
    """The survey for arrays with this shape, strides, dtype, writability and, unless they are NumPy's, device."""
    for known in outline.surveys:
        if known.key == key:
            found: Survey = known
            return found
    forms = [Form(place[0] if place and not place[0]._host else None, a, b, c, d) for a, b, c, d, *place in key]
    found = Survey(outline.paths, key, forms)
    outline.surveys[:] = [found, *outline.surveys[: _KEPT - 1]]
    return found
