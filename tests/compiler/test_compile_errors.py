"""What the kernel language lacks is refused at the user's own line, in files and in notebooks."""

import linecache
import runpy
import textwrap

import numpy as np
import pytest

import hal_core as hal

MODULE = """\
import math, random
import numpy as np
import hal_core as hal

TABLE, WEIGHTS = [1, 2], np.ones(2)

def forever(n):
    return forever(n - 1) if n else 0  # recursion

def careless(x):
    return x[0.5]  # helper

@hal.kernel
def other(x):
    pass

@hal.kernel(ndrange=4, group=4)
def subject(x, m, c: hal.Const):
    i = hal.global_id()
{body}
"""

REFUSALS = {
    "y = [1, 2]": "a list",
    "y = {1: 2}": "a dict",
    "y = {1, 2}": "a set",
    "y = [k for k in range(3)]": "comprehension",
    "y = max(k for k in range(3))": "generator",
    "y = lambda: 1": "lambda",
    "def inner(): pass": "nested function",
    "try:  # here\n    pass\nfinally:\n    pass": "try",
    "with x: pass": "with",
    "raise ValueError": "use assert",
    "global TABLE": "global",
    "import os": "import",
    "del i": "delete",
    "yield 1": "yield",
    "match i:  # here\n    case 0: pass": "if and elif",
    "return 1": "returns nothing",
    "for v in x: pass": "range",
    "for k in range(0.5): pass": "must be an integer",
    "for k in range(): pass": "one to three",
    "while i:  # here\n    i -= 1\nelse:\n    pass": "else",
    "y = range(3)": "range",
    "y = nowhere": "nowhere is not defined",
    "y = z  # here\nz = 1": "before it is assigned",
    "y = TABLE[0]": "can change",
    "y = WEIGHTS[0]": "pass it as an argument",
    "y = math.nothing": "no attribute nothing",
    "y = x.strides": "no strides",
    "y = x.sum()": "no sum",
    "y = np.sum(x)": "cannot be called",
    "y = np.zeros(3)": "cannot be called",
    "y = random.random()": "cannot be called",
    "y = open('f')": "cannot be called",
    "other(x)": "cannot launch a kernel",
    "careless()": "missing a required argument",
    "careless(**x)": "a function's own **keywords",
    "y = round(float(i), 23)": "at most 22 digits",
    "y = math.sqrt(1, 2)": "takes 1 argument",
    "hal.barrier(1)": "too many",
    "y = x + 1": "a number is needed",
    "y = x[i] @ x[i]": "operator",
    "y = x[i] << 1": "not defined for",
    "y = np.int8(i) + 300": "out of bounds for int8",
    "y = i is x[i]": "==",
    "y = x[i / 2]": "use //",
    "y = x[i, i]": "too many indices",
    "y = x[::i]": "constant",
    "y = i[0]": "cannot be indexed",
    "y = len(i)": "no len",
    "m[i] = 0": "one element at a time",
    "x.shape = 3": "assign only",
    "x[i] = 1j": "complex",
    "x[i] = 'a'": "a number is needed",
    "a, b = 1, 2, 3": "unpack",
    "c[i] = 0": "hal.Const",
    "hal.atomic_add(c, i, 1)": "hal.Const",
    "hal.atomic_and(x, i, 1)": "float32",
    "hal.atomic_add(m, i, 1)": "each of the 2 axes",
    "hal.atomic_add(hal.private(1, int), 0, 1)": "global or shared",
    "y = hal.shared(len(x), x.dtype)": "hal.Static",
    "y = hal.private(-1, x.dtype)": "negative",
    "y = hal.shared(4, object)": "dtype",
    "y = hal.global_id(1)": "axis",
    "y = hal.group_min(x[i] * 1j)": "complex",
    "y = hal.bitcast(x[i], np.int64)": "one size",
    "y = hal.fma(i, i, i)": "floats",
    "print(x)": "can print",
    "print(f'{i:{i}}')": "constant",
    "print(f'{x[i]:d}')": "format code",
    "y = f'{i}'": "f-string",
    "y = x if i else 1": "on one path",
    "y = (1, 2)\nif i:\n    y = 1\nx[i] = y  # here": "on one path",
    "y = i and (z := 1)": ":=",
    "y = 0\nfor k in range(i):  # here\n    y += np.float16(k)": "np.float32(0)",
    "if hal.valid():\n    y = hal.group_sum(1)  # here": "padding items must reach",
    "x[i] = (\n    1\n    + nowhere  # here\n)": "nowhere",
}


