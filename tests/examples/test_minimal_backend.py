"""examples/hal-minimal is a third party's backend: installed on its own, short, and certified."""

import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import hal_core as hal
from hal_core.plugin import Memory

from ..public_names import private_names

EXAMPLE = Path(__file__).parents[2] / "examples" / "hal-minimal"
SOURCES = sorted((EXAMPLE / "hal_minimal").glob("*.py"))

installed = pytest.mark.skipif(
    not entry_points(group="hal_core", name="minimal"), reason="run `pip install ./examples/hal-minimal`"
)


def test_it_has_at_most_150_lines():
    assert 0 < sum(len(path.read_text().splitlines()) for path in SOURCES) <= 150


def test_it_uses_only_public_names():
    assert [name for path in SOURCES for name in private_names(path.read_text())] == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import hal_core.runtime.pool", "hal_core.runtime.pool"),
        ("from hal_core.compiler.ir import Block", "hal_core.compiler.ir.Block"),
        ("from hal_core import dtypes", "hal_core.dtypes"),
        ("import hal_core as hal; hal.runtime.pool", "hal_core.runtime"),
        ("from hal_cpu import toolchain", "hal_cpu.toolchain"),
        ("array._buffer", "_buffer"),
    ],
)
def test_a_private_name_would_be_noticed(source, name):
    assert list(private_names(source)) == [name]


@installed
def test_it_is_found_by_its_own_entry_point():
    (point,) = entry_points(group="hal_core", name="minimal")
    assert point.dist.name == "hal-minimal"
    assert hal.devices("minimal") == [hal.device("minimal:0")]


@installed
def test_it_leaves_fills_casts_and_copies_to_the_core():
    device = hal.device("minimal")
    memory = type(device.provider("hal_memory"))
    assert not device.supports("host_memory")
    assert (memory.fill, memory.assign, memory.copy) == (Memory.fill, Memory.assign, Memory.copy)


@installed
def test_it_passes_certification():
    done = subprocess.run([sys.executable, "-m", "hal_core", "certify", "minimal"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
