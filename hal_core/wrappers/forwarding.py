"""Proxies for providers, which pass on whatever they do not intercept."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any, TypeAlias

import hal_core as hal
from hal_core.plugin import Executable, Handle, Launch, Replaceable

Around: TypeAlias = Callable[[tuple[int, ...], Handle, Sequence[Any], Callable[[], None]], None]
"""Takes a launch's range, stream and arguments, and the call that makes it."""


class Forwarding:
    """Forwards unknown names. It derives from no provider protocol, whose defaults would hide `inner`'s methods."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class WrappedProvider(Forwarding):
    """A proxy for one of a device's providers."""

    def __init__(self, inner: Any, device: hal.Device) -> None:
        super().__init__(inner)
        self._device = device


class WrappedLauncher(WrappedProvider):
    """A proxy for a launcher that sees the launches of a graph too."""

    def graph(self, launches: Sequence[Launch], stream: Handle) -> None:
        """Decline, so that the core replays them one by one."""


def wrapping(wrapper: type[WrappedProvider]) -> Callable[..., Any]:
    """A hook wrapper that puts `wrapper` around the provider, outside the wrappers of other plugins."""

    @hal.hookimpl(wrapper=True, tryfirst=True)
    def hook(device: hal.Device) -> Generator[None, Any, Any]:
        provider = yield
        return None if provider is None else wrapper(provider, device)

    return hook


class WatchedExecutable(Forwarding):
    """Hands every launch, plain or bound, to `around`."""

    def __init__(self, inner: Executable, around: Around) -> None:
        super().__init__(inner)
        self._around = around

    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        launch = self._inner.configure(ndrange)

        def watched(stream: Handle, *arguments: Any) -> None:
            self._around(ndrange, stream, arguments, lambda: launch(stream, *arguments))

        return watched

    def bind(self, ndrange: tuple[int, ...], stream: Handle, arguments: Sequence[Any]) -> Callable[[], None]:
        launch = self._inner.bind(ndrange, stream, arguments)
        return functools.partial(self._around, ndrange, stream, arguments, launch)


def in_place_of(prepared: Callable[..., None], run: Callable[..., None]) -> Callable[..., None]:
    """`run` as the result of `Blas.prepare`, such that a capture records what it would for `prepared`."""
    return Replaceable(run, prepared.always) if isinstance(prepared, Replaceable) else run


def key_of(handle: Handle) -> Hashable:
    """A dictionary key for a live handle, which may be any object."""
    return handle if isinstance(handle, Hashable) else id(handle)
