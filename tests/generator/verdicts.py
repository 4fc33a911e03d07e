"""What a judge says of a kernel, and how it gets the kernel from its text."""

import contextlib
import runpy
import tempfile
from pathlib import Path
from typing import NamedTuple


class Verdict(NamedTuple):
    """`name` is the same for all mismatches of a kind, so that it can be counted and kept through shrinking."""

    name: str
    detail: str = ""
    agreed: bool = False


@contextlib.contextmanager
def loaded(text):
    """The globals of a module, whose source is in a file for as long as its kernels may need to compile."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(text)
        yield runpy.run_path(str(path))
