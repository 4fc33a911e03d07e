"""Runs kernels on the CPU: OpenMP's threads share the groups, with the GIL released."""

from __future__ import annotations

import ctypes
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import _cffi_backend
import numpy as np

from hal_core.plugin import Executable, Launcher, NativeCode
from hal_core.plugin.codegen import LOG_WORDS, REPORT_WORDS, HostSource, Program, deliver, header, host_source, packer
from hal_cpu import toolchain, vectormath

_WORK_A_THREAD = 60_000
"""In the units of `HostSource.cost`: a few microseconds. Less than that is not worth waking a thread for."""

_BRIEF = 10e-6
"""The same in seconds, for work whose cost is not known beforehand."""

_TURNS_A_THREAD = 16
_SHORT_ROW, _MANY_ROWS = 8, 4096

# Launch words: the width of a group, the number of groups, the threads that get work, and all the threads. The team
# always has them all, because GNU OpenMP ends those that a team leaves out, and starts new ones for the next.
# It returns a report, or 0.
_ENTRY = """
static __thread u64 hal_kept[{words}];

static void hal_turn(const hal_params *p, u64 *report, i64 turn, i64 turns) {{
  const i64 each = p->launch[1] / turns, extra = p->launch[1] % turns;
  const i64 first = turn * each + (turn < extra ? turn : extra);
  hal_groups(p, report, first, first + each + (turn < extra));
}}
{share}
u64 *hal_run(const hal_params *p) {{
  u64 report[{words}];
  report[0] = report[1] = report[2] = report[3] = report[4] = 0;
  if (p->launch[2] == 1) hal_groups(p, report, 0, p->launch[1]);
  else hal_share(p, report);
  if (!report[0] && !p->log) return 0;
  __builtin_memcpy(hal_kept, report, sizeof report);
  return hal_kept;
}}
"""

# Work of a known cost keeps each thread on the same data from launch to launch.
_EVENLY = """
static void hal_share(const hal_params *p, u64 *report) {
#pragma omp parallel for num_threads(p->launch[3]) schedule(static)
  for (i64 turn = 0; turn < p->launch[2]; ++turn) hal_turn(p, report, turn, p->launch[2]);
}
"""

# Other work is timed. After a brief launch, one that is no larger calls on the team only once it has run for long.
_ON_DEMAND = f"""
#ifdef _OPENMP
double omp_get_wtime(void);
#else
#define omp_get_wtime() 0.0
#endif
static __thread i64 hal_brief;

static void hal_share(const hal_params *p, u64 *report) {{
  const i64 size = p->launch[0] * p->launch[1], most = p->launch[2] * {_TURNS_A_THREAD};
  const i64 turns = most < p->launch[1] ? most : p->launch[1];
  i64 done = 0;
  double busy = 0;
  if (size <= hal_brief) {{
    for (const double start = omp_get_wtime(); done < turns && busy < {_BRIEF}; busy = omp_get_wtime() - start)
      hal_turn(p, report, done++, turns);
    if (done == turns) return;
  }}
#pragma omp parallel for num_threads(p->launch[3]) schedule(dynamic) reduction(+ : busy)
  for (i64 turn = done; turn < turns; ++turn) {{
    const double start = omp_get_wtime();
    hal_turn(p, report, turn, turns);
    busy += omp_get_wtime() - start;
  }}
  hal_brief = busy < {_BRIEF} ? size : size <= hal_brief ? 0 : hal_brief;
}}
"""

_LAUNCH = """
def make(head):
    def launch(stream, {arguments}):
        if report := run({packed}):
            finish(report, None)
    return launch
"""


def _callable(symbol: Any) -> Callable[[bytes], int]:
    """cffi calls in half the time of ctypes. Its backend alone is used, as `cffi.FFI` would import a C parser."""
    function: Any = _cffi_backend.FFI().cast("uint64_t(*)(char *)", ctypes.cast(symbol, ctypes.c_void_p).value or 0)
    return function  # type: ignore[no-any-return]


