"""`hal.Communicator` on a device's memory. MPI starts in another process, since this one goes on to fork and spawn."""

import importlib.util
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import Skip, case
from hal_core.conformance.expect import equal
from hal_core.conformance.partner import Partner
from hal_core.conformance.workloads import add_late


def _send_to_itself(kept: dict[str, Any], device: hal.Device) -> str | None:
    """Returns why MPI cannot be used, if so."""
    try:
        comm = hal.Communicator()
    except hal.UnsupportedError as error:
        return str(error)
    for size in (8, 30_000):  # Short messages take another way than long ones.
        x, y = hal.zeros((2, size), np.int32, device=device), hal.zeros((2, size), np.int32, device=device)
        for turn in (1, 2, 3):  # The first compiles, which could hide a missing wait.
            with hal.Stream(device) if turn == 3 else hal.current_stream(device):
                add_late(x[1, :8], 1)
            comm.send(list(x), comm.rank)
            comm.recv(list(y), comm.rank)
            equal(y[1, :8], turn, f"a message of {x.nbytes} bytes")
    return None


@case()
def send_straight_after_a_kernel_sends_its_results(device: hal.Device) -> None:
    if not importlib.util.find_spec("mpi4py"):
        raise Skip("mpi4py is not installed")
    with Partner() as other:
        reason = other(_send_to_itself, device)
    if reason:
        raise Skip(reason)
