"""Steers and reads the double from inside a process that `environment` set up."""

import ctypes
import os
from pathlib import Path

_ROOT = Path(os.environ["HAL_ROCM_PATH"])
_control = ctypes.CDLL(str(_ROOT / "control.so"))
_control.double_failed.restype = ctypes.c_char_p


def fail(call: str = "", after: int = 0) -> None:
    """Fail once: the call of that name, or of any name, that follows `after` others. A negative `after` disarms."""
    _control.double_fail(call.encode(), ctypes.c_long(after))


def failed() -> str:
    """The call that has failed since `fail`, or ""."""
    return _control.double_failed().decode()


def misuses() -> int:
    """How many calls have broken a rule. Each is described on standard error."""
    return _control.double_misuses()


def live() -> dict[str, int]:
    """How many objects of each kind exist."""
    kinds = ("streams", "events", "modules", "allocations", "programs", "graphs", "handles", "generators")
    return {kind: _control.double_live(index) for index, kind in enumerate(kinds)}


def hsa_starts() -> int:
    """How often `hsa_init` has succeeded."""
    return ctypes.CDLL(str(_ROOT / "lib/libhsa-runtime64.so.1")).double_hsa_starts()


def runtime() -> ctypes.CDLL:
    """The double's HIP, for a test that acts as another library in the process."""
    library = ctypes.CDLL(str(next(_ROOT.glob("lib/libamdhip64.so.?"))))
    library.double_started.restype = ctypes.c_bool
    return library
