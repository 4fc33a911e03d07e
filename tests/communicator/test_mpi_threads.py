"""Which threads may use a `hal.Communicator`, for each level of MPI's support for them."""

import pytest

from ..ranks import launcher


@pytest.mark.parametrize("level", ["single", "funneled", "serialized", "multiple"])
def test_other_threads_are_refused_below_thread_multiple(sandbox, level):
    launcher()
    sandbox.run(f"""
        from concurrent.futures import ThreadPoolExecutor
        import mpi4py
        mpi4py.rc.thread_level = level = {level!r}
        comm, x = hal.Communicator(), np.ones(2)
        calls = [hal.Communicator, comm.barrier, lambda: comm.send(x, 0), lambda: comm.recv(x, 0)]
        calls += [lambda call=call: call(x) for call in (comm.broadcast, comm.allreduce, comm.allgather)]
        with ThreadPoolExecutor(1, "loader") as pool:
            for call in calls:
                if level == "multiple":
                    pool.submit(call).result()
                    continue
                with raises(hal.HalError, f"MPI_THREAD_{{level.upper()}}", "'loader_0'", "MPI_THREAD_MULTIPLE"):
                    pool.submit(call).result()
                call()
    """)
