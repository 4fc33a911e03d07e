"""A second process for the cases about sharing. It runs the functions that it is sent, one at a time."""

from __future__ import annotations

import os
import pickle
import pkgutil
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any

import hal_core as hal

_EXIT_TIMEOUT = 60
"""The seconds in which it must exit once it is told to."""


def _plugins() -> list[str]:
    """The plugins on the worker's command line, which the second process needs too."""
    started_as = getattr(sys.modules["__main__"].__spec__, "name", None)
    return sys.argv[2:] if started_as == "hal_core.conformance.worker" else []


class Partner:
    """`partner(function, *arguments)` gives `function(kept, *arguments)`, where `kept` is a dict that lasts there."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__, *_plugins()]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        pickle.dump((function, arguments), self.process.stdin)
        self.process.stdin.flush()
        try:
            failure, result = pickle.load(self.process.stdout)
        except EOFError:
            raise AssertionError(f"the other process ended with status {self.process.wait()}") from None
        assert not failure, f"in the other process:\n{failure}"
        return result

    def kill(self) -> None:
        """End it with no chance to tidy up."""
        with self.process:
            self.process.kill()

    def __enter__(self) -> Partner:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if not failure and self.process.returncode is None:
                self.process.communicate(timeout=_EXIT_TIMEOUT)
                assert not self.process.returncode, f"the other process exited with status {self.process.returncode}"
        finally:
            self.kill()


def main(*plugins: str) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for plugin in plugins:
        hal.register(pkgutil.resolve_name(plugin))
    kept: dict[str, Any] = {}
    while requests.peek(1):
        try:
            function, arguments = pickle.load(requests)
            answer = "", function(kept, *arguments)
        except Exception:
            answer = traceback.format_exc(), None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
