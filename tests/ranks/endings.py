"""Jobs of two ranks, of which the second goes wrong while the first waits: `endings.py HOW WAITING`."""

import os
import signal
import sys

import numpy as np
from mpi4py import MPI

import hal_core as hal

how, waiting = sys.argv[1:]
comm, x = hal.Communicator(), np.ones(1 << 20)
comm.barrier()
if comm.rank == 0:
    calls = {
        "allreduce": lambda: comm.allreduce(x),
        "send": lambda: comm.send(x, 1),
        "recv": lambda: comm.recv(x, 1),
        "elsewhere": MPI.COMM_WORLD.Barrier,
    }
    calls[waiting]()
    print("the call returned")
elif how == "raise":
    raise RuntimeError("the loss is NaN")
elif how == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
elif how == "finalize":
    MPI.Finalize()
elif how == "driver":
    with hal.testing.simulate() as simulation:
        y = hal.array(x, device="ref")
        simulation.fail("download")
        try:
            comm.allreduce(y)
        except hal.BackendError:
            MPI.COMM_WORLD.Barrier()
else:
    sys.exit(int(how))
