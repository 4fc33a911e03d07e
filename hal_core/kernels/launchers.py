"""The fast paths of a kernel: a launch guarded for one signature, a bound launch, and one that our code repeats."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter
from typing import Any

from hal_core.compiler.frontend.trace import ArrayArgument, Lookup, ScalarArgument
from hal_core.compiler.frontend.values import same_constant
from hal_core.kernels.arguments import Arguments
from hal_core.kernels.fastpath import FastPath, General, Operand
from hal_core.kernels.variant import Variant, skip
from hal_core.layout import Shape
from hal_core.plugin import capabilities
from hal_core.runtime.queues import Queue
from hal_core.runtime.selection import current_device


def _run(path: FastPath, variant: Variant, work: str, buffers: dict[int, str]) -> None:
    path.run(work, [buffers[k] for k in variant.read], [buffers[k] for k in variant.written], variant.device)


class _Signature(FastPath):
    """The guards that a launch has the same signature as one before it, and sees the same globals."""

    def __init__(self) -> None:
        super().__init__()
        self.leaves: list[str] = []
        self.arrays: dict[int, Operand] = {}
        """By their place among the leaves."""

    def argument(self, given: str, form: Any, leaves: Iterator[Any]) -> None:
        if isinstance(form, tuple):
            self.guards.append(f"type({given}) is {self.name(type(form))} and len({given}) == {len(form)}")
            for k, item in enumerate(form):
                self.argument(f"{given}[{k}]", item, leaves)
        elif isinstance(form, ArrayArgument):
            x = self.arrays[len(self.leaves)] = self.array(given)
            self.guards.append(f"({x.array}._type or {x.array}._classify()) is {self.name(next(leaves)._type)}")
            self.leaves.append(x.array)
        elif isinstance(form, ScalarArgument):
            self.number(given, type(next(leaves)))
            self.leaves.append(given)
        else:
            self.constant(given, form)

    def constant(self, given: str, value: Any) -> None:
        name = self.name(value)
        self.guards.append(f"({given} is {name} or {self.name(same_constant)}({given}, {name}))")

    def lookup(self, lookup: Lookup) -> None:
        holder = self.name(lookup.holder)
        if lookup.way == "absent":
            self.guards.append(f"{self.name(lookup.key)} not in {holder}")
        elif lookup.way == "item":
            self.constant(f"{holder}[{self.name(lookup.key)}]", lookup.value)
        elif lookup.key in ("__code__", "__defaults__", "__kwdefaults__", "cell_contents"):
            self.constant(f"{holder}.{lookup.key}", lookup.value)
        else:
            self.constant(f"getattr({holder}, {self.name(lookup.key)})", lookup.value)


def launcher(
    variant: Variant, parameters: Sequence[Parameter], arguments: Arguments, general: General
) -> Callable[..., None]:
    """A function with the kernel's own parameters, for launches like that of `arguments`."""
    assert variant.device
    path, leaves, function = _Signature(), iter(arguments.leaves), variant.program.entry.function
    for k, (parameter, form) in enumerate(zip(parameters, arguments.forms, strict=True)):
        given = f"a{k}"
        if parameter.default is not Parameter.empty:
            default = path.name(parameter.default)
            if parameter.kind is Parameter.KEYWORD_ONLY:  # These defaults are in a dictionary, which may change.
                default = f"{path.name(function)}.__kwdefaults__[{path.name(parameter.name)}]"
            given = f"({default} if {given} is MISSING else {given})"
        path.argument(given, form, leaves)
    for lookup in variant.lookups:
        path.lookup(lookup)
    if not variant.arrays:
        path.guards.append(f"{path.name(current_device)}() is {path.name(variant.device)}")
    if not variant.device.supports(capabilities.HOST_ATOMICS):
        atomic = [path.arrays[k] for k, param in variant.arrays if param.atomic]
        path.guards += [f"{x.buffer}.kind in ('device', 'shared')" for x in atomic]
    for k, j in variant.apart:
        path.apart(path.arrays[k], path.arrays[j])
    path.guards.append(f"(run := {path.name(variant.plans.get)}(ndrange if group is None else (ndrange, group, None)))")
    buffers = {k: x.buffer for k, x in path.arrays.items()}
    _run(path, variant, f"run({{stream}}, {', '.join(path.leaves)})", buffers)
    return path.define(function, parameters, ("ndrange", "group"), general)


def bound(variant: Variant, ndrange: Shape, leaves: Sequence[Any]) -> Callable[[], None]:
    """A launch with nothing left to check but that its arrays are alive and its stream is in order."""
    assert variant.device
    path = FastPath()
    executable = None if 0 in ndrange else variant.executable()
    latest: list[tuple[Queue | None, Callable[[], None]]] = [(None, skip)]

    def rebind(queue: Queue) -> tuple[Queue, Callable[[], None]]:
        latest[0] = found = queue, executable.bind(ndrange, queue.handle, leaves) if executable else skip
        return found

    if only := variant.device._queues.only:
        work = f"{path.name(rebind(only)[1])}()"
    else:
        work = f"(last if (last := {path.name(latest)}[0])[0] is queue else {path.name(rebind)}(queue))[1]()"
    path.body.append(f"if ACTIVE and {path.name(functools.partial(variant.record, ndrange, leaves))}(): return")
    _run(path, variant, work, {k: path.name(leaves[k]._buffer) for k, _ in variant.arrays})
    return path.function("")


def prepared(variant: Variant, ndrange: Shape) -> Callable[..., None]:
    """A function of the leaves, for our own code, which knows them to have the variant's types."""
    path = FastPath()
    leaves = "".join(f"a{k}, " for k in range(len(variant.program.params)))
    path.body.append(f"if ACTIVE and {path.name(variant.record)}({path.name(ndrange)}, ({leaves})): return")
    path.body += [f"b{k} = a{k}._buffer" for k, _ in variant.arrays]
    work = f"{path.name(variant.plan(ndrange))}({{stream}}, {leaves})"
    _run(path, variant, work, {k: f"b{k}" for k, _ in variant.arrays})
    return path.function(leaves)
