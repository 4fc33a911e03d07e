"""What a process does without at its start, and that the shortcuts give what the long ways give."""

import sys
import zipfile
from importlib import metadata

import pytest

import hal_core as hal
from hal_core.gpu import Binding
from hal_core.runtime.entrypoints import EntryPoint, entry_points


def listed(group):
    return [(point.name, point.value) for point in metadata.entry_points(group=group)]


@pytest.mark.parametrize("group", ["hal_core", "console_scripts", "pytest11", "absent"])
def test_installed_entry_points_are_those_of_the_standard_library(group):
    assert entry_points(group) == listed(group)


def test_the_first_copy_of_a_distribution_counts_in_folders_and_archives(sandbox, monkeypatch):
    sandbox.write("a/One.Two-2.dist-info/entry_points.txt", "[g]\n# note\n\n new = os.path : join [x]\n[g2]\nno = no\n")
    sandbox.write("a/emptied-2.dist-info/METADATA", "Name: emptied\n")
    sandbox.write("b/one_two-1.dist-info/entry_points.txt", "[g]\nold = os\n")
    sandbox.write("b/emptied-1.dist-info/entry_points.txt", "[g]\ngone = os\n")
    sandbox.write("b/legacy.egg-info/entry_points.txt", "[g]\nlegacy=os:path.sep\n")
    monkeypatch.setattr(sys, "path", [*(str(sandbox.folder / name) for name in ("a", "absent", "b")), *sys.path])
    assert entry_points("g") == listed("g") == [("new", "os.path : join [x]"), ("legacy", "os:path.sep")]
    assert [point.load() for point in entry_points("g")] == [point.load() for point in metadata.entry_points(group="g")]
    with zipfile.ZipFile(sandbox.folder / "c.zip", "w") as archive:
        archive.writestr("zipped-1.dist-info/METADATA", "Name: zipped\n")
        archive.writestr("zipped-1.dist-info/entry_points.txt", "[g]\nzipped = os\n")
    sys.path.append(str(sandbox.folder / "c.zip"))
    assert entry_points("g")[2:] == [EntryPoint("zipped", "os")]


def test_declarations_are_parsed_once_and_again_when_they_change(sandbox):
    program = """
        import sys
        from hal_core.gpu import Binding
        libc = Binding(sys.argv[1] + " labs(long);", ["libc.so.6"], [None], "")
        print(libc.function("labs")(-0x1234), "pycparser" in sys.modules)
    """
    script, cache = sandbox.write("bind.py", program), sandbox.folder / "cache"
    printed = [sandbox.python(script, result, HAL_CACHE_DIR=cache).stdout for result in ("long", "long", "int8_t")]
    assert printed == [f"{0x1234} True\n", f"{0x1234} False\n", f"{0x34} True\n"]


def test_a_declared_function_that_the_library_lacks():
    libc = Binding("long labs(long); int hal_absent(void);", ["libc.so.6"], [None], "upgrade it")
    assert {name: hasattr(libc.symbols, name) for name in dir(libc.symbols)} == {"hal_absent": False, "labs": True}
    with pytest.raises(hal.DeviceUnavailableError, match="has no hal_absent: upgrade it"):
        libc.call("hal_absent")


def test_a_cached_kernel_needs_no_slow_import(sandbox):
    program = """
        import sys
        import hal_core as hal

        @hal.kernel
        def double(x):
            x[hal.global_id()] *= 2

        x = hal.ones(4, "float32", device="cpu")
        double(x, ndrange=4)
        print(x.numpy()[0], *sorted({"importlib.metadata", "pycparser", "subprocess"}.intersection(sys.modules)))
    """
    script = sandbox.write("double.py", program)
    runs = [sandbox.python(script, HAL_CACHE_DIR=sandbox.folder / "cache", HAL_DEVICE="cpu") for _ in range(2)]
    assert [run.stdout for run in runs] == ["2.0 subprocess\n", "2.0\n"]
