"""The scenarios about who waits for whom: rings, order, threads, and other users of MPI."""

import threading
import time
from unittest import mock

import numpy as np
from job import LARGE, LAST, RANK, RANKS, SIZE, WORLD, arrays, comm, data, mine, model, put, real, scenario, total
from mpi4py import MPI

import hal_core as hal
from hal_core.arrays import copying
from hal_core.communicator import channel
from hal_core.communicator.channel import PIECE
from hal_core.conformance.expect import equal, identical, raises


@scenario(True)
def a_ring_in_which_all_send_first(device):
    before, after = (RANK - 1) % SIZE, (RANK + 1) % SIZE
    for size in (5, LARGE, PIECE // 4 + 5):
        x = mine(device, size)
        comm.send(x, after)
        x.fill(0)
        assert comm.recv(x, before) is x
        identical(x, data(before, size))
    tree = model(RANK, device)
    for dest in (after, RANK):
        comm.send(tree, dest)
    comm.barrier()
    for source in (RANK, before):
        for leaf, expected in zip(arrays(comm.recv(tree, source)), arrays(model(source, "numpy")), strict=True):
            identical(leaf, expected)


@scenario(True)
def messages_keep_their_order(device):
    sizes = [3, LARGE, 3, 0, LARGE]
    for k, size in enumerate(sizes):
        if RANK:
            comm.send(mine(device, size, seed=k), 0)
        for source in RANKS[:0:-1] if RANK == 0 else ():
            identical(comm.recv(mine(device, 2 * size)[::2], source), data(source, size, seed=k))
    if RANK == 0:
        comm.send(mine(device, LARGE), 1)
    comm.barrier()
    if RANK == 1:
        identical(comm.recv(mine(device, LARGE), 0), data(0, LARGE))


@scenario(True)
def a_recv_that_raises_loses_no_message_whose_send_has_returned(device):
    def refused_then_received(size, source):
        freed = hal.empty(size, np.float32, device=real(device))
        freed.free()
        with raises(ValueError, "must match", "is kept"):
            comm.recv(mine(device, size + 1), source)
        if source != RANK:
            with raises(ValueError, "freed", "is kept"):
                comm.recv(freed, source)
        for seed in range(2):
            identical(comm.recv(mine(device, size, seed=9), source), data(source, size, seed=seed))

    for size in (5, LARGE):
        for dest in (RANK, (RANK + 1) % SIZE):
            for seed in range(2):
                comm.send(mine(device, size, seed=seed), dest)
        comm.barrier()
        for source in (RANK, (RANK - 1) % SIZE):
            refused_then_received(size, source)
        comm.barrier()
    WORLD.Barrier()
    if RANK == 0:  # The receiver is busy elsewhere, so the sender stops waiting for its answer.
        with mock.patch.object(channel, "PATIENCE", 0):
            for seed in range(2):
                comm.send(mine(device, 5, seed=seed), 1)
    WORLD.Barrier()
    if RANK == 1:
        refused_then_received(5, 0)


@scenario(False)
def ranks_that_repeat_what_raised_pass_each_message_once(device):
    """However the receiver's refusal and the end of the sender's patience fall."""
    for k in range(60):
        if RANK == 0:
            with mock.patch.object(channel, "PATIENCE", k * 1e-5):
                try:
                    comm.send(put(k, device), 1)
                except ValueError:
                    comm.send(put(k, device), 1)
        if RANK == 1:
            with raises(ValueError, "must match"):
                comm.recv(put([k, k], device), 0)
            equal(comm.recv(put(-1, device), 0), k)


@scenario(False)
def a_message_outlasts_a_failure_to_copy_it_in(device):
    comm.send(mine(device, 5), RANK)
    with mock.patch.object(copying, "copy", side_effect=MemoryError), raises(MemoryError, "is kept"):
        comm.recv(np.zeros(5, np.float32), RANK)
    identical(comm.recv(mine(device, 5, seed=1), RANK), data(RANK, 5))


@scenario(False)
def a_rank_in_recv_holds_up_no_other_sender(device):
    x = mine(device, LARGE)
    for dest in {1: (0, 2)}.get(RANK, ()) if SIZE > 2 else ():
        comm.send(x, dest)
    for source in {0: (2, 1), 2: (1,)}.get(RANK, ()) if SIZE > 2 else ():
        identical(comm.recv(x, source), data(1, LARGE))
    if RANK == 2:
        comm.send(x, 0)


@scenario(False)
def ranks_that_wait_for_each_other_are_told(device):
    x, before, after = mine(device, 4), (RANK - 1) % SIZE, (RANK + 1) % SIZE
    if RANK == 0:
        with raises(hal.HalError, "rank 1 has sent nothing", "collective"):
            comm.recv(x, 1)
    comm.barrier()
    told = ""
    try:
        comm.recv(x, before)
    except hal.HalError as error:
        told = str(error)
    comm.send(mine(device, 4), after)
    identical(comm.recv(x, before) if told else x, data(before, 4))
    assert not told or f"ranks {RANK}, {before}" in told
    assert comm.allreduce(np.array(bool(told)))
    if RANK == 0:  # A ring that only waits for a slow rank is left to wait.
        time.sleep(0.1)
        comm.send(x, after)
    comm.recv(x, before)
    if RANK:
        comm.send(x, after)
    identical(x, data(LAST, 4))


@scenario(False)
def the_users_messages_are_left_alone(device):
    theirs = np.zeros(4, np.float32)
    request = WORLD.Irecv(theirs, MPI.ANY_SOURCE, MPI.ANY_TAG)
    comm.send(mine(device, 4), (RANK + 1) % SIZE)
    equal(comm.recv(mine(device, 4), (RANK - 1) % SIZE), data((RANK - 1) % SIZE, 4))
    equal(comm.allreduce([mine(device, 4), mine(device, 5)])[0], total(4))
    assert not request.Test()
    WORLD.Send(data(RANK, 4, seed=1), RANK)
    request.Wait()
    equal(theirs, data(RANK, 4, seed=1))
    if RANK == 0:  # A small message does not wait for a receiver that is held up outside the communicator.
        with mock.patch.object(channel, "PATIENCE", 0.05):
            comm.send(mine(device, 4), 1)
        WORLD.Send(theirs, 1)
    if RANK == 1:
        WORLD.Recv(theirs, 0)
        equal(comm.recv(mine(device, 4), 0), data(0, 4))


@scenario(False)
def other_communicators(device):
    for _ in range(3):
        half = WORLD.Split(RANK % 2)
        some = hal.Communicator(half)
        assert (some.rank, some.size) == (RANK // 2, len(RANKS[RANK % 2 :: 2]))
        equal(some.allreduce(put(RANK, device)), sum(RANKS[RANK % 2 :: 2]))
        half.Free()
        with raises(hal.HalError, "freed"):
            some.barrier()
    assert all(hal.Communicator().size == SIZE for _ in range(5000))  # More than MPI has communicators to give.
    with raises(TypeError, "intracommunicator"):
        hal.Communicator(MPI.COMM_NULL)
    with raises(hal.HalError, "sent itself nothing"):
        comm.recv(np.zeros(1), RANK)


@scenario(False)
def a_thread_receives_while_another_reduces(device):
    x = mine(device, LARGE)
    thread = threading.Thread(target=comm.recv, args=(x, (RANK - 1) % SIZE))
    thread.start()
    equal(comm.allreduce(mine(device, 4)), total(4))
    comm.send(mine(device, LARGE), (RANK + 1) % SIZE)
    thread.join()
    equal(x, data((RANK - 1) % SIZE, LARGE))
