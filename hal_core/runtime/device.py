"""A device: its description, its providers, its pool and its streams."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from hal_core.errors import DeviceUnavailableError, UnsupportedError
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Backend, DeviceInfo, Launcher, Memory, Streams
from hal_core.plugin.transport import Transport
from hal_core.runtime.device_queues import Queues
from hal_core.runtime.pool import MemoryStats, Pool
from hal_core.runtime.queues import Queue
from hal_core.system.forking import ForkSafeLock, after_fork, unforked

scope: ContextVar[tuple[Device | None, Any]] = ContextVar("hal_device", default=(None, None))
"""The current device, and the scope to go back to. Keeping the stack here lets threads share one `with device:`."""


class Device:
    """One compute device. Get it from `hal.device`; `with device:` makes it current."""

    def __init__(self, backend: Backend, index: int, info: DeviceInfo, ask: Callable[[str, Device], Any]) -> None:
        self.backend = backend.name.lower()
        self.index = index
        self.info = info
        self._backend = backend
        self._ask = ask
        self._providers: dict[str, Any] = {}
        self._lock = ForkSafeLock()
        self._host = capabilities.HOST_MEMORY in info.capabilities
        self._queues = Queues(self, backend.streams(index))
        self._queue: Callable[[], Queue] = self._queues.current
        self._pool = Pool(self)
        after_fork(self._forked)

    def supports(self, name: str) -> bool:
        """Whether the device declares a capability from `hal_core.plugin.capabilities`."""
        return name.lower() in self.info.capabilities

    def synchronize(self) -> None:
        """Wait for all of the device's streams, and raise the first fault of their kernels."""
        self._queues.synchronize()

    def memory_stats(self) -> MemoryStats:
        """The bytes that arrays hold now, that the pool keeps for reuse, and that arrays have held at most."""
        return self._pool.stats()

    def trim(self) -> None:
        """Give the pool's unused memory, and streams that have ended, back to the driver."""
        self._queues.usable()
        self._pool.trim()
        self._queues.reap()

    def __enter__(self) -> Device:
        scope.set((self, scope.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        scope.set(scope.get()[1] or (None, None))  # A generator may leave in another context than it entered in.

    def __str__(self) -> str:
        return f"{self.backend}:{self.index}"

    def __repr__(self) -> str:
        return f"<hal.Device {self} ({self.info.name})>"

    def _require(self, capability: str, purpose: str) -> None:
        if capability not in self.info.capabilities:
            raise UnsupportedError(f"{self} lacks the capability {capability!r} for {purpose}: use another device")

    @property
    def origin(self) -> Backend:
        """For plugins: the backend object that listed this device."""
        return self._backend

    @property
    def streams(self) -> Streams | None:
        """For plugins: the backend's streams, or None if the device is synchronous."""
        return None if self._queues.only else self._queues.streams

    def provider(self, hook: str, required: bool = True) -> Any:
        """For plugins: the answer to a hook such as "hal_memory", with every wrapper around it."""
        if hook not in self._providers:
            with unforked(), self._lock:
                if hook not in self._providers:
                    self._providers[hook] = self._ask(hook, self)
        provider = self._providers[hook]
        if provider is None and required:
            raise UnsupportedError(f"no plugin answers {hook} for {self}: use another device")
        return provider

    @property
    def _memory(self) -> Memory:
        memory: Memory = self.provider("hal_memory")
        return memory

    @property
    def _launcher(self) -> Launcher:
        launcher: Launcher = self.provider("hal_launcher")
        return launcher

    @property
    def _transport(self) -> Transport | None:
        transport: Transport | None = self.provider("hal_transport", required=False)
        return transport

    def _forked(self) -> None:
        """In a forked child: close a runtime that cannot follow."""
        lost = None
        if not self._backend.survives_fork:
            lost = DeviceUnavailableError(
                f"{self} was started before this process forked, and its runtime does not survive a fork: "
                "start workers with multiprocessing's 'spawn' method, or fork before the first use of the device"
            )
        self._queues.forked(lost)
