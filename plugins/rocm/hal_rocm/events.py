"""Lets events outlive their streams, as they may in CUDA.

A HIP event keeps a bare pointer to its stream, and hipEventQuery, hipEventSynchronize and, in 5.7, hipStreamWaitEvent
follow it even once the stream is freed. Finalisers call in here at any point, so there is no lock.
"""

from __future__ import annotations

from hal_core.gpu import Binding, DriverTable, TableDriver
from hal_core.plugin import Priority


class EventSafeDriver(TableDriver):
    """Keeps each of our streams until its last event goes. Another library's is touched only while it has work."""

    def __init__(self, api: Binding, table: DriverTable) -> None:
        super().__init__(api, table)
        self._ours: dict[int, bool] = {0: False}
        """Whether each stream of ours is waiting to be destroyed. The null stream never is."""
        self._stream_of: dict[int, int] = {}
        """For each event that was recorded on one of them."""

    def create_stream(self, priority: Priority, blocking: bool) -> int:
        stream = super().create_stream(priority, blocking)
        self._ours[stream] = False
        return stream

    def destroy_stream(self, stream: int) -> None:
        self._ours[stream] = True
        self._destroy_if_unused(stream)

    def _destroy_if_unused(self, stream: int) -> None:
        if self._ours.get(stream) and stream not in self._stream_of.values() and self._ours.pop(stream, False):
            super().destroy_stream(stream)

    def create_untimed_event(self, stream: int) -> int:
        # `query_event` times an event of another library's stream, which HIP refuses for an untimed one.
        return super().create_untimed_event(stream) if stream in self._ours else self.create_event()

    def record_event(self, event: int, stream: int) -> None:
        if stream in self._ours:
            self._stream_of[event] = stream
        super().record_event(event, stream)

    def destroy_event(self, event: int) -> None:
        stream = self._stream_of.pop(event, 0)
        try:
            super().destroy_event(event)
        finally:
            self._destroy_if_unused(stream)

    def query_event(self, event: int) -> bool:
        if event in self._stream_of:
            return super().query_event(event)
        # Timing an event against itself gives the same answer, and leaves its stream alone.
        status = self.api.function(self.table.elapsed)(self.api.ffi.new("float *"), event, event)
        if status != self.table.not_ready:
            self.api.check(self.table.elapsed, status)
        return not status

    def synchronize_event(self, event: int) -> None:
        if event in self._stream_of or not self.query_event(event):
            super().synchronize_event(event)

    def wait_event(self, stream: int, event: int) -> None:
        if event in self._stream_of or not self.query_event(event):
            super().wait_event(stream, event)
