"""Builds, loads and launches kernels on a HIP-like driver."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from hal_core.compiler import packing
from hal_core.compiler.cache import cached
from hal_core.compiler.program import Program
from hal_core.compiler.render.c import Source
from hal_core.compiler.render.gpu import ENTRY
from hal_core.compiler.simt import lower
from hal_core.errors import CompileError
from hal_core.gpu.driver import Toolchain
from hal_core.gpu.faults import FaultBuffers
from hal_core.gpu.graphs import NativeGraph
from hal_core.gpu.grids import grids as grids_of
from hal_core.gpu.native import NativeExecutable
from hal_core.gpu.providers import Context
from hal_core.plugin.providers import Compiled, Executable, Launch, Launcher, NativeCode
from hal_core.runtime.device import Device

_PARAMS_LIMIT = 4096

# With one device, no other can be current, so the launch goes first and the context is set only if it is refused.
_LAUNCH = """
def make(plans, plan, launch_in_context):
    def launch(stream, {arguments}):
        try:
            calls = (idle := plans[stream]).pop()
        except (KeyError, IndexError):
            idle, calls = plan(stream)
        for head, params, call in calls:
            {packed_into}
            if several or call():
                launch_in_context(call)
        idle.append(calls)
    return launch
"""


def _lowered(program: Program, toolchain: Toolchain, pieces: bool = False) -> lower.GpuSource:
    if (size := packing.params_size(program)) > _PARAMS_LIMIT:
        raise ValueError(
            f"the arguments of kernel {program.name} take {size} bytes, and a GPU's limit is {_PARAMS_LIMIT}"
        )
    return lower.gpu_source(program, toolchain.dialect, pieces)


def _compile(text: str, math: str, toolchain: Toolchain, architecture: str) -> bytes:
    options = toolchain.options(architecture, math)
    return cached((toolchain.identity, *options, text), lambda: toolchain.compile(text, options))


def _binary(program: Program, source: Source, toolchain: Toolchain, architecture: str) -> bytes:
    try:
        return _compile(source.text, program.math, toolchain, architecture)
    except CompileError as error:
        code = program.entry.function.__code__
        message = f"kernel {program.name} did not build for {architecture}: {error.message}"
        raise CompileError(message, code.co_filename, code.co_firstlineno) from None


def build(program: Program, toolchain: Toolchain, architecture: str) -> Compiled:
    source = _lowered(program, toolchain)
    return Compiled(source.text, _binary(program, source, toolchain, architecture))


class GpuLauncher(Launcher):
    spans_allocations = True

    def __init__(self, context: Context, device: Device, toolchain: Callable[[], Toolchain]) -> None:
        self.context, self.info, self.toolchain = context, device.info, toolchain
        self.driver = context.driver
        self.lock = threading.RLock()
        self.functions: dict[tuple[str | bytes, str], tuple[int, bytes]] = {}
        self.fault_buffers = FaultBuffers(context)

    def load(self, program: Program, pieces: bool = False) -> _GpuExecutable:
        toolchain = self.toolchain()
        source = _lowered(program, toolchain, pieces)
        if (needed := source.shared_memory) > self.info.max_shared_memory:
            raise ValueError(
                f"kernel {program.name} and its group operations need {needed} bytes of shared memory, "
                f"and max_shared_memory of {self.context.name} is {self.info.max_shared_memory}"
            )
        key, architecture = (source.text, program.math), self.info.architecture
        function = self._function(key, ENTRY, lambda: _binary(program, source, toolchain, architecture))
        return _GpuExecutable(self, program, source, function, self.fault_buffers.number(program.name, source.sites))

    def load_native(self, code: NativeCode) -> Executable:
        def build() -> bytes:
            if isinstance(code.code, bytes):
                return code.code
            return _compile(code.code, "default", self.toolchain(), self.info.architecture)

        return NativeExecutable(self.context, code, self._function((code.code, code.name), code.name, build))

    def call_native(self, function: Callable[[], Any]) -> Any:
        return self.context.call(function)

    def graph(self, launches: Sequence[Launch], stream: int) -> Callable[[], None] | None:
        steps = []
        for launch in launches:
            if not isinstance(launch.executable, _GpuExecutable | NativeExecutable):
                return None  # A wrapper must see each launch.
            steps.append(launch.executable.for_graph(launch.ndrange, stream, launch.arguments))
        if len(steps) < 2:
            return None
        graph = self.context.with_room(lambda: NativeGraph(self.context, steps, stream), "build a graph")
        prints = any(getattr(each.executable, "prints", False) for each in launches)
        return self.fault_buffers.printing(graph) if prints else graph

    def _function(self, key: tuple[str | bytes, str], name: str, build: Callable[[], bytes]) -> int:
        """The handle of a kernel, built and loaded once. Its module stays loaded."""
        if key not in self.functions:
            binary = build()

            def load() -> None:
                with self.lock:
                    if key not in self.functions:
                        self.functions[key] = self.context.call(self._load, binary, name), binary

            self.context.with_room(load, "load a kernel")
        return self.functions[key][0]

    def _load(self, binary: bytes, name: str) -> int:
        module = self.driver.load_module(binary)
        try:
            return self.driver.function(module, name)
        except BaseException:
            self.driver.unload_module(module)
            raise

    def check(self, stream: int) -> None:
        self.fault_buffers.check(stream)

    def forget(self, stream: int) -> None:
        self.fault_buffers.close(stream)

    def launch_in_context(self, call: Callable[[], int]) -> None:
        """Make a prepared native launch with this device current, and check its status."""
        self.context.call(lambda: self.driver.check_launch(call()))


_Calls = list[tuple[bytes, bytearray, Callable[[], int]]]
"""For each grid of a range: the header, the parameters' buffer, and the native call that reads it."""


