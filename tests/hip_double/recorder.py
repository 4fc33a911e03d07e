"""A plugin for `hal certify` that keeps each kernel which the suite has built, so that a real hiprtc can try them.

Each becomes a JSON file in the folder $HIP_DOUBLE_RECORD, with its source, its math mode and the bytes that we pack.
"""

import hashlib
import json
import os
import threading
from pathlib import Path

import hal_core as hal
from hal_core.compiler import packing
from hal_core.gpu import launcher

_build = launcher._binary


def _record_and_build(program, source, toolchain, architecture):
    binary = _build(program, source, toolchain, architecture)
    kernel = {"name": program.name, "source": source.text, "math": program.math, "packed": packing.params_size(program)}
    path = Path(os.environ["HIP_DOUBLE_RECORD"], hashlib.sha256(f"{program.math} {source.text}".encode()).hexdigest())
    (partial := path.with_suffix(f".{threading.get_native_id()}")).write_text(json.dumps(kernel))
    partial.replace(path.with_suffix(".json"))
    return binary


@hal.hookimpl
def hal_backends():
    launcher._binary = _record_and_build
    return []
