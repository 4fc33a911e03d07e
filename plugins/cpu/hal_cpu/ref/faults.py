"""The exceptions that stop a work-item on `ref`."""

from __future__ import annotations

from hal_core.plugin.codegen import Site


class Fault(Exception):
    """Becomes an error of `kind` for the user, placed at `site`, or else at the line that was running."""

    def __init__(self, kind: type[Exception], message: str, site: Site | None = None) -> None:
        super().__init__(message)
        self.kind, self.message, self.site = kind, message, site


class UnwrittenRead(Fault):
    """A read of unwritten memory. The other items run on, since one that writes it would show the cause: a race."""


class Race(Fault):
    """Two accesses that nothing orders."""


def location(site: Site) -> str:
    """The file, line and source of a site, for a message."""
    return f"{site.file}:{site.line} (`{site.source}`)"
