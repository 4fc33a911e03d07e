"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) in the kernel language."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hal_core.compiler.frontend.intrinsics import is_a

_WORD = 0xFFFFFFFF


class Key(NamedTuple):
    """A seed, with the counter's upper 64 bits. Both are `np.uint64`."""

    seed: Any
    upper: Any


def philox(key: Any, counter: Any) -> tuple[Any, Any, Any, Any]:
    """Four `np.uint32` words that depend only on `key` and `counter`, in a kernel or outside one.

    `key` is a 64-bit integer, two 32-bit words, or a key from `Generator.reserve`. `counter` is a 64-bit integer or
    four 32-bit words. Low words come first.
    """
    if is_a(key, Key):
        k0, k1 = _words(key.seed)
        c0, c1 = _words(counter)
        c2, c3 = _words(key.upper)
    else:
        k0, k1 = _words(key)
        c0, c1 = _words(counter[:2] if is_a(counter, tuple) else counter)
        c2, c3 = _words(counter[2:] if is_a(counter, tuple) else 0)
    # Each word lies in the low half of 64 bits, whatever the high half holds. A CPU's vectors then keep their lanes
    # through the widening products, where they would be unpacked and packed in every round.
    for _ in range(10):
        first, second = (c0 & _WORD) * 0xD2511F53, (c2 & _WORD) * 0xCD9E8D57
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second, first >> 32 ^ c3 ^ k1, first
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return np.uint32(c0), np.uint32(c1), np.uint32(c2), np.uint32(c3)


def _words(pair: Any) -> tuple[Any, Any]:
    """Two words, or the halves of one integer."""
    if is_a(pair, tuple):
        low, high = pair
    else:
        low, high = pair, np.uint64(pair) >> 32
    return np.uint64(low) & _WORD, np.uint64(high) & _WORD
