"""What test_rocm_double.py runs, each in a process of its own: `python scenarios.py NAME [ARGUMENT ...]`.

A scenario passes if it returns and the double has seen no misuse.
"""

import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
import traceback

import control
import numpy as np
import pytest

import hal_core as hal
import hal_rocm

NOTHING = dict.fromkeys(control.live(), 0)


@hal.kernel
def saxpy(y, a, x):
    i = hal.global_id()
    y[i] += a * x[i]


@hal.kernel(group=128)
def block_sums(out, x: hal.Const):
    tile = hal.shared(hal.group_size(), x.dtype)
    me = hal.local_id()
    tile[me] = x[hal.global_id()] if hal.valid() else 0
    hal.barrier()
    step = hal.group_size() // 2
    while step > 0:
        if me < step:
            tile[me] += tile[me + step]
        hal.barrier()
        step //= 2
    if me == 0:
        out[hal.group_id()] = tile[0]


@hal.kernel
def tally(counts, smallest, total, x):
    i = hal.global_id()
    hal.atomic_add(counts, x[i] % len(counts), 1)
    hal.atomic_min(smallest, 0, x[i])
    hal.atomic_sub(total, 0, x[i])


@hal.kernel(group=64)
def gather(out, x, where):
    i = hal.global_id()
    value = x[where[i]]
    hal.barrier()
    out[i] = value


@hal.kernel
def sums_and_scans(sums, scans, x):
    i = hal.global_id()
    sums[i] = hal.group_sum(x[i])
    scans[i] = hal.group_scan(x[i])


@hal.kernel
def announce(x):
    print(f"x is {x[0]}")


def in_thread(function):
    failures = []
    threading.excepthook = failures.append
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
    if failures:
        raise failures[0].exc_value


