"""What a process does without at its start, and that the shortcuts give what the long ways give."""

import pytest

import hal_core as hal
from hal_core.gpu import Binding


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
        print(x.numpy()[0], *sorted({"pycparser", "subprocess"}.intersection(sys.modules)))
    """
    script = sandbox.write("double.py", program)
    runs = [sandbox.python(script, HAL_CACHE_DIR=sandbox.folder / "cache", HAL_DEVICE="cpu") for _ in range(2)]
    assert [run.stdout for run in runs] == ["2.0 subprocess\n", "2.0\n"]
