"""Pools of processes, exits with work in flight, kills during compilation, and a full disk under the cache."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import hal_core as hal

from . import ROOT, Run
from .work import Work, add, check, values

_ENDINGS = {"return": 0, "exit": 3, "raise": 1, "interrupt": -signal.SIGINT}
"""The ways in which a program ends, and the status of each."""

_ON_A_SMALL_DISK = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=1m small "$0" && exec "$@"']


def _busy(work: Work, run: Run, count: int, stop: threading.Event) -> list[threading.Thread]:
    def mix(number: int) -> None:
        rng = run.random("busy", number)
        while not stop.is_set():
            work.step(rng)

    crew = [threading.Thread(target=mix, args=(number,), daemon=True) for number in range(count)]
    for thread in crew:
        thread.start()
    return crew


def _task(run: Run, number: int, given: hal.Array, lost: bool) -> hal.Array:
    rng, name = run.random("task", number), run.device
    if lost:
        with contextlib.suppress(hal.DeviceUnavailableError):
            hal.ones(2, device=name)
            raise AssertionError(f"a forked child was let onto {name}")
        name = "cpu"
    work = Work(name)
    for _ in range(10):
        work.step(rng)
    x = given.to(work.device)
    add(y := x.copy(), number, x, ndrange=len(x))
    return y


def pools(run: Run) -> str:
    """Workers start while the parent's threads are in the middle of everything."""
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    rng, stop = run.random(), threading.Event()
    work = Work(run.device).warm(rng)
    crew = _busy(work, run, 3, stop)
    for count in run.rounds(least=3):
        method = "spawn" if count % 8 == 1 else "fork"
        lost, host = method == "fork" and not work.device.origin.survives_fork, values(rng, 40)
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            given = hal.array(host, device=work.device)
            tasks = {k: pool.submit(_task, run, k, given, lost) for k in range(3 * count, 3 * count + 3)}
            for k, task in tasks.items():
                check(task.result(), (k + 1) * host)
    stop.set()
    for thread in crew:
        thread.join()
    return f"{count + 1} pools"


def leave(run: Run, ending: str, number: int) -> None:
    """End with daemon threads at work, kernels queued, a capture open, and memory lent and in cycles."""
    rng = run.random(number)
    work = Work(run.device).warm(rng)
    _busy(work, run, 3, threading.Event())
    time.sleep(rng.uniform(0, 0.1))
    (y, _), (x, a) = work.vectors(rng, 2)
    with hal.Stream(work.device) as stream:
        for _ in range(20):
            add(y, 1, x, ndrange=len(a))
    with hal.capture(work.device) as graph:
        add(y, 1, x, ndrange=len(a))
        add(y, 1, x, ndrange=len(a))
    graph.replay()
    kept = [x, y, graph, stream, stream.record(), x.__dlpack__() if work.device.origin.dlpack_devices else None]
    kept.append(kept)
    sys.modules[__name__].kept = kept
    sys.excepthook = lambda *error: None
    print("leaving", flush=True)
    if ending == "exit":
        sys.exit(_ENDINGS[ending])
    if ending != "return":
        with hal.capture(work.device):
            raise KeyboardInterrupt if ending == "interrupt" else RuntimeError


def exits(run: Run) -> str:
    for count in run.rounds():
        ending = list(_ENDINGS)[(run.seed + count) % len(_ENDINGS)]
        done = subprocess.run(
            run.command("processes", "leave", ending, count), cwd=ROOT, capture_output=True, text=True
        )
        # A daemon thread may be stopped between provoking a fault and waiting for it.
        errors = "" if done.stderr.startswith("hal-core: at exit, IndexError") else done.stderr
        assert (done.returncode, done.stdout, errors) == (_ENDINGS[ending], "leaving\n", ""), (ending, done)
    return f"{count + 1} exits"


def _new_kernel(device: str, number: int) -> None:
    @hal.kernel(ndrange=4)
    def mark(x):
        x[hal.global_id()] += number

    mark(x := hal.array(np.arange(4), device=device))
    check(x, np.arange(4) + number)


def build(run: Run, first: int, count: int) -> None:
    """Build and run kernels, and say when each begins. After Ctrl-C, do that one again and end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    hal.device(run.device)
    number = first
    try:
        for number in range(first, first + count):
            print(number, flush=True)
            _new_kernel(run.device, number)
    except KeyboardInterrupt:
        with contextlib.suppress(hal.KernelError):
            hal.device(run.device).synchronize()
        _new_kernel(run.device, number)


def kills(run: Run) -> str:
    """Whatever a killed build leaves behind, the next process gets right values from that cache."""
    rng = run.random()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "tmp")
        scratch.mkdir()
        settings = {"cwd": ROOT, "env": os.environ | {"HAL_CACHE_DIR": f"{folder}/cache", "TMPDIR": str(scratch)}}
        first = 1
        for count in run.rounds(least=2):
            how = (signal.SIGKILL, signal.SIGINT)[count % 2]
            command = run.command("processes", "build", first, 10_000)
            with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0, **settings) as child:
                try:
                    child.stdout.readline()
                    start = time.monotonic()
                    child.stdout.readline()
                    time.sleep(rng.uniform(0, min(0.5, time.monotonic() - start)))
                    os.killpg(child.pid, how)  # As a terminal does: the compiler gets it too.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(60)
                finally:
                    child.kill()
                first = max([first + 1, *map(int, child.stdout.read().split())])
            assert child.returncode == (-how if how == signal.SIGKILL else 0), (how, child.returncode)
        subprocess.run(
            run.command("processes", "build", max(1, first - 2), 3), stdout=subprocess.DEVNULL, check=True, **settings
        )
    return f"{count + 1} builds killed or interrupted"


def on_a_full_disk(run: Run, folder: str, mounted: bool) -> None:
    """Kernels work while the cache has no room, nothing partial stays, and the cache works again once there is room."""
    cache, filler, rng = Path(folder, "cache"), Path(folder, "filler"), run.random()
    os.environ["HAL_CACHE_DIR"] = str(cache)
    if mounted:
        for count in run.rounds(least=2):
            filler.unlink(missing_ok=True)
            disk = os.statvfs(folder)
            filler.write_bytes(bytes(max(0, disk.f_bavail - rng.randrange(3) * (count > 0)) * disk.f_frsize))
            _new_kernel(run.device, count)
        filler.unlink()
    else:  # The limit binds the compiler too, so a build may be refused.
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        for count in run.rounds(least=2):
            resource.setrlimit(resource.RLIMIT_FSIZE, (rng.choice((0, 4096, 12_000)), limits[1]))
            with contextlib.suppress(hal.HalError):
                _new_kernel(run.device, count)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            _new_kernel(run.device, count)
    assert not list(cache.glob("partial*"))
    for path in cache.glob("*"):
        path.unlink()
    _new_kernel(run.device, -1)
    assert run.device.startswith("ref") or list(cache.glob("*.kernel"))


def full_disk(run: Run) -> str:
    with tempfile.TemporaryDirectory() as folder:
        mounting = [*_ON_A_SMALL_DISK, folder]
        mounted = False
        with contextlib.suppress(FileNotFoundError):
            mounted = not subprocess.run([*mounting, "true"], capture_output=True).returncode
        command = run.command("processes", "on_a_full_disk", folder, mounted)
        subprocess.run([*mounting, *command] if mounted else command, cwd=ROOT, check=True)
    return "on a full tmpfs" if mounted else "with a limit on the size of files"