def in_child(function):
    """Whether `function` passes in a forked child."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(control.misuses())


def hip_device():
    index = ctypes.c_int()
    assert control.runtime().hipGetDevice(ctypes.byref(index)) == 0
    return index.value


def settle(*devices):
    """Give back all that is only cached."""
    gc.collect()
    for device in devices:
        device.synchronize()
        device.trim()


def describes_devices():
    cdna, rdna = (device.info for device in hal.devices("rocm"))
    assert (cdna.name, cdna.architecture, cdna.wave_size, cdna.memory) == ("HIP double 0", "gfx942", 64, 16 << 30)
    assert (rdna.architecture, rdna.wave_size, rdna.pci_address) == ("gfx1100", 32, "0000:11:00.0")
    assert (rdna.max_group_size, rdna.max_shared_memory, rdna.compute_units) == (1024, 65536, 4)
    assert cdna.capabilities - rdna.capabilities == {"managed"} and "host_atomics" not in cdna.capabilities
    assert str(hal.device()) == str(hal.device("gpu")) == "rocm:0"


def lists(*pci_addresses):
    assert tuple(device.info.pci_address for device in hal.devices("rocm")) == pci_addresses
    last = hal.device(f"rocm:{len(pci_addresses) - 1}")
    assert hal.array(np.arange(3), device=last).numpy().tolist() == [0, 1, 2]


def is_unavailable(*phrases):
    with pytest.raises(hal.DeviceUnavailableError) as caught:
        hal.device("rocm")
    assert all(phrase in str(caught.value) for phrase in phrases), caught.value


def uses_the_loaded_copy(other):
    ctypes.CDLL(f"{other}/lib/libamdhip64.so.6")
    (status,) = (backend for backend in hal.backends() if backend.name == "rocm")
    assert status.functional and list(status.libraries) == ["HIP", "hiprtc", "HSA", "rocBLAS", "rocRAND", "MIOpen"]
    assert all(state.startswith(f"found: {other}/") for state in status.libraries.values())


def compiles_without_starting():
    x = np.zeros(4)
    assert hal.array(x, device="cpu").numpy().shape == (4,)
    assert saxpy.compile_for("rocm", "gfx90a:xnack-", x, 1.0, x, ndrange=4).binary
    for architecture in ("gfx9999", "gfx11-generic", ""):
        with pytest.raises(hal.UnsupportedError, match=r"name one of .*gfx942"):
            saxpy.compile_for("rocm", architecture, x, 1.0, x, ndrange=4)
    assert not control.runtime().double_started()


def runs_kernels():
    host = np.arange(-300, 700, dtype=np.int32)
    for device in hal.devices("rocm"):
        x, y = hal.array(host, device=device), hal.array(host, device=device)
        saxpy(y, 2, x, ndrange=1000)
        sums = hal.empty(8, np.int32, device=device)
        block_sums(sums, y, ndrange=1000)
        assert sums.numpy().tolist() == np.add.reduceat(3 * host, range(0, 1000, 128)).tolist()


def runs_group_operations():
    for device in hal.devices("rocm"):
        for group in (5, 100):
            host = (np.arange(2 * group) << 30).reshape(2, group)
            sums, scans, x = (hal.array(host.ravel(), device=device) for _ in range(3))
            sums_and_scans(sums, scans, x, ndrange=host.size, group=group)
            assert sums.numpy().tolist() == host.sum(1).repeat(group).tolist()
            assert scans.numpy().tolist() == host.cumsum(1).ravel().tolist()


def runs_atomics_and_prints():
    host = np.arange(-300, 700)
    counts, smallest, total = hal.zeros(7, np.uint32), hal.zeros(1, np.int64), hal.zeros(1, np.float32)
    tally(counts, smallest, total, hal.array(host), ndrange=1000)
    assert counts.numpy().tolist() == np.bincount(host % 7).tolist()
    assert (smallest.item(), total.item()) == (-300, -host.sum())
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        announce(smallest, ndrange=1)
        smallest.device.synchronize()
    assert printed.getvalue() == "x is -300\n"


def copies():
    host = np.arange(24.0).reshape(4, 6)
    for kind in ("device", "pinned", "managed", "shared"):
        first = hal.zeros((4, 6), device="rocm:0", kind=kind)
        assert not first.numpy().any()
        hal.copy(first, host)
        np.testing.assert_array_equal(first.copy().to("rocm:1").numpy(), host)
    np.testing.assert_array_equal(first.T[::2].astype(np.float16).numpy(), host.T[::2])


def reports_faults():
    for device in hal.devices("rocm"):
        where = np.arange(128)
        x, out = hal.array(where * 2, device=device), hal.empty(128, np.int64, device=device)
        gather(out, x, hal.array(np.where(where == 70, 1 << 40, where), device=device), ndrange=128)
        with pytest.raises(IndexError, match=r"x\[where\[i\]\]"):
            device.synchronize()
        gather(out, x, hal.array(where[::-1], device=device), ndrange=128)
        assert out.numpy().tolist() == (where[::-1] * 2).tolist()


def orders_streams():
    x, y = hal.array(np.ones(64)), hal.array(np.zeros(64))
    first, second = hal.Stream(priority="high"), hal.Stream(priority="low")
    start = first.record()
    with first:
        saxpy(y, 2.0, x, ndrange=64)
    with second:
        saxpy(x, 3.0, y, ndrange=64)
    end = second.record()
    assert not end.done()
    assert x.numpy().tolist() == [7] * 64
    assert end.done() and start.elapsed(end) > 0


def keeps_events_past_their_streams():
    device, hip, native = hal.device("rocm:0"), control.runtime(), ctypes.c_void_p()
    x = hal.array(np.ones(8))
    assert hip.hipStreamCreateWithPriority(ctypes.byref(native), 1, 0) == 0
    pairs = []
    for stream in (hal.Stream(), hal.Stream.from_handle(device, native.value)):
        with stream:
            start = stream.record()
            saxpy(x, 1.0, x, ndrange=8)
            pairs.append((start, stream.record()))
        assert not pairs[-1][1].done()
    del stream, start
    assert hip.hipStreamDestroy(native) == 0
    assert x.numpy().tolist() == [4] * 8
    settle(device)
    for start, end in pairs:
        hal.current_stream().wait(end)
        assert end.done() and start.elapsed(end) > 0
    del pairs, start, end
    assert (control.live()["streams"], control.live()["events"]) == (1, 0)


def marks_without_timing():
    device, hip, native = hal.device("rocm:0"), control.runtime(), ctypes.c_void_p()
    assert hip.hipStreamCreateWithPriority(ctypes.byref(native), 1, 0) == 0
    streams, x, waiter = device.streams, hal.array(np.ones(8)), hal.Stream()
    # An event of another library's stream is polled by timing it, so it keeps its time.
    for stream, timed in ((hal.Stream(), 0), (hal.Stream.from_handle(device, native.value), 1)):
        with stream:
            saxpy(x, 1.0, x, ndrange=8)
        before = hip.double_timed_events()
        event = streams.mark(stream.handle)
        assert hip.double_timed_events() - before == timed and not streams.done(event, False)
        streams.wait(waiter.handle, event)
        streams.synchronize(waiter.handle)
        assert streams.done(event, False) and streams.done(event, True)
        streams.release(event)
    assert x.numpy().tolist() == [4] * 8
    before = hip.double_timed_events()
    for ours in (waiter, hal.Stream()):
        with ours:
            saxpy(x, 1.0, x, ndrange=8)
    waiter.synchronize()
    assert x.numpy().tolist() == [16] * 8 and hip.double_timed_events() == before


def chooses(default, *ranks):
    assert {str(hal.device(spec)) for spec in (None, "gpu", "rocm")} == {default} == {str(hal.ones(2).device)}
    assert tuple(str(hal.device_for_rank(rank)) for rank in range(len(ranks))) == ranks
    assert [hal.device(f"rocm:{each.index}") for each in hal.devices("rocm")] == hal.devices("rocm")


def quadrupling(device):
    """An array of ones, and a graph of two launches that each double it."""
    x = hal.array(np.ones(8), device=device)
    with hal.capture(device) as graph:
        saxpy(x, 1.0, x, ndrange=8)
        saxpy(x, 1.0, x, ndrange=8)
    return x, graph


def replays_native_graphs():
    for device in hal.devices("rocm"):
        x, graph = quadrupling(device)
        graph.replay()
        control.fail("hipModuleLaunchKernel")
        graph.replay()
        control.fail(after=-1)
        assert control.live()["graphs"] == 1
        in_thread(graph.replay)
        del graph  # With its launches still queued.
        assert control.live()["graphs"] == 0
        assert x.numpy().tolist() == [64] * 8


def finishes_a_download_that_ctrl_c_cuts_short():
    x, host, driver = hal.ones(4), np.zeros(4), hal.device().origin.driver
    copy = driver.copy

    def interrupted(*arguments):
        copy(*arguments)
        raise KeyboardInterrupt

    driver.copy = interrupted
    with pytest.raises(KeyboardInterrupt):
        hal.copy(host, x)
    assert host.all(), "the copy is still queued, and would write to memory that may have been freed"


def captures_again_when_another_thread_spoils_it():
    x, driver, attempts = hal.ones(4), hal.device().origin.driver, []
    capture = type(driver).capture

    def spoil_twice():
        attempts.append(None)
        if len(attempts) <= 2:
            raise hal.BackendError("hipModuleLaunchKernel", 901, "hipErrorStreamCaptureInvalidated")

    type(driver).capture = lambda self, stream, run: capture(self, stream, lambda: run() or spoil_twice())
    with hal.capture() as graph:
        saxpy(x, 1.0, x, ndrange=4)
        saxpy(x, 1.0, x, ndrange=4)
    graph.replay()
    assert (len(attempts), x.numpy().tolist()) == (3, [4] * 4)


def drops_a_graph_while_another_is_captured():
    """A finaliser can run at any time, and destroying a graph waits for the device."""
    _, old = quadrupling("rocm:0")
    old.replay()
    held, driver = [old], hal_rocm.hal_backends()[0].driver
    capture = type(driver).capture
    del old

    def capture_and_drop(self, stream, run):
        return capture(self, stream, lambda: held.clear() or run())

    type(driver).capture = capture_and_drop
    x, graph = quadrupling("rocm:0")
    graph.replay()
    assert x.numpy().tolist() == [4] * 8
    assert not held and control.live()["graphs"] == 1


def survives_each_failure_of_a_graph():
    device = hal.device("rocm:0")
    building = ("StreamCreateWithPriority", "StreamBeginCapture", "ModuleLaunchKernel", "StreamEndCapture")
    for call in (*building, "GraphInstantiateWithFlags", "GraphLaunch"):
        x, graph = quadrupling(device)
        control.fail(f"hip{call}")
        with pytest.raises(hal.BackendError, match=f"hip{call} failed on rocm:0"):
            graph.replay()
        graph.replay()
        assert x.numpy().tolist() == [4] * 8, call
        del graph
        settle(device)
        assert (control.live()["graphs"], control.live()["streams"]) == (0, 1), call


def leaves_the_current_device_alone():
    for current, other in ((1, 0), (0, 1)):
        assert control.runtime().hipSetDevice(current) == 0
        x = hal.array(np.ones(8), device=f"rocm:{other}")
        saxpy(x, 1.0, x, ndrange=8)
        saxpy.bind(x, 1.0, x, ndrange=8)()
        in_thread(lambda x=x: saxpy(x, 1.0, x, ndrange=8))
        assert x.numpy().tolist() == [8] * 8
        del x
        settle(*hal.devices("rocm"))
        assert hip_device() == current


def releases_what_threads_held():
    device = hal.device("rocm:1")

    def work():
        x = hal.array(np.ones(8), device=device)
        saxpy(x, 1.0, x, ndrange=8)
        assert control.live()["streams"] == 1

    for _ in range(3):
        in_thread(work)
        settle(device)
        assert control.live() == NOTHING | {"modules": 1}


def runs_out_of_memory():
    held = hal.empty(3 << 18, np.uint8)
    with pytest.raises(hal.OutOfMemoryError, match="rocm:0"):
        hal.empty(1 << 19, np.uint8)
    assert control.runtime().hipGetLastError() == 0  # Or the next library to ask would take it for its own.
    del held
    assert hal.zeros(1 << 19, np.uint8).numpy().sum() == 0

    hal.device().trim()
    x = hal.array([1.0])

    def give_the_pool_everything():
        blocks = []
        with contextlib.suppress(hal.OutOfMemoryError):
            while True:
                blocks.append(hal.empty(256, np.uint8))
        blocks.clear()

    give_the_pool_everything()
    with hal.Stream():  # It needs memory of its own, as do its first launch and its first BLAS call.
        give_the_pool_everything()
        saxpy(x, 1.0, x, ndrange=1)
        give_the_pool_everything()
        hal.blas.scal(3, x)
    assert x.item() == 6


def loses_no_output_to_another_threads_waits():
    @hal.kernel(ndrange=1)
    def say(number):
        print(number)

    sys.setswitchinterval(1e-5)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        thread = threading.Thread(target=lambda: [say(number) for number in range(1000)])
        thread.start()
        while thread.is_alive():
            hal.device().synchronize()
        hal.device().synchronize()
    assert output.getvalue().split() == list(map(str, range(1000)))


def refuses_a_forked_child():
    x = hal.array(np.ones(8))
    saxpy(x, 1.0, x, ndrange=8)
    bound = saxpy.bind(x, 1.0, x, ndrange=8)

    def child():
        for use in (x.numpy, bound, lambda: saxpy(x, 1.0, x, ndrange=8), lambda: hal.empty(1), x.device.trim):
            with pytest.raises(hal.DeviceUnavailableError, match="fork"):
                use()
        assert hal.array(np.ones(2), device="cpu").numpy().sum() == 2

    assert in_child(child)
    assert x.numpy().tolist() == [2] * 8


def survives_each_failure_of_the_compiler():
    toolchain = hal_rocm.hal_backends()[0].toolchain
    options = toolchain.options("gfx942", "default")
    good, bad = 'extern "C" __global__ void k() {}', "#include <stdint.h>"
    calls = {"CreateProgram": good, "CompileProgram": good, "GetCodeSize": good, "GetCode": good}
    for call, source in (calls | {"GetProgramLogSize": bad, "GetProgramLog": bad}).items():
        control.fail(f"hiprtc{call}")
        with pytest.raises(hal.BackendError, match=f"hiprtc{call} failed with code 11: HIPRTC_ERROR_INTERNAL_ERROR"):
            toolchain.compile(source, options)
    with pytest.raises(hal.CompileError, match=r"stdint\.h"):
        toolchain.compile(bad, options)
    assert control.live() == NOTHING


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    assert control.misuses() == 0