class _Plans(dict[int, list[_Calls]]):
    """For one kernel and range: by stream, the calls that no thread is using now."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


class _GpuExecutable(Executable):
    def __init__(
        self, launcher: GpuLauncher, program: Program, source: lower.GpuSource, function: int, number: int
    ) -> None:
        self.launcher, self.program, self.function, self.number = launcher, program, function, number
        self.source, self.size = source, packing.params_size(program)
        self.prints = any(site.error is None for site in source.sites)
        self.make = packing.packer(program, _LAUNCH, several=not launcher.context.alone)
        self.threads = 0
        if not program.group:
            limit = min(lower.LARGEST_FREE_BLOCK, launcher.info.max_group_size)
            best = launcher.context.call(launcher.driver.best_block_size, function, limit)
            self.threads = 1 << max(best, 1).bit_length() - 1

    def _planner(self, ndrange: tuple[int, ...], stream: int) -> Callable[[int], _Calls]:
        """Load and allocate what launches on `stream` need. The result makes their calls, and is safe in a capture."""
        driver, buffer = self.launcher.driver, self.launcher.fault_buffers.open(stream, self.prints)
        grids = list(grids_of(self.program, self.source, ndrange, self.threads, driver))
        function = self.function if len(grids) == 1 else self.function_for_pieces
        addresses = {"report": buffer.report, "flag": buffer.flag, "log": buffer.log}

        def calls_on(target: int) -> _Calls:
            calls: _Calls = []
            for words, grid, block in grids:
                head = packing.header(ndrange, words, kernel=self.number, **addresses)
                params = bytearray(self.size)
                calls.append((head, params, driver.launcher(function, grid, block, target, params)))
            return calls

        return calls_on

    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        plans = _Plans()

        def plan(stream: int) -> tuple[list[_Calls], _Calls]:
            self.launcher.fault_buffers.open(stream, self.prints).holders.add(plans)
            calls = self._planner(ndrange, stream)(stream)
            return plans.setdefault(stream, []), calls

        launch: Callable[..., None] = self.make(plans, plan, self.launcher.launch_in_context)
        if not self.prints:
            return launch
        locked = self.launcher.fault_buffers.printing(launch)

        def plan_first(stream: int, *arguments: Any) -> None:
            if stream not in plans:  # Planning may trim the pool, which takes locks that come before ours.
                idle, calls = plan(stream)
                idle.append(calls)
            locked(stream, *arguments)

        return plan_first

    def _packed(self, calls: _Calls, arguments: Sequence[Any]) -> Callable[[], None]:
        for head, params, _ in calls:
            params[:] = self.pack(head, *arguments)
        several, launch_in_context = not self.launcher.context.alone, self.launcher.launch_in_context

        def launch() -> None:
            for _, _, call in calls:
                if several or call():
                    launch_in_context(call)

        return launch

    @functools.cached_property
    def function_for_pieces(self) -> int:
        return self.launcher.load(self.program, pieces=True).function

    @functools.cached_property
    def pack(self) -> Callable[..., bytes]:
        pack: Callable[..., bytes] = packing.packer(self.program)
        return pack

    def bind(self, ndrange: tuple[int, ...], stream: int, arguments: Sequence[Any]) -> Callable[[], None]:
        launch = self._packed(self._planner(ndrange, stream)(stream), arguments)
        return self.launcher.fault_buffers.printing(launch) if self.prints else launch

    def for_graph(self, ndrange: tuple[int, ...], stream: int, arguments: Sequence[Any]) -> Callable[[int], None]:
        """A launch on whatever stream is being captured, which reports to the stream that will replay it."""
        calls_on = self._planner(ndrange, stream)  # Before the capture begins.
        return lambda captured: self._packed(calls_on(captured), arguments)()
