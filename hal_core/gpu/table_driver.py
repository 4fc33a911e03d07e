"""The part of a `Driver` in which HIP-like runtimes differ only by the names of their functions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hal_core.errors import BackendError, OutOfMemoryError
from hal_core.gpu.binding import Binding
from hal_core.gpu.driver import Dim3, Driver
from hal_core.host_memory import pointer
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Kind, Priority

_CAPTURE_INVALIDATED, _CAPTURES = 901, 8
"""The status of a capture during which any thread of any library waited for the device, and how often to try."""

_EVERY_DEVICE = {
    capabilities.SHARED,
    capabilities.FLOAT64,
    capabilities.ATOMICS,
    capabilities.GROUPS,
    capabilities.PRINT,
    capabilities.NATIVE,
}


@dataclass(frozen=True)
class PeerTable:
    """The functions for access to another device's memory."""

    can_access: str
    enable: str
    already_enabled: int
    refusals: tuple[int, ...] = ()
    """The statuses of `enable` that mean a copy must go through the host, such as for too many peers."""


@dataclass(frozen=True)
class IpcTable:
    """The functions for memory shared between processes."""

    handle: str
    """The declared struct that `export` fills and `open` takes by value."""
    export: str
    open: str
    close: str
    open_flags: int


@dataclass(frozen=True)
class DriverTable:
    """A runtime's names and numbers. Its handles and addresses must be declared as `uintptr_t`."""

    allocate: Mapping[Kind, tuple[str, tuple[int, ...]]]
    """For "device", "pinned" and "managed": the function, and its arguments after the size."""
    free: str
    free_pinned: str
    zero: str
    priority_range: str
    create_stream: str
    destroy_stream: str
    synchronize_stream: str
    wait_event: str
    create_event: str
    destroy_event: str
    record_event: str
    query_event: str
    synchronize_event: str
    elapsed: str
    load_module: str
    unload_module: str
    function: str
    launch: str
    begin_capture: str
    end_capture: str
    instantiate_graph: str
    destroy_captured: str
    launch_graph: str
    destroy_graph: str
    relaxed_capture: int
    """The capture mode that forbids nothing in other threads, nor in finalisers that run in this one."""
    non_blocking: int
    """The flag of a stream that ignores the null stream."""
    out_of_memory: int
    not_ready: int
    peers: PeerTable | None = None
    ipc: IpcTable | None = None
    """With it, declare `capabilities.IPC` among a device's optional ones."""
    untimed_event: int = 0
    """The flag of an event that takes no time stamp."""


