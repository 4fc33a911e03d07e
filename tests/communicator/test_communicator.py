"""`hal.Communicator` on real ranks. The bodies are in ranks/."""

import re
import tempfile
from pathlib import Path

import pytest

from .. import hip_double
from ..hip_double.harness import install  # noqa: F401  (a fixture)
from ..ranks import FOLDER, launcher, mpiexec

SCENARIOS = re.findall(r"@scenario\(.*\)\ndef (\w+)", "".join(map(Path.read_text, FOLDER.glob("*.py"))))


def passes(count, devices, *names, env):
    done = mpiexec(count, FOLDER / "scenarios.py", devices, *names, env=env)
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stdout + done.stderr
    assert set(re.findall(r"passed (\w+)", done.stdout)) == set(names or SCENARIOS)


def test_four_ranks_on_the_host_and_ref(sandbox):
    passes(4, "numpy,cpu,ref", env=sandbox.environment)


def test_three_ranks_that_give_mpi_device_pointers(sandbox):
    passes(3, "unified", env=sandbox.environment | {"HAL_MPI_GPU_AWARE": "1"})


def test_two_ranks_on_the_rocm_double(install):  # noqa: F811
    names = ["gradients_agree", "tied_leaves_reduce_once", "work_in_flight_is_waited_for", "no_array_is_kept"]
    names += ["broadcast_and_allgather_of_a_model", "a_ring_in_which_all_send_first", "pointers_go_straight_or_staged"]
    names += ["overlaps_that_differ_give_no_wrong_value"]
    with tempfile.NamedTemporaryFile("r") as log:
        passes(2, "rocm", *names, env=hip_double.environment(install()) | {"HIP_DOUBLE_MISUSE_LOG": log.name})
        assert not log.read()


@pytest.mark.parametrize(
    ("wrappers", "launches"), [("", 2), ("trace", 2), ("trace shadow", 0), ("own", 0), ("trace own", 0)]
)
def test_one_kernel_packs_unless_a_wrapper_may_read_its_arguments(sandbox, install, wrappers, launches):  # noqa: F811
    launcher()
    script = sandbox.write(
        "packs.py",
        f"""
        from unittest import mock
        import numpy as np
        import hal_core as hal
        from hal_core.communicator import packing

        class Own:
            def __init__(self, inner):
                self.inner = inner

            def __getattr__(self, name):
                return getattr(self.inner, name)

        class Plugin:
            @hal.hookimpl(wrapper=True)
            def hal_launcher(self, device):
                return Own((yield))

        if {"own" in wrappers}:
            hal.register(Plugin())
        tree = [hal.full(size, size, np.int32, device="rocm") for size in (3, 40_000, 5)]
        with mock.patch.object(packing, "_copy_runs", wraps=packing._copy_runs) as kernel:
            hal.Communicator().allreduce(tree)
        assert all((leaf.numpy() == leaf.size).all() for leaf in tree)
        assert kernel.call_count == {launches}, kernel.call_count
        assert hal.device("rocm").origin.language() == "hip"
        """,
    )
    log, trace = sandbox.write("misuse.log", ""), sandbox.folder / "trace.json"
    switches = {"HAL_TRACE": str(trace) * ("trace" in wrappers), "HAL_SHADOW": str(int("shadow" in wrappers))}
    done = mpiexec(1, script, env=hip_double.environment(install()) | switches | {"HIP_DOUBLE_MISUSE_LOG": str(log)})
    assert done.returncode == 0 and not log.read_text(), done.stderr


@pytest.mark.parametrize(
    ("how", "waiting", "words"),
    [
        ("raise", "elsewhere", "the loss is NaN"),
        ("kill", "allreduce", ""),
        ("3", "allreduce", "rank 1 has ended without making this call"),
        ("0", "recv", "rank 1 has ended without sending"),
        ("finalize", "send", "rank 1 has ended without receiving"),
        ("driver", "allreduce", "BackendError"),
    ],
)
def test_a_rank_that_goes_wrong_ends_the_job(sandbox, how, waiting, words):
    done = mpiexec(2, FOLDER / "endings.py", how, waiting, env=sandbox.environment, timeout=60)
    assert done.returncode != 0 and words in done.stderr, done.stderr
    assert "the call returned" not in done.stdout


def test_the_samples_run_on_several_ranks_and_alone(sandbox):
    page = (Path(__file__).parents[2] / "docs" / "communicator.md").read_text()
    script = sandbox.write("samples.py", "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    environment = sandbox.environment | {"HAL_DEVICE": "cpu"}
    for done in (mpiexec(3, script, env=environment), sandbox.python(script, HAL_DEVICE="cpu")):
        assert done.returncode == 0, done.stderr


def test_what_is_missing_is_named(sandbox):
    sandbox.run("""
        import os, sys
        assert hal.Communicator and "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        with raises(hal.UnsupportedError, "hal-core[mpi]"):
            hal.Communicator()
        assert hal.Communicator.if_parallel() is None
        for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "PMIX_RANK"):
            os.environ[name] = "2"
            with raises(hal.UnsupportedError, "hal-core[mpi]"):
                hal.Communicator.if_parallel()
            del os.environ[name]
    """)
    launcher()
    script = """
        with raises(hal.UnsupportedError, "no MPI library", "pip install mpich"):
            hal.Communicator()
    """
    sandbox.run(script, MPI4PY_LIBMPI=sandbox.folder / "absent.so")


def test_a_forked_child_is_refused_and_leaves_mpi_alone(sandbox):
    launcher()
    sandbox.run("""
        import multiprocessing, os
        comm = hal.Communicator()
        def child():
            with raises(hal.HalError, "forked child"):
                comm.barrier()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0 and comm.allreduce(np.ones(2)).sum() == 2
        assert hal.Communicator.if_parallel() is None
        os.environ["HAL_MPI_GPU_AWARE"] = "yes"
        with raises(ValueError, "HAL_MPI_GPU_AWARE", "1 or 0"):
            hal.Communicator()
    """)
