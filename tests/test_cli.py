"""`hal info` and `hal certify`, as a user runs them."""

import json
import os
import re
import signal
import time

import pytest

from hal_core import cli

BAD = "memory.copies.a_download_honours_its_offset_and_length"
GOOD = "memory.storage.numpy_gives_a_fresh_copy"
BOTH = ("--only", BAD, "--only", GOOD, "--jobs", 1)

SABOTEUR = """
    import ctypes, os, resource, signal, sys, time
    import hal_core as hal
    from hal_cpu.memory import HostMemory

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    class Sabotaged(HostMemory):
        def download(self, dst, src, offset, stream):
            if offset:
                {deed}
            super().download(dst, src, offset, stream)

    @hal.hookimpl
    def hal_memory(device):
        return Sabotaged()
"""


def hal(sandbox, *arguments, **variables):
    return sandbox.python("-m", "hal_core", *arguments, **variables)


def sabotaged(sandbox, deed, *options, **variables):
    sandbox.install("saboteur", SABOTEUR.format(deed=deed))
    done = hal(sandbox, "certify", "cpu", *BOTH, "--json", *options, **variables)
    return done.returncode, json.loads(done.stdout)


def statuses(report):
    return [result["status"] for result in report["results"]]


def test_info_says_why_a_gpu_backend_is_unusable_and_what_to_install(sandbox):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    text, data = hal(sandbox, "info", **hidden), json.loads(hal(sandbox, "info", "--json", **hidden).stdout)
    backends = {backend["name"]: backend for backend in data["backends"]}
    assert text.returncode == 0 and data["default"] == "cpu:0"
    for name in ("rocm", "cuda"):
        backend = backends[name]
        assert backend["loaded"] and not backend["functional"] and not backend["devices"] and backend["libraries"]
        assert re.search("install|VISIBLE_DEVICES", backend["reason"])
        assert f"{name}: not functional\n  {backend['reason']}" in text.stdout
    (cpu,) = backends["cpu"]["devices"]
    assert cpu["device"] == "cpu:0" and "atomics" in cpu["capabilities"]
    assert f"limits: {cpu['max_group_size']} items" in text.stdout and "C compiler: found" in text.stdout


def test_info_works_with_a_broken_plugin_and_a_bad_default(sandbox):
    sandbox.install("torn", "raise OSError('half a wheel')")
    done = hal(sandbox, "info", HAL_DEVICE="cpu:5")
    assert done.returncode == 0
    assert re.search(r"torn: not loaded\n.*half a wheel", done.stdout)
    assert "no default device: cpu:5 does not exist" in done.stdout


def test_a_pass_shows_progress_a_table_and_skips_and_writes_json(sandbox):
    done = hal(sandbox, "certify", "CPU", *BOTH, "--only", "siblings_have_separate", "--json", "out.json")
    assert done.returncode == 0 and "..s 3/3" in done.stderr
    assert re.search(r"memory +2 +0 +0\ntransport +0 +0 +1\ntotal +2 +0 +1", done.stdout)
    assert "skipped 1: cpu has only one device" in done.stdout
    report = json.loads((sandbox.folder / "out.json").read_text())
    assert (report["device"], report["passed"]) == ("cpu:0", True)
    assert report["counts"] == {"passed": 2, "failed": 0, "skipped": 1, "not_run": 0}


def test_a_failure_prints_its_cause(sandbox):
    sandbox.write("mine.py", SABOTEUR.format(deed="offset = 0"))
    done = hal(sandbox, "certify", "cpu", *BOTH, "--plugin", "mine")
    assert done.returncode == 1 and f"FAILED {BAD}" in done.stdout
    assert re.search(r"differ: at \[0\] got \d+, expected \d+", done.stdout)


@pytest.mark.parametrize(
    ("deed", "status", "words"),
    [
        ("ctypes.string_at(0)", "crashed", ("signal 11", "in download")),
        ("print('driver gave up', flush=True); os._exit(0)", "crashed", ("status 0", "driver gave up")),
        ("sys.exit(3)", "crashed", ("status 3",)),
        ("time.sleep(600)", "hung", ("within 2 s", "in download")),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)", "hung", ("within 2 s",)),
        ("type('Leak', (), {'__del__': lambda self: 1 / 0})()", "failed", ("finaliser", "ZeroDivisionError")),
    ],
)
def test_the_run_goes_on_after_a_backend_misbehaves(sandbox, deed, status, words):
    code, report = sabotaged(sandbox, deed, *(("--timeout", 2) if status == "hung" else ()))
    assert code == 1 and not report["passed"] and statuses(report) == [status, "passed"]
    assert all(word in report["results"][0]["detail"] for word in words), report


