"""The rule that puts work in stream order, written once as Python source.

`run` follows it for any number of buffers. The fast paths unroll it for the buffers that they know.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Buffers = Sequence[str] | str
"""An expression for each buffer, or one expression for a collection of them."""


def _each(buffers: Buffers, statement: str) -> list[str]:
    if isinstance(buffers, str):
        return [f"for buffer in {buffers}:", f"    {statement.format('buffer')}"]
    return [statement.format(buffer) for buffer in buffers]


def source(
    work: Sequence[str],
    used: Buffers,
    *,
    written: Buffers,
    computed: Buffers,
    queue: str = "queue",
    queues: str = "queue.queues",
    synchronous: bool = False,
) -> list[str]:
    """The lines that run `work` on `queue`, in order with every other use of the `used` buffers.

    The owners of those that are `written` are told so. Whoever reads those that are `computed` hears of this queue's
    faults. On a `synchronous` device all work has ended when its call returns, which leaves less to do.
    """
    steps = [
        *_each(used, f"if {{0}}.queue is not {queue}: {queue}.adopt({{0}})"),
        *_each(written, "if {0}.on_write: {0}.on_write()"),
        *([] if synchronous else _each(computed, f"{{0}}.writer = {queue}.unchecked")),
        *work,
        *([] if synchronous else _each(used, f"if {{0}}.queue is not {queue}: {queue}.readopt({{0}})")),
    ]
    # Holding the epoch keeps memory that another thread frees from being reused. A traceback must not hold it.
    return [
        f"epoch = {queues}.epoch",
        "try:",
        *[f"    {step}" for step in steps],
        "except BaseException:",
        "    del epoch",
        "    raise",
    ]


def _define_run() -> Callable[..., Any]:
    lines = source(
        ["result = operation(*arguments, queue.handle)"],
        "used",
        written="writes",
        computed="writes if computes else ()",
    )
    head = "def run(queue, reads, writes, operation, *arguments, computes=True):"
    names: dict[str, Any] = {}
    text = "\n    ".join([head, "used = *writes, *reads", *lines, "return result"])
    exec(compile(text, "<hal_core stream order>", "exec"), names)
    function: Callable[..., Any] = names["run"]
    return function


run = _define_run()
"""`run(queue, reads, writes, operation, *arguments)` calls a provider's `operation(*arguments, stream)` in order.

With `computes=False`, what it writes comes from the host, so no fault of this queue can have spoilt it.
"""
