"""Host memory that other processes can map.

A segment is an anonymous file, reached through its owner's /proc/PID/fd. So only the same user can open it, and the
kernel frees it with its last mapping, however the processes end.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import resource

import hal_core as hal
from hal_core.plugin import Finalizer

AVAILABLE = hasattr(os, "memfd_create")

_MAP_FIXED = 0x10
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_ssize_t
_mmap.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]

_descriptors: set[int] = set()


class Segment(mmap.mmap):
    """Anonymous shared memory, with a file mapped over it.

    Given the file itself, `mmap` would keep a second descriptor, and accept a size that the system can never provide.
    """

    descriptor: int | None = None
    name = ""
    obstacle = "it belongs to another process"
    """Why it cannot be exported, if it has no descriptor."""

    @property
    def address(self) -> int:
        return ctypes.addressof(ctypes.c_char.from_buffer(self))

    def _map_file(self, descriptor: int) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        if _mmap(self.address, len(self), access, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) == -1:
            raise hal.OutOfMemoryError(f"cannot map {len(self):,} shared bytes: {os.strerror(ctypes.get_errno())}")

    @classmethod
    def create(cls, size: int) -> Segment:
        """New memory. Short of descriptors it still works, and is shared with forked children, but has no `token`."""
        segment = cls(-1, size)
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if not AVAILABLE:
            segment.obstacle = "this system has no os.memfd_create, so send a copy"
        elif len(_descriptors) >= limit // 2:
            segment.obstacle = (
                f"shared arrays held half of this process's {limit} file descriptors when it was made, "
                "so share views of one large array, or raise `ulimit -n`"
            )
        else:
            segment._attach_file()
        return segment

    def _attach_file(self) -> None:
        self.name = f"hal-core-{os.urandom(16).hex()}"
        self.finalizer = Finalizer(_close)
        try:
            self.descriptor = descriptor = os.memfd_create(self.name)
            self.finalizer.arm(descriptor)
            _descriptors.add(descriptor)
            os.fchmod(descriptor, 0o600)
            os.ftruncate(descriptor, len(self))
        except OSError as error:
            self.descriptor = None
            self.finalizer.run()
            self.obstacle = f"it could be given no file ({error.strerror}), so check `ulimit -n` and `ulimit -f`"
        else:
            self._map_file(descriptor)

    def token(self) -> bytes:
        """What `open` needs in another process."""
        if self.descriptor is None:
            raise hal.UnsupportedError(f"this array cannot be shared: {self.obstacle}")
        return f"/proc/{os.getpid()}/fd/{self.descriptor} {self.name}".encode()

    @classmethod
    def open(cls, token: bytes, size: int) -> Segment:
        """Another process's segment. It takes no descriptor here."""
        path, name = token.decode().split()
        descriptor = os.open(path, os.O_RDWR)
        try:
            if name not in os.readlink(f"/proc/self/fd/{descriptor}") or os.fstat(descriptor).st_size != size:
                raise hal.HalError(f"{path} is no longer the shared array that it was: share the array again")
            segment = cls(-1, size)
            segment._map_file(descriptor)
        finally:
            os.close(descriptor)
        return segment


def _close(descriptor: int) -> None:
    _descriptors.discard(descriptor)
    os.close(descriptor)
