"""Fails the first native call of a job, then the second, and so on: `python failures.py JOB`.

Each try is a fresh child, which must report the failure, get right results from the same job afterwards, end in time,
and hold no more than a child in which nothing failed. It prints the names of the calls that were failed, as JSON.
"""

import contextlib
import functools
import gc
import io
import json
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter

import control
import ml_dtypes
import numpy as np
import pytest
from scenarios import announce, gather, in_child, quadrupling, saxpy, settle

import hal_core as hal
import hal_rocm
from hal_core import blas
from hal_core.plugin import Link, PointerInfo

BACKEND = hal_rocm.hal_backends()[0]
RELEASES = {
    "events": {"destroy_event"},
    "streams": {"destroy_stream", "_reap", "hipStreamDestroy"},
    "allocations": {"free", "close_memory"},
    "graphs": {"destroy_graph", "hipGraphDestroy"},
    "modules": {"unload_module", "hipModuleUnload"},
    "programs": {"hiprtcDestroyProgram"},
    "handles": {"rocblas_destroy_handle"},
    "generators": {"_destroy"},
}
"""For each kind of object, the steps whose failure strands the one that they were given."""


def streams():
    device = hal.device("rocm:0")
    x, y = hal.array(np.ones(8), device=device), hal.zeros(8, device=device, kind="pinned")
    with hal.Stream(device, "high") as urgent:
        start = urgent.record()
        saxpy(y, 2.0, x, ndrange=8)
        start.elapsed(urgent.record())
    assert y.copy().numpy().tolist() == [2] * 8


def transfers():
    host = np.arange(5 << 17, dtype=np.float64)  # Enough to go through pinned memory in pieces.
    x = hal.empty(host.shape, device="rocm:0", kind="managed")
    hal.copy(x, host)
    assert (x.numpy() == host).all()


def reports():
    x = hal.array(np.arange(64), device="rocm:0")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        announce(x[5:], ndrange=1)
        gather(x, x[:3], x.copy(), ndrange=64)
        with pytest.raises(IndexError):
            x.device.synchronize()
    assert printed.getvalue().endswith("x is 5\n")


def graphs():
    x, graph = quadrupling("rocm:0")
    graph.replay()
    assert x.numpy().tolist() == [4] * 8


def compiler():
    options = BACKEND.toolchain.options("gfx90a", "default")
    code = BACKEND.toolchain.compile('extern "C" __global__ void k(double *x) { *x = 7; }', options)
    with pytest.raises(hal.CompileError, match="no_such_name"):
        BACKEND.toolchain.compile("int x = no_such_name;", options)
    x = hal.empty(1, device="rocm:0")
    try:
        hal.native_kernel(code, "other", "double *x")(x, ndrange=1)
    except hal.HalError as error:
        if control.failed() and control.failed() in str(error):
            raise
    hal.native_kernel(code, "k", "double *x")(x, ndrange=1, group=1)
    assert x.item() == 7


def topology():
    machine = hal.topology("rocm")
    if machine.unavailable:
        raise hal.DeviceUnavailableError(machine.unavailable["rocm"])
    assert [(str(gpu.device), gpu.pci_address) for gpu in machine.gpus] == [
        ("rocm:0", "0000:10:00.0"),
        ("rocm:1", "0000:11:00.0"),
    ]
    assert hal.link("rocm:0", "rocm:1") == Link("xGMI", 1, True)
    x = hal.empty(512, np.uint8, device="rocm:0")
    assert hal.pointer_info(x.handle + 9) == PointerInfo("device", x.device, x.handle, 512)


def peers():
    assert hal.array(np.arange(8), device="rocm:1").to("rocm:0").numpy().tolist() == list(range(8))


def sharing():
    theirs = THEIRS.open()
    mine = hal.empty(8, np.int64, device="rocm:0", kind="shared")
    hal.copy(mine, theirs)
    assert hal.share(mine).open().numpy().tolist() == list(range(8))


def handles():
    with hal.Stream("rocm:0"):
        x = hal.array([1.0, 2.0], device="rocm:0")
        assert float(blas.dot(blas.scal(2, x), x)) == 20


def generators():
    rng = hal.Generator(3, "rocm:0", engine="vendor")
    words, *floats = rng.bits(2), *(draw(2, t) for draw in (rng.random, rng.normal) for t in (np.float32, np.float64))
    assert words.numpy()[0] != 0xCDCDCDCD and all(abs(x.numpy()).max() < 9 for x in floats)


def routines():
    """One process fails each routine by name, since a call that is refused changes nothing."""
    failed = set()
    for dtype in (np.float32, np.float64, np.complex64, np.complex128, np.float16, ml_dtypes.bfloat16):
        a, x = np.array([[1, 2], [3, 4]], dtype), np.array([5, 6], dtype)
        calls = {
            **dict.fromkeys(("copy", "swap", "dot", "vdot"), (x, x[::-1])),
            "scal": (2, x),
            "axpy": (2, x, x),
            "asum": (x,),
            "gemv": (a, x, x),
            "ger": (x, x, a),
            "gemm": (a, a, a),
            "gemm batch": (np.stack([a, a.T]),) * 3,
        }
        for routine, name, symbol, _ in BACKEND.blas.names.signatures():
            if name == np.dtype(dtype).name:
                function = getattr(blas, routine.split()[0])
                on_ref, on_rocm = (
                    [hal.array(v, device=device) if np.ndim(v) else v for v in calls[routine]]
                    for device in ("ref", "rocm:0")
                )
                control.fail(symbol)
                with pytest.raises(hal.BackendError, match=f"{symbol} failed on rocm:0"):
                    function(*on_rocm)
                failed.add(control.failed())
                for ours, right in zip((function(*on_rocm), *on_rocm), (function(*on_ref), *on_ref), strict=True):
                    assert not isinstance(right, hal.Array) or (ours.numpy() == right.numpy()).all(), symbol
    return failed


