"""A small, correct, asynchronous backend with two devices, in parts that a subclass can break.

Its streams run nothing until something waits for it, so any wait that is missing shows.
"""

import collections
import functools
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import hal_core as hal
from hal_core import plugin
from hal_core.ops.rng import PortableRng
from hal_core.plugin import codegen

sys.path.append(str(Path(__file__).parents[2] / "examples" / "hal-minimal"))  # It need not be installed.

from hal_minimal import MinimalMemory
from hal_minimal.launcher import build

NAME = "late"

lock = threading.RLock()


class Stream:
    def __init__(self):
        self.work = collections.deque()
        self.fault = None

    def run(self, until=lambda: False):
        with lock:
            while self.work and not until():
                self.work.popleft()()


@dataclass
class Event:
    stream: Stream
    time: float | None = None
    polls: int = 0

    def stamp(self):
        self.time = time.perf_counter()

    def complete(self):
        self.stream.run(until=lambda: self.time is not None)


class Streams(plugin.Streams):
    def create(self, priority, default):
        return Stream()

    def destroy(self, stream):
        assert not stream.work

    def synchronize(self, stream):
        stream.run()

    def record(self, stream):
        event = Event(stream)
        stream.work.append(event.stamp)
        return event

    def wait(self, stream, event):
        stream.work.append(event.complete)

    def done(self, event, block):
        event.polls += 1
        if block or event.polls > 3:
            event.complete()
        return event.time is not None

    def elapsed(self, start, end):
        return end.time - start.time


class Memory(MinimalMemory):
    def bytes(self, handle, offset, size):
        return self.blocks[handle][offset : offset + size]

    def view(self, array):
        return np.ndarray(array.shape, array.dtype, self.blocks[array.handle], array.offset, array.strides)

    def move(self, dst, src, stream):
        stream.work.append(functools.partial(plugin.assign_host, dst, src))
        return True

    def upload(self, dst, offset, src, stream):
        self.move(self.bytes(dst, offset, src.size), src.copy(), stream)

    def download(self, dst, src, offset, stream):
        self.move(dst, self.bytes(src, offset, dst.size), stream)
        stream.run()

    def copy(self, dst, dst_offset, src, src_offset, size, stream):
        return self.move(self.bytes(dst, dst_offset, size), self.bytes(src, src_offset, size), stream)

    def assign(self, dst, src, stream):
        return self.move(self.view(dst), self.view(src), stream)

    def fill(self, dst, value, stream):
        return self.move(self.view(dst), np.asarray(value), stream)


class Executable(plugin.Executable):
    dialect = codegen.C
    functions = ()

    def __init__(self, program, device):
        self.program, self.device = program, str(device)
        self.source = codegen.host_source(program, self.dialect, dict(self.functions))
        self.run_groups = build(self.source.text)
        self.pack = codegen.packer(program)
        self.prints = any(site.error is None for site in self.source.sites)
        self.contends = any(getattr(param, "atomic", False) for param in program.params) and not self.prints

    def configure(self, ndrange):
        return functools.partial(self.launch, ndrange)

    def launch(self, ndrange, stream, *arguments):
        width = min(self.source.widest, -(-ndrange[-1] // 2))
        log = np.empty(codegen.LOG_WORDS if self.prints else 0, np.uint64)
        params = self.pack(codegen.header(ndrange, [width], log=log.ctypes.data), *arguments)
        self.submit(stream, functools.partial(self.run, stream, params, self.source.count_groups(ndrange, width), log))

    def submit(self, stream, work):
        stream.work.append(work)

    def run(self, stream, params, groups, log):
        report = np.zeros(codegen.REPORT_WORDS, np.uint64)
        run = functools.partial(self.run_groups, params, report.ctypes.data)
        if self.contends and groups > 1:  # On two threads, so that an atomic has something to be atomic against.
            other = threading.Thread(target=run, args=(groups // 2, groups))
            other.start()
            run(0, groups // 2)
            other.join()
        else:
            run(0, groups)
        try:
            self.deliver(report, log)
        except Exception as fault:
            self.keep(stream, fault.with_traceback(None))

    def deliver(self, report, log):
        codegen.deliver(report, log, lambda _: (self.program.name, self.source.sites), self.device)

    def keep(self, stream, fault):
        stream.fault = stream.fault or fault


class Launcher(plugin.Launcher):
    def __init__(self, device, executable):
        self.device, self.executable = device, executable

    def load(self, program):
        return self.executable(program, self.device)

    def check(self, stream):
        fault, stream.fault = stream.fault, None
        if fault:
            raise fault


class Transport(plugin.Transport):
    def reaches(self, other):
        return other.backend == NAME

    def bytes(self, array):
        return array.device.provider("hal_memory").bytes(array.handle, array.offset, array.nbytes)

    def copy_from_peer(self, dst, src, stream):
        stream.work.append(functools.partial(np.copyto, self.bytes(dst), self.bytes(src)))
        return True


class Blas(plugin.Blas):
    def __init__(self, core):
        self.core = core

    def prepare(self, call):
        return self.core.prepare(call)


class Backend(plugin.Backend):
    name = NAME
    capabilities = frozenset(
        "pinned managed shared float64 atomics host_atomics groups print stream_priorities".split()
    )

    def __init__(self, streams):
        self.make_streams = streams

    def devices(self):
        return [plugin.DeviceInfo("Late device", "host", 8 << 30, self.capabilities)] * 2

    def streams(self, index):
        return self.make_streams()


class Plugin:
    """The backend, with each of `replacements` in place of the part that it derives from."""

    def __init__(self, *replacements):
        self.part = lambda part: next((each for each in replacements if issubclass(each, part)), part)

    @hal.hookimpl
    def hal_backends(self):
        return [self.part(Backend)(self.part(Streams))]

    @hal.hookimpl
    def hal_memory(self, device):
        return self.part(Memory)() if device.backend == NAME else None

    @hal.hookimpl
    def hal_launcher(self, device):
        return self.part(Launcher)(device, self.part(Executable)) if device.backend == NAME else None

    @hal.hookimpl
    def hal_rng(self, device):
        return self.part(PortableRng)() if device.backend == NAME else None

    @hal.hookimpl
    def hal_transport(self, device):
        return self.part(Transport)() if device.backend == NAME else None

    @hal.hookimpl(wrapper=True)
    def hal_blas(self, device):
        core = yield
        return self.part(Blas)(core) if device.backend == NAME else core
