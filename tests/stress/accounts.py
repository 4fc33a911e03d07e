"""What a process holds, by the pool's books and, where it can be asked, by the driver's."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

from hal_core.runtime import chunks, recording
from hal_cpu.memory import EXTENTS

from .work import Work


def held(work: Work) -> dict[str, int]:
    """Drop all that can be dropped, and count the rest."""
    work.handed.clear()
    counts = {}
    for _ in range(2):  # Memory that one device lets go of may have been another's.
        gc.collect()
        for device in work.peers:
            device.synchronize()
            device.trim()
    for device in work.peers:
        stats, staging = device.memory_stats(), device._pool.staging
        counts |= {f"bytes in use on {device}": stats.in_use, f"bytes cached on {device}": stats.cached}
        counts[f"pinned chunks of {device}"] = chunks.MOST - len(staging.permits) if staging.permits else 0
        if device.backend == "ref":
            counts[f"bytes allocated on {device}"] = device.provider("hal_memory").used
            counts[f"streams of {device}"] = len(device.streams.open)
    if work.device.backend == "rocm" and "HIP_DOUBLE_GPUS" in os.environ:
        from ..hip_double import control

        counts |= {kind: count for kind, count in control.live().items() if kind != "modules"}
        counts["misuses of the driver"] = control.misuses()
    files = len(os.listdir("/proc/self/fd"))
    return counts | {"host allocations": len(EXTENTS), "open files": files, "open captures": len(recording.ACTIVE)}


@contextlib.contextmanager
def balanced(work: Work) -> Iterator[None]:
    """The block leaves as much held as it found."""
    before = held(work)
    yield
    changes = {name: count - before[name] for name, count in held(work).items() if count != before[name]}
    assert not changes, f"leaked: {changes}"


def resident() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
