"""Layer 5 for rocBLAS. The bodies are in hip_double/rocblas_scenarios.py."""

import json
import shutil

import pytest

from ... import hip_double
from ...hip_double.harness import run, scenarios, torch_wheel, without

scenario = scenarios("rocblas_scenarios.py")


@pytest.mark.parametrize("name", ["uses_views_in_place_and_never_waits", "releases_handles", "survives_each_failure"])
def test_rocblas(install, name):
    scenario(install(), name)


@pytest.mark.parametrize(("version", "gpus"), [("5.7", 2), ("6.4", 1), ("7.2", 2)])
def test_each_version_finds_its_own(install, version, gpus):
    scenario(install(version), "computes", gpus=["gfx90a"] * gpus)


def test_rocm_warns_once_and_works_without_rocblas(install, tmp_path):
    scenario(without(install(), tmp_path, "librocblas*"), "is_missing")


def test_tracing_changes_neither_the_steps_nor_the_bits_of_a_capture(install, tmp_path):
    trace = tmp_path / "trace.json"
    plain = scenario(install(), "captures_kernels").stdout
    assert plain and scenario(install(), "captures_kernels", env={"HAL_TRACE": str(trace)}).stdout == plain
    categories = {event.get("cat") for event in json.loads(trace.read_text())["traceEvents"]}
    assert "launch" in categories and "blas" not in categories


@pytest.mark.parametrize("traced", [False, True])
def test_a_plugins_wrapper_is_called_at_each_replay(install, tmp_path, traced):
    scenario(install(), "replays_through_a_wrapper", env={"HAL_TRACE": str(tmp_path / "trace.json") if traced else ""})


def with_catalogues(root, tmp_path, *names):
    """A copy of an install with those files, below its folder of libraries, in place of its own catalogues."""
    root = without(root, tmp_path, "rocblas")
    for name in names:
        (path := root / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return root


@pytest.mark.parametrize(
    "catalogue",
    [
        "rocblas/library/TensileLibrary_lazy_gfx942.dat",
        "rocblas/4.4.1/library/TensileLibrary_gfx942.dat",
        "rocblas/library/gfx942/TensileLibrary.dat",
        "rocblas/library/gfx942-xnack-/TensileLibrary_lazy_gfx942.yaml",
        "library/TensileLibrary_lazy_gfx942.dat",
    ],
)
def test_rocblas_is_kept_from_a_card_that_it_has_no_kernels_for(install, tmp_path, catalogue):
    root = with_catalogues(install(), tmp_path, catalogue)
    scenario(root, "multiplies", "rocm:1=install a rocBLAS built for gfx1100", "rocm:0=")


@pytest.mark.parametrize(
    ("gpu", "files"),
    [
        ("gfx1100", []),
        ("gfx1100", ["library/TensileLibrary_lazy_gfx11-generic.dat"]),
        ("gfx1100", ["library/TensileLibrary_Type_SS_fallback.dat"]),
        ("gfx1100", ["4.3.0/library/TensileLibrary_lazy_gfx1100.dat"]),
        ("gfx1100", ["library/TensileLibrary_lazy_gfx1100.dat", "library/gfx1100/kernels.co"]),
        ("gfx942", ["library/gfx942-xnack+/TensileLibrary_lazy_gfx942.dat"]),
    ],
)
def test_a_catalogue_that_rocblas_would_not_find_does_not_count(install, tmp_path, gpu, files):
    root = with_catalogues(install(), tmp_path, *(f"rocblas/{name}" for name in files))
    scenario(root, "multiplies", f"rocm:0=has no kernels for {gpu}", gpus=[gpu])


def test_the_variable_alone_says_where_the_catalogues_are(install, tmp_path):
    def multiplies(value, reason):
        scenario(install(), "multiplies", f"rocm:0={reason}", env={"ROCBLAS_TENSILE_LIBPATH": str(value)})

    for stale in (tmp_path / "moved", ""):
        multiplies(stale, "correct or unset ROCBLAS_TENSILE_LIBPATH")
    multiplies(shutil.copytree(install() / "lib/rocblas/library", tmp_path / "moved"), "")


def test_an_older_rocblas_serves_the_first_architecture_to_ask(install):
    gpus = ["gfx942", "gfx1100", "gfx1100"]
    scenario(install("7.2"), "multiplies", "rocm:1=", "rocm:0=gfx1100 has it", "rocm:2=", gpus=gpus)
    scenario(install("7.2"), "multiplies", "rocm:1=", "rocm:0=", gpus=gpus, env={"HIP_DOUBLE_ROCBLAS": "5.4.0.a1"})


def test_one_that_pytorch_may_use_on_another_architecture_serves_none(install, tmp_path):
    rival = "rocm:1=may use it on gfx942"
    scenario(install(), "multiplies", rival, env={"LD_PRELOAD": str(install() / "lib/librocblas.so.4")})
    lib = torch_wheel(install(), tmp_path)
    (lib.parent / "control.so").symlink_to(install() / "control.so")
    scenario(lib.parent, "multiplies", rival)
    scenario(lib.parent, "multiplies", "rocm:1=", gpus=["gfx1036", "gfx1100"])  # It has no kernels for the first.


def test_the_double_is_strict(install):
    run(install(), hip_double.SOURCES / "rocblas_scenarios.py", "is_strict")