def generate(program: Program, row: int = 0) -> tuple[HostSource, str]:
    """The kernel's code, and the whole C file."""
    source = host_source(program, functions=vectormath.functions(program), row=row)
    entry = _ENTRY.format(words=REPORT_WORDS, share=_EVENLY if math.isfinite(source.cost) else _ON_DEMAND)
    return source, source.text + entry


class CpuLauncher(Launcher):
    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self.loaded: dict[tuple[str, str], Callable[[bytes], int]] = {}

    def load(self, program: Program, row: int = 0) -> CpuExecutable:
        compiler = toolchain.find()
        if not compiler.openmp and self.threads > 1:
            warnings.warn(toolchain.NO_OPENMP, stacklevel=2)
            self.threads = 1
        source, text = generate(program, row)
        key = (text, program.math)
        if key not in self.loaded:
            library = toolchain.load(compiler.build(text, program.math))
            self.loaded[key] = _callable(library.hal_run)
        return CpuExecutable(self, program, source, self.loaded[key], row)

    def load_native(self, code: NativeCode) -> Executable:
        from hal_cpu.native import NativeExecutable

        return NativeExecutable(code, self.threads)


class CpuExecutable(Executable):
    def __init__(
        self, launcher: CpuLauncher, program: Program, source: HostSource, run: Callable[[bytes], int], row: int
    ) -> None:
        self.launcher, self.name, self.source, self.run = launcher, program.name, source, run
        self.program, self.row = program, row
        self.by_row: dict[int, CpuExecutable] = {}
        self.prints = any(site.error is None for site in source.sites)
        self.pack = packer(program)
        self.make = packer(program, _LAUNCH, run=run, finish=self._finish)

    def _for_short_rows(self, ndrange: tuple[int, ...]) -> CpuExecutable | None:
        """A build in which lanes run down the rows, if those are many and too short to fill a vector."""
        row = ndrange[-1]
        if self.row or self.source.group or self.prints or row > _SHORT_ROW or math.prod(ndrange[:-1]) < _MANY_ROWS:
            return None
        if row not in self.by_row:
            self.by_row[row] = self.launcher.load(self.program, row)
        return self.by_row[row]

    def _words(self, ndrange: tuple[int, ...]) -> tuple[int, int, int, int]:
        ndrange = ndrange[:-1] if self.row else ndrange
        source, items = self.source, math.prod(ndrange)
        threads = 1 if self.prints else int(max(1, min(self.launcher.threads, items * source.cost / _WORK_A_THREAD)))
        share = -(-items // (threads * (1 if math.isfinite(source.cost) else _TURNS_A_THREAD)))
        if share > 4 or threads == 1:
            share = -(-share // 16) * 16  # Whole vectors.
        pieces = -(-ndrange[-1] // min(source.widest, share))
        width = min(source.widest, share, -(-ndrange[-1] // (pieces * 16)) * 16)
        groups = source.count_groups(ndrange, width)
        return width, groups, min(threads, groups), self.launcher.threads

    def _finish(self, address: int, log: Any) -> None:
        report = np.frombuffer(ctypes.string_at(address, 8 * REPORT_WORDS), np.uint64)
        deliver(report, log, lambda _: (self.name, self.source.sites), self.launcher.device)

    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        if other := self._for_short_rows(ndrange):
            return other.configure(ndrange)
        words = self._words(ndrange)

        def launch_with_log(stream: int, *arguments: Any) -> None:
            log = np.empty(LOG_WORDS, np.uint64)
            self._finish(self.run(self.pack(header(ndrange, words, log=log.ctypes.data), *arguments)), log)

        return launch_with_log if self.prints else self.make(header(ndrange, words))

    def bind(self, ndrange: tuple[int, ...], stream: int, arguments: Sequence[Any]) -> Callable[[], None]:
        if self.prints or self._for_short_rows(ndrange):
            return super().bind(ndrange, stream, arguments)
        run = functools.partial(self.run, self.pack(header(ndrange, self._words(ndrange)), *arguments))

        def launch() -> None:
            if report := run():
                self._finish(report, None)

        return launch
