"""Queues kernels on `ref`, and turns what goes wrong in them into errors that name the place."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from hal_core.plugin import Executable, Launcher
from hal_core.plugin.codegen import ArrayParam, Program, Site
from hal_cpu.ref.arrays import View
from hal_cpu.ref.faults import Fault
from hal_cpu.ref.instrument import LOCATE, instrument
from hal_cpu.ref.items import Failure, Scheduler
from hal_cpu.ref.memory import Allocation, Region
from hal_cpu.ref.races import History
from hal_cpu.ref.streams import Simulated, Stream


class RefLauncher(Simulated, Launcher):
    def load(self, program: Program) -> Executable:
        self.attempt("load")
        return RefExecutable(self, program)

    def check(self, stream: Stream) -> None:
        fault, stream.fault = stream.fault, None
        if fault:
            raise fault


class RefExecutable(Executable):
    def __init__(self, launcher: RefLauncher, program: Program) -> None:
        self.launcher, self.program = launcher, program
        self.scheduler = Scheduler(program, launcher.simulation.races)
        self.function = instrument(program, self.scheduler)

    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        def launch(stream: Stream, *arguments: Any) -> None:
            self.launcher.attempt("launch")
            queued = [
                Region.of(x) if isinstance(param, ArrayParam) else param.kind(x)
                for param, x in zip(self.program.params, arguments, strict=True)
            ]
            stream.submit(lambda: self._run(ndrange, queued), kernel=True)

        return launch

    def _run(self, ndrange: tuple[int, ...], arguments: Sequence[Any]) -> None:
        code, values = self.function.__code__, self.program.arguments(self._open(arguments))
        count = code.co_argcount
        keywords = dict(zip(code.co_varnames[count:], values[count:], strict=False))
        if failure := self.scheduler.run(ndrange, self.function, values[:count], keywords):
            raise self._explain(failure)

    def _open(self, arguments: Sequence[Any]) -> list[Any]:
        """The arguments as the kernel sees them. Arrays of one allocation share a history, if any is written."""
        arrays = {k: param for k, param in enumerate(self.program.params) if isinstance(param, ArrayParam)}
        histories: dict[Allocation, History] = {}
        if self.scheduler.races:
            histories = {arguments[k].allocation: History() for k, param in arrays.items() if param.written}
        values = list(arguments)
        for k, param in arrays.items():
            history = histories.get(arguments[k].allocation)
            if history:
                history.admit(arguments[k])
            values[k] = View.of(arguments[k], param.name, history, self.scheduler)
        return values

    def _explain(self, failure: Failure) -> Exception:
        error, item = failure
        site = error.site if isinstance(error, Fault) else None
        if site is None:
            for frame, line in traceback.walk_tb(error.__traceback__):
                site = frame.f_globals[LOCATE](line) if LOCATE in frame.f_globals else site
        if isinstance(error, Fault):
            kind, message = error.kind, error.message
        elif isinstance(error, UnboundLocalError):
            name = str(error).split("'")[1]
            kind, message = UnboundLocalError, f"{name} is read before it is assigned"
        else:
            return error
        assert site
        place = Site(site.file, site.line, site.source, error=kind)
        return kind(f"{place.exception(self.program.name, self.launcher.name, message)}\n  in {item}")
