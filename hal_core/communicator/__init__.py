"""`hal.Communicator`: arrays and trees between the processes of an MPI job. MPI starts when the first one is made."""

from hal_core.communicator.communicator import Communicator

__all__ = ["Communicator"]
