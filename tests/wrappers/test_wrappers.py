"""HAL_TRACE and HAL_SHADOW. The programs that they watch are in scenarios.py."""

import itertools
import json
from pathlib import Path

import pytest

from hal_core import conformance

from ..public_names import private_names
from .scenarios import INCONCLUSIVE

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(sandbox):
    def run(*scenario, status=0, **variables):
        done = sandbox.python("-m", "tests.wrappers.scenarios", *scenario, PYTHONPATH=ROOT, **variables)
        if done.returncode == INCONCLUSIVE:
            pytest.skip("cpu happens to round as the other device does")
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def slices(path):
    """The timed events of a trace, each with the name of its track."""
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return [event | {"track": tracks[event["pid"], event["tid"]]} for event in events if event["ph"] == "X"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def test_they_use_only_public_names():
    sources = [file.read_text() for file in (ROOT / "hal_core" / "wrappers").glob("*.py")]
    assert sources and [name for text in sources for name in private_names(text, "hal_core.wrappers")] == []


@pytest.mark.parametrize("variables", [{}, {"HAL_SHADOW": "0", "HAL_TRACE": ""}])
def test_they_are_not_imported_when_off(run, variables):
    assert run("loaded", **variables).stdout == "\nhal_cpu.memory\n"


def test_each_is_switched_on_alone(run, path):
    assert run("loaded", HAL_SHADOW=1).stdout == "shadow\nhal_core.wrappers.shadow\n"
    assert run("loaded", HAL_TRACE=path).stdout == "trace\nhal_core.wrappers.trace\n"


def test_they_forward_methods_that_they_do_not_know(run, path):
    assert run("unknown_method", HAL_SHADOW=1, HAL_TRACE=path).stdout == "prefetched\n"


@pytest.mark.parametrize("shadow", [0, 1])
@pytest.mark.parametrize("device", ["cpu", "late", "ref"])
def test_trace_has_the_programs_operations_and_no_others(run, path, device, shadow):
    run("everything", device, HAL_TRACE=path, HAL_SHADOW=shadow)
    calls = [event for event in slices(path) if event["track"] == "MainThread"]
    assert [event["name"] for event in calls if event["name"] != "allocate"] == [
        *("upload", "fill", "compile saxpy", "saxpy", "compile saxpy", "saxpy", "saxpy", "copy", "assign", "download"),
        *["copy_from_peer"] * (device == "late"),
    ]
    assert calls[0]["args"] == {"device": f"{device}:0", "bytes": 256, "kind": "device"}
    plain, bound, _ = [event["args"] for event in calls if event["name"] == "saxpy"]
    assert plain["arguments"] == {"y": "float32[8] strides (8,)", "a": "float 2.0", "x": "float32[8]"}
    assert (bound["arguments"]["a"], bound["ndrange"], bound["group"]) == ("float32 0.5", [8], [4])
    on_streams = [event["name"] for event in slices(path) if event["track"].startswith(f"{device}:0 stream")]
    assert on_streams.count("saxpy") == (0 if device == "cpu" else 3)


def test_trace_leaves_out_what_a_provider_declines(run, path):
    run("declined", HAL_TRACE=path)
    assert [event["name"] for event in slices(path)] == ["allocate", "compile fill_kernel", *["fill_kernel"] * 2]


def test_the_launches_of_a_graph_are_seen_at_each_replay(run, path):
    run("graph", HAL_TRACE=path, HAL_SHADOW=1)
    assert [event["name"] for event in slices(path) if event["cat"] == "launch"] == ["poke"] * 4


@pytest.mark.parametrize("device", ["late", "ref"])
def test_trace_times_draws_and_blas_or_else_their_kernels(run, path, device):
    run("libraries", device, HAL_TRACE=path)
    events = {(event["cat"], event["name"]): event["args"] for event in slices(path)}
    assert events["rng", "normal"]["out"] == "float32[16]"
    assert events["blas", "gemm"]["arguments"][2:4] == ["float32[4, 4]", "float32[4, 4] strides (4, 16)"]
    timed = {category for category, _ in events if "device" in category} - {"memory,device"}
    assert timed == ({"launch,device"} if device == "late" else {"rng,device", "blas,device"})


def test_trace_has_native_code(run, path):
    run("native", HAL_TRACE=path, HAL_SHADOW=1)
    events = slices(path)
    assert [event["name"] for event in events] == ["compile clear", "clear", "native function"]
    assert events[1]["args"]["arguments"] == ["float32[3]", "int 0"]


def test_trace_times_the_device_on_a_track_for_each_stream(run, path):
    run("threads_and_streams", HAL_TRACE=path)
    launches = {event["track"]: event for event in slices(path) if event["name"] == "poke"}
    assert sorted(launches) == ["MainThread", "late:0 stream 1", "late:0 stream 2", "worker"]
    first, second = launches["late:0 stream 1"], launches["late:0 stream 2"]
    assert 50_000 <= first["dur"] < 5_000_000 and 50_000 <= second["dur"] < 5_000_000
    assert launches["worker"]["ts"] < first["ts"] and first["ts"] + first["dur"] <= second["ts"] + 1


def test_slices_on_one_track_do_not_overlap(run, path):
    run("everything", "late", HAL_TRACE=path)
    events = sorted(slices(path), key=lambda event: (event["tid"], event["ts"]))
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(events) if a["tid"] == b["tid"])


