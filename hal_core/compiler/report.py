"""How a running kernel reports faults and output: the layout of its buffers, and their reading on the host.

A report is `REPORT_WORDS` 64-bit words, zero at first. A log is a run of records: kernel, site, numbers.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hal_core import dtypes
from hal_core.compiler.ir import Piece, Site
from hal_core.dtypes import HostArray

FAULTED, KERNEL, SITE, LATEST, CURSOR, WORDS = range(6)
"""Whether there was a fault, the first's kernel and site, the latest's kernel, the log's length, and numbers."""

MAX_FAULT_WORDS = 26
REPORT_WORDS = WORDS + MAX_FAULT_WORDS
LOG_WORDS = 1 << 21
LOG_END = (1 << 64) - 1
"""Stands where a record did not fit."""

Describe = Callable[[int], tuple[str, Sequence[Site]]]
"""From a kernel's number to its name and sites."""


def _number(kind: type, words: Iterator[int]) -> object:
    dtype = dtypes.resolve(kind)
    if dtype.kind in "biu":
        return kind(np.uint64(next(words)).astype(dtype))
    wide = dtype.itemsize == (16 if dtype.kind == "c" else 8)
    parts = [next(words) for _ in range(2 if dtype.kind == "c" else 1)]
    floats = np.array(parts, np.uint64).view(np.float64) if wide else np.array(parts, np.uint32).view(np.float32)
    return kind(complex(*floats) if dtype.kind == "c" else floats[0])


def _piece(piece: Piece, words: Iterator[int]) -> str:
    number = _number(piece.kind, words)
    return format(
        {"s": str, "r": repr, "a": ascii}[piece.conversion](number) if piece.conversion else number, piece.spec
    )


def _message(site: Site, words: Iterator[int]) -> str:
    return "".join(piece if isinstance(piece, str) else _piece(piece, words) for piece in site.message)


def deliver(report: HostArray, log: HostArray | None, describe: Describe, device: str) -> None:
    """Write out the log, then raise the fault if there was one. Both buffers are uint64 arrays."""
    length = int(report[CURSOR])
    if log is not None and length:
        words, text = iter(log[:length].tolist()), []
        for kernel in words:
            if kernel == LOG_END:
                break
            text.append(_message(describe(kernel)[1][next(words)], words))
        sys.stdout.write("".join(text))
        if length > LOG_WORDS:
            print(
                f"{device}: later output was dropped: kernels printed more than {LOG_WORDS * 8 >> 20} MiB",
                file=sys.stderr,
            )
    if report[FAULTED]:
        name, sites = describe(int(report[KERNEL]))
        site = sites[int(report[SITE])]
        raise site.exception(name, device, _message(site, iter(report[WORDS:].tolist())))
