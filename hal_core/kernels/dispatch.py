"""The general path of a launch: check the call, find or make the variant, and run it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays.array import Array
from hal_core.arrays.mirrored import Lease
from hal_core.caching import BoundedCache
from hal_core.compiler.frontend.trace import trace
from hal_core.compiler.frontend.values import same_constant
from hal_core.errors import DeviceUnavailableError
from hal_core.kernels import arguments as argument_rules
from hal_core.kernels import launchers
from hal_core.kernels.arguments import Arguments
from hal_core.kernels.options import Options
from hal_core.kernels.variant import Variant, default_group, divides
from hal_core.layout import SMALL, Shape
from hal_core.plugin.providers import Compiled, DeviceInfo
from hal_core.runtime import recording, registry
from hal_core.runtime.device import Device
from hal_core.runtime.selection import current_device
from hal_core.system.forking import unforked

_SIGNATURES_KEPT = 512
_CONSTANTS_KEPT = 8


class Dispatcher:
    """The variants of one kernel. `install` is told of the fast path for each launch that comes through here."""

    def __init__(
        self, function: FunctionType, options: Options, install: Callable[[Callable[..., None]], None]
    ) -> None:
        self.function, self.options, self.install = function, options, install
        self.name = function.__name__
        self._read_signature()

    def _definition(self) -> tuple[Any, ...]:
        function = self.function
        return function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).items()

    def _read_signature(self) -> None:
        """Start afresh from the function as it is now. A reloader may replace its code and its defaults."""
        self.roles = argument_rules.roles(self.function)
        self.signature = inspect.signature(self.function, follow_wrapped=False)
        self.variants: BoundedCache[tuple[Any, ...], list[Variant]] = BoundedCache(_SIGNATURES_KEPT)
        self.recent: BoundedCache[tuple[Any, ...], Callable[..., None]] = BoundedCache(_SIGNATURES_KEPT)
        """For each `_signature_hint`, the fast path that last served it."""
        self.definition = self._definition()

    def _ordered(self, positional: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        if not same_constant(self._definition(), self.definition):
            self._read_signature()
        if not named and len(positional) == len(self.roles) and not self.function.__code__.co_kwonlyargcount:
            return positional
        try:
            bound = self.signature.bind(*positional, **named)
        except TypeError as error:
            raise TypeError(f"kernel {self.name}: {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def _geometry(self, ndrange: Any, group: Any) -> tuple[Shape, Shape | None]:
        extents, sizes = self.options.resolve(self.name, ndrange, group)
        if extents is None:
            raise TypeError(f"kernel {self.name} needs ndrange=, the number of work-items along each axis")
        if sizes is not None and len(sizes) != len(extents):
            raise ValueError(
                f"group {sizes} and ndrange {extents} of kernel {self.name} differ in their number of axes"
            )
        return extents or (1,), None if sizes is None else sizes or (1,)

    def _variant(self, arguments: Arguments, device: Device | None, ndrange: Shape, group: Shape | None) -> Variant:
        limit = (device.info if device else DeviceInfo).max_group_size
        if group and math.prod(group) > limit:
            raise ValueError(
                f"group {group} has {math.prod(group)} items, and max_group_size of {device or 'a device'} is {limit}"
            )
        chosen = group or default_group(ndrange, limit, divide=False)
        small = math.prod(ndrange) <= SMALL
        variant = self._traced(arguments, device, chosen, group is not None, small)
        program = variant.program
        if group is None and program.cooperative and not program.padded and not divides(chosen, ndrange):
            return self._traced(arguments, device, default_group(ndrange, limit, divide=True), True, small)
        return variant

    def _traced(self, arguments: Arguments, device: Device | None, group: Shape, fixed: bool, small: bool) -> Variant:
        key = (device, group, fixed, small, *arguments.key)
        known = self.variants.get(key, [])
        for variant in known:
            if variant.current():
                return variant
        options = self.options
        with unforked():
            traced = trace(
                self.function,
                arguments.forms,
                group,
                fixed=fixed,
                small=small,
                math=options.math,
                checked=options.checked,
            )
        variant = Variant(*traced, device)
        self.variants.put(key, [variant, *known[: _CONSTANTS_KEPT - 1]])
        return variant

    def _prepare(self, given: Sequence[Any], ndrange: Any, group: Any) -> tuple[Variant, Arguments, Shape]:
        extents, sizes = self._geometry(ndrange, group)
        arguments = Arguments.of(self.name, self.roles, given)
        variant = self._variant(arguments, arguments.device() or current_device(), extents, sizes)
        variant.check_arrays(arguments.leaves)
        return variant, arguments, extents

    def launch(self, /, *positional: Any, ndrange: Any, group: Any, **named: Any) -> None:
        """Launch what the installed fast path has declined. A program may well alternate between signatures."""
        hint = (group if type(group) is int else None, *map(_signature_hint, (*positional, *named.values())))
        if not (fast := self.recent.pop(hint, None)):
            return self._launch(self._ordered(positional, named), ndrange, group, hint)
        self.install(fast)
        fast(*positional, ndrange=ndrange, group=group, **named)  # If it declines too, we come back and do not find it.
        self.recent.setdefault(hint, fast)

    def _launch(self, given: Sequence[Any], ndrange: Any, group: Any, hint: tuple[Any, ...]) -> None:
        variant, arguments, extents = self._prepare(given, ndrange, group)
        leaves = arguments.leaves
        run = variant.plan(extents, _plan_key(ndrange, group))
        if arguments.staged or arguments.mirrors:
            return self._launch_staged(variant, arguments, run)
        if variant.record(extents, leaves):
            return
        if not arguments.adopted:
            types = tuple(map(type, leaves))
            if types not in variant.fast:
                parameters = list(self.signature.parameters.values())
                variant.fast[types] = launchers.launcher(variant, parameters, arguments, self.launch)
            self.install(self.recent.put(hint, variant.fast[types]))
        variant.run(run, leaves)

    def _launch_staged(self, variant: Variant, arguments: Arguments, run: Callable[..., None]) -> None:
        """Launch on arrays that stand for others: mirrors, and copies of host arrays."""
        recording.refuse("a launch on a hal.Mirrored, or on an unaligned or byte-swapped array,")
        written = [arguments.leaves[k] for k, param in variant.arrays if param.written]
        arguments.refuse_staged_overlap(written)
        with Lease((arguments.mirrors[k], param.written) for k, param in variant.arrays if k in arguments.mirrors):
            variant.run(run, arguments.leaves)
        for host, copy in arguments.staged:
            if any(copy is array for array in written):
                dtypes.assign(host, copy._buffer.owner)

    def prepared(self, *given: Any, ndrange: Shape, group: Shape | None = None) -> Callable[..., None]:
        """A checked launch, for our own code to repeat on other leaves that it knows to have the same types."""
        return self.prepared_and_bare(*given, ndrange=ndrange, group=group)[0]

    def prepared_and_bare(
        self, *given: Any, ndrange: Shape, group: Shape | None = None
    ) -> tuple[Callable[..., None], Callable[..., None]]:
        """`prepared`, and the function `launch(stream, *leaves)` in it, for a fast path that orders the work."""
        variant, _, extents = self._prepare(given, ndrange, group)
        return launchers.prepared(variant, extents), variant.plan(extents)

    def bind(self, positional: Sequence[Any], ndrange: Any, group: Any, named: dict[str, Any]) -> Callable[[], None]:
        given = self._ordered(positional, named)
        variant, arguments, extents = self._prepare(given, ndrange, group)
        variant.check_range(extents)
        if not arguments.staged and not arguments.mirrors:
            return launchers.bound(variant, extents, arguments.leaves)
        run = variant.plan(extents)
        return lambda: self._launch_staged(variant, Arguments.of(self.name, self.roles, given), run)

    def compile_for(
        self,
        backend: str,
        architecture: str,
        positional: Sequence[Any],
        ndrange: Any,
        group: Any,
        named: dict[str, Any],
    ) -> Compiled:
        entry = registry.entries().get(backend.lower())
        if entry is None or entry.backend is None:
            reason = entry.reason if entry else f"the backends are {', '.join(registry.entries())}"
            raise DeviceUnavailableError(f"cannot compile for {backend!r}: {reason}")
        extents, sizes = self.options.resolve(self.name, ndrange, group)
        extents, sizes = self._geometry((sizes or (256,)) if extents is None else extents, sizes)
        arguments = Arguments.of(self.name, self.roles, self._ordered(positional, named))
        with unforked():
            return entry.backend.compile(self._variant(arguments, None, extents, sizes).program, architecture.lower())


def _signature_hint(x: Any) -> Any:
    """Something cheap and hashable that tends to differ between the arguments of two signatures."""
    cls = type(x)
    if cls is Array:
        return id(x._type or x._classify())
    if isinstance(x, tuple):
        return tuple(map(_signature_hint, x))
    return x if cls in (bool, str, FunctionType) else (x.dtype, x.ndim) if cls is np.ndarray else cls


def _plan_key(ndrange: Any, group: Any) -> Any:
    """The key under which the fast path will look for this launch, if it can be a key."""
    key = ndrange if group is None else (ndrange, group, None)
    try:
        hash(key)
    except TypeError:
        return ...
    return key
