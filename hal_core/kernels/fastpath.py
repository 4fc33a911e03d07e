"""Writes the Python that launches one variant: the general path's checks, unrolled for one signature.

It only recognises a launch like one that the general path has already accepted, and hands anything else back to it.
Every object that it mentions is a global of its own, so no text of the user's is ever part of the source.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hal_core.arrays import hosting, storage
from hal_core.arrays.array import Array
from hal_core.compiler.frontend.trace import ArrayArgument, ScalarArgument
from hal_core.compiler.frontend.values import same_constant
from hal_core.kernels.variant import Variant, skip
from hal_core.plugin import capabilities
from hal_core.runtime import recording
from hal_core.runtime.queues import Queue
from hal_core.runtime.selection import current_device

MISSING = object()


@functools.lru_cache(maxsize=512)
def _compiled(source: str) -> Any:
    return compile(source, "<hal_core launcher>", "exec")


class _Writer:
    def __init__(self, variant: Variant) -> None:
        assert variant.device
        self.variant, self.device = variant, variant.device
        self.names: dict[str, Any] = {
            "Array": Array,
            "MISSING": MISSING,
            "same": same_constant,
            "ACTIVE": recording.ACTIVE,
        }
        self.tests: list[str] = []
        self.leaves: list[str] = []

    def name(self, x: Any) -> str:
        name = f"g{len(self.names)}"
        self.names[name] = x
        return name

    def define(self, source: str) -> Callable[..., None]:
        exec(_compiled(source), self.names)
        function: Callable[..., None] = self.names["launch"]
        return function

    def argument(self, path: str, given: Any, form: Any, leaves: Iterator[Any]) -> None:
        if isinstance(form, tuple):
            self.tests.append(f"type({path}) is {self.name(type(given))} and len({path}) == {len(given)}")
            for k, (item, inner) in enumerate(zip(given, form, strict=True)):
                self.argument(f"{path}[{k}]", item, inner, leaves)
        elif isinstance(form, ArrayArgument):
            self._array(path, given, next(leaves))
        elif isinstance(form, ScalarArgument):
            self.tests.append(f"type({path}) is {self.name(type(next(leaves)))}")
            self.tests += [f"{-(1 << 63)} <= {path} <= {(1 << 63) - 1}"] if form.kind is int else []
            self.leaves.append(path)
        else:
            self.constant(path, form)

    def constant(self, path: str, value: Any) -> None:
        name = self.name(value)
        self.tests.append(f"({path} is {name} or same({path}, {name}))")

    def _array(self, path: str, given: Any, array: Array) -> None:
        leaf, kind = f"x{len(self.leaves)}", self.name(array._type)
        param = dict(self.variant.arrays)[len(self.leaves)]
        if isinstance(given, Array):
            self.tests.append(f"type({leaf} := {path}) is Array and ({leaf}._type or {leaf}._classify()) is {kind}")
        else:
            key = f"{self.name(hosting.DATA_POINTERS)}[id({path}) // {hosting.WORD}], {path}.shape, {path}.strides"
            self.tests += [
                f"type({path}) is {self.name(np.ndarray)} and {path}.dtype is {self.name(array.dtype)}",
                f"({leaf} := {self.name(storage.Borrower(array))}[{key}]) is not None",
                *([f"{path}.flags.writeable"] if param.written else []),
            ]
        if param.atomic and not self.device.supports(capabilities.HOST_ATOMICS):
            self.tests.append(f"{leaf}._buffer.kind in ('device', 'shared')")
        self.leaves.append(leaf)

    def lookups(self) -> None:
        for lookup in self.variant.lookups:
            holder = self.name(lookup.holder)
            if lookup.way == "absent":
                self.tests.append(f"{self.name(lookup.key)} not in {holder}")
            elif lookup.way == "item":
                self.constant(f"{holder}[{self.name(lookup.key)}]", lookup.value)
            elif lookup.key in ("__code__", "__defaults__", "cell_contents"):
                self.constant(f"{holder}.{lookup.key}", lookup.value)
            else:
                self.constant(f"getattr({holder}, {self.name(lookup.key)})", lookup.value)

    def ordered(self, buffers: Sequence[str], launch: str, indent: str) -> list[str]:
        """`launch` in stream order, as in `Queue.run`."""
        queues = self.device._queues
        only = queues.only
        queue = self.name(only) if only else "queue"
        adopt = [f"if {buffer}.queue is not {queue}: {queue}.adopt({buffer})" for buffer in buffers]
        lines = [*adopt, launch.replace("STREAM", "0")]
        if not only:
            lines = [
                f"owner = not {self.name(queues.entered.get)}() and getattr({self.name(queues.local)}, 'owner', None)",
                f"queue = owner.queue if owner else {self.name(queues.current)}()",
                *adopt,
                *[
                    f"{buffer}.writer = queue.unchecked"
                    for buffer, (_, p) in zip(buffers, self.variant.arrays, strict=True)
                    if p.written
                ],
                launch.replace("STREAM", "queue.handle"),
                *adopt,
            ]
        return [indent + line for line in lines]


def launcher(
    variant: Variant, given: Sequence[Any], forms: Sequence[Any], leaves: Sequence[Any], general: Callable[..., None]
) -> Callable[..., None]:
    """A function with the kernel's own signature. It passes `general` the arguments, options and keywords."""
    writer = _Writer(variant)
    remaining = iter(leaves)
    for k, (x, form) in enumerate(zip(given, forms, strict=True)):
        writer.argument(f"a{k}", x, form, remaining)
    writer.lookups()
    if not variant.arrays:
        writer.tests.append(f"{writer.name(current_device)}() is {writer.name(variant.device)}")
    names = [f"a{k}" for k in range(len(given))]
    optional, passed = "".join(f"{name}=MISSING, " for name in names), "".join(f"{name}, " for name in names)
    lines = [
        f"def launch({optional}{'/, ' * bool(names)}*more, ndrange=None, group=None, **named):",
        "    try:",
        f"        run = {' and '.join([*writer.tests, 'not more', 'not named', 'not ACTIVE'])} and "
        f"{writer.name(variant.plans.get)}(ndrange if group is None else (ndrange, group, None))",
        "    except (KeyError, AttributeError, TypeError, ValueError):",
        "        run = None",
        "    if not run:",
        f"        return {writer.name(general)}(({passed}*more,), ndrange, group, named)",
        *[f"    b{k} = x{k}._buffer" for k, _ in variant.arrays],
    ]
    for k, j in variant.apart:
        check = writer.name(variant.check_apart)
        lines.append(f"    if b{k} is b{j} or b{k}.foreign or b{j}.foreign: {check}({k}, {j}, x{k}, x{j})")
    lines += writer.ordered([f"b{k}" for k, _ in variant.arrays], f"run(STREAM, {', '.join(writer.leaves)})", "    ")
    return writer.define("\n".join(lines))


def bound(variant: Variant, ndrange: tuple[int, ...], leaves: Sequence[Any]) -> Callable[[], None]:
    """A launch with nothing left to check but that its arrays are alive and its stream is in order."""
    writer = _Writer(variant)
    executable = None if 0 in ndrange else variant.executable()
    latest: list[tuple[Queue | None, Callable[[], None]]] = [(None, skip)]

    def rebind(queue: Queue) -> tuple[Queue, Callable[[], None]]:
        latest[0] = found = queue, executable.bind(ndrange, queue.handle, leaves) if executable else skip
        return found

    buffers = [writer.name(leaves[k]._buffer) for k, _ in variant.arrays]
    if only := writer.device._queues.only:
        call = f"{writer.name(rebind(only)[1])}()"
    else:
        call = f"(last if (last := {writer.name(latest)}[0])[0] is queue else {writer.name(rebind)}(queue))[1]()"
    record = f"    if ACTIVE and {writer.name(functools.partial(variant.record, ndrange, leaves))}(): return"
    return writer.define("\n".join(["def launch():", record, *writer.ordered(buffers, call, "    ")]))
