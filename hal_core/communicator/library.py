"""The MPI library: loading it, asking what it can do, and ending the job when one rank cannot go on."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import sys
import threading
import time
from typing import Any

from hal_core.errors import HalError, UnsupportedError
from hal_core.runtime.device import Device

_SWITCH = "HAL_MPI_GPU_AWARE"
_LOWER_LEVELS = ("THREAD_SINGLE", "THREAD_FUNNELED", "THREAD_SERIALIZED")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@functools.cache
def mpi() -> Any:
    """The module `mpi4py.MPI`. From the first call on, an exception that nothing catches ends the whole job."""
    try:
        module = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("mpi4py"):
            raise UnsupportedError("hal.Communicator needs mpi4py: pip install 'hal-core[mpi]'") from error
        raise UnsupportedError(
            f"mpi4py found no MPI library to use ({str(error).splitlines()[0]}): "
            "load your site's MPI, or pip install mpich"
        ) from error
    report, pid = sys.excepthook, os.getpid()

    def report_and_end(*exception: Any) -> None:
        try:
            report(*exception)
        finally:
            if os.getpid() == pid and not hasattr(sys, "ps1") and not sys.flags.inspect:
                end_job()

    sys.excepthook = report_and_end
    return module


def launched_with_others() -> bool:
    """Whether a launcher says that it started several ranks. One that speaks only PMIx does not say how many."""
    sizes = [os.environ[name] for name in _SIZE_VARIABLES if name in os.environ]
    return any(size != "1" for size in sizes) if sizes else "PMIX_RANK" in os.environ


def running() -> bool:
    return bool(mpi().Is_initialized() and not mpi().Is_finalized())


def require_permitted_thread() -> None:
    """Refuse a thread that the running MPI was not started for. Its calls would corrupt MPI's state unnoticed."""
    module = mpi()
    if (level := module.Query_thread()) < module.THREAD_MULTIPLE and not module.Is_thread_main():
        name = next(name for name in _LOWER_LEVELS if getattr(module, name) == level)
        raise HalError(
            f"MPI was started with MPI_{name}, so thread {threading.current_thread().name!r} may not call it: "
            "use the thread that started it, or start it with MPI_THREAD_MULTIPLE, as mpi4py does by default"
        )


def end_job() -> None:
    """Stop every rank, if there are others. Python's own exit would wait for them, while they wait for this one."""
    if running() and mpi().COMM_WORLD.size > 1:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        time.sleep(0.1)  # A launcher drops the output that it has not yet forwarded.
        mpi().COMM_WORLD.Abort(1)


def awareness_setting() -> bool | None:
    """What the environment says of device pointers, if anything."""
    text = os.environ.get(_SWITCH, "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"{_SWITCH} is {text!r}: set it to 1 or 0, or leave it unset to ask the MPI library")
    return text == "1" if text else None


@functools.cache
def takes_pointers(device: Device) -> bool:
    """Whether the library says that it reaches this device's memory. Some name the backend, and some its language."""
    library = ctypes.CDLL(mpi().__file__)  # A look-up goes on into the libraries that the module needs.
    names = {device.backend, device.origin.language()}
    queries = (getattr(library, f"MPIX_Query_{name}_support", None) for name in names)
    return any(query() == 1 for query in queries if query)
