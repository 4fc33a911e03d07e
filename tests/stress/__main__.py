"""Stress a device with threads, interrupts, exhaustion, forks, kills and exits, and look for growth."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time

from . import ROOT, SCENARIOS, Run


def attempt(run: Run, name: str, patience: float) -> bool:
    """A scenario passes if it ends in time, with status 0 and nothing on standard error."""
    start = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(run.command(SCENARIOS[name], name), cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=run.seconds + patience)
            if process.poll() is None:
                print(f"{name} hangs", flush=True)
                os.killpg(process.pid, signal.SIGABRT)  # Each of its processes prints where its threads are.
                time.sleep(1)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output, errors = process.communicate()
    passed = not process.returncode and not errors
    verdict = "ok" if passed else f"FAILED with status {process.returncode}"
    print(
        f"{name} on {run.device}: {verdict} in {time.monotonic() - start:.0f} s. {output}{errors}".strip(), flush=True
    )
    return passed


parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--seconds", type=float, default=5, help="for each scenario (default: %(default)s)")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
parser.add_argument("--patience", type=float, default=300, help="further seconds until a scenario counts as hung")
options = parser.parse_args()
chosen = Run(options.device, options.seconds, options.seed)
failures = [name for name in options.only if not attempt(chosen, name, options.patience)]
sys.exit(f"failed: {', '.join(failures)}" if failures else 0)
