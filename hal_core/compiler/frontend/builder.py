"""Collects the statements of a trace, and knows which line of the user's source they come from."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hal_core.compiler import ir
from hal_core.compiler.frontend import values
from hal_core.compiler.frontend.values import Maybe, Number, Refusal
from hal_core.compiler.ir import Op, Piece, Site, Stmt, Value, Var, ops
from hal_core.compiler.ir.branch import LARGEST_LOOSE, Branch
from hal_core.compiler.program import Ids, Inlined
from hal_core.compiler.report import MAX_FAULT_WORDS

Tracer = Callable[["Builder", Any, Sequence[Any], dict[str, Any]], tuple[Any, Inlined]]


class Builder:
    """The state that all inlined functions of one kernel share."""

    def __init__(self, ids: Ids, group: tuple[int, ...], checked: bool, tracer: Tracer, library: Any) -> None:
        self.library = library
        """The module of ufuncs that are written in the kernel language."""
        self.ids = ids
        self.group = group
        self.checked = checked
        self.body: list[Stmt] = []
        self.arrays: dict[Var, int] = {}
        self.uses_group = self.cooperative = self.padded = False
        self.place = ("", 0, "")
        """The file, line and source that is being traced. Our own library functions leave it as it is."""
        self.frames: list[Any] = []
        self.entry = False
        """Whether the outermost frame is a kernel."""
        self.lookups: dict[tuple[int, str, str], tuple[Any, Any]] = {}
        """Each constant that was read from outside, by its holder's id, the way it was read and its name."""
        self.retraces: dict[Any, Any] = {}
        """What made each function be traced again, by the function and the form of its arguments."""
        self._trace_call = tracer

    def inline(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Trace a call of a function written in the kernel language."""
        return self._trace_call(self, function, arguments, {})[0]

    def emit(self, stmt: Stmt) -> Var:
        """Add a statement, and give its result."""
        self.body.append(stmt)
        return stmt.results[0]

    @contextlib.contextmanager
    def into(self, body: list[Stmt]) -> Iterator[list[Stmt]]:
        outer, self.body = self.body, body
        try:
            yield body
        finally:
            self.body = outer

    def pin(self, x: Any, name: str = "", floats: bool = True) -> Any:
        """`x`, with its floats and large expressions computed here and now."""

        def pin(leaf: Value) -> Value:
            if not isinstance(leaf, Op) or not (leaf.size > LARGEST_LOOSE or (floats and leaf.type.kind == "f")):
                return leaf
            var = Var(leaf.type, name, (leaf.low, leaf.high))
            self.body.append(ir.Let(var, leaf))
            return var

        return values.map_leaves(x, pin)

    def conceal(self, value: Value) -> Value:
        """Hide a run-time truth value or length from constant folding, until the passes.

        If the trace saw that ranges decide it, the paths that join, and so their types, would depend on those ranges.
        """
        if value.low < value.high:
            return value
        return self.emit(ir.Let(Var(value.type, "", (0, max(value.high, 1))), value))

    def site(self, message: Sequence[Any] = (), error: type[Exception] | None = None) -> tuple[Site, list[Value]]:
        """The site for a message of strings, numbers and (number, conversion, format), and the words to report."""
        pieces: list[str | Piece] = []
        words: list[Value] = []
        for item in message:
            if isinstance(item, str):
                pieces.append(item)
                continue
            x, *style = item if isinstance(item, tuple) else (item,)
            number = values.convert(x, values.need_kind(x))
            pieces.append(Piece(number.kind, *style))
            words += map(_word, number.parts)
        return Site(*self.place, tuple(pieces), error), words

    def check(self, condition: Value, error: type[Exception], *message: Any) -> None:
        if self.checked and condition is not ops.TRUE:
            site, words = self.site(message, error)
            if len(words) > MAX_FAULT_WORDS:
                raise Refusal(f"the message of an assert can hold at most {MAX_FAULT_WORDS} numbers")
            self.body.append(ir.Check(condition, words, site))

    def check_range(self, x: Any, kind: type, when: Value = ops.TRUE) -> None:
        """Where `when` holds, fault unless the whole part of a real number is a value of an integer kind."""
        (low, high), source = values.machine_type(kind).range, values.need_kind(x)
        value, ending = values.convert(x, source).value, f" out of bounds for {values.dtype_of(kind)}"
        if when is ops.FALSE or ops.is_undefined(value):
            return
        branch = Branch(when)
        with self.into(self.body if when is ops.TRUE else branch.bodies[0]):
            if value.type.integral:
                low, high = max(low, value.type.range[0]), min(high, value.type.range[1])
                tests = [ops.le(ops.const(value.type, low), value), ops.le(value, ops.const(value.type, high))]
                if not isinstance(x, Number):  # A constant may have more than 64 bits.
                    tests, x = [ops.const(ir.BOOL, low <= x <= values.machine_type(kind).range[1])], str(x)
                self.check(ops.conjoin(tests), OverflowError, "Python integer ", x, ending)
            else:
                whole = ops.make("trunc", ops.cast(value, ir.F64 if value.type is ir.F64 else ir.F32))
                self.check(ops.make("eq", whole, whole), ValueError, "cannot convert float NaN to integer")
                tests = [ops.le(ops.const(whole.type, low), whole), ops.lt(whole, ops.const(whole.type, high + 1))]
                self.check(ops.conjoin(tests), OverflowError, "float ", (x, "s"), ending)
        branch.close(self.body)

    def fit(self, x: Any, kind: Any, when: Value = ops.TRUE) -> Any:
        """Convert `x` implicitly to a kind, or to a tuple of kinds.

        A Python int that does not fit is refused if it is a constant, and otherwise faults where `when` holds.
        """
        if isinstance(x, Maybe):
            return Maybe(self.fit(x.value, kind, ops.conjoin([when, x.bound])), x.bound)
        if isinstance(x, tuple) and isinstance(kind, tuple) and len(x) == len(kind):
            return values.retuple(x, [self.fit(item, each, when) for item, each in zip(x, kind, strict=True)])
        if not isinstance(kind, type) or values.kind_of(x) in (None, kind):
            return x
        if isinstance(x, Number) and x.kind is int and values.category(kind) in "iu":
            self.check_range(x, kind, when)
        return values.convert(x, kind)

    def pick(self, options: Sequence[tuple[Value, Value, Any]]) -> Any:
        """The value of the first option whose condition holds, or else of the last.

        An option is its condition, one that holds exactly where it is picked, and its value.
        """
        kinds = values.common_kinds(*[values.kinds_of(x) for _, _, x in options])
        *others, (_, result) = [(condition, self.fit(x, kinds, picked)) for condition, picked, x in options]
        for condition, x in reversed(others):
            result = self.pin(joined(x, result, functools.partial(ops.select, condition)), floats=False)
        return result

    def choose(self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any] | None) -> Any:
        """The value of whichever function the condition picks. Only that one's effects happen.

        With no `otherwise`, the value may be used only where the condition holds.
        """
        if condition is ops.TRUE and not otherwise:
            return then()
        branch = Branch(condition)
        with self.into(branch.bodies[0]):
            a = then()
        with self.into(branch.bodies[1]):
            b = otherwise() if otherwise else values.absent(a)
        a, b = self.fit_paths(branch.bodies, (a, b))
        result = joined(a, b, branch.merge)
        branch.close(self.body)
        return result

    def fit_paths(self, bodies: Sequence[list[Stmt]], items: Sequence[Any], when: Sequence[Value] = ()) -> list[Any]:
        """The values of several paths in their common kind, each converted at the end of its own body."""
        kinds, fitted = values.common_kinds(*map(values.kinds_of, items)), []
        for k, (body, x) in enumerate(zip(bodies, items, strict=True)):
            with self.into(body):
                fitted.append(self.fit(x, kinds, *when[k : k + 1]))
        return fitted


def joined(a: Any, b: Any, merge: Callable[[Value, Value], Value]) -> Any:
    """The value of an expression that is `a` on one path and `b` on another."""
    try:
        return values.unify(a, b, merge)
    except Refusal as refusal:
        raise Refusal(f"this value {refusal}" if str(refusal).startswith("is ") else str(refusal)) from None


def _word(part: Value) -> Value:
    """A number as 64 bits of a report: an integer extended, a narrow float as the bits of a float32."""
    if part.type is ir.F64:
        return ops.make("bitcast", part, to=ir.U64)
    if part.type.kind == "f":
        part = ops.make("bitcast", ops.cast(part, ir.F32), to=ir.U32)
    return ops.cast(part, ir.U64)


def truth(x: Any) -> Value:
    """Python's `bool(x)`."""
    if isinstance(x, Number):
        return values.convert(x, bool).value
    if isinstance(x, values.View):
        raise Refusal("an array is neither true nor false: test one element, or its len()")
    return ops.const(ir.BOOL, bool(x))
