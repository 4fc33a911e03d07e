"""Renders a kernel for HIP, CUDA and languages like them: one thread for each work-item."""

from __future__ import annotations

from dataclasses import replace

from hal_core.compiler import report
from hal_core.compiler.ir import Effect, Id, IdKind, Var
from hal_core.compiler.program import Program
from hal_core.compiler.render.c import Renderer, Source
from hal_core.compiler.render.dialect import Dialect

ENTRY = "hal_kernel"

_IDS = {"thread_id": "threadIdx.{0}", "block_id": "blockIdx.{0}", "block_size": "blockDim.{0}"}
"""A dialect's `operations` may replace these. The operand is "x", "y" or "z"."""


class _GpuRenderer(Renderer):
    def id(self, var: Id) -> str:
        if var.kind is IdKind.LAUNCH_WORD:
            return f"p.launch[{var.axis}]"
        thread, block, size = (self.dialect.operations.get(x, _IDS[x]).format("xyz"[var.axis]) for x in _IDS)
        text = {IdKind.THREAD: thread, IdKind.BLOCK: block}.get(var.kind, f"({block} * {size} + {thread})")
        if var.run:
            text = f"(({text} & ~{var.run - 1}u) * (u32)(p.launch[3] - 1) + {text})"
        return f"p.launch[{var.axis}] + " * var.shifted + text

    def array(self, var: Var, element: str, length: int) -> None:
        storage = self.dialect.shared if var.type.space == "shared" else ""
        self.line(f"{storage} {element} {self.name(var)}[{length}] __attribute__((aligned(16)));".strip())


def _reporting_at_once(dialect: Dialect) -> Dialect:
    """Makes a failed check tell the loops that poll for faults, before its item leaves.

    Where a wave runs in lockstep, an item gets to the fault handler only when the rest of its wave has ended, and
    those may be polling. Such a dialect defines "opaque", a truth value that its compiler cannot see through.
    Without that, the compiler would move the store to the handler too.
    """
    if not (opaque := dialect.operations.get("opaque")):
        return dialect
    passes = f"({{0}} || (((volatile u64 *)report)[{report.LATEST}] = p.kernel, 0))"
    return replace(dialect, operations={**dialect.operations, "likely": opaque.format(passes)})


def render(program: Program, dialect: Dialect, threads: int) -> Source:
    """The kernel `ENTRY`, for blocks of at most `threads` threads."""
    if Effect.POLLS in program.body.effects:
        dialect = _reporting_at_once(dialect)
    signature = f"{dialect.kernel.replace('{threads}', str(threads))} {ENTRY}(const hal_params p)"
    return _GpuRenderer(program, dialect).source(signature, "u64 *report = p.report;")
