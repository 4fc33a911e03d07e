"""Runs cases in worker processes, so that a backend that crashes or hangs costs one case and not the run."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any

from hal_core.conformance import catalog
from hal_core.conformance.catalog import Case
from hal_core.conformance.journal import Journal
from hal_core.conformance.results import Report, Result, Status
from hal_core.errors import DeviceUnavailableError

TIMEOUT = 120.0
"""Seconds that a case may take. A large one may take ten times as long."""

_EXIT = "device.process.exits_cleanly"
"""The name under which a worker's crash or hang after its last case is reported."""

_STARTUP_TIMEOUT = 30.0
_GRACE = 3.0
_LOG_BYTES = 4000


class _NoAnswer(Exception):
    """A worker crashed, hung or failed to start."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class _Worker:
    """One worker process. It sees the modules that this process sees, and after them those in the current folder."""

    def __init__(self, device: str, plugins: Sequence[str]) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path), os.getcwd()])}
        environment.pop("PYTHONOPTIMIZE", None)  # It would remove the cases' asserts.
        self.log = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hal_core.conformance.worker", device, *plugins],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=environment,
        )
        self.answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.answers.put(line)
        self.answers.put(b"")

    def ask(self, name: str | None, timeout: float) -> Any:
        """The result of a case, or with no name whatever the worker says next."""
        assert self.process.stdin
        logged = os.fstat(self.log.fileno()).st_size if name else 0
        if name:
            with contextlib.suppress(BrokenPipeError):
                os.write(self.process.stdin.fileno(), f"{name}\n".encode())
        try:
            line = self.answers.get(timeout=timeout)
        except queue.Empty:
            self.process.terminate()
            self._end()
            raise _NoAnswer("hung", f"no answer within {timeout:g} s\n{self._output(logged)}".strip()) from None
        if line.endswith(b"\n"):
            return json.loads(line)
        code = self._end()
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        raise _NoAnswer("crashed", f"the worker {how}\n{self._output(logged)}".strip())

    def finish(self, timeout: float) -> None:
        """Let the worker exit, which it must do cleanly."""
        assert self.process.stdin
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # Its pipes close well before its exit handlers end.
            self.process.wait(timeout)
        try:
            self.ask(None, timeout if self.process.returncode is not None else 0.1)
        except _NoAnswer as lost:
            if lost.status == "hung" or self.process.returncode:
                raise

    def _output(self, start: int) -> str:
        start = max(start, os.fstat(self.log.fileno()).st_size - _LOG_BYTES)
        return os.pread(self.log.fileno(), _LOG_BYTES, start).decode(errors="replace")

    def _end(self) -> int:
        try:
            return self.process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            self.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process that is stuck in a driver outlives a kill.
            self.process.wait(_GRACE)
        return -signal.SIGKILL

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self._end()
        self.log.close()


@dataclass
class _Run:
    """The state that the threads of one certification share. Each thread drives one worker at a time."""

    device: str
    plugins: Sequence[str]
    timeout: float
    fail_fast: bool
    progress: Callable[[Result], None]
    journal: Journal | None
    greeting: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    workers: list[_Worker] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stopped: bool = False

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            for worker in self.workers:
                worker.process.kill()

    def _greet(self, worker: _Worker) -> None:
        greeting = worker.ask(None, max(self.timeout, _STARTUP_TIMEOUT))
        if "error" in greeting:
            raise _NoAnswer("failed", greeting["error"])
        with self.lock:
            if self.journal:
                self.journal.belongs_to(greeting["device"], greeting["info"])
            self.greeting = greeting

    def _record(self, result: Result) -> None:
        with self.lock:
            if not self.stopped and result.name not in self.results:
                self.results[result.name] = result
                if self.journal:
                    self.journal.add(result)
                self.progress(result)
        if self.fail_fast and result.verdict == "failed":
            self.stop()

    def _serve(self, worker: _Worker, case: Case | None, pending: deque[Case]) -> None:
        """Run cases up to the first failure, after which the process cannot be trusted."""
        greeted = False
        while case and not self.stopped:
            start = time.perf_counter()
            try:
                if not greeted:
                    self._greet(worker)
                    greeted = True
                result = Result(**worker.ask(case.name, self.timeout * (10 if case.large else 1)))
            except _NoAnswer as lost:
                if not self.greeting:
                    raise DeviceUnavailableError(f"cannot certify {self.device}: {lost}") from None
                result = Result(case.name, lost.status, round(time.perf_counter() - start, 3), str(lost))
            self._record(result)
            if result.verdict == "failed":
                return
            case = _take(pending)
        try:
            worker.finish(self.timeout)
        except _NoAnswer as lost:
            self._record(Result(_EXIT, lost.status, 0.0, str(lost)))

    def _drive(self, pending: deque[Case]) -> None:
        while case := _take(pending):
            with self.lock:
                if self.stopped:
                    return
                self.workers.append(worker := _Worker(self.device, self.plugins))
            with contextlib.closing(worker):
                self._serve(worker, case, pending)

    def resume(self, cases: Sequence[Case]) -> None:
        """Take the results that the journal has settled."""
        settled = self.journal.settled if self.journal else {}
        known = [settled[case.name] for case in cases if case.name in settled]
        for result in known[len(known) == len(cases) :]:  # One case must run, to show that the device is the same.
            self.results[result.name] = result
            self.progress(result)

    def run_cases(self, cases: Sequence[Case], jobs: int) -> None:
        pending = deque(case for case in cases if case.name not in self.results)
        with ThreadPoolExecutor(jobs) as pool:
            try:
                for driver in as_completed([pool.submit(self._drive, pending) for _ in range(jobs)]):
                    driver.result()
            except BaseException:
                self.stop()
                raise


def _take(pending: deque[Case]) -> Case | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def certify(
    device: str,
    *,
    only: Sequence[str] = (),
    large: bool = False,
    plugins: Sequence[str] = (),
    jobs: int | None = None,
    timeout: float = TIMEOUT,
    fail_fast: bool = False,
    resume: str | os.PathLike[str] | None = None,
    progress: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Run the suite on a device, which this process never opens. Raises `DeviceUnavailableError` if no worker can.

    `only` and `large` are those of `select`. Each of `plugins`, "module" or "module:object", is registered in the
    workers. `progress` is called with each result as it arrives. The file `resume` takes each result too, and the
    cases that it shows as passed or skipped are not run again.
    """
    cases = catalog.select(only, large)
    if not cases:
        raise ValueError(f"no case matches {' or '.join(map(repr, only))}: `hal certify --list` shows their names")
    if (jobs is not None and jobs < 1) or not 0 < timeout < threading.TIMEOUT_MAX / 10:
        raise ValueError(f"jobs and timeout must be positive and finite, got {jobs} and {timeout}")
    journal = None if resume is None else Journal(resume)
    run, start = _Run(str(device), plugins, timeout, fail_fast, progress, journal), time.perf_counter()
    run.resume(cases)
    run.run_cases([case for case in cases if not case.large], jobs or min(4, _cores()))
    run.run_cases([case for case in cases if case.large], 1)
    results = tuple(run.results[name] for name in (*(case.name for case in cases), _EXIT) if name in run.results)
    not_run = sum(case.name not in run.results for case in cases)
    return Report(run.greeting["device"], run.greeting["info"], results, not_run, time.perf_counter() - start)
