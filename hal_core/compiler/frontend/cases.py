"""Traces a chain of tests of which the first that holds picks an arm: `elif`s, and conditional expressions.

A short chain nests as it does in Python, so that each arm knows the tests that led to it. A long one makes its tests
first and then finds its arm by bisection, since the passes and the C compilers recurse on nested branches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hal_core.compiler import ir
from hal_core.compiler.frontend.builder import Builder
from hal_core.compiler.frontend.values import Number
from hal_core.compiler.ir import Stmt, Value, ops
from hal_core.compiler.ir.branch import Branch

DEEPEST = 16
"""The most branches that one chain of tests or of early exits nests."""


@dataclass(frozen=True)
class Chain:
    count: int
    test: Callable[[int, Value], Any]
    """Makes a test where a condition says that it is reached. It gives a bool, or a `Number` that holds one."""
    arm: Callable[[int], Any]
    """Traces the arm of a test, or after the last test the one that is left, and gives its outcome."""
    fit: Callable[[Sequence[list[Stmt]], Sequence[Any]], Sequence[Any]]
    """Gives the arms' outcomes their common kinds, each at the end of its own body."""
    join: Callable[[Any, Any, Branch], Any]
    """Makes one outcome of those on the two sides of a branch."""


@dataclass
class _Arm:
    """`prelude` has the statements that `condition` needs, unless they were made before the whole chain."""

    prelude: list[Stmt] = field(default_factory=list)
    condition: Value = ops.TRUE
    body: list[Stmt] = field(default_factory=list)
    outcome: Any = None


def trace_chain(builder: Builder, chain: Chain) -> Any:
    """The outcome of the whole chain."""
    bisects, arms, place = chain.count > DEEPEST, [_Arm()], builder.place
    reached, failures = Number(bool, (ops.TRUE,)), Number(int, (ops.ZERO,))
    for k in range(chain.count + 1):
        arm = arms[-1]
        with builder.into(builder.body if bisects or len(arms) == 1 else arm.prelude):
            holds = k == chain.count or chain.test(k, reached.value)
        if holds is False:
            continue
        if holds is True and len(arms) == 1:
            return chain.arm(k)
        with builder.into(arm.body):
            arm.outcome = chain.arm(k)
        if holds is True:
            break
        arm.condition = holds.value
        arms.append(_Arm())
        if bisects:
            reached = builder.pin(Number(bool, (ops.conjoin([reached.value, ops.negate(holds.value)]),)))
            failures = builder.pin(Number(int, (ops.add(failures.value, ops.cast(reached.value, ir.I64)),)))
    builder.place = place
    for arm, outcome in zip(arms, chain.fit([arm.body for arm in arms], [arm.outcome for arm in arms]), strict=True):
        arm.outcome = outcome

    def assemble(first: int, stop: int, body: list[Stmt]) -> Any:
        if stop - first == 1:
            body += arms[first].body
            return arms[first].outcome
        middle = (first + stop) // 2 if bisects else first + 1
        branch = Branch(ops.lt(failures.value, ops.integer(middle)) if bisects else arms[first].condition)
        branch.bodies[1].extend(arms[middle].prelude)
        sides = assemble(first, middle, branch.bodies[0]), assemble(middle, stop, branch.bodies[1])
        outcome = chain.join(*sides, branch)
        branch.close(body)
        return outcome

    return assemble(0, len(arms), builder.body)
