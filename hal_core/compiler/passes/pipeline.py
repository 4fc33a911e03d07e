"""Runs a list of passes over a program, and in tests verifies the IR after each."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from hal_core.compiler.ir import Block, Var
from hal_core.compiler.program import Program
from hal_core.compiler.target import Target


class Lowering:
    """A program on its way to a target. Each pass replaces its `body`, and may add to its `arrays`."""

    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.body: Block = program.body
        self.arrays = dict(program.arrays)
        self.pending: set[Var] = set()
        """Variables that a later pass will define."""

    @property
    def result(self) -> Program:
        """The program as it is now."""
        return replace(self.program, body=self.body, arrays=self.arrays)


State = TypeVar("State", bound=Lowering)


def run(passes: Iterable[Callable[[State], None]], lowering: State) -> State:
    verifying = os.environ.get("HAL_VERIFY_IR") == "1"
    if verifying:
        _verify(lowering, "the front end")
    for each in passes:
        each(lowering)
        if verifying:
            _verify(lowering, each.__name__)
    return lowering


def _verify(lowering: Lowering, after: str) -> None:
    from hal_core.compiler.ir.verify import InvalidIR, verify  # Only tests pay for importing it.

    try:
        verify(lowering.body, [*lowering.program.fields, *lowering.arrays, *lowering.pending])
    except InvalidIR as error:
        error.add_note(f"This is in kernel {lowering.program.name}, after {after}.")
        raise
