"""A kernel is compiled from the text that Python loaded, or not at all, whatever dates and caches say."""

import ast
import doctest
import importlib.util
import linecache
import os
import sys
import zipfile
import zipimport

import pytest

import hal_core as hal
from hal_core.compiler.frontend import proof, source

LONG_AGO = 1_000_000_000
HELPER = "def helper(v):\n    return v + 1\n"


def put(path, text):
    """Write a file as `cp -p`, `rsync` or `tar` would: with an old date."""
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    os.utime(path, (LONG_AGO, LONG_AGO))
    return path


def execute(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(path):
    return execute(importlib.util.spec_from_file_location(path.stem, path))


@hal.kernel(ndrange=1)
def apply(out, function):
    out[0] = function(out[0])


def result(function, device="ref"):
    apply(out := hal.full(1, 4.0, device=device), function)
    return out.item()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    "before, after",
    [
        ("def helper(v):\n    return v + 1\n", "def helper(v):\n    return v + 2\n"),
        ("def helper(v):\n    return v + 1\n", "def helper(v):\n    return v - 1\n"),
        ("def helper(v):\n    return v * 0.0\n", "def helper(v):\n    return v * -0.0\n"),
        ("def helper(v):\n    return min(v, 1)\n", "def helper(v):\n    return max(v, 1)\n"),
        ("def helper(v, w=1):\n    return v - w\n", "def helper(w, v=1):\n    return v - w\n"),
        ("def helper(v):\n    return v + 1\n", "def helper(v):\n    return v +\n"),
        ("helper = lambda v: v + 1\n", "helper = lambda v: v + 2\n"),
        ("def helper(v):\n    return v\n", "def helper(v):\n    def helper(v):\n        pass\n    return 1\n"),
    ],
)
def test_a_file_that_is_replaced_by_an_older_one_is_refused(path, before, after):
    module = load(put(path, before))
    put(path, after)
    with pytest.raises(hal.CompileError, match="has changed since it was imported"):
        result(module.helper)


def test_an_edit_elsewhere_in_the_file_is_harmless(path):
    module = load(put(path, HELPER + "first, second = lambda v: v * 2, lambda v: v * 3\n"))
    put(path, "def other(v):\n    return 0\n\n" + HELPER + "second, first = lambda v: v * 3, lambda v: v * 2\n")
    assert [result(f) for f in (module.helper, module.first, module.second)] == [5, 8, 12]


def test_a_file_that_is_edited_before_hal_core_is_imported_is_refused(sandbox):
    put(sandbox.folder / "mine.py", HELPER)
    script = """
        import os, pathlib, time
        from mine import helper
        pathlib.Path("mine.py").write_text("def helper(v):\\n    return v + 200\\n")
        os.utime("mine.py", (time.time() - 5,) * 2)
        import hal_core as hal
        print(hal.elementwise(helper)(hal.ones(1, device="ref")).item())
    """
    done = sandbox.python(sandbox.write("late.py", script))
    assert not done.stdout and "has changed since it was imported" in done.stderr


