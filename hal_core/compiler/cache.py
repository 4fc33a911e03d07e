"""The disk cache of compiled kernels: private to the user, bounded in size, and safe for many processes at once.

Each file is a binary followed by its SHA-256, so one that is cut short or damaged is built again. Where the folder
cannot be written or is not the user's own, kernels are simply built each time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from hal_core.system.forking import ForkSafeLock

LIMIT = 256 << 20
"""In bytes. The files used longest ago go first."""

_SUFFIX = ".kernel"
_DIGEST = hashlib.sha256().digest_size
_written = LIMIT
"""Bytes since the size was last checked."""

_building: dict[str, ForkSafeLock] = {}
"""Threads that want one kernel at once wait for the first, instead of each starting a compiler."""


def folder() -> Path:
    if chosen := os.environ.get("HAL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("hal-core")


def cached(key: Iterable[str], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from disk if it ran before. `key` must hold all that decides the result."""
    name = hashlib.sha256(repr(list(key)).encode(errors="backslashreplace")).hexdigest()[:40]
    try:
        with _building.setdefault(name, ForkSafeLock()):
            return _fetch(name, build)
    finally:
        _building.pop(name, None)


def _fetch(name: str, build: Callable[[], bytes]) -> bytes:
    path = folder() / f"{name}{_SUFFIX}"
    with contextlib.suppress(OSError), path.open("rb") as file:
        status, data = os.fstat(file.fileno()), file.read()
        trusted = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        if trusted and _checksum(name, data[:-_DIGEST]) == data[-_DIGEST:]:
            with contextlib.suppress(OSError):
                os.utime(path)
            return data[:-_DIGEST]
    binary = build()
    with contextlib.suppress(OSError):
        _store(path, binary + _checksum(name, binary))
    return binary


def _checksum(name: str, binary: bytes) -> bytes:
    return hashlib.sha256(name.encode() + binary).digest()


def _store(path: Path, data: bytes) -> None:
    global _written
    import tempfile  # A process that finds all it needs in the cache does without it.

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)  # Ctrl-C may come after the rename, and must not become an OSError.
        raise
    _written += len(data)
    if _written > LIMIT // 32:
        _written = 0
        _evict(path.parent)


def _evict(directory: Path) -> None:
    files = []
    for entry in os.scandir(directory):
        if entry.name.endswith(_SUFFIX):
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > LIMIT:
            Path(path).unlink(missing_ok=True)
