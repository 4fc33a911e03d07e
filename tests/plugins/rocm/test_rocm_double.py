"""Layer 5: the rocm backend on the double of HIP. The bodies are in hip_double/scenarios.py and strictness.py."""

import shutil
import signal

import numpy as np
import pytest

from ... import hip_double
from ...hip_double.harness import python, run, scenarios, without

scenario = scenarios("scenarios.py")


@pytest.mark.parametrize("version", hip_double.VERSIONS)
@pytest.mark.parametrize(
    "name",
    [
        "describes_devices",
        "runs_kernels",
        "replays_native_graphs",
        "drops_a_graph_while_another_is_captured",
        "finishes_a_download_that_ctrl_c_cuts_short",
        "captures_again_when_another_thread_spoils_it",
        "keeps_events_past_their_streams",
        "marks_without_timing",
        "compiles_without_starting",
    ],
)
def test_each_version(install, version, name):
    scenario(install(version), name)


@pytest.mark.parametrize(
    "name",
    [
        "runs_atomics_and_prints",
        "runs_group_operations",
        "copies",
        "reports_faults",
        "orders_streams",
        "loses_no_output_to_another_threads_waits",
        "leaves_the_current_device_alone",
        "releases_what_threads_held",
        "refuses_a_forked_child",
        "survives_each_failure_of_a_graph",
        "survives_each_failure_of_the_compiler",
    ],
)
def test_rocm(install, name):
    scenario(install(), name)


@pytest.mark.parametrize("name", ["runs_kernels", "orders_streams", "replays_native_graphs"])
def test_the_launch_path_for_a_single_gpu(install, name):
    scenario(install(), name, gpus=["gfx1100"])


def test_native_code_runs_on_a_gpu_that_is_not_the_current_one(install, tmp_path):
    tests = hip_double.SOURCES.parent / "kernels/test_native.py"
    python(install(), "-m", "pytest", tests, "--hal-device=rocm:1", f"--basetemp={tmp_path}/inner")


@pytest.mark.parametrize("device", ["rocm:0", "rocm:1"])
def test_the_blur_example_matches_numpy(install, tmp_path, device):
    np.save(image := tmp_path / "image.npy", np.random.default_rng(0).integers(0, 256, (37, 150, 3), np.uint8))
    assert python(install(), hip_double.SOURCES.parents[1] / "examples/blur.py", image, "--device", device).stderr == ""


def test_running_out_of_memory_leaves_no_error_for_other_libraries(install):
    scenario(install("7.2"), "runs_out_of_memory", memory=1 << 20)


@pytest.mark.parametrize("version", ["5.7", "7.2"])
def test_no_gpu_is_explained(install, version):
    scenario(install(version), "is_unavailable", f"HIP {version}", "found no AMD GPU", "code 100", gpus=[])


def test_a_gpu_that_the_compiler_does_not_know_is_refused(install):
    code = "import hal_core as hal; hal.ones(4, device='rocm:1')"
    said = python(install("5.7"), "-c", code, status=1, gpus=["gfx90a", "gfx1201"]).stderr
    assert "UnsupportedError" in said and "cannot compile for 'gfx1201'" in said


def test_all_of_64_gpus_are_listed(install):
    scenario(
        install(),
        "lists",
        *(f"{slot // 32:04x}:{0x10 + slot % 32:02x}:00.0" for slot in range(64)),
        gpus=["gfx90a"] * 64,
    )


@pytest.mark.parametrize(
    ("version", "gpus", "ranks"),
    [
        ("5.7", "gfx1036 gfx1100", "1 1"),  # This HIP calls nothing integrated.
        ("7.2", "gfx1152 gfx1100", "1 1"),
        ("6.4", "gfx1100 gfx1036", "0 0"),
        ("6.4", "gfx1100 gfx1036 gfx1100", "0 2 0"),
    ],
)
def test_an_integrated_gpu_is_passed_over(install, version, gpus, ranks):
    devices = [f"rocm:{index}" for index in ranks.split()]
    scenario(install(version), "chooses", devices[0], *devices, gpus=gpus.split(), env={"HAL_DEVICE": ""})


def test_both_visibility_filters_apply(install):
    filters = {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}
    scenario(install(), "lists", "0000:13:00.0", gpus=["gfx90a"] * 4, env=filters)


def test_rocm_6_needs_neither_an_unversioned_name_nor_libhiprtc(install, tmp_path):
    root = without(install(), tmp_path, "libhiprtc*")
    assert [path.name for path in root.glob("lib/*hip*")] == ["libamdhip64.so.6"]
    scenario(root, "runs_kernels")


def test_the_compiler_never_comes_from_another_install(install, tmp_path):
    root, whole = without(install("7.2"), tmp_path, "libhiprtc*"), install("7.2")
    env = {"ROCM_PATH": str(whole), "LD_LIBRARY_PATH": str(whole / "lib")}
    scenario(root, "is_unavailable", "install the hiprtc that belongs to", env=env)


def test_the_search_order(install, tmp_path):
    places = {"HAL_ROCM_PATH": "a", "PYTHONPATH": "b/_rocm_sdk_core", "ROCM_PATH": "c", "LD_LIBRARY_PATH": "d"}
    for place in places.values():
        shutil.copytree(install() / "lib", tmp_path / place / "lib")
    env = {variable: str(tmp_path / place[0]) for variable, place in places.items()}
    env["LD_LIBRARY_PATH"] += "/lib"
    code = "import sys, hal_rocm; sys.stderr.write(hal_rocm.hal_backends()[0].libraries()['hiprtc'])"
    for variable, place in places.items():
        assert python(install(), "-c", code, env=env).stderr == f"found: {tmp_path / place}/lib/libhiprtc.so.6"
        env[variable] = ""


def test_a_copy_that_is_already_loaded_wins(install):
    scenario(install("7.2"), "uses_the_loaded_copy", install())


def test_importing_the_plugins_first_registers_them_once_and_opens_nothing(install):
    code = """if True:
        import hal_rocm, hal_cuda, sys
        import hal_core as hal
        hal.register(hal_rocm)
        assert "cffi" not in sys.modules and "libamdhip64" not in open("/proc/self/maps").read()
        assert [backend.functional for backend in hal.backends() if backend.name.startswith("rocm")] == [True]
    """
    python(install(), "-c", code)


@pytest.mark.parametrize("version", ["5.7", "7.2"])
def test_the_double_works_without_amds_headers(install, version):
    scenario(install(version, on_headers=False), "describes_devices")


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("has_waves_and_barriers", 0),
        ("runs_streams_late", 0),
        ("refuses_misuse", 0),
        ("gives_the_real_codes", 0),
        ("captures_without_running", 0),
        ("refuses_misuse_of_graphs", 0),
        ("notices_stray_work", 0),
        ("refuses_an_event_without_its_stream", 0),
        ("refuses_misuse_of_peers_and_handles", 0),
        ("refuses_misuse_of_hsa", 0),
        ("touches_device_memory", -signal.SIGSEGV),
        ("compiles_for_an_unknown_gpu", -signal.SIGABRT),
    ],
)
def test_the_double_is_strict(install, name, status):
    run(install("5.7"), hip_double.SOURCES / "strictness.py", name, status=status)
