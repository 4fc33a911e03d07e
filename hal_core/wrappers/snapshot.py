"""Host copies of device arrays, with the same layouts and the same overlaps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hal_core as hal
from hal_core.plugin import Handle, Memory, capabilities
from hal_core.wrappers.forwarding import key_of

_ALIGNMENT = 16
_BOUNDARY = 1 << 16


def read(memory: Memory, handle: Handle, offset: int, size: int, stream: Handle) -> NDArray[np.uint8]:
    """Bytes of an allocation. They are fetched from a round offset, so a download that mishandles offsets shows."""
    lead = max(offset, 0) % _BOUNDARY
    data = np.empty(lead + size, np.uint8)
    memory.download(data, handle, offset - lead, stream)
    return data[lead:]


@dataclass
class _Span:
    """Bytes that some arrays cover. Host memory is one `space` of addresses, and otherwise each allocation is one."""

    space: Hashable
    start: int
    stop: int
    handle: Handle
    origin: int
    """Where `handle` points in the space."""


def _span(array: hal.Array) -> _Span:
    on_host = array.device.supports(capabilities.HOST_MEMORY)
    space, origin = (None, array.handle) if on_host else (key_of(array.handle), 0)
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    low, high = (origin + array.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return _Span(space, low, high + array.itemsize, array.handle, origin)


def _merged(spans: Sequence[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if last := next((other for other in merged if other.space == span.space and other.stop > span.start), None):
            last.stop = max(last.stop, span.stop)
        else:
            merged.append(span)
    return merged


class Snapshot:
    """The contents of some arrays of one device, once the work now on `stream` is done."""

    def __init__(self, memory: Memory, arrays: Sequence[hal.Array], stream: Handle) -> None:
        self._arrays = arrays
        self._spans = _merged([_span(array) for array in arrays if array.size])
        self._data = [read(memory, s.handle, s.start - s.origin, s.stop - s.start, stream) for s in self._spans]

    def copies(self) -> list[NDArray[Any]]:
        """A fresh, writable NumPy array for each array."""
        blocks = [
            np.concatenate([np.zeros(span.start % _ALIGNMENT, np.uint8), data])
            for span, data in zip(self._spans, self._data, strict=True)
        ]
        return [self._view(array, blocks) for array in self._arrays]

    def _view(self, array: hal.Array, blocks: list[NDArray[np.uint8]]) -> NDArray[Any]:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        own = _span(array)
        span, block = next(
            (span, block)
            for span, block in zip(self._spans, blocks, strict=True)
            if span.space == own.space and span.start <= own.start < span.stop
        )
        offset = own.origin + array.offset - span.start + span.start % _ALIGNMENT
        return np.ndarray(array.shape, array.dtype, block, offset, array.strides)
