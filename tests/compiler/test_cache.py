"""The disk cache of kernels, and the C compiler behind it."""

import os
import shutil
import stat

import numpy as np
import pytest

import hal_core as hal
from hal_core import conformance
from hal_core.compiler import cache

PROGRAM = """
    import numpy as np
    import hal_core as hal
    from helper import step

    @hal.kernel
    def apply(x):
        x[hal.global_id()] = step(x[hal.global_id()])

    x = np.arange(3)
    apply(x, ndrange=3)
    print(*x)
"""
SCALE = 2


class Project:
    """A program with one kernel, a cache of its own, and a C compiler that counts its runs."""

    def __init__(self, sandbox):
        self.sandbox, self.cache, self.log = sandbox, sandbox.folder / "cache", sandbox.write("log", "")
        sandbox.write("program.py", PROGRAM)
        sandbox.write("helper.py", "def step(v):\n    return v + 1\n")
        self.compiler = sandbox.write("counting-cc", f'#!/bin/sh\necho >> "{self.log}"\nexec cc "$@"\n')
        self.compiler.chmod(0o700)
        sandbox.environment |= {"HAL_CACHE_DIR": self.cache, "CC": self.compiler}

    def run(self, expected="1 2 3", **variables):
        """Returns whether the compiler ran."""
        self.log.write_text("")
        done = self.sandbox.python("program.py", **variables)
        assert done.stdout.strip() == expected, done.stderr
        return bool(self.log.read_text())


@pytest.fixture
def project(sandbox):
    return Project(sandbox)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_second_run_builds_nothing_until_a_helper_is_edited(project):
    assert project.run() and not project.run()
    project.sandbox.write("helper.py", "def step(v):\n    return v + 5\n")
    assert project.run("5 6 7")


def test_the_key_has_the_compiler_and_its_flags(project):
    project.run()
    assert project.run(CC=f"{project.compiler} -O1")
    project.compiler.write_text(project.compiler.read_text() + "# a newer version\n")
    assert project.run()


def test_a_global_that_changes_between_launches_is_seen(monkeypatch, hal_device):
    @hal.kernel(ndrange=1)
    def scale(x):
        x[0] *= SCALE

    x = hal.ones(1)
    for value in (2, 2, 3, 0.5, 2):
        monkeypatch.setitem(globals(), "SCALE", value)
        scale(x)
    assert x.item() == 12


def test_eight_processes_build_one_kernel_at_once(project):
    processes = [project.sandbox.start("program.py") for _ in range(8)]
    assert [project.sandbox.finish(process).stdout for process in processes] == ["1 2 3\n"] * 8
    assert not list(project.cache.glob("partial*")) and not project.run()


def test_files_that_are_cut_short_are_built_again(project):
    project.run()
    for path in project.cache.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert project.run() and not project.run()


def test_a_folder_that_cannot_be_written_costs_only_time(project):
    project.cache.mkdir(mode=0o500)
    assert project.run()
    assert project.run(HAL_CACHE_DIR=project.log / "under a file")  # This one stops root too.


def test_the_default_folder_is_the_users_own_and_private(project):
    home = project.sandbox.folder / "home"
    previous = os.umask(0)
    try:
        project.run(HAL_CACHE_DIR=None, XDG_CACHE_HOME=None, HOME=home)
    finally:
        os.umask(previous)
    (made,) = home.rglob("hal-core")
    assert stat.S_IMODE(made.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in made.iterdir()} == {0o600}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(b"X" + path.read_bytes()[1:]),
        lambda path, other: path.write_bytes(other.read_bytes()),
        lambda path, other: path.chmod(0o666),
    ],
    ids=["empty", "damaged", "another key's", "writable by others"],
)
def test_a_file_that_cannot_be_trusted_is_not_used(folder, spoil):
    cache.cached(["a"], lambda: b"first")
    (path,) = folder.iterdir()
    cache.cached(["b"], lambda: b"other")
    assert cache.cached(["a"], lambda: b"second") == b"first"
    spoil(path, *set(folder.iterdir()) - {path})
    assert cache.cached(["a"], lambda: b"second") == b"second"


def test_another_users_file_is_not_used(folder, monkeypatch):
    cache.cached(["a"], lambda: b"theirs")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.cached(["a"], lambda: b"ours") == b"ours"


def test_the_parts_of_a_key_do_not_run_together(folder):
    assert [cache.cached(key, key[0].encode) for key in (["ab", "c"], ["a", "bc"])] == [b"ab", b"a"]


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 10_000)
    cache.cached(["favourite"], lambda: b"kept")
    (notes := folder / "notes.txt").write_text("not ours")
    for k in range(30):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.cached(["favourite"], lambda: b"lost") == b"kept"
        cache.cached([str(k)], lambda: bytes(1000))
    assert 5_000 < sum(path.stat().st_size for path in folder.iterdir() if path != notes) <= 10_000
    assert notes.exists()


def test_without_a_c_compiler_only_kernels_on_cpu_are_missing(sandbox):
    script = """
        from hal_core.conformance.workloads import add
        x = hal.ones((2, 3), device="cpu")
        x[:, ::2] = 5
        assert x.T.astype(np.int8).numpy().tolist() == [[5, 5], [1, 1], [5, 5]]
        with raises(hal.CompileError, "C compiler", "install", "CC"):
            add(x[0], 1, ndrange=3)
        assert "missing" in next(b for b in hal.backends() if b.name == "cpu").libraries["C compiler"]
        add(y := x[0].to("ref"), 1, ndrange=3)
        assert y.numpy().tolist() == [6, 2, 6]
    """
    sandbox.run(script, PATH=sandbox.folder, CC=None)


def test_a_compiler_that_fails_shows_its_output_and_is_not_cached(sandbox, folder, monkeypatch):
    compiler = sandbox.write("broken-cc", "#!/bin/sh\necho 'out of cheese' >&2\nexit 1\n")
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    with pytest.raises(hal.CompileError, match="out of cheese"):
        hal.kernel(lambda x: hal.barrier()).compile_for("cpu", "native", np.zeros(1), group=4)
    assert not list(folder.glob("*"))


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_clang_builds_kernels_that_conform(monkeypatch):
    monkeypatch.setenv("CC", "clang")
    report = conformance.certify("cpu", only=["launch.*[[]*16]", "launch.groups", "launch.faults", "_mode_"])
    assert report.passed, str(report)
