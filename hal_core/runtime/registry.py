"""Finds plugins, lists their backends, and asks their hooks for providers."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field
from typing import Any

import pluggy

from hal_core.errors import DeviceUnavailableError, HalError
from hal_core.plugin import hooks
from hal_core.plugin.providers import Backend
from hal_core.runtime.device import Device
from hal_core.system.forking import ForkSafeLock, unforked


@dataclass(frozen=True)
class BackendStatus:
    """A backend, or a plugin that failed to load. `reason` says why it is not functional."""

    name: str
    loaded: bool
    functional: bool
    reason: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)


@dataclass
class Entry:
    """A backend's name and what stands behind it. Its runtime starts when `devices` is first called."""

    name: str
    plugin: str
    backend: Backend | None
    reason: str | None = None
    found: list[Device] | None = None

    def devices(self) -> list[Device]:
        if self.found is None:
            with unforked(), _lock:
                if self.found is None:
                    self.found = self._probe()
        return self.found

    def _probe(self) -> list[Device]:
        if self.backend is None or self.reason:
            return []
        try:
            infos = self.backend.devices()
            found = [Device(self.backend, index, info, self._provider) for index, info in enumerate(infos)]
        except Exception as error:
            self.reason = _describe(error)
            return []
        if not infos:
            self.reason = "it has no devices"
        return found

    def _provider(self, hook: str, device: Device) -> Any:
        # pluggy calls the last registered plugin first, so the core goes in first, then the backend's own.
        manager = _manager()
        manager.register(_defaults)
        for name in sorted(_plugins, key=lambda name: name != self.plugin):
            manager.register(_plugins[name], name)
        return getattr(manager.hook, hook)(device=device)

    def status(self) -> BackendStatus:
        functional = bool(self.devices())
        try:
            libraries = dict(self.backend.libraries()) if self.backend else {}
        except Exception as error:
            libraries = {"libraries": f"missing: {_describe(error)}"}
        return BackendStatus(self.name, self.backend is not None, functional, self.reason, libraries)


_lock = ForkSafeLock()
_plugins: dict[str, object] = {}
_entries: dict[str, Entry] = {}
_failures: dict[str, Entry] = {}
_discovered = False
_discovering: set[int] = set()
_defaults: object = None
_wrappers: dict[str, str] = {}


def set_builtins(defaults: object, **wrappers: str) -> None:
    """Take the plugin that answers last, and the modules of those that `HAL_<NAME>` turns on, the innermost first."""
    global _defaults, _wrappers
    _defaults, _wrappers = defaults, wrappers


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, DeviceUnavailableError) else f"{type(error).__name__}: {error}"


def _manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    return manager


def _backends_of(plugin: object, name: str) -> list[Entry]:
    """Check a plugin on its own, so that a bad one leaves no trace among the others."""
    version = getattr(plugin, "HAL_API_VERSION", hooks.API_VERSION)
    if version != hooks.API_VERSION:
        raise HalError(f"plugin {name} is written for plugin API {version}, and this hal-core has {hooks.API_VERSION}")
    manager = _manager()
    try:
        manager.register(plugin, name)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise HalError(
                f"plugin {name} has no @hal.hookimpl function: a plugin is a module or object, not {plugin!r}"
            )
    except pluggy.PluginValidationError as error:
        raise HalError(f"plugin {name} does not fit hal-core's hooks: {error}") from None
    return [Entry(backend.name.lower(), name, backend) for group in manager.hook.hal_backends() for backend in group]


def _clash(first: Entry, second: Entry) -> str:
    return (
        f"plugins {first.plugin} and {second.plugin} both claim the backend name {first.name!r}: "
        "uninstall one, or name it in HAL_DISABLE_PLUGINS"
    )


def _disabled() -> set[str]:
    return {name.strip().lower() for name in os.environ.get("HAL_DISABLE_PLUGINS", "").split(",")}


def _known(plugin: object) -> bool:
    return any(plugin is other for other in _plugins.values())


def _load() -> list[tuple[Any, object]]:
    """Each entry point with its plugin or its failure. No lock is held, since a plugin may use hal as it imports."""
    from importlib.metadata import EntryPoint, entry_points

    wrappers = [
        EntryPoint(name, module, hooks.PROJECT)
        for name, module in _wrappers.items()
        if os.environ.get(f"HAL_{name.upper()}", "").lower() not in ("", "0", "false", "no", "off")
    ]
    loaded: list[tuple[Any, object]] = []
    for point in [*entry_points(group=hooks.PROJECT), *wrappers]:
        if point.name.lower() not in _disabled():
            try:
                loaded.append((point, point.load()))
            except (Exception, SystemExit) as error:
                loaded.append((point, error))
    return loaded


def _discover(loaded: list[tuple[Any, object]]) -> None:
    for point, plugin in loaded:
        name = point.name if point.name not in _plugins else f"{point.name} ({point.value})"
        try:
            if isinstance(plugin, BaseException):
                raise plugin
            if _known(plugin):
                continue
            added = _backends_of(plugin, name)
        except (Exception, SystemExit) as error:
            reason = f"plugin {name} ({point.value}) failed to load: {_describe(error)}"
            _failures[name.lower()] = Entry(name.lower(), name, None, reason)
            continue
        _plugins[name] = plugin
        for entry in added:
            first = _entries.setdefault(entry.name, entry)
            if first is not entry:
                first.reason = _clash(first, entry)


def entries() -> dict[str, Entry]:
    """Every backend and every broken plugin, by name."""
    global _discovered
    if not _discovered and threading.get_ident() not in _discovering:  # A plugin may call us as it is imported.
        with unforked():
            _discovering.add(threading.get_ident())
            try:
                loaded = _load()
                with _lock:
                    if not _discovered:
                        _discover(loaded)
                        _discovered = True
            finally:
                _discovering.discard(threading.get_ident())
    with _lock:
        broken = {f"{name} (broken)" if name in _entries else name: entry for name, entry in _failures.items()}
        return _entries | broken


def register(plugin: object, name: str | None = None) -> None:
    """Add a plugin: a module or object with `@hal.hookimpl` functions. Adding it again does nothing.

    Providers are resolved once a device, so register a plugin that replaces or wraps them before using the device.
    """
    name = name or str(getattr(plugin, "__name__", type(plugin).__name__))
    entries()
    with _lock:
        if _known(plugin) or name.lower() in _disabled():
            return
        if name in _plugins:
            name = f"{name} ({len(_plugins)})"
        added: dict[str, Entry] = {}
        for entry in _backends_of(plugin, name):
            if first := (_entries | added).get(entry.name):
                raise HalError(_clash(first, entry))
            added[entry.name] = entry
        _plugins[name] = plugin
        _entries.update(added)


def exchange(entry: Entry) -> Entry:
    """Put `entry` in the place of the one with its name, and return that one."""
    with _lock:
        previous, _entries[entry.name] = _entries[entry.name], entry
        return previous


def backends() -> list[BackendStatus]:
    """Each backend and whether it works. This starts every runtime that is installed, and never raises."""
    return [entry.status() for entry in entries().values()]
