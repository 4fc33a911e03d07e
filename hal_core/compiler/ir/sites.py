"""The places in a user's source that statements refer to, with their messages."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    """A number inside a message: its Python or NumPy type, and the conversion and format that an f-string gave it."""

    kind: type
    conversion: str = ""
    spec: str = ""


@dataclass(frozen=True)
class Site:
    """A place in the user's source that prints or can fault. The text stays here and never enters generated code."""

    file: str
    line: int
    source: str
    message: tuple[str | Piece, ...] = ()
    error: type[Exception] | None = None

    def exception(self, kernel: str, device: str, message: str) -> Exception:
        """The error that a fault here raises."""
        assert self.error
        where = f'in kernel {kernel} on {device}\n  File "{self.file}", line {self.line}\n    {self.source}'
        return self.error(f"{message}, {where}")