class TableDriver(Driver):
    """A subclass adds `devices`, `enter`, `leave`, `copy` and `best_block_size`."""

    address_of = staticmethod(pointer)
    """A pointer to some bytes: `api.ffi.from_buffer` without its Python frame."""

    def __init__(self, api: Binding, table: DriverTable) -> None:
        self.api, self.table = api, table

    @staticmethod
    def capabilities(optional: Mapping[str, int]) -> frozenset[str]:
        """What every device of such a runtime can do, and each of `optional` whose value is not 0."""
        return frozenset(_EVERY_DEVICE | {name for name, present in optional.items() if present})

    def _create(self, name: str, *arguments: Any) -> int:
        handle: int = self.api.get(name, "uintptr_t", *arguments)
        return handle

    def allocate(self, size: int, kind: Kind) -> int:
        name, flags = self.table.allocate["device" if kind == "shared" else kind]
        if size >> 63:
            raise OutOfMemoryError(f"{size:,} bytes is more than {name} can be asked for")
        return self._create_in_memory(name, size, *flags)

    def _create_in_memory(self, name: str, *arguments: Any) -> int:
        """`_create` for a call that takes device memory."""
        try:
            return self._create(name, *arguments)
        except BackendError as error:
            if error.code == self.table.out_of_memory:
                raise OutOfMemoryError(str(error)) from None
            raise

    def free(self, address: int, kind: Kind) -> None:
        self.api.call(self.table.free_pinned if kind == "pinned" else self.table.free, address)

    def zero(self, address: int, size: int, stream: int) -> None:
        self.api.call(self.table.zero, address, 0, size, stream)

    def create_stream(self, priority: Priority, blocking: bool) -> int:
        level = 0
        if priority != "normal":
            lowest, highest = self.api.pair(self.table.priority_range)
            level = highest if priority == "high" else lowest
        return self._create_in_memory(self.table.create_stream, 0 if blocking else self.table.non_blocking, level)

    def destroy_stream(self, stream: int) -> None:
        self.api.call(self.table.destroy_stream, stream)

    def synchronize_stream(self, stream: int) -> None:
        self.api.call(self.table.synchronize_stream, stream)

    def wait_event(self, stream: int, event: int) -> None:
        self.api.call(self.table.wait_event, stream, event, 0)

    def create_event(self) -> int:
        return self._create(self.table.create_event, 0)

    def create_untimed_event(self, stream: int) -> int:
        return self._create(self.table.create_event, self.table.untimed_event)

    def destroy_event(self, event: int) -> None:
        self.api.call(self.table.destroy_event, event)

    def record_event(self, event: int, stream: int) -> None:
        self.api.call(self.table.record_event, event, stream)

    def query_event(self, event: int) -> bool:
        status = self.api.function(self.table.query_event)(event)
        if status == self.table.not_ready:
            return False
        self.api.check(self.table.query_event, status)
        return True

    def synchronize_event(self, event: int) -> None:
        self.api.call(self.table.synchronize_event, event)

    def elapsed(self, start: int, end: int) -> float:
        milliseconds: float = self.api.get(self.table.elapsed, "float", start, end)
        return milliseconds / 1000

    def load_module(self, binary: bytes) -> int:
        return self._create_in_memory(self.table.load_module, binary)

    def unload_module(self, module: int) -> None:
        self.api.call(self.table.unload_module, module)

    def function(self, module: int, name: str) -> int:
        return self._create(self.table.function, module, name.encode())

    def capture(self, stream: int, run: Callable[[], None]) -> int:
        for _ in range(_CAPTURES - 1):
            try:
                return self._capture(stream, run)
            except BackendError as error:
                if error.code != _CAPTURE_INVALIDATED:
                    raise
        return self._capture(stream, run)

    def _capture(self, stream: int, run: Callable[[], None]) -> int:
        api, table = self.api, self.table
        captured = api.ffi.new("uintptr_t *")
        api.call(table.begin_capture, stream, table.relaxed_capture)
        with contextlib.ExitStack() as on_error:
            try:
                try:
                    run()
                finally:
                    status = api.function(table.end_capture)(stream, captured)
                api.check(table.end_capture, status)
                graph = self._create_in_memory(table.instantiate_graph, captured[0], 0)
                on_error.callback(self.destroy_graph, graph)
            finally:
                if captured[0]:
                    api.call(table.destroy_captured, captured[0])
            on_error.pop_all()
        return graph

    def launch_graph(self, graph: int, stream: int) -> None:
        self.api.call(self.table.launch_graph, graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self.api.call(self.table.destroy_graph, graph)

    def launch_arguments(self, function: int, grid: Dim3, block: Dim3, stream: int) -> tuple[Any, ...]:
        """What the launch function takes before the kernel's parameters. The 0 is dynamic shared memory."""
        return function, *grid, *block, 0, stream

    def launch(self, function: int, grid: Dim3, block: Dim3, stream: int, parameters: Sequence[bytes]) -> None:
        leading = self.launch_arguments(function, grid, block, stream)
        self.api.call(self.table.launch, *leading, list(map(self.address_of, parameters)), self.api.ffi.NULL)

    def launcher(self, function: int, grid: Dim3, block: Dim3, stream: int, params: bytearray) -> Callable[[], int]:
        return self.prepared_launch(*self.launch_arguments(function, grid, block, stream), params=params)

    def prepared_launch(self, *leading: Any, params: bytearray) -> Callable[[], int]:
        """The launch function with every argument converted already. The last two are the parameters and null."""
        pointers = self.api.ffi.new("void *[1]", [self.address_of(params)])
        return functools.partial(self.api.function(self.table.launch), *leading, pointers, self.api.ffi.NULL)

    def check_launch(self, status: int) -> None:
        self.api.check(self.table.launch, status)

    def device_id(self, index: int) -> int:
        """What `PeerTable.can_access` takes for a device."""
        return index

    def peer_id(self, index: int) -> int:
        """What `PeerTable.enable` takes for the peer."""
        return index

    def can_access_peer(self, index: int, peer: int) -> bool:
        peers = self.table.peers
        return bool(peers and self.api.get(peers.can_access, "int", self.device_id(index), self.device_id(peer)))

    def enable_peer_access(self, peer: int) -> bool:
        if not (peers := self.table.peers):
            return False
        try:
            self.api.call(peers.enable, self.peer_id(peer), 0)
        except BackendError as error:  # Explaining a status also clears it, in a runtime that keeps it on record.
            if error.code in peers.refusals:
                return False
            if error.code != peers.already_enabled:
                raise
        return True

    def export_memory(self, address: int) -> bytes:
        if not (ipc := self.table.ipc):
            return super().export_memory(address)
        handle = self.api.ffi.new(f"{ipc.handle} *")
        self.api.call(ipc.export, handle, address)
        return bytes(self.api.ffi.buffer(handle))

    def open_memory(self, token: bytes) -> int:
        if not (ipc := self.table.ipc):
            return super().open_memory(token)
        handle = self.api.ffi.new(f"{ipc.handle} *")
        self.api.ffi.buffer(handle)[:] = token
        return self._create_in_memory(ipc.open, handle[0], ipc.open_flags)

    def close_memory(self, address: int) -> None:
        if ipc := self.table.ipc:
            self.api.call(ipc.close, address)
