"""Layers 5 and 3 for the whole conformance suite: it passes on the double, and the real hiprtc builds its kernels."""

import json
import os

import pytest

from hal_core import conformance

from ...hip_double import SOURCES
from ...hip_double.harness import once, python, without
from ...vendor.test_compilers import AMD, compiler

MACHINES = {
    ("6.4", 64): ["gfx942", "gfx1100", "gfx942"],
    ("6.4", 32): ["gfx1100", "gfx1100"],
    ("5.7", 64): ["gfx90a", "gfx90a"],
    ("5.7", 32): ["gfx1030"],
    ("7.2", 64): ["gfx942/2"],
    ("7.2", 32): ["gfx1201"],
}
PORTABLE = ("6.4", 32)
"""The one run without rocBLAS, so that the core's own BLAS kernels are among those recorded."""


def certify(install, version, wave):
    """The folder of that machine's report, and of its kernels under "kernels". It runs once for all tests."""
    root = install(version)
    folder = root.with_name(f"suite-{version}-{wave}")

    def run():
        (folder / "kernels").mkdir()
        path = os.pathsep.join(filter(None, (str(SOURCES), os.environ.get("PYTHONPATH"))))
        env = {"PYTHONPATH": path, "HIP_DOUBLE_RECORD": str(folder / "kernels")}
        command = ["-m", "hal_core", "certify", "rocm", "--plugin", "recorder", "--json", folder / "report.json"]
        used = without(root, folder, "librocblas*") if (version, wave) == PORTABLE else root
        python(used, *command, gpus=MACHINES[version, wave], env=env)

    return once(folder, run)


@pytest.mark.parametrize(
    ("version", "wave"),
    [pytest.param(*each, marks=() if each == ("6.4", 64) else pytest.mark.matrix) for each in MACHINES],
)
def test_rocm_is_certified(install, version, wave):
    report = json.loads((certify(install, version, wave) / "report.json").read_text())
    assert report["info"]["wave_size"] == wave and len(report["results"]) == len(conformance.select())
    assert report["counts"]["passed"] >= 0.97 * len(report["results"])


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        *(("rocm-conda", architecture) for architecture in AMD),
        ("rocm-trixie", "gfx90a"),
        ("rocm-sid", "gfx1100"),
        ("rocm-experimental", "gfx942"),
    ],
)
def test_the_real_hiprtc_builds_the_suites_kernels_with_our_layout(install, name, architecture):
    sdk = compiler(name)
    folders = [str(certify(install, "6.4", wave) / "kernels") for wave in (64, 32)]
    report = sdk.run("compile_suite.py", architecture, *folders)
    assert report["problems"] == [] and report["built"] > 500
