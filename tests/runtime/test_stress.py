"""Short runs of `python -m tests.stress`, and Ctrl-C at the exact points that those reach only by chance."""

import contextvars
import ctypes
import gc
import inspect
import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal_core as hal
from hal_core.compiler import cache
from hal_core.plugin import Finalizer, uninterrupted

from ..hip_double import harness
from ..stress import ROOT, SCENARIOS
from ..stress.work import Lender

RUNS = {
    "cpu": SCENARIOS,
    "ref": ("threads", "interrupts", "exhaustion", "growth", "forks"),
    "rocm": ("threads", "interrupts", "exhaustion", "growth", "exits"),
}


@pytest.mark.parametrize(("device", "scenario"), [(device, name) for device, names in RUNS.items() for name in names])
def test_a_short_run_finds_nothing(device, scenario, install, tmp_path):
    arguments = ["-m", "tests.stress", "--device", device, "--seconds", "0.5", "--seed", "1", "--only", scenario]
    arguments += ["--patience", "120"]
    if device == "rocm":
        (tmp_path / "tests").symlink_to(ROOT / "tests")
        harness.python(install(), *arguments, env={"PYTHONPATH": str(tmp_path)})
    else:
        done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def press():
    """Presses Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def interrupted(function, *arguments):
    with pytest.raises(KeyboardInterrupt):
        function(*arguments)
        signal.getsignal(signal.SIGINT)  # A deferred one is raised by the next call.


def pressing_after(press, monkeypatch, owner, name):
    """The next call of a method is followed by Ctrl-C, as a slow native call would be."""
    original = getattr(owner, name)

    def call(*arguments):
        monkeypatch.setattr(owner, name, original)
        result = original(*arguments)
        press()
        return result

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize("presses", [1, 3])
def test_one_interrupt_waits_for_an_uninterrupted_call_and_a_second_does_not(press, presses):
    seen = []
    interrupted(uninterrupted(lambda: [(press(), seen.append(k)) for k in range(presses)]))
    assert seen == [0] and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_programs_own_handler_gets_a_deferred_interrupt_and_a_native_one_stays(press):
    seen = []
    signal.signal(signal.SIGINT, lambda *_: seen.append("handler"))
    uninterrupted(lambda: (press(), seen.append("work")))()
    signal.getsignal(signal.SIGINT)
    assert seen == ["work", "handler"]
    ctypes.CDLL(None).signal(signal.SIGINT, ctypes.c_void_p(int(signal.SIG_IGN)))
    uninterrupted(int)()
    press()
    assert seen == ["work", "handler"]


def test_a_finaliser_that_runs_as_a_shield_is_lifted_does_not_lose_its_interrupt(press, monkeypatch):
    finalizers, install = [Finalizer(int).arm()], signal.signal

    def collecting(number, handler):
        previous = install(number, handler)
        if handler is signal.default_int_handler:
            finalizers.clear()  # As the garbage collector may, at any allocation.
        return previous

    monkeypatch.setattr(signal, "signal", collecting)
    interrupted(uninterrupted(press))


@pytest.mark.parametrize("forker", ["in_thread", "fork"])
def test_a_child_forked_during_an_uninterrupted_call_gets_its_first_interrupt(sandbox, forker):
    script = f"""
    import os, signal, threading
    from hal_core.plugin import uninterrupted

    def fork():
        if not os.fork():
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                print("interrupted", flush=True)
            os._exit(0)
        os.wait()

    def in_thread():
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    uninterrupted({forker})()
    """
    assert sandbox.run(script) == "interrupted"


@pytest.mark.parametrize("call", ["allocate", "free"])
def test_memory_is_neither_lost_nor_freed_twice(press, monkeypatch, call):
    with hal.testing.simulate():
        device = hal.device("ref")
        pressing_after(press, monkeypatch, memory := device.provider("hal_memory"), call)
        interrupted(lambda: (hal.empty(100, device=device).free(), device.trim()))
        device.trim()
        assert (memory.used, device.memory_stats().in_use, device.memory_stats().cached) == (0, 0, 0)


def test_an_interrupted_download_writes_nothing_later(press, monkeypatch):
    with hal.testing.simulate():
        x, host = hal.array(np.ones(4), device="ref"), np.zeros(4)
        pressing_after(press, monkeypatch, type(x.device.streams), "_advance")
        interrupted(hal.copy, host, x)
        assert x.numpy().all() and not host.any()


def test_an_interrupt_as_a_kernel_enters_the_cache_is_not_lost(press, monkeypatch, tmp_path):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    pressing_after(press, monkeypatch, os, "replace")
    interrupted(cache.cached, ["key"], lambda: b"built")
    assert cache.cached(["key"], lambda: b"again") == b"built"


def test_threads_that_want_one_kernel_build_it_once(monkeypatch, tmp_path):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    builds = []

    def build():
        builds.append(time.sleep(0.05))
        return b"built"

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.cached(["key"], build), range(8))) == {b"built"}
    assert len(builds) == 1


def test_a_slab_that_is_dropped_in_a_cycle_waits_for_its_arrays_work():
    with hal.testing.simulate():
        ones, stream = np.ones(4), hal.Stream("ref")
        cycle, out = hal.to([ones, ones.copy()], "ref"), hal.zeros(4, device="ref")
        with stream:
            hal.copy(out, cycle[0])
        cycle.append(cycle)
        del cycle
        gc.collect()
        assert not hal.to([ones * 0, ones * 0], "ref")[0].numpy().any()
        assert out.numpy().all()
        del out
        assert hal.device("ref").memory_stats().in_use == 0


def test_an_array_is_whole_in_the_finaliser_of_a_cycle_that_holds_it():
    seen = []

    class Saver:
        def __del__(self):
            hal.zeros(100, device="cpu")
            seen.append(self.array.numpy().sum())

    saver = Saver()
    saver.array, saver.cycle = hal.ones(100, device="cpu"), saver
    del saver
    gc.collect()
    assert seen == [100]


def _allocate_and_free(device):
    kept = hal.empty(100, device=device)
    hal.empty(100, device=device), hal.empty(100, device=device).free(), hal.empty(5000, device=device)
    return kept


def _change_streams(device):
    x = hal.empty(100, device=device)
    with hal.Stream(device) as stream:
        x.fill(0)
        stream.record()


def _borrow(device):
    hal.from_dlpack(Lender(hal.empty(100, device="cpu")))


@pytest.mark.parametrize("operation", [_allocate_and_free, _change_streams, _borrow])
def test_ctrl_c_at_each_call_in_turn_arrives_and_leaks_nothing(press, operation):
    def press_at(frame, event, argument):
        resumed = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "c_return") and not resumed and next(calls) == point:
            pressed.append(True)
            press()

    def run():
        sys.setprofile(press_at)
        try:
            operation(device)
        finally:
            sys.setprofile(None)

    with hal.testing.simulate():
        device, cpu = hal.device("ref"), hal.device("cpu")
        operation(device)
        gc.collect()
        gc.freeze()
        before = cpu.memory_stats().in_use
        for point in itertools.count():
            calls, pressed = itertools.count(), []
            try:
                contextvars.copy_context().run(run)
            except KeyboardInterrupt:
                pass
            else:
                break
            gc.collect()
            assert (device.memory_stats().in_use, cpu.memory_stats().in_use) == (0, before)
            device.synchronize()
            if point % 3 == 0:  # The other runs meet blocks that are cached.
                device.trim()
                assert device.provider("hal_memory").used == 0 and len(device.streams.open) <= 1
        gc.unfreeze()
        assert point > 30 and not pressed
