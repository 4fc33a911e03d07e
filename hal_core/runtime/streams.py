"""Streams and events as users see them."""

from __future__ import annotations

import operator
from typing import Any, cast

from hal_core.errors import DeviceMismatchError
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Handle, Priority
from hal_core.runtime import recording
from hal_core.runtime.device import Device
from hal_core.runtime.queues import Marker, Owner, Queue
from hal_core.runtime.selection import DeviceSpec, target


class Event:
    """A point in a stream, from `Stream.record`."""

    def __init__(self, queue: Queue) -> None:
        queue.queues.usable()
        self.device = queue.queues.device
        self._queue = queue
        self._marker = Marker(queue, timed=True)
        self._handle = self._marker.event

    def done(self) -> bool:
        """Whether the stream has passed this point."""
        return self._queue.queues.usable().done(self._handle, False)

    def synchronize(self) -> None:
        """Wait until the stream has passed this point, and raise the first fault of its kernels."""
        recording.refuse("a wait")
        self._queue.queues.usable().done(self._handle, True)
        self._queue.queues.report([*self._queue.upstream, self._queue])

    def elapsed(self, later: Event) -> float:
        """Seconds from this event to a later one of the same device. Waits for both."""
        if not isinstance(later, Event):
            raise TypeError(f"elapsed() takes a later hal.Event, not {type(later).__name__}")
        if later.device is not self.device:
            raise DeviceMismatchError(f"cannot time from an event on {self.device} to one on {later.device}")
        self.synchronize()
        later.synchronize()
        return self._queue.queues.streams.elapsed(self._handle, later._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a hal.Event cannot be pickled or copied")


class Stream:
    """A sequence of work on one device. `with stream:` sends this thread's or task's work for that device to it."""

    device: Device
    priority: Priority
    _owner: Owner

    def __init__(self, device: DeviceSpec = None, priority: str = "normal") -> None:
        self.device = target(device)
        self.priority = cast(Priority, str(priority).lower())
        if self.priority not in ("low", "normal", "high"):
            raise ValueError(f"priority must be 'low', 'normal' or 'high', not {priority!r}")
        if self.priority != "normal":
            self.device._require(capabilities.STREAM_PRIORITIES, f"a stream of {self.priority} priority")
        self._owner = self.device._queues.create(self.priority)

    @classmethod
    def from_handle(cls, device: DeviceSpec, handle: int) -> Stream:
        """Borrow another library's stream, which must outlive the result."""
        return cls._around(target(device)._queues.create("normal", native=operator.index(handle)))

    @classmethod
    def _around(cls, owner: Owner) -> Stream:
        stream = cls.__new__(cls)
        stream.device, stream.priority, stream._owner = owner.queue.queues.device, "normal", owner
        return stream

    @property
    def handle(self) -> Handle:
        """The backend's own handle: on a GPU, the native stream as an integer."""
        return self._owner.queue.handle

    def synchronize(self) -> None:
        """Wait for the work on this stream, and raise the first fault of its kernels."""
        self._owner.queue.synchronize()

    def record(self) -> Event:
        """An event that completes with the work now on this stream."""
        recording.refuse("an event")
        return Event(self._owner.queue)

    def wait(self, event: Event) -> None:
        """Hold later work on this stream until `event`. For another device's event, the host does the waiting."""
        if not isinstance(event, Event):
            raise TypeError(f"a stream waits for a hal.Event, such as other.record(), not {type(event).__name__}")
        recording.refuse("a wait")
        if event.device is self.device:
            self.device._queues.usable().wait(self.handle, event._handle)
            self._owner.queue.depend(event._queue)
        else:
            event.synchronize()

    def __enter__(self) -> Stream:
        entered = self.device._queues.entered
        entered.set((self, entered.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        entered = self.device._queues.entered
        if stack := entered.get():
            entered.set(stack[1])

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a hal.Stream cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<hal.Stream on {self.device}, {self.priority} priority>"


def current_stream(device: DeviceSpec = None) -> Stream:
    """The innermost `with stream:` for a device, else this thread's default stream."""
    queues = target(device)._queues
    entered = queues.entered.get()
    if not entered and not hasattr(queues.local, "stream"):
        queues.local.stream = Stream._around(queues.default())
    stream: Stream = entered[0] if entered else queues.local.stream
    return stream