def test_a_crash_as_the_process_exits_is_a_failure(sandbox):
    code, report = sabotaged(sandbox, "__import__('atexit').register(ctypes.string_at, 0)")
    assert code == 1 and statuses(report) == ["passed", "passed", "crashed"]
    assert report["results"][-1]["name"] == "device.process.exits_cleanly"


def test_a_backend_that_prints_and_reads_does_not_disturb_the_run(sandbox):
    code, report = sabotaged(sandbox, "os.write(1, b'{noise\\n' * 20000); os.read(0, 10)")
    assert code == 0 and statuses(report) == ["passed", "passed"]


def test_fail_fast_leaves_the_rest(sandbox):
    code, report = sabotaged(sandbox, "offset = 0", "--fail-fast", PYTHONOPTIMIZE="1")
    assert code == 1 and statuses(report) == ["failed"] and report["counts"]["not_run"] == 1


def test_a_resumed_run_repeats_only_what_has_not_passed(sandbox):
    journal = sandbox.folder / "journal"

    def resumed(deed):
        code, report = sabotaged(sandbox, deed, "--resume", journal)
        return code, statuses(report), [json.loads(line)["name"] for line in journal.read_text().splitlines()[1:]]

    assert resumed("offset = 0") == (1, ["failed", "passed"], [BAD, GOOD])
    journal.write_text(journal.read_text() + '{"name": "cut sho')
    assert resumed("pass") == (0, ["passed", "passed"], [BAD, GOOD, BAD])
    assert resumed("pass")[:2] == (0, ["passed", "passed"])
    other = hal(sandbox, "certify", "ref", *BOTH, "--resume", journal)
    assert other.returncode == 2 and re.search("has the results of cpu:0 .* not of ref:0", other.stderr)


@pytest.mark.parametrize("text", ["notes", "notes\nmore", '{"device": "cpu:0"}\n', "[]\n"])
def test_resume_leaves_a_file_that_is_no_journal_alone(text, tmp_path, capsys):
    (path := tmp_path / "file").write_text(text)
    assert cli.main(["certify", "cpu", "--only", GOOD, "--resume", str(path)]) == 2
    assert "is not a journal" in capsys.readouterr().err and path.read_text() == text


def test_an_interrupt_ends_the_workers(sandbox):
    sandbox.install("saboteur", SABOTEUR.format(deed="os.symlink(str(os.getpid()), 'pid'); time.sleep(600)"))
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        process, mark = sandbox.start("-m", "hal_core", "certify", "cpu", *BOTH), sandbox.folder / "pid"
    finally:
        signal.signal(signal.SIGINT, inherited)
    while not mark.is_symlink() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert sandbox.finish(process).returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(os.readlink(mark)), 0)


def test_a_backend_that_dies_as_it_starts_is_reported(sandbox):
    sandbox.install("fatal", "import os; os._exit(9)")
    done = hal(sandbox, "certify", "fatal")
    assert done.returncode == 2 and "cannot certify fatal: the worker exited with status 9" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cpu:4"], "cpu:4 does not exist"),
        (["cpu", "--only", "no such case"], "no case matches"),
        (["cpu", "--plugin", "absent_module"], "No module named 'absent_module'"),
        (["cpu", "--jobs", "0"], "must be positive"),
        (["cpu", "--timeout", "nan"], "must be positive"),
        (["cpu", "--only", GOOD, "--json", "/no/such/folder/out.json"], "No such file"),
        ([], "name the device"),
    ],
)
def test_what_cannot_be_done_exits_with_two(arguments, words, capsys):
    assert cli.main(["certify", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_list_runs_nothing(capsys):
    assert cli.main(["certify", "--list", "--large", "--only", "last_element", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert listed == [{"name": "memory.large.a_fill_reaches_the_last_element", "needs": [], "large": True}]


def test_bench_gives_checked_figures(sandbox):
    done = sandbox.python("-m", "hal_core", "bench", "CPU", "--seconds", "0.01", "--json", "figures.json")
    assert done.returncode == 0, done.stderr
    figures = {each["name"]: each for each in json.loads((sandbox.folder / "figures.json").read_text())["figures"]}
    assert all(each["seconds"] > 0 and name in done.stdout for name, each in figures.items())
    saxpy = figures["saxpy"]
    assert saxpy["rate"] == pytest.approx(12 * saxpy["elements"] / saxpy["seconds"] / 1e9)


def test_bench_reports_no_figure_for_a_wrong_result(sandbox):
    script = """
        from hal_core.cli import main
        hal.sum = hal.max
        assert main(["bench", "cpu", "--seconds", "0.001"]) == 2
    """
    assert sandbox.run(script) == ""
