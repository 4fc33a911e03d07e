"""Kernels and elementwise functions follow IPython's `%autoreload`, and assignments to their function's parts."""

import importlib
import json
import sys

import numpy as np
import pytest

import hal_core as hal

MODULE = """
import math
import hal_core as hal


def helper(v):
    if v < 0: return 0
    return math.sqrt(
        v * v
    ) + 1


class Tools:
    @staticmethod
    def scaled(v):
        '''A docstring
        of two lines.'''
        return (lambda w: w * 1)(v) if False else v * 1


@hal.kernel(ndrange=1)
def k(out, a=10):
    out[hal.global_id()] = Tools.scaled(helper(a))


@hal.elementwise
def e(v, b=20):
    return helper(v) + b


def body(out, c=30):
    out[0] = c


late = hal.kernel(body, ndrange=1)
"""
FIRST_CELL = """
import numpy as np, hal_core as hal
from m import k, e, late

@hal.kernel(ndrange=1)
def caller(out):
    out[0] = e(1.0)

def launched(kernel, *more, **named):
    kernel(out := hal.zeros(2, device="ref"), *more, **named)
    return out.numpy().sum()

def results():
    return [launched(k), e(hal.ones(1, device="ref")).item(), launched(caller), launched(late)]
"""
SESSION = """
import json, os, pathlib, sys
from IPython.core.interactiveshell import InteractiveShell

module, first, steps, extension_first = json.loads(sys.argv[1])
shell, path = InteractiveShell.instance(), pathlib.Path("m.py")

def run(cell):
    shell.run_cell(cell, store_history=True).raise_error()

path.write_text(module)
cells = ["%load_ext autoreload\\n%autoreload 2", first]
for cell in [*(cells if extension_first else cells[::-1]), "assert results() == results() == [11, 22, 22, 30]"]:
    run(cell)
for edits, check, whole in steps:
    for old, new in edits:
        assert old in module, old
        module = module.replace(old, new)
    before, date = sys.modules["m"].k, path.stat().st_mtime + 10
    path.write_text(module)
    os.utime(path, (date, date))
    run(f"for _ in range(3): assert {check}, results()")
    assert (sys.modules["m"].k is not before) == whole, f"IPython took its other route for {edits}"
"""
STEPS = [
    # IPython patches single functions, which it compiles from `ast.unparse`.
    ([(") + 1", ") + 2")], "results() == [12, 23, 23, 30]", False),
    ([("v * 1\n", "v * 2\n")], "results() == [24, 23, 23, 30]", False),
    (
        [("def helper", "def new(v):\n    return 3\n\ndef helper"), (") + 2", ") + new(v)")],
        "results() == [26, 24, 24, 30]",
        False,
    ),
    ([("return 3", "return 4")], "results() == [28, 25, 25, 30]", False),
    ([("c=30", "c=31, d=1"), ("= c\n", "= c + d\n")], "launched(late) == 32 and launched(late, d=2) == 33", False),
    # It reloads the module, and updates the old objects.
    ([("Tools.scaled(helper(a))", "a")], "results() == [10, 25, 25, 32]", True),
    ([("helper(v) + b", "v + b")], "results() == [10, 21, 21, 32]", True),
    ([("a=10", "a=11"), ("b=20", "b=21")], "results() == [11, 22, 22, 32]", True),
    ([("a=11", "z=2, a=11"), ("] = a", "] = a * z")], "launched(k, a=3) == 6 and launched(k, 5, a=3) == 15", True),
    ([("v, b=21", "b, v=5"), ("v + b", "v - b")], "e(v=hal.ones(1, device='ref'), b=3).item() == -2", True),
    ([("(ndrange=1)\ndef", "(ndrange=2)\ndef")], "launched(k) == 44", True),
    ([("z=2", "z: hal.Static = 2"), ("a * z", "len((0,) * z)")], "launched(k, 3) == 6", True),
    ([("@hal.elementwise", "@hal.elementwise(checked=False)"), ("return v - b", "assert b < 0; return b")],
     "e(hal.ones(1, device='ref')).item() == 1", True),
]  # fmt: skip


@pytest.mark.parametrize("extension_first", [True, False])
def test_autoreload_reaches_names_that_were_imported_before(sandbox, extension_first):
    pytest.importorskip("IPython", minversion="9")
    plan = json.dumps([MODULE, FIRST_CELL, STEPS, extension_first])
    done = sandbox.python(sandbox.write("session.py", SESSION), plan, IPYTHONDIR=sandbox.folder)
    assert done.returncode == 0 and "autoreload of" not in done.stderr, done.stdout + done.stderr


def test_after_a_plain_reload_an_old_reference_keeps_its_body(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reloaded.py").write_text(MODULE)
    module, out = importlib.import_module("reloaded"), hal.zeros(1, device="ref")
    monkeypatch.setitem(sys.modules, "reloaded", sys.modules.pop("reloaded"))
    k, e = module.k, module.e
    (tmp_path / "reloaded.py").write_text(MODULE.replace("helper(a)", "-1").replace("+ b", "* 0"))
    importlib.reload(module)
    assert [kernel(out) or out.item() for kernel in (module.k, k)] == [-1, 11]
    assert [function(out).item() for function in (module.e, e)] == [0, 32]


def launched(kernel, *more, **named):
    """What a kernel writes. A second launch must write the same, by the fast path."""
    kernel(first := hal.zeros(1, device="ref"), *more, **named)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel._dispatcher, "_launch", None)
        kernel(second := hal.zeros(1, device="ref"), *more, **named)
    assert first.item() == second.item()
    return first.item()


def test_a_kernel_follows_its_functions_defaults():
    @hal.kernel(ndrange=1)
    def k(out, a, *, b=1):
        out[0] = a + b

    assert launched(k, 10) == 11
    for default in (20, 30, 40.5, 50.5):
        k.function.__defaults__ = (default,)
        assert launched(k) == default + 1
    k.function.__kwdefaults__ = {"b": 2}
    assert launched(k) == 52.5
    k.function.__kwdefaults__["b"] = 3
    assert launched(k) == 53.5
    k.function.__defaults__ = None
    with pytest.raises(TypeError, match="missing a required argument: 'a'"):
        launched(k)


def test_a_kernel_follows_its_functions_code():
    @hal.kernel(ndrange=1)
    def k(out, a):
        out[0] = a

    def longer(out, a, b):
        out[0] = a - b

    def swapped(out, b, a):
        out[0] = a - b

    assert launched(k, 1) == 1
    k.function.__code__ = longer.__code__
    assert launched(k, 5, 1) == launched(k, b=1, a=5) == 4
    k.function.__code__ = swapped.__code__
    with pytest.raises(TypeError, match="parameter a of k has moved"):
        launched(k, a=5, b=1)
    assert launched(k, a=5, b=1) == launched(k, 1, 5) == 4


def test_an_elementwise_function_follows_its_code():
    def difference(a, b):
        return a - b

    e, x = hal.elementwise(difference), hal.array(np.array([5.0]), device="ref")
    assert [e(a=x, b=b).item() for b in (1, 1, 1.0, 1.0)] == [4] * 4
    difference.__code__ = (lambda b, a: a - b).__code__
    with pytest.raises(TypeError, match="parameter a of difference has moved"):
        e(a=x, b=1)
    for _ in range(2):
        assert [e(x, 1).item(), e(b=x, a=1).item(), e(a=x, b=1).item(), e(a=x, b=1.0).item()] == [-4, -4, 4, 4]