def test_a_stale_pyc_is_refused(path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    load(put(path, HELPER))
    module = load(put(path, HELPER.replace("1", "2")))
    assert module.helper(4) == 5
    with pytest.raises(hal.CompileError, match="delete the __pycache__"):
        result(module.helper)


def test_a_reload_is_seen_though_size_and_date_are_the_same(path):
    assert result(load(put(path, HELPER)).helper) == 5
    assert linecache.getline(str(path), 2)
    assert result(load(put(path, HELPER.replace("1", "2"))).helper) == 6


def test_a_zip_archive_is_read_and_may_be_replaced(tmp_path):
    def pack(step):
        with zipfile.ZipFile(tmp_path / "mine.zip", "w") as archive:
            text = f"# coding: latin-1\r\ndef helper(é):\r\n    return é + {step}\r\n"
            archive.writestr("packed.py", text.encode("latin-1"))

    pack(1)
    importer = zipimport.zipimporter(str(tmp_path / "mine.zip"))
    used, unused = (execute(importer.find_spec("packed")) for _ in range(2))
    pack(2)
    with pytest.raises(hal.CompileError, match="has changed"):
        result(unused.helper)
    assert result(execute(importer.find_spec("packed")).helper, "cpu") == 6
    pack(1)
    assert result(used.helper, "cpu") == 5


def test_a_doctests_kernel():
    text = """
    >>> import numpy as np, hal_core as hal
    >>> @hal.elementwise
    ... def root(v):
    ...     return np.sqrt(v)
    >>> root(hal.full(1, 9.0, device="ref")).item()
    3.0
    """
    test = doctest.DocTestParser().get_doctest(text, {}, "sample", __file__, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 3)


SPELLINGS = {
    "CRLF": b"def helper(v):\r\n    w = v + \\\r\n 1\r\n    return w\r\n",
    "tabs": "if True:\n\tdef helper(v):\n\t\treturn v + 1",
    "latin-1": "# coding: latin-1\ndef helper(é):\n    'été'\n    return é + 1\n".encode("latin-1"),
    "BOM and form feed": "\ufeff# \u2028\n\f\n" + HELPER,
    "imported module": "import numpy as np\ndef helper(v):\n    return np.sqrt(v) + 3\n",
    "assigned module": "import math\nnp = __import__('numpy')\ndef helper(v):\n    return np.sqrt(v) + math.sqrt(9)\n",
    "closure": "def make(a, b):\n    def helper(v):\n        return v * b + a\n    return helper\nhelper = make(1, 1)",
    "nested and recursive": "def make():\n    global helper\n    def helper(v, n=1):\n"
    "        return helper(v + 1, 0) if n else v\nmake()",
    "method": "class A:\n    @staticmethod\n    def f(v):\n        return v + 1\nhelper = A.f\n",
    "future": "from __future__ import annotations\ndef helper(v: Missing) -> Missing:\n    return v + 1\n",
    "NaN": "def helper(v):\n    return v + 1 if v != 1e999 - 1e999 else 0.0\n",
    "a warning": "def helper(v):\n    '\\d'\n    return v + 1\n",
    "lambdas on a line": "other, helper = lambda v: v, (lambda: lambda v: v + 1)()\n",
    "a lambda as a default": "helper = lambda v, f=lambda v: v + 1: f(v)\n",
}


@pytest.mark.filterwarnings("ignore:.*invalid escape")
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_definition_is_proved_without_compiling_its_file(path, name, monkeypatch):
    monkeypatch.setattr(proof, "file_compiles_to", None)
    assert result(load(put(path, SPELLINGS[name])).helper) == 5


def test_private_names_are_mangled_as_in_their_class(path, monkeypatch):
    monkeypatch.setattr(proof, "file_compiles_to", None)
    text = "class A:\n    def make(self, __a):\n        return lambda __v: (__v.__b, __a, __class__)\n"
    assert isinstance(source.definition(load(put(path, text)).A().make(1))[0], ast.Lambda)


def test_a_sum_too_long_to_compile_from_a_tree(path):
    function = load(put(path, "def helper(v):\n    return v" + " + v" * 1200)).helper
    assert source.definition(function)[0].name == "helper"


@pytest.mark.parametrize("flags", [["-O"], ["-OO"], ["-X", "no_debug_ranges"]], ids="".join)
def test_interpreter_options(sandbox, flags):
    script = """
        import hal_core as hal
        other, step = lambda v: v, lambda v: v + 1

        @hal.kernel(ndrange=1)
        def k(x):
            "A docstring."
            x[0] = step(x[0])
            assert x[0] < 2, "too large"

        k(x := hal.zeros(1, device="cpu"))
        print(x.item())
        k(x)
    """
    done = sandbox.python(*flags, sandbox.write("options.py", script))
    assert done.stdout == "1.0\n" and "AssertionError: too large" in done.stderr


@pytest.mark.parametrize("hook", [False, True])
def test_asserts_that_pytest_rewrote_are_proved_too(sandbox, hook):
    tests = """
        import os, pathlib
        import pytest
        import hal_core as hal

        def kept(v):
            assert abs(v) < 10, "too large"
            return v + 1

        def edited(v):
            assert v < 10
            return v + 2

        def weakened(v):
            assert v < 1
            return v

        def test():
            path = pathlib.Path(__file__)
            path.write_text(path.read_text().replace("v + 2", "v + 3", 1).replace("v < 1\\n", "v < 9\\n", 1))
            os.utime(path, (0, 0))
            x = hal.ones(1, device="ref")
            assert hal.elementwise(kept)(x).item() == 2
            for function in (edited, weakened):
                with pytest.raises(hal.CompileError, match="has changed"):
                    hal.elementwise(function)(x)
    """
    sandbox.write("test_mine.py", tests)
    done = sandbox.python("-m", "pytest", "-o", f"enable_assertion_pass_hook={hook}", "test_mine.py")
    assert done.returncode == 0, done.stdout
