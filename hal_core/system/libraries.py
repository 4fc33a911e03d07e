"""Finds and opens native libraries through cffi, preferring a copy that the process already has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hal_core.errors import DeviceUnavailableError

if TYPE_CHECKING:
    from cffi import FFI


@dataclass(frozen=True)
class Library:
    """An open library: `symbols` has its declared functions, and `path` is the file that the loader took."""

    symbols: Any
    path: Path
    opened_as: str
    """The path or bare name that the loader was given."""


def _mapped(stem: str) -> list[Path]:
    """The files named `stem`.so* that this process has loaded, including a wheel's renamed `stem`-hash.so*."""
    try:
        lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
    paths = dict.fromkeys(Path(line.split(maxsplit=5)[-1]) for line in lines if stem in line)
    return [path for path in paths if _is_named(path.name, stem)]


def _is_named(name: str, stem: str) -> bool:
    base, dot, _ = name.partition(".so")
    head, _, tag = base.rpartition("-")
    return bool(dot) and (base == stem or (head == stem and all(digit in "0123456789abcdef" for digit in tag)))


def is_loaded(stem: str) -> bool:
    """Whether this process has a copy of a library, named without its ".so"."""
    return bool(_mapped(stem))


def _missing_dependency(candidate: str, message: str) -> str | None:
    """The cause and its fix, if the loader found a library but not what that needs."""
    if old := re.search(r"([^\s:]+): version `([^']+)' not found", message):
        needed = Path(old[1]).name
        cause = f"{candidate} needs {old[2]}, and {old[1]} is too old to have it"
        if not needed.startswith(("libstdc++", "libgcc_s")):
            return f"{cause}: update {needed}, or use a build of {Path(candidate).name} for this system"
        # A process has one copy, that of whichever module asked first, so a newer one beside the library goes unused.
        beside = Path(candidate).with_name(needed)
        newer = beside if beside.is_absolute() and beside.exists() and not beside.samefile(old[1]) else "a newer one"
        return (
            f"{cause}: start Python with LD_PRELOAD set to {newer}, "
            "or update it (under conda: conda install -c conda-forge libstdcxx-ng)"
        )
    if absent := re.search(r"([^\s:]+): cannot open shared object file: No such file", message):
        return f"{candidate} needs {absent[1]}, which was not found: install it, or add its folder to LD_LIBRARY_PATH"
    return None


def open_library(
    ffi: FFI,
    sonames: Sequence[str],
    folders: Iterable[str | os.PathLike[str] | None],
    *,
    reuse: bool = True,
    advice: str = "",
) -> Library:
    """Open the first of `sonames` that loads, or raise `DeviceUnavailableError` with what was tried and `advice`.

    If `reuse`, a copy that is already loaded comes first. Then come `folders` in order; None is the loader's path.
    """
    if isinstance(sonames, str) or isinstance(folders, str | os.PathLike):
        raise TypeError(f"open_library takes a list of names and a list of folders, not {sonames!r} and {folders!r}")
    stem = sonames[0].partition(".so")[0]
    places = list(dict.fromkeys(folders))
    candidates = [str(path) for path in _mapped(stem)] if reuse else []
    for place in places:
        candidates += sonames if place is None else [str(p) for name in sonames if (p := Path(place, name)).exists()]
    broken: dict[str, str] = {}
    fix = f": {advice}" if advice else ""
    for candidate in candidates:
        try:
            symbols = ffi.dlopen(candidate)
        except OSError as error:
            if f"{candidate}: cannot open shared object file" not in str(error):
                message = str(error).partition(".  Additionally")[0]
                broken.setdefault(os.path.realpath(candidate), _missing_dependency(candidate, message) or message + fix)
            continue
        if os.path.isabs(candidate):
            return Library(symbols, Path(candidate), candidate)
        loaded = [path for path in _mapped(stem) if path.name.startswith(candidate)] or _mapped(stem)
        return Library(symbols, loaded[0] if loaded else Path(candidate), candidate)
    searched = ", ".join("the loader's path" if place is None else str(place) for place in places)
    raise DeviceUnavailableError("; ".join(broken.values()) or f"{stem}.so was not found in {searched}{fix}")