def refusal(tmp_path, body, device):
    path = tmp_path / "mine.py"
    path.write_text(MODULE.format(body=textwrap.indent(body, "    ")))
    subject = runpy.run_path(str(path))["subject"]
    with pytest.raises(hal.CompileError) as caught:
        subject(*[hal.zeros(shape, np.float32, device=device) for shape in (4, (4, 4), 4)])
    error = caught.value
    assert error.file == str(path) and path.read_text().splitlines()[error.line - 1].strip() == error.source
    assert f'File "{path}", line {error.line}\n    {error.source}' in str(error)
    return error


@pytest.mark.parametrize("body", REFUSALS)
def test_a_refusal_has_the_line_and_the_reason(tmp_path, body, hal_device):
    error = refusal(tmp_path, body, hal_device)
    assert error.source == next((line.strip() for line in body.splitlines() if "# here" in line), body)
    assert REFUSALS[body] in error.message


@pytest.mark.parametrize(
    ("body", "mark", "words"),
    [("y = careless(x)", "# helper", "integer"), ("y = forever(i)", "# recursion", "recurse")],
)
def test_a_refusal_in_a_helper_has_the_helpers_line(tmp_path, body, mark, words):
    error = refusal(tmp_path, body, "cpu")
    assert error.source.endswith(mark) and words in error.message


def test_an_intrinsic_outside_a_kernel_says_so():
    with pytest.raises(hal.HalError, match=r"@hal\.kernel"):
        hal.global_id()


@pytest.mark.parametrize(
    ("function", "options", "error"),
    [
        (print, {}, TypeError),
        (lambda x: None, {"math": "sloppy"}, ValueError),
        (lambda x: None, {"group": 0}, ValueError),
    ],
)
def test_the_decorator_checks_what_it_is_given(function, options, error):
    with pytest.raises(error):
        hal.kernel(function, **options)


@pytest.mark.parametrize("function", [lambda *xs: None, lambda group: None])
def test_a_signature_that_cannot_be_launched_is_refused(function):
    with pytest.raises(TypeError, match="cannot"):
        hal.kernel(function)(1, ndrange=1)


class Notebook:
    """Runs cells as IPython does: under names that are no files, with their text in `linecache`."""

    def __init__(self, monkeypatch):
        self.names, self.monkeypatch, self.count = {"hal": hal, "__name__": "__main__"}, monkeypatch, 0

    def cell(self, text):
        self.count += 1
        name = f"<ipython-input-{self.count}-abcdef>"
        self.monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        exec(compile(text, name, "exec"), self.names)
        return name


def test_a_notebooks_kernel_follows_cells_that_are_run_again(monkeypatch, hal_device):
    notebook = Notebook(monkeypatch)
    notebook.cell("def step(v):\n    return v + 1\n")
    notebook.cell("x = hal.zeros(1)\n\n@hal.kernel(ndrange=1)\ndef k(x):\n    x[0] = step(x[0])\nk(x)")
    notebook.cell("def step(v):\n    return v * 10\nk(x)")
    assert notebook.names["x"].item() == 10
    name = notebook.cell("\ndef step(v):\n    return [v]")
    with pytest.raises(hal.CompileError) as caught:
        notebook.cell("k(x)")
    assert (caught.value.file, caught.value.line, caught.value.source) == (name, 3, "return [v]")


def test_a_kernel_with_no_source_says_where_to_put_it():
    names = {}
    exec("def k(x):\n    x[0] = 1", names)
    with pytest.raises(hal.CompileError, match="in a file or a notebook"):
        hal.kernel(names["k"])(np.zeros(1), ndrange=1)


def test_a_file_that_is_edited_after_import_does_not_change_the_kernel(tmp_path):
    path, x = tmp_path / "mine.py", np.zeros(1)
    path.write_text("import hal_core as hal\n@hal.kernel\ndef k(x):\n    x[0] = 1\n")
    kernel = runpy.run_path(str(path))["k"]
    path.write_text(path.read_text().replace("= 1", "= 200"))
    kernel(x, ndrange=1)
    assert x[0] == 1
