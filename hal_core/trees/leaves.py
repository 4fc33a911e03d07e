"""Classifies the leaves of a tree: arrays, objects that pass through, and objects that are refused."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import random
import types
from collections import deque
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from typing import Any

import numpy as np

from hal_core.arrays import copying, foreign, storage
from hal_core.arrays.array import Array
from hal_core.arrays.mirrored import Mirrored, readable
from hal_core.errors import UnsupportedError
from hal_core.trees import structure
from hal_core.trees.transfer import Source

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})

_FOREIGN_RNGS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_BUILT_IN_HOLDERS = (set, frozenset, deque, ValuesView, ItemsView, types.MappingProxyType, functools.partial)
_OPAQUE = (type, types.ModuleType, types.FunctionType, logging.Logger)
"""Whatever these refer to belongs to the program, not to the tree."""


def is_array(obj: Any) -> bool:
    return isinstance(obj, Array | np.ndarray | Mirrored) or foreign.is_foreign(obj)


def source(leaf: Any) -> Source:
    """An array of any library as a NumPy array if it is in host memory, and otherwise as ours."""
    if isinstance(leaf, np.ndarray):
        return storage.host_array(leaf)
    if isinstance(leaf, Mirrored):
        return leaf.read() if leaf._pair.host_fresh else source(readable(leaf))
    array = leaf if isinstance(leaf, Array) else foreign.to_read(leaf)
    return copying.visible(array) if array._live().device._host else array


def _contents(obj: Any) -> structure.Children | None:
    """What any object holds, marked or not."""
    cls: type = type(obj)
    if cls in PLAIN or isinstance(obj, _OPAQUE):
        return None
    if found := structure.children(obj):
        return found
    if is_array(obj):
        return None
    if isinstance(obj, _BUILT_IN_HOLDERS) or (
        isinstance(obj, Iterator) and cls.__module__ in ("builtins", "itertools")
    ):
        return (), gc.get_referents(obj)
    if isinstance(obj, types.MethodType):  # One of a node would go on using the arrays that were left behind.
        return (), [obj.__self__] if structure.children(obj.__self__) else []
    if str(cls.__module__).startswith("torch.jit") and hasattr(cls, "state_dict"):  # Its tensors are no attributes.
        return (), [obj.state_dict()]
    ours = str(cls.__module__).partition(".")[0] == "hal_core"
    return None if ours else ((), list(structure.attributes(obj).values()))


def require_no_arrays(leaf: Any, searched: dict[int, Any]) -> None:
    """Refuse a leaf that would leave arrays or a random stream behind. `searched` spares looking anywhere twice."""
    name = f"{type(leaf).__module__}.{type(leaf).__qualname__}".removeprefix("builtins.")
    if isinstance(leaf, _FOREIGN_RNGS) or name == "torch._C.Generator":
        raise TypeError(f"a {name} cannot move between devices: use a hal.Generator")
    if isinstance(leaf, types.GeneratorType):
        raise TypeError("a Python generator may yield arrays, and looking would use it up: pass list(...) of it")
    if any(map(is_array, structure.reachable(leaf, _contents, searched))):
        raise TypeError(
            f"a {name} holds arrays, but is no container: mark its class with @hal.node, "
            "or use a dict, list, tuple or dataclass"
        )


@contextlib.contextmanager
def naming(place: Callable[[], str]) -> Iterator[None]:
    """Add the leaf's path to an error raised in the block."""
    try:
        yield
    except Exception as error:
        if type(error) in (TypeError, ValueError, BufferError, UnsupportedError):
            raise type(error)(f"{place()}: {error}") from None
        error.add_note(f"while moving {place()}")
        raise
