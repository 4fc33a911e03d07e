"""Tells the owner of shared memory when no other process has it open, and an opener when it is gone.

Each owner has one ledger: a nameless file that others reach through /proc. It starts with a random token, and has a
byte for each allocation on offer. An opener locks that byte and then reads it; the owner clears it and then looks for
locks. So one of them always sees the other, and the kernel drops the lock of an opener that dies.

Offers end in finalisers, at any point in any thread, so that side takes no lock.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import stat
import struct
from collections import deque
from dataclasses import dataclass

from hal_core.errors import HalError

_TOKEN_BYTES = 16
_OFFERED, _WITHDRAWN = b"\1", b"\0"
_FLOCK = struct.Struct("hhqqi4x")


class StaleHandleError(HalError, ValueError):
    """The array behind a shared handle has been freed, or its process has ended."""


@dataclass(frozen=True)
class Ticket:
    """One byte of one process's ledger. Process ids and descriptors are reused, but the token is not."""

    user: int
    pid: int
    descriptor: int
    token: bytes
    place: int

    def freed(self) -> StaleHandleError:
        return StaleHandleError(
            f"the array behind this handle has been freed or dropped by its owner, process {self.pid}: "
            "keep it there until the handle has been opened"
        )


def _lock(descriptor: int, command: int, kind: int, place: int) -> int:
    """These locks belong to an open file, so closing one lease leaves a process's others in force."""
    answer: int = _FLOCK.unpack(fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, place, 1, 0)))[0]
    return answer


class Ledger:
    """This process's offers. `waiting` keeps the memory of those that were withdrawn while somebody had them open."""

    def __init__(self) -> None:
        self.pid, self.token = os.getpid(), os.urandom(_TOKEN_BYTES)
        self.descriptor = os.memfd_create("hal-core-leases")
        os.fchmod(self.descriptor, 0o600)
        os.write(self.descriptor, self.token)
        self.places = itertools.count(_TOKEN_BYTES)
        self.waiting: deque[tuple[int, object]] = deque()

    def offer(self) -> Ticket:
        place = next(self.places)
        os.pwrite(self.descriptor, _OFFERED, place)
        return Ticket(os.geteuid(), self.pid, self.descriptor, self.token, place)

    def withdraw(self, place: int, keeper: object) -> None:
        """Refuse new openers, and hold `keeper` for as long as there are old ones."""
        if self.pid == os.getpid():  # A forked child has the same file, but not the offers.
            os.pwrite(self.descriptor, _WITHDRAWN, place)
            self._keep_if_leased(place, keeper)

    def _keep_if_leased(self, place: int, keeper: object) -> None:
        if _lock(self.descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, place) != fcntl.F_UNLCK:
            self.waiting.append((place, keeper))

    def reclaim(self) -> None:
        """Let go of the memory whose last opener has left."""
        with contextlib.suppress(IndexError):  # Another thread may be doing the same.
            for _ in range(len(self.waiting) if self.pid == os.getpid() else 0):
                self._keep_if_leased(*self.waiting.popleft())


def _open_ledger(ticket: Ticket) -> int:
    path = f"/proc/{ticket.pid}/fd/{ticket.descriptor}"
    if ticket.user != os.geteuid():
        raise PermissionError(f"this handle belongs to user {ticket.user}, not {os.geteuid()}: run both as one user")
    try:
        if stat.S_ISREG(os.stat(path).st_mode):  # It may now be anything, and opening a pipe or a device has effects.
            descriptor = os.open(path, os.O_RDONLY)
            with contextlib.ExitStack() as unless_right:
                unless_right.callback(os.close, descriptor)
                if os.pread(descriptor, _TOKEN_BYTES, 0) == ticket.token:
                    unless_right.pop_all()
                    return descriptor
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
    raise StaleHandleError(
        f"the owner of this handle, process {ticket.pid}, is gone, or {path} is out of reach: "
        "keep it running until the handle has been opened, on this machine and in this PID namespace"
    )


def take(ticket: Ticket) -> int:
    """A descriptor that keeps the owner from freeing the memory until it is closed."""
    descriptor = _open_ledger(ticket)
    try:
        _lock(descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, ticket.place)
        if os.pread(descriptor, 1, ticket.place) != _OFFERED:
            raise ticket.freed()
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
