"""Finds the views that share elements, and for each such group the small box of memory that holds them all.

Addresses are split into coordinates, one stride at a time from the longest, as rows and columns split a matrix's.
Views whose coordinates never meet are independent, however their addresses interleave. No two views are compared,
so the time is that of sorting them. Where that leaves a box mostly empty, or sheds only a few views at a time, the
addresses of the elements themselves are sorted.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hal_core.arrays.aliasing import View, clusters

_MOST_PERIODS, _MOST_SPLITS, _SPARSE = 32, 6, 8


@dataclass(frozen=True)
class Box:
    """`members` are the views within a dense copy of `cover`, with their addresses and strides in elements.

    Unless it is `readable`, a corner of `cover` lies outside the memory that the views are known to have.
    """

    cover: View
    members: list[View]
    readable: bool


def _divide(views: list[View], period: int) -> tuple[list[View], list[View]] | list[list[int]] | None:
    """Each view as a row number and what remains within a row.

    Or the places of the views in each group whose columns meet no other's; or None if no rows of this length fit.
    """
    steps, rests, intervals = [], [], []
    for place, view in enumerate(views):
        steps.append(tuple(stride // period if stride > 0 else -(-stride // period) for stride in view.strides))
        rests.append(view._replace(strides=tuple(s - q * period for s, q in zip(view.strides, steps[-1], strict=True))))
        low, high = rests[-1].ends()
        if high - low >= period:
            return None
        intervals.append((low % period, low % period + high - low, place))
    wrapped, *groups = clusters(intervals, max(high for _, high, _ in intervals) - period)
    if not groups:
        return None
    groups[-1] += wrapped
    if len(groups) > 1:
        return [[place for _, _, place in group] for group in groups]
    rows = [(rest.ends()[0] - groups[0][0][0]) // period for rest in rests]
    return (
        [view._replace(address=row, strides=step) for view, row, step in zip(views, rows, steps, strict=True)],
        [rest._replace(address=rest.address - row * period) for rest, row in zip(rests, rows, strict=True)],
    )


def _periods(views: list[View]) -> Iterator[int]:
    """The strides to divide by. The last divides whatever the caller has left in `views` by then."""
    yield from sorted({abs(s) for view in views for s in view.strides} - {0}, reverse=True)[:_MOST_PERIODS]
    if unit := math.gcd(*(n for view in views for n in (view.address - views[0].address, *view.strides))):
        yield unit


def _fit(views: list[View]) -> Box | list[list[View]]:
    """The box around some views, or the groups that they fall into."""
    rests = list(views)
    members = [view._replace(address=0, strides=(0,) * len(view.shape)) for view in views]
    origin, shape, strides = 0, [], []
    for period in _periods(rests):
        divided = _divide(rests, period)
        if isinstance(divided, list):
            return [[views[place] for place in group] for group in divided]
        if divided is None:
            continue
        rows, rests[:] = divided
        first, last = min(row.ends()[0] for row in rows), max(row.ends()[1] for row in rows)
        count, steps = last - first + 1, [step for row in rows for step in row.strides]
        start, sign = (last, -1) if min(steps, default=0) < 0 >= max(steps, default=0) else (first, 1)
        origin += start * period
        if count > 1:
            shape.append(count)
            strides.append(sign * period)
            members = [
                member._replace(
                    address=member.address * count + sign * (row.address - start),
                    strides=tuple(a * count + sign * b for a, b in zip(member.strides, row.strides, strict=True)),
                )
                for member, row in zip(members, rows, strict=True)
            ]
    cover = View(rests[0].address + origin, tuple(shape), tuple(strides), views[0].key)
    low, high = cover.ends()
    return Box(cover, members, min(v.ends()[0] for v in views) <= low and high <= max(v.ends()[1] for v in views))


def _connected(views: list[View]) -> list[list[View]]:
    """The groups that truly share elements, found by sorting the address of every one."""
    addresses = [view.unbroadcast().addresses() for view in views]
    everything = np.concatenate(addresses)
    order = np.argsort(everything, kind="stable")
    owners = np.repeat(np.arange(len(views)), [len(each) for each in addresses])[order]
    same = np.flatnonzero(np.diff(everything[order]) == 0)
    groups = [[place] for place in range(len(views))]
    for pair in np.unique(owners[same] * len(views) + owners[same + 1]).tolist():
        smaller, larger = sorted((groups[place] for place in divmod(pair, len(views))), key=len)
        if smaller is not larger:
            larger += smaller
            for place in smaller:
                groups[place] = larger
    return [[views[place] for place in group] for group in {id(group): group for group in groups}.values()]


def find_boxes(views: list[View]) -> Iterator[Box]:
    """A box for each group of two or more views that may share an element."""
    views = [v._replace(strides=tuple(s * (n > 1) for n, s in zip(v.shape, v.strides, strict=True))) for v in views]
    pending: list[tuple[list[View], int | None]] = [(views, 0)]
    """Groups, and how often each has been split. None marks one that is known to hold together."""
    while pending:
        group, splits = pending.pop()
        for near in clusters([(*view.ends(), place) for place, view in enumerate(group)]):
            if len(near) < 2:
                continue
            members = [group[place] for _, _, place in near]
            found, elements = _fit(members), sum(math.prod(view.unbroadcast().shape) for view in members)
            if isinstance(found, Box):
                by_element = math.prod(found.cover.shape) > _SPARSE * elements
            else:  # Views that overlap many times over would have more elements than their memory has bytes.
                by_element = (splits or 0) >= _MOST_SPLITS and elements <= max(high for _, high, _ in near) - near[0][0]
            if by_element and splits is not None:
                pending += [(part, None) for part in _connected(members)]
            elif isinstance(found, Box):
                yield found
            else:
                pending += [(part, (splits or 0) + 1) for part in found]