def test_each_process_has_a_trace_of_its_own(run, path):
    run("children", HAL_TRACE=path)
    fills = {file: [e["args"]["bytes"] for e in slices(file) if e["name"] == "fill"] for file in path.parent.iterdir()}
    assert sorted(fills.pop(path)) == [1, 1, 5]
    assert sorted(fills.values()) == [[2], [3], [4]]
    assert all(file.name == f"run.{slices(file)[0]['pid']}.json" for file in fills)


def test_trace_replaces_an_old_file_and_survives_a_sudden_end(run, path):
    path.write_text("old " * 10_000)
    run("killed", HAL_TRACE=path)
    assert [event["name"] for event in slices(path)] == ["allocate", "fill"]


def test_an_unwritable_trace_warns_once_and_the_program_runs(run, tmp_path):
    assert run("everything", "cpu", HAL_TRACE=tmp_path / "absent" / "run.json").stderr.count("cannot write") == 1


@pytest.mark.parametrize("device", ["cpu", "late", "ref"])
def test_a_fault_still_reaches_the_program(run, path, device):
    assert "index 9 is out of bounds" in run("fault", device, HAL_TRACE=path, HAL_SHADOW=1).stdout
    failed = [event["name"] for event in slices(path) if "IndexError" in event["args"].get("error", "")]
    assert failed == ["poke"] * (device == "cpu")


@pytest.mark.parametrize(
    ("defect", "words"),
    [
        ("UploadIgnoresOffset", "operation 3 on late:0 differs from the host: upload of 8 bytes at offset 8"),
        ("DownloadIgnoresOffset", "download of 52 bytes at offset 12"),
        ("CopyIgnoresSourceOffset", "copy of 16 bytes from offset 16 to 0"),
        ("FillIgnoresStrides", "fill of int32[8] strides (8,) with 7\n  dst[4] is 1 on the device and 7 on the host"),
        ("AssignIgnoresTheSignOfStrides", "assign of int32[16] strides (-4,) to int32[16]"),
        ("PeerCopyIgnoresOffsets", "on late:1 differs from the host: copy of int32[15] from late:0"),
        ("DivisionTruncates", "kernel halve(out: int32[16], x: int32[16])"),
        ("DoubleExpIsSinglePrecision", "kernel grow(x: float64[4])"),
        ("FloatArgumentsAreNarrowed", "y[0] is 0.10000000149011612 on the device and 0.1 on the host; 4 of 4"),
    ],
)
def test_shadow_names_the_first_operation_that_differs(run, defect, words):
    assert words in run("defect", defect, status=1, HAL_SHADOW=1).stderr


@pytest.mark.parametrize(("hook", "words"), [("hal_rng", "draw of normal into"), ("hal_blas", "BLAS gemm(float 0.1,")])
def test_shadow_judges_draws_and_blas(run, hook, words):
    assert f"differs from the host: {words}" in run("faulty_library", hook, status=1, HAL_SHADOW=1).stderr


def test_a_large_value_does_not_hide_the_loss_of_small_ones_from_the_shadow(run):
    assert "9 of 10 elements differ" in run("small_values_lost", status=1, HAL_SHADOW=1).stderr


def test_shadow_judges_other_wrappers_too(run):
    assert "on cpu:0 differs from the host: fill" in run("faulty_wrapper", status=1, HAL_SHADOW=1).stderr


@pytest.mark.parametrize(
    "scenario",
    [
        "cancellation",
        "cancelling_products",
        "chaos",
        "math_library",
        "convergence",
        "atomic_sum",
        "group_sum",
        "tickets",
    ],
)
def test_shadow_accepts_a_device_that_rounds_and_orders_differently(run, scenario):
    run(scenario, HAL_SHADOW=1)


@pytest.mark.parametrize("device", ["cpu", "numpy", "late", "ref"])
def test_shadow_follows_aliases_ignores_unwritten_memory_and_prints_once(run, device):
    assert run("awkward_arguments", device, HAL_SHADOW=1).stdout == "ran 1\n"


def test_the_conformance_suite_passes_under_both(path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("HAL_SHADOW", "1")
    monkeypatch.setenv("HAL_TRACE", str(path))
    report = conformance.certify("late", plugins=["tests.broken_backends:Correct"])
    assert report.passed and slices(path), str(report)
