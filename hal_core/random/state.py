"""A generator's state, and the streams that its children get. Saved states depend on every number here."""

from __future__ import annotations

import operator
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hal_core.system.forking import unforked

STREAM_BITS = 56
_NEW_KEYS = 0xFF << STREAM_BITS
"""No retry counts this high, so no draw reads the blocks that new keys come from."""


def integer(value: Any, what: str) -> int:
    try:
        if not isinstance(value, bool | np.bool_):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{what} must be an integer, not {value!r}")


def unsigned(value: Any, what: str, bits: int = 64) -> int:
    if not 0 <= (number := integer(value, what)) < 1 << bits:
        raise ValueError(f"{what} must be from 0 to 2**{bits} - 1, not {number}")
    return number


@dataclass(frozen=True)
class State:
    """All that decides a generator's future. `position` counts blocks of four words, and `spawned` children."""

    key: int
    stream: int = 0
    position: int = 0
    spawned: int = 0

    def __post_init__(self) -> None:
        for name, bits in (("key", 64), ("stream", STREAM_BITS), ("position", 64), ("spawned", 64)):
            object.__setattr__(self, name, unsigned(getattr(self, name), f"a generator's {name}", bits))

    @staticmethod
    def seeded(seed: Any) -> State:
        """The start of a seed's stream. None takes a seed from the operating system."""
        return State(int.from_bytes(os.urandom(8)) if seed is None else unsigned(seed, "a seed"))

    @property
    def counter(self) -> int:
        return self.stream << 64 | self.position

    def advanced(self, blocks: int) -> State:
        if (self.position + blocks) >> 64:
            raise OverflowError(f"this stream has fewer than {blocks} of its 2**64 counters left: spawn another")
        after = object.__new__(State)  # Every draw comes here, and the fields need no second check.
        vars(after).update(vars(self), position=self.position + blocks)
        return after

    def child(self, index: int) -> State:
        """The state of child number `index`.

        In binary, `stream + 1` is a 1 and then the Elias gamma code of each ancestor's number, counted from 1.
        No code starts another, so each line of descent has a stream of its own. One too long for that gets a new key.
        """
        number = index + 1
        stream = ((self.stream + 1) << (2 * number.bit_length() - 1) | number) - 1
        return State(self.new_key(index)) if stream >> STREAM_BITS else State(self.key, stream)

    def new_key(self, index: int) -> int:
        with unforked():
            from hal_core.ops.philox import Key, philox

        low, high, _, _ = philox(Key(self.key, _NEW_KEYS | self.stream), index)
        return int(high) << 32 | int(low)

    def after_spawning(self, count: int) -> State:
        return replace(self, spawned=self.spawned + count)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (1, self.key, self.stream, self.position, self.spawned)


def restore(version: int, *fields: int) -> State:
    """Pickles name this function, so it stays here."""
    if version != 1:
        raise ValueError(f"this generator was saved in format {version}, and this hal-core reads format 1: upgrade it")
    return State(*fields)
