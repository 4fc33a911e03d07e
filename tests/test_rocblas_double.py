"""Layer 5 for rocBLAS. The bodies are in hip_double/rocblas_scenarios.py."""

import pytest

from . import hip_double
from .hip_double.harness import run, scenarios, without

scenario = scenarios("rocblas_scenarios.py")


@pytest.mark.parametrize("name", ["uses_views_in_place_and_never_waits", "releases_handles", "survives_each_failure"])
def test_rocblas(install, name):
    scenario(install(), name)


@pytest.mark.parametrize(("version", "gpus"), [("5.7", 2), ("6.4", 1), ("7.2", 2)])
def test_each_version_finds_its_own(install, version, gpus):
    scenario(install(version), "computes", gpus=["gfx90a"] * gpus)


def test_rocm_warns_once_and_works_without_rocblas(install, tmp_path):
    scenario(without(install(), tmp_path, "librocblas*"), "is_missing")


def test_the_double_is_strict(install):
    run(install(), hip_double.SOURCES / "rocblas_scenarios.py", "is_strict")
