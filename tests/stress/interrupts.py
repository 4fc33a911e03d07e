"""Ctrl-C at random moments. Each must arrive, and leave the device usable, old values intact and nothing held."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import gc
import random
import signal
import struct
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import hal_core as hal

from . import Run
from .accounts import balanced
from .work import Work, check, values

_SERIES = 25


class Alarm:
    """A timer of the system's that sends SIGINT. A thread could send it only when this one lets go of the GIL."""

    def __init__(self) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
        self.library, self.timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
        monotonic, by_signal = 1, 0
        event = struct.pack("qii48x", 0, signal.SIGINT, by_signal)
        assert self.library.timer_create(monotonic, event, ctypes.byref(self.timer)) == 0

    def set(self, seconds: float) -> None:
        self.library.timer_settime(self.timer, 0, struct.pack("4q", 0, 0, *divmod(int(seconds * 1e9), 10**9)), None)


def _interrupt(work: Work, name: str, rng: random.Random, alarm: Alarm, swallowed: list[str]) -> None:
    operation, known = getattr(work, name), len(swallowed)

    def repeat() -> None:  # Python 3.13.0 leaves the turn of a loop out of the `with` around it.
        alarm.set(10 ** rng.uniform(-4.5, -2))
        while len(swallowed) == known:
            operation(rng)

    with contextlib.suppress(KeyboardInterrupt):
        repeat()


def _recover(work: Work) -> None:
    """ref says once that work was cut short, and a fault that the operation provoked may not have been waited for."""
    for device in work.peers:
        try:
            device.synchronize()
        except (hal.KernelError, IndexError):
            work.handed.clear()


def interrupts(run: Run) -> str:
    """Python drops one that strikes in a finaliser. It must find none of ours to drop it in."""
    rng, alarm, swallowed = run.random(), Alarm(), []
    work = Work(run.device).warm(rng)

    def note(unraisable) -> None:
        swallowed.append(where := getattr(unraisable.object, "__qualname__", repr(unraisable.object)))
        ours = not where.startswith("Weak")  # The compiler's weak tables have Python's own.
        if unraisable.exc_type is not KeyboardInterrupt or ours:
            print(f"{unraisable.exc_value!r} was ignored in {where}, during {name}", file=sys.stderr)

    sys.unraisablehook = note
    gc.freeze()
    for series in run.rounds(least=4):
        names = (Work.ON_ARRAYS, Work.ALL)[series % 2]
        with balanced(work):
            host = values(rng, 1000)
            bystander = hal.array(host, device=work.device)
            for name in rng.choices(names, k=_SERIES):
                # Python may also skip an `__exit__`, and the stream would then stay current.
                contextvars.copy_context().run(_interrupt, work, name, random.Random(rng.random()), alarm, swallowed)
                _recover(work)
                getattr(work, name)(rng)
                check(bystander, host)
            with ThreadPoolExecutor(1) as other:  # A lock that this thread was left holding would stop only others.
                other.submit(lambda: [getattr(work, name)(rng) for name in Work.ALL]).result()
            del bystander
    return f"{(series + 1) * _SERIES:,} interrupts. Dropped in: {dict(Counter(swallowed))}"
