"""Generates fast paths: Python functions that recognise a call which the general path has accepted, and repeat it.

Launches, elementwise functions and BLAS each say what their guards are. Whatever fails one goes to the general path,
so a fast path raises no error of its own. Objects enter the source as globals, so no user's text is ever part of it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from hal_core.arrays import aliasing, storage
from hal_core.arrays.array import Array
from hal_core.runtime import dynamo, ordering, recording
from hal_core.runtime.device import Device

MISSING = object()
"""The value of a parameter that was given no argument."""

General = Callable[..., Any]
"""The general path, which takes the arguments as the user gave them."""


class Operand(NamedTuple):
    """The expressions for an array and for its buffer."""

    array: str
    buffer: str

    @property
    def layout(self) -> str:
        """Its part of a `layout_key`."""
        return f"{self.array}._type or {self.array}._classify(), {self.array}._shape, {self.array}._strides"


def layout_key(array: Array) -> tuple[Any, ...]:
    """An array's part of the key of a plan: its type, shape and strides."""
    return array._type or array._classify(), array._shape, array._strides


@functools.lru_cache(maxsize=512)
def _compiled(source: str) -> CodeType:
    return compile(source, "<hal_core fast path>", "exec")


class FastPath:
    """Add `guards`, which are tested in order, and the `body` that runs if all hold. Then `define` the function."""

    def __init__(self) -> None:
        self.globals: dict[str, Any] = {
            "ACTIVE": recording.ACTIVE,
            "MISSING": MISSING,
            "Array": Array,
            "borrowed": storage.borrowed,
            "overlap": aliasing.overlap,
        }
        self.guards = ["not ACTIVE"]
        self.body: list[str] = []
        self._serials = itertools.count()

    def name(self, x: Any) -> str:
        """A global for an object."""
        name = f"g{len(self.globals)}"
        self.globals[name] = x
        return name

    def _operand(self) -> Operand:
        serial = next(self._serials)
        return Operand(f"x{serial}", f"b{serial}")

    def array(self, given: str) -> Operand:
        """Guard that an argument is an array of ours, or one of NumPy's that `cpu` can use in place."""
        x = self._operand()
        ours = f"({x.array} := {given} if type({given}) is Array else borrowed({given}))"
        self.guards.append(f"({x.buffer} := {ours}._buffer) is not None")
        return x

    def number(self, given: str, kind: type) -> None:
        """Guard that an argument is a number of this type, and fits a machine word."""
        self.guards.append(f"type({given}) is {self.name(kind)}")
        if issubclass(kind, int) and kind is not bool:
            self.guards.append(f"{-(1 << 63)} <= {given} <= {(1 << 63) - 1}")

    def apart(self, a: Operand, b: Operand, unless_same: bool = False) -> None:
        """Guard that two arrays share no memory."""
        near = f"({a.buffer} is {b.buffer} or {a.buffer}.foreign or {b.buffer}.foreign)"
        distinct = f" and {a.array} is not {b.array}" * unless_same
        self.guards.append(f"not ({near}{distinct} and overlap({a.array}, {b.array}, False))")

    def plan(self, plans: Mapping[Any, Any], key: Sequence[str]) -> None:
        """Guard that there is a plan for this key, and name it `plan`. It gives the `queue` that the work goes to."""
        self.guards.append(f"(plan := {self.name(plans.get)}(({', '.join(key)},))) is not None")
        self.body.append("queue = plan.queue()")

    def allocate(self) -> Operand:
        """Make the array that `plan.result` describes, on `plan.device`."""
        x = self._operand()
        self.body += [
            "dtype, shape, strides, size = plan.result",
            f"{x.buffer} = plan.device._pool.take(size, 'device', queue)",
            f"{x.array} = Array({x.buffer}, dtype, shape, strides)",
        ]
        return x

    def run(self, work: str, reads: Sequence[str], writes: Sequence[str], device: Device | None = None) -> None:
        """Do `work`, in stream order. `{stream}` in it is the current stream of `device`, or else the plan's."""
        queue, stream, queues, only = "queue", "queue.handle", "queue.queues", None
        if device:
            known = device._queues
            queues, only = self.name(known), known.only
            if only and device.origin.survives_fork:
                queue, stream = self.name(only), self.name(only.handle)
            else:  # `Queues.current`, which refuses a lost device, with no call for a thread's default stream.
                self.body += [
                    f"owner = not {self.name(known.entered.get)}() and getattr({self.name(known.local)}, 'owner', 0)",
                    f"queue = owner.queue if owner else {self.name(known.current)}()",
                ]
        self.body += ordering.source(
            [work.format(stream=stream)],
            [*writes, *reads],
            written=[x for x in writes if x not in self.globals or self.globals[x].on_write],  # A global is fixed.
            computed=writes,
            queue=queue,
            queues=queues,
            synchronous=only is not None,
        )

    def function(self, parameters: str, head: Sequence[str] = ()) -> Callable[..., Any]:
        """The `body` as a function, with no guards."""
        exec(_compiled("\n    ".join([f"def call({parameters}):", *head, *self.body])), self.globals)
        function: Callable[..., Any] = self.globals.pop("call")
        dynamo.exempt(function)
        return function

    def guarded(self, parameters: str, declined: str) -> Callable[..., Any]:
        """The function, which gives the value of `declined` if a guard fails."""
        head = [
            "try:",
            f"    accepted = True if {' and '.join(self.guards)} else False",  # Tests that only jump are faster.
            "except (AttributeError, KeyError, TypeError, ValueError):",
            "    accepted = False",
            f"if not accepted: return {declined}",
        ]
        return self.function(parameters, head)

    def define(
        self, original: FunctionType, parameters: Sequence[Parameter], options: Sequence[str], general: General
    ) -> Callable[..., Any]:
        """The function, with `original`'s `parameters` as `a0`, `a1` and so on, and `options` that default to None."""
        kinds = [parameter.kind for parameter in parameters]
        by_position = len(kinds) - kinds.count(Parameter.KEYWORD_ONLY)
        names = [parameter.name for parameter in parameters]
        original_code = original.__code__

        def declined(values: tuple[Any, ...], more: tuple[Any, ...], named: dict[str, Any]) -> Any:
            if original.__code__ is not original_code:
                self._retire(function, functools.partial(general, **dict.fromkeys(options)))
                _refuse_moved_parameters(original, names[:by_position], () if more else values)
            for count, x in enumerate(values):
                if x is MISSING or count == by_position:
                    rest = zip(names[count:], values[count:], strict=True)
                    named.update((name, x) for name, x in rest if x is not MISSING)
                    return general(*values[:count], *more, **named)
            return general(*values, *more, **named)

        spelled = [f"a{k}=MISSING" for k in range(len(kinds))]
        spelled.insert(by_position, "*more")
        if Parameter.POSITIONAL_ONLY in kinds:
            spelled.insert(kinds.count(Parameter.POSITIONAL_ONLY), "/")
        self.guards[:0] = "not more", "not named"
        values, chosen = "".join(f"a{k}, " for k in range(len(kinds))), ", ".join(f"{x!r}: {x}" for x in options)
        function = self.guarded(
            ", ".join([*spelled, *[f"{option}=None" for option in options], "**named"]),
            f"{self.name(declined)}(({values}), more, {{**named, {chosen}}})",
        )
        code = function.__code__
        function.__code__ = code.replace(co_varnames=(*names, *code.co_varnames[len(names) :]))
        function.__kwdefaults__ = dict.fromkeys(names[by_position:], MISSING) | dict.fromkeys(options)
        function.__qualname__ = original.__name__
        dynamo.exempt(function)  # Its code is new.
        return function

    def _retire(self, function: Callable[..., Any], general: General) -> None:
        """Make a function whose parameters are out of date pass its calls on untouched."""
        self.body = [f"return {self.name(general)}(*more, **named)"]
        function.__code__, function.__defaults__ = self.function("*more, **named").__code__, None


def _refuse_moved_parameters(function: FunctionType, names: Sequence[str], values: Sequence[Any]) -> None:
    """Raise if a parameter has moved. A fast path with the old `names` cannot tell which `values` came by keyword."""
    code = function.__code__
    now = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for place, (name, x) in enumerate(zip(names, values, strict=False)):
        if x is MISSING:
            return
        if name in now and not now.index(name) == place < code.co_argcount:
            raise TypeError(
                f"the parameter {name} of {function.__name__} has moved since its last call, so this call could be "
                "read in two ways and was not run: make it again"
            )