def version():
    control.fail("rocblas_get_version_string")
    assert "does not work (rocblas_get_version_string failed" in BACKEND.libraries()["rocBLAS"]
    assert BACKEND.libraries()["rocBLAS"].startswith("found")
    return [control.failed()]


def stranded(error):
    """What a failure may leave behind: the object of a failed release."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    steps = {frame.f_code.co_name for frame in frames} | {control.failed()}
    for frame in frames:
        if frame.f_code.co_qualname == "Context.call":
            method, arguments = frame.f_locals["method"], frame.f_locals["arguments"]
            steps |= {getattr(method, "__name__", ""), *(each for each in arguments if isinstance(each, str))}
    left = Counter(kind for kind, releases in RELEASES.items() if steps & releases)
    if "destroy_event" in steps and control.failed() != "hipEventDestroy":
        left["streams"] = 1  # An event keeps its stream.
    return left


def attempt(job, after, kept):
    signal.alarm(300)
    errors, excused = [], Counter()

    def note(error):
        errors.append(str(error))  # The error itself would keep the job's arrays alive.
        excused.update(stranded(error))

    sys.unraisablehook = lambda lost: note(lost.exc_value)
    devices = hal.devices("rocm")
    warnings.simplefilter("always", RuntimeWarning)
    warnings.showwarning = lambda warning, *_: errors.append(str(warning))
    control.fail(after=after)
    for step in (job, lambda: settle(*devices)):
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                step()
        except hal.HalError as error:
            note(error)
        except IndexError:  # The job's own fault, which the failure kept it from hearing.
            assert job is reports and errors
    failed = control.failed()
    control.fail(after=-1)
    tell(failed)
    if failed and "Malloc" not in failed:  # The pool answers a failed allocation by trimming and trying again.
        assert len(errors) == 1 and failed in errors[0], errors
    assert control.runtime().hipGetLastError() == 0, "an error was left for other libraries"
    control.runtime().hipSetDevice(0)
    job()
    settle(*devices)
    leaks = Counter(control.live()) - kept - excused
    assert not leaks and len(errors) <= 1, (leaks, errors)


def attempt_to_start(after):
    control.fail(after=after)
    try:
        assert hal.device("rocm:1").info.pci_address in ("0000:10:00.1", "0000:10:00.0")
    except hal.DeviceUnavailableError as error:
        assert control.failed() and control.failed() in str(error), error
    finally:
        tell(control.failed())
    assert control.live()["allocations"] <= (control.failed() in ("hipFree", "hipGetDevice", "hipSetDevice"))


def tell(value):
    """Hand a value from a child to its parent."""
    MAILBOX.seek(0)
    MAILBOX.truncate()
    pickle.dump(value, MAILBOX)


def heard():
    MAILBOX.seek(0)
    return pickle.load(MAILBOX)


def sweep(attempt):
    failed, wrong = [], []
    while failed[-1:] != [""]:
        tell(None)
        passed = in_child(functools.partial(attempt, len(failed)))
        assert heard() is not None, f"call {len(failed)} broke the job"
        failed.append(heard())
        wrong += [] if passed else [(len(failed) - 1, failed[-1])]
    assert not wrong, wrong
    return failed[:-1]


def sweep_start():
    assert BACKEND._hip and BACKEND._hsa  # Parse the declarations once, for all children.
    return sweep(attempt_to_start)


def sweep_job(job):
    def count_what_is_kept():
        for _ in range(2):
            job()
            settle(*hal.devices("rocm"))
        tell(Counter(control.live()))

    BACKEND.libraries()  # Parse the declarations once, for all children.
    gc.freeze()
    assert in_child(count_what_is_kept)
    return sweep(functools.partial(attempt, job, kept=heard()))


OWNER = """
import pickle, sys, numpy, hal_core as hal
x = hal.empty(8, numpy.int64, device="rocm:0", kind="shared")
hal.copy(x, numpy.arange(8))
pickle.dump(hal.share(x), sys.stdout.buffer)
sys.stdout.flush()
sys.stdin.read()
"""

if __name__ == "__main__":
    name = sys.argv[1]
    with tempfile.TemporaryFile(buffering=0) as MAILBOX, contextlib.ExitStack() as others:
        if name == "sharing":
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            THEIRS = pickle.load(others.enter_context(subprocess.Popen([sys.executable, "-c", OWNER], **pipes)).stdout)
        special = {"start": sweep_start, "routines": routines, "version": version}
        print(json.dumps(list(special[name]() if name in special else sweep_job(globals()[name]))))
