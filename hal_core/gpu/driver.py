"""The small interface that a HIP-like GPU runtime gives to `hal_core.gpu`.

Each method is about one native call. Addresses, streams, events, modules and functions are plain integers. A failed
call raises `BackendError`, or `OutOfMemoryError` from `allocate`. Methods act on the device that `enter` made current.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from hal_core.errors import UnsupportedError
from hal_core.plugin.providers import DeviceInfo, Kind, Priority

if TYPE_CHECKING:
    from hal_core.compiler.render.dialect import Dialect

Dim3: TypeAlias = tuple[int, int, int]


class Toolchain(Protocol):
    """A run-time compiler. It needs no device."""

    dialect: Dialect
    """How to write source for it."""
    identity: str
    """Text that differs between any two builds of the compiler. It keys the disk cache."""

    @abstractmethod
    def options(self, architecture: str, math: str) -> Sequence[str]:
        """The flags for a target and a math mode: "default", "exact" or "fast".

        Raises `UnsupportedError` for an architecture that this compiler does not know.
        """

    @abstractmethod
    def compile(self, source: str, options: Sequence[str]) -> bytes:
        """A loadable binary, or `CompileError` with the compiler's log."""


class Driver(Protocol):
    """A started GPU runtime."""

    max_grid: Dim3
    """The most blocks in one launch, along x, y and z."""
    max_threads: int
    """The most threads in one launch along any one axis."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """The devices by index, without making a context on any."""

    @abstractmethod
    def enter(self, index: int) -> Any:
        """Make a device current in this thread. Returns what `leave` needs, or None if there is nothing to undo."""

    @abstractmethod
    def leave(self, previous: Any) -> None:
        """Restore the device that was current before `enter`."""

    @abstractmethod
    def allocate(self, size: int, kind: Kind) -> int:
        """An address that kernels can use. The host can use that of pinned memory too."""

    @abstractmethod
    def free(self, address: int, kind: Kind) -> None: ...

    @abstractmethod
    def copy(self, dst: int, src: int, size: int, stream: int) -> None:
        """Queue a copy between any two addresses, of the host, the device or a peer whose access is enabled."""

    @abstractmethod
    def zero(self, address: int, size: int, stream: int) -> None:
        """Queue the clearing of `size` bytes."""

    @abstractmethod
    def create_stream(self, priority: Priority, blocking: bool) -> int:
        """A new stream. A `blocking` one is ordered both ways with the null stream."""

    @abstractmethod
    def destroy_stream(self, stream: int) -> None: ...

    @abstractmethod
    def synchronize_stream(self, stream: int) -> None: ...

    @abstractmethod
    def wait_event(self, stream: int, event: int) -> None: ...

    @abstractmethod
    def create_event(self) -> int: ...

    def create_untimed_event(self, stream: int) -> int:
        """An event to be recorded on `stream`, and never given to `elapsed`."""
        return self.create_event()

    @abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abstractmethod
    def record_event(self, event: int, stream: int) -> None: ...

    @abstractmethod
    def query_event(self, event: int) -> bool: ...

    @abstractmethod
    def synchronize_event(self, event: int) -> None: ...

    @abstractmethod
    def elapsed(self, start: int, end: int) -> float:
        """Seconds between two completed events."""

    @abstractmethod
    def load_module(self, binary: bytes) -> int:
        """Load a binary, which the caller keeps alive until it unloads the module."""

    @abstractmethod
    def unload_module(self, module: int) -> None: ...

    @abstractmethod
    def function(self, module: int, name: str) -> int: ...

    @abstractmethod
    def best_block_size(self, function: int, limit: int) -> int:
        """The block size, at most `limit`, that fills the device best."""

    @abstractmethod
    def launcher(self, function: int, grid: Dim3, block: Dim3, stream: int, params: bytearray) -> Callable[[], int]:
        """The fastest possible call that launches a kernel whose one parameter is a struct.

        Each call takes what `params` holds then, and returns the native status unchecked. The caller keeps `params`.
        """

    @abstractmethod
    def launch(self, function: int, grid: Dim3, block: Dim3, stream: int, parameters: Sequence[bytes]) -> None:
        """Launch a kernel that has any number of parameters."""

    @abstractmethod
    def capture(self, stream: int, run: Callable[[], None]) -> int:
        """An executable graph of the launches that `run` makes on a non-blocking stream."""

    @abstractmethod
    def launch_graph(self, graph: int, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: int) -> None:
        """Release a graph. Launches of it that are queued must still run."""

    @abstractmethod
    def check_launch(self, status: int) -> None:
        """Raise `BackendError` for a launch's status, unless it is 0."""

    def can_access_peer(self, index: int, peer: int) -> bool:
        """Whether one device could read another's memory. Neither need be current."""
        return False

    def enable_peer_access(self, peer: int) -> bool:
        """Let this device read a peer's memory, which another library may have done already. False if it cannot."""
        return False

    def export_memory(self, address: int) -> bytes:
        """What another process needs to open a whole allocation. Needed for the capability "ipc"."""
        raise UnsupportedError("this runtime cannot share memory with other processes: send a copy")

    def open_memory(self, token: bytes) -> int:
        """The address here of what another process exported."""
        raise UnsupportedError("this runtime cannot open another process's memory: send a copy")

    def close_memory(self, address: int) -> None:
        """Undo `open_memory`."""
        return
