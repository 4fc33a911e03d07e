"""The names that a device may declare in `DeviceInfo.capabilities`. What it does not declare, it lacks."""

HOST_MEMORY = "host_memory"
"""Handles are host addresses, and the device can work on any host memory. NumPy arrays need no copy."""

PINNED = "pinned"
"""Arrays of `kind="pinned"`: page-locked host memory that kernels can reach."""

MANAGED = "managed"
"""Arrays of `kind="managed"`: memory that migrates between host and device."""

SHARED = "shared"
"""Arrays of `kind="shared"`: an allocation of their own, never pooled."""

IPC = "ipc"
"""Other processes on the machine can open arrays of `kind="shared"`."""

CROSS_CORRELATION = "cross_correlation"
"""The device's convolution library only cross-correlates, so a `hal.ConvWeight` is flipped on its way there."""

FLOAT64 = "float64"
"""Kernels may compute in float64."""

ATOMICS = "atomics"
"""Kernels may use atomics on device and group-shared memory."""

HOST_ATOMICS = "host_atomics"
"""Atomics also work on pinned and managed arrays."""

GROUPS = "groups"
"""Kernels may use shared memory, barriers and group operations."""

PRINT = "print"
"""Kernels may call `print`."""

STREAM_PRIORITIES = "stream_priorities"
"""Streams may have a priority other than "normal"."""

NATIVE = "native"
"""Handles and streams are integers that native code can use, and the launcher can load such code."""

ALL = frozenset(
    {HOST_MEMORY, PINNED, MANAGED, SHARED, FLOAT64, ATOMICS, HOST_ATOMICS, GROUPS, PRINT, STREAM_PRIORITIES, NATIVE}
)
"""What a device with host addresses and the core's code generator can do with no further work."""

KNOWN = ALL | {IPC, CROSS_CORRELATION}
"""Every name."""
