"""Starts real MPI ranks for tests. MPI never starts in pytest's own process, which goes on to fork and launch."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parent


def launcher():
    """`MPIEXEC`, else the mpiexec that pip put beside Python, else the system's."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = shlex.split(os.environ.get("MPIEXEC", "")) or [shutil.which("mpiexec", path=path)]
    if not importlib.util.find_spec("mpi4py") or not command[0]:
        pytest.skip("this needs mpi4py and an mpiexec: pip install mpi4py mpich")
    return command


def mpiexec(count, *arguments, env=None, cwd=None, timeout=180):
    """Run Python on `count` ranks. A job that outlasts `timeout` is ended, and fails the test."""
    command = [*launcher(), "-n", str(count), sys.executable, *map(str, arguments)]
    env = (os.environ if env is None else env) | {"HAL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **pipes) as job:
        try:
            output, errors = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            pytest.fail("the job hung:\n" + "".join(job.communicate(timeout=30))[-6000:])
    return subprocess.CompletedProcess(command, job.returncode, output, errors)
