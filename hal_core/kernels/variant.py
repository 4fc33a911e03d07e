"""One specialisation of a kernel on one device, with the checks that each of its launches must pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from hal_core import layout
from hal_core.arrays import aliasing
from hal_core.arrays.array import Array
from hal_core.caching import BoundedCache
from hal_core.compiler import ir
from hal_core.compiler.frontend.trace import Lookup
from hal_core.compiler.passes.prune import prune
from hal_core.compiler.passes.simplify import simplify
from hal_core.compiler.program import ArrayParam, Program
from hal_core.layout import Shape
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Executable, Launch
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.system.forking import unforked

_GROUP_ITEMS = 256


def default_group(ndrange: Shape, limit: int, divide: bool) -> Shape:
    """A group for a kernel that can see its group but was given none. If `divide`, it leaves no padding."""
    room, group = min(_GROUP_ITEMS, limit), []
    for axis in reversed(range(len(ndrange))):
        most = min(room, 16) if axis == len(ndrange) - 1 > 0 else room
        size = next(n for n in range(most, 0, -1) if not divide or ndrange[axis] % n == 0)
        group.append(size)
        room //= size
    return tuple(reversed(group))


def divides(group: Shape, ndrange: Shape) -> bool:
    return not any(extent % size for extent, size in zip(ndrange, group, strict=True))


def skip(*arguments: Any) -> None:
    """The launch of an empty range."""


class Variant:
    """A traced kernel. `plans` has a launch function for each `ndrange` or `(ndrange, group)`, as it was passed."""

    def __init__(self, program: Program, lookups: list[Lookup], device: Device | None) -> None:
        self.program, self.lookups, self.device = program, lookups, device
        self.plans: BoundedCache[Any, Callable[..., None]] = BoundedCache(256)
        self.fast: dict[tuple[Any, ...], Callable[..., None]] = {}
        """The generated launchers, by the Python types of the leaves."""
        self.arrays = [(k, param) for k, param in enumerate(program.params) if isinstance(param, ArrayParam)]
        self.read = [k for k, param in self.arrays if not param.written]
        self.written = [k for k, param in self.arrays if param.written]
        self.apart = [(k, j) for k, a in self.arrays if a.const for j, b in self.arrays if b.written]
        """Each Const argument with each written one."""
        self._executable: Executable | None = None

    def current(self) -> bool:
        """Whether the globals that the trace read are unchanged."""
        for lookup in self.lookups:
            if not lookup.holds():
                return False
        return True

    def check_range(self, ndrange: Shape) -> None:
        program = self.program
        if program.cooperative and not program.padded and program.group and not divides(program.group, ndrange):
            if 0 not in ndrange:
                raise ValueError(
                    f"ndrange {ndrange} is no multiple of group {program.group}, and kernel {program.name} uses shared "
                    "memory, barriers or group operations: guard its accesses with hal.valid(), or round ndrange"
                )
        if math.prod(ndrange) > layout.MAX_SIZE:
            raise ValueError(f"ndrange {ndrange} is past the limit of 2**53 items")

    def check_arrays(self, leaves: Sequence[Any]) -> None:
        for k, param in self.arrays:
            array: Array = leaves[k]
            if param.written and not array._writable:
                raise ValueError(f"kernel {self.program.name} writes to {param.name}, which is a read-only array")
            if param.atomic and array.kind in ("pinned", "managed"):
                array.device._require(capabilities.HOST_ATOMICS, f"atomics on the {array.kind} array {param.name}")
        for k, j in self.apart:
            if aliasing.overlap(leaves[k], leaves[j], exact=True):
                params = self.program.params
                raise ValueError(
                    f"{params[k].name} is hal.Const in kernel {self.program.name}, but shares memory with "
                    f"{params[j].name}, which the kernel writes: pass a copy, or drop the annotation"
                )

    def executable(self) -> Executable:
        if self._executable is None:
            assert self.device
            self.device._queues.usable()
            self._check_device(self.device)
            with unforked():
                self._executable = self.device._launcher.load(self.program)
        return self._executable

    def _check_device(self, device: Device) -> None:
        program, info = self.program, device.info
        for space, limit in (("shared", info.max_shared_memory), ("private", info.max_private_memory)):
            if (needed := program.memory(space)) > limit:
                raise ValueError(
                    f"kernel {program.name} needs {needed} bytes of {space} memory, "
                    f"and max_{space}_memory of {device} is {limit}"
                )
        if program.cooperative:
            device._require(capabilities.GROUPS, f"kernel {program.name}")
        for effect, capability in ((ir.Effect.ATOMIC, capabilities.ATOMICS), (ir.Effect.PRINTS, capabilities.PRINT)):
            if effect in program.body.effects:
                device._require(capability, f"kernel {program.name}")
        if not device.supports(capabilities.FLOAT64):
            body = prune(simplify(program.body))
            computed = [*ir.operations(body), *ir.defined(body)]
            if any(value.type is ir.F64 for value in computed):
                device._require(capabilities.FLOAT64, f"kernel {program.name}")

    def _buffers(self, leaves: Sequence[Any]) -> tuple[list[Buffer], list[Buffer]]:
        return [leaves[k]._buffer for k in self.read], [leaves[k]._buffer for k in self.written]

    def run(self, launch: Callable[..., None], leaves: Sequence[Any]) -> None:
        assert self.device
        self.device._queue().run(*self._buffers(leaves), lambda stream: launch(stream, *leaves))

    def record(self, ndrange: Shape, leaves: Sequence[Any]) -> bool:
        """Add a launch to the current capture, if there is one."""
        recorded = recording.current()
        if recorded and self.device and 0 not in ndrange:
            recorded.add(self.device, *self._buffers(leaves), Launch(self.executable(), ndrange, leaves))
        return recorded is not None

    def plan(self, ndrange: Shape, spelling: Any = ...) -> Callable[..., None]:
        """The function `launch(stream, *leaves)` for a range. A fast path finds it under `spelling`, even None."""
        key = spelling if spelling is not ... else (ndrange, "checked")
        if launch := self.plans.get(key):
            return launch
        self.check_range(ndrange)
        with unforked():
            return self.plans.put(key, skip if 0 in ndrange else self.executable().configure(ndrange))
