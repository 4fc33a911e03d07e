"""Runs a launch again on the host, and finds the elements of the device's result that cannot be right."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import Executable, Launcher
from hal_core.plugin.codegen import Program
from hal_core.wrappers import rounding
from hal_core.wrappers.algebra import ulp, widened
from hal_core.wrappers.snapshot import Snapshot

Arrays = list[NDArray[Any]]

_SLACK = 4


def unequal(found: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the values differ. NaNs are equal to each other."""
    with np.errstate(all="ignore"):
        return np.asarray((found != expected) & ((found == found) | (expected == expected)))


def _beyond_noise(found: NDArray[Any], expected: NDArray[Any], noisy: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
    """Where `found` is much further from `expected` than noise moved that element.

    Where noise changes a value outright, as in a chaotic kernel, a few runs say little of how far it can go. Such
    elements share the largest move among them.
    """
    wrong, spread = unequal(found, expected), np.zeros(expected.shape)
    with np.errstate(all="ignore"):
        for other in noisy:
            moved = np.abs(widened(other) - widened(expected))
            wrong &= np.isfinite(moved) | ~unequal(other, expected)
            spread = np.maximum(spread, np.where(np.isfinite(moved), moved, 0))
        step: Any = 0
        chaotic = spread > 1
        if expected.dtype.kind not in "biu":  # The noise may vanish as a result is stored in a narrower type.
            step = ulp(expected)
            chaotic = spread > np.maximum(widened(np.abs(expected)) / 100, 64 * step)
        allowed = _SLACK * np.where(chaotic, spread.max(initial=0, where=chaotic), spread) + step
        near = (np.abs(widened(found) - widened(expected)) <= allowed) & (allowed > 0)
    return np.asarray(wrong & ~near)


class Replay:
    """One kernel on the host. Each version of it is built when it is first needed."""

    def __init__(self, program: Program, host: Callable[[], Launcher]) -> None:
        self._program, self._host = program, host
        self._plain = functools.cache(lambda: host().load(rounding.quiet(program)))
        self._noisy = functools.cache(self._load_noisy)
        self.unrepeatable = rounding.is_unrepeatable(program)

    def _load_noisy(self, direction: str, items: int) -> Executable:
        return self._host().load(rounding.perturbed(self._program, direction, items))

    def expected(self, ndrange: tuple[int, ...], values: Sequence[Any], before: Snapshot) -> Arrays | None:
        """The array arguments after the launch, or None if it faults."""
        return _run(self._plain(), ndrange, values, before)

    def wrong(
        self, ndrange: tuple[int, ...], values: Sequence[Any], before: Snapshot, found: Arrays, expected: Arrays
    ) -> list[NDArray[np.bool_]]:
        """For each array argument, where rounding cannot explain `found`. Empty if there is no telling."""
        differing = list(map(unequal, found, expected))
        if not any(mask.any() for mask in differing) or not rounding.is_inexact(self._program):
            return differing
        if not rounding.is_safe_to_perturb(self._program):
            return []
        items = 16 ** max(2, math.ceil(math.log(math.prod(ndrange), 16)))  # Coarse, as each count is compiled.
        runs = []
        for direction in rounding.DIRECTIONS:
            if (run := _run(self._noisy(direction, items), ndrange, values, before)) is None:
                return []
            runs.append(run)
            differing = list(map(_beyond_noise, found, expected, zip(*runs, strict=True)))
            if not any(mask.any() for mask in differing):
                break
        return differing


def _run(executable: Executable, ndrange: tuple[int, ...], values: Sequence[Any], before: Snapshot) -> Arrays | None:
    arrays = before.copies()
    copies = iter(arrays)
    arguments = [hal.asarray(next(copies), copy=False) if isinstance(x, hal.Array) else x for x in values]
    launch = executable.configure(ndrange)
    try:
        launch(hal.current_stream("cpu").handle, *arguments)
    except Exception:  # A fault has whatever class Python would raise, and the device reports its own.
        return None
    return arrays
