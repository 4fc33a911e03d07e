"""What a rank says of its call before any data moves, and the error when two ranks disagree.

A manifest is JSON: `{"call": text, "leaves": {path: description}}`, or `{"refused": [error type, message]}`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hal_core import errors
from hal_core.dtypes import HostArray

_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        *(errors.HalError, errors.DeviceMismatchError, errors.DeviceUnavailableError, errors.KernelError),
        *(errors.OutOfMemoryError, errors.UnsupportedError),
        *(AssertionError, BufferError, IndexError, MemoryError, TypeError, ValueError, ZeroDivisionError),
    )
}
"""The types that a peer's error can arrive as, so that all ranks take the same `except` branch."""

_MESSAGE_LENGTH = 1000


@dataclass(frozen=True)
class Manifest:
    """`digest` is a hash and its complement, so that one maximum over the ranks shows whether all are equal."""

    text: bytes
    digest: HostArray


def _encoded(content: Mapping[str, object]) -> Manifest:
    text = json.dumps(content, separators=(",", ":")).encode()
    words = np.frombuffer(hashlib.blake2b(text, digest_size=16).digest(), np.int64)
    return Manifest(text, np.concatenate([words, ~words]))


def of_call(call: str, leaves: Mapping[str, str]) -> Manifest:
    return _encoded({"call": call, "leaves": leaves})


def of_error(error: Exception) -> Manifest:
    kind = next((base.__name__ for base in type(error).__mro__ if _ERRORS.get(base.__name__) is base), "HalError")
    message = str(error) if kind == type(error).__name__ else f"{type(error).__name__}: {error}"
    return _encoded({"refused": [kind, message[:_MESSAGE_LENGTH]]})


def is_refusal(text: bytes) -> bool:
    return text.startswith(b'{"refused"')


def refusal(text: bytes) -> Exception:
    """The error that `of_error` described."""
    kind, message = json.loads(text)["refused"]
    return _ERRORS.get(kind, errors.HalError)(message)


def disagreement(texts: Sequence[tuple[int, bytes]]) -> Exception:
    """The error for some ranks and their manifests, which hold a refusal or are not all equal."""
    for rank, text in texts:
        if is_refusal(text):
            error = refusal(text)
            return type(error)(f"rank {rank} refused the call: {error}")
    first, text = texts[0]
    other, different = next(pair for pair in texts if pair[1] != text)
    a, b = json.loads(text), json.loads(different)
    if a["call"] != b["call"]:
        return ValueError(
            f"rank {first} called {a['call']}, but rank {other} called {b['call']}: all must make the same call"
        )
    a, b = a["leaves"], b["leaves"]
    path = next(path for path in sorted({*a, *b}) if a.get(path) != b.get(path))
    return ValueError(
        f"{path} is {a.get(path, 'missing')} on rank {first}, but {b.get(path, 'missing')} on rank {other}: "
        "the trees must match"
        + (", and a number that is to travel must be a 0-d array" if a.get(path, "").startswith("the number") else "")
    )
