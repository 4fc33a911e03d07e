"""A kernel follows what Python would run now, as files are edited and names rebound."""

import types

import numpy as np
import pytest

import hal_core as hal

MODULE = """
import hal_core as hal

def helper(x, extra=0):
    return abs(x) + {step} + extra

@hal.kernel(ndrange=1)
def kernel(out):
    out[0] = helper(hal.global_id())
"""
SETUP = f"""
import importlib, pathlib
def write(step):
    pathlib.Path("edited.py").write_text({MODULE!r}.format(step=step))
    importlib.invalidate_caches()
def result(kernel):
    kernel(out := np.zeros(1, int))
    return out[0]
write(1)
import edited
old = edited.kernel
"""


def test_a_reloaded_helper_is_used_by_old_and_new_kernels(sandbox):
    script = "assert result(old) == 1\nwrite(200)\nimportlib.reload(edited)\nprint(result(old), result(edited.kernel))"
    assert sandbox.run(SETUP + script) == "200 200"


def test_an_edit_that_is_not_reloaded_changes_nothing(sandbox):
    assert sandbox.run(SETUP + "write(300)\nprint(result(old))") == "1"


@pytest.mark.parametrize("change", ["edited.abs = plus", "edited.helper.__defaults__ = (5,)"])
def test_rebinding_reaches_the_next_launch(sandbox, change):
    script = f"def plus(x):\n    return x + 5\nresult(old), result(old)\n{change}\nprint(result(old))"
    assert sandbox.run(SETUP + script) == "6"


def test_a_helper_that_gains_defaults_can_be_called_without_those_arguments():
    def helper(x, extra):
        return x + extra

    @hal.kernel(ndrange=1)
    def kernel(out):
        out[0] = helper(1)

    out = np.zeros(1)
    with pytest.raises(hal.CompileError, match="extra"):
        kernel(out)
    helper.__defaults__ = (5,)
    kernel(out)
    assert out[0] == 6
    helper.__defaults__ = None
    with pytest.raises(hal.CompileError, match="extra"):
        kernel(out)


def test_the_attributes_of_a_mutable_default_are_looked_up_again():
    settings = types.SimpleNamespace(step=1)

    def helper(settings=settings):
        return settings.step

    @hal.kernel(ndrange=1)
    def kernel(out):
        out[0] = helper()

    out = np.zeros(1)
    for settings.step in (1, 1, 2):
        kernel(out)
        assert out[0] == settings.step


def test_a_loops_first_value_must_fit_the_type_that_it_takes():
    @hal.kernel(ndrange=1)
    def largest(x):
        best = -1
        for j in range(len(x)):
            best = max(best, x[j])
        x[0] = best

    with pytest.raises(hal.CompileError, match="-1 is out of bounds for uint32"):
        largest(hal.ones(3, "uint32", device="cpu"))


def test_alternating_signatures_keep_their_fast_paths(monkeypatch):
    @hal.kernel
    def scale(x, factor: hal.Static):
        x[hal.global_id()] *= factor

    wide, narrow = hal.ones(4, np.float64, device="cpu"), np.ones(4, np.int16)
    for x in (wide, narrow):
        scale(x, 2, ndrange=4)
    with monkeypatch.context() as patch:
        patch.setattr(scale._dispatcher, "_launch", None)
        for x in (wide, narrow) * 2:
            scale(x, 2, ndrange=4)
    for x in (wide, narrow):
        scale(x, 3, ndrange=3)
    assert wide.numpy().tolist() == narrow.tolist() == [24, 24, 24, 8]
