"""Fixtures for tests that need a fresh process."""

import os
import subprocess
import sys
import textwrap

import pytest

from .hip_double.harness import install  # noqa: F401  (a fixture)

os.environ["HAL_VERIFY_IR"] = "1"


class Sandbox:
    """A folder on the path of the Python processes that it starts. They see none of the user's HAL_ settings."""

    def __init__(self, folder):
        self.folder = folder
        ours = ("HAL_DEVICE", "HAL_DISABLE_PLUGINS", "HAL_TRACE", "HAL_SHADOW")
        self.environment = {name: value for name, value in os.environ.items() if name not in ours}
        self.environment |= {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def install(self, name, source):
        """Add a distribution with one module, which is a hal_core entry point."""
        self.write(f"hal_{name}.py", source)
        self.write(f"hal_{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: hal-{name}\nVersion: 1\n")
        self.write(f"hal_{name}-1.dist-info/entry_points.txt", f"[hal_core]\n{name} = hal_{name}\n")

    def start(self, *arguments, **variables):
        """Start Python. A variable that is None is unset."""
        environment = {name: str(value) for name, value in (self.environment | variables).items() if value is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=self.folder, env=environment, **pipes)

    def finish(self, process):
        with process:
            try:
                output, errors = process.communicate(timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def python(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def run(self, script, **variables):
        """Run a script that has `hal`, `np` and `raises`. It must succeed. Returns what it printed."""
        prelude = "import numpy as np\nimport hal_core as hal\nfrom hal_core.conformance.expect import raises\n"
        done = self.python(self.write("script.py", prelude + textwrap.dedent(script)), **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)
