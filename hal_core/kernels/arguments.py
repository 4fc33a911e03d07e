"""Sorts a launch's arguments into what the kernel specialises on and what it is passed at run time."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from hal_core import dtypes
from hal_core.arrays import foreign, storage
from hal_core.arrays.array import Array
from hal_core.arrays.mirrored import Mirrored
from hal_core.compiler.annotations import Const, Static
from hal_core.compiler.frontend import values
from hal_core.compiler.frontend.expressions import immutable
from hal_core.compiler.frontend.trace import ArrayArgument, ScalarArgument
from hal_core.dtypes import HostArray
from hal_core.errors import DeviceMismatchError
from hal_core.runtime.device import Device
from hal_core.runtime.selection import device as find_device


def roles(function: FunctionType) -> dict[str, str]:
    """For each parameter: "const", "static" or "". Annotations that are strings are looked up, not evaluated."""
    found = {}
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"kernel {function.__name__} cannot take *{name}: pass a tuple")
        if name in ("ndrange", "group"):
            raise TypeError(
                f"kernel {function.__name__} cannot have a parameter named {name}, which is a launch option"
            )
        annotation = parameter.annotation
        if isinstance(annotation, str):
            word = re.split(r"[\[ |]", annotation.strip("'\""))[0].rpartition(".")[2]
            annotation = function.__globals__.get(word, {"Const": Const, "Static": Static}.get(word))
        found[name] = "const" if annotation is Const else "static" if annotation is Static else ""
    return found


class Identity:
    """A constant as a dictionary key, told apart as the compiler tells constants apart."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        plain = isinstance(self.value, int | float | complex | str | range | np.generic | np.dtype)
        return hash(repr(self.value)) if plain else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and values.same_constant(self.value, other.value)


@dataclass
class Arguments:
    """`leaves` are the run-time arrays and numbers in order, `forms` what the front end needs, and `key` their types.

    A host array that no device can address is `staged`: the kernel works on a copy, which is written back.
    """

    kernel: str
    leaves: list[Any] = field(default_factory=list)
    forms: list[Any] = field(default_factory=list)
    key: list[Any] = field(default_factory=list)
    staged: list[tuple[HostArray, Array]] = field(default_factory=list)
    mirrors: dict[int, Mirrored] = field(default_factory=dict)
    """By their place among the leaves."""
    adopted: bool = False
    """Whether any array is another library's."""

    @classmethod
    def of(cls, kernel: str, roles: dict[str, str], given: Sequence[Any]) -> Arguments:
        arguments = cls(kernel)
        arguments.forms = [arguments._add(x, name, role) for x, (name, role) in zip(given, roles.items(), strict=True)]
        return arguments

    def _add(self, x: Any, name: str, role: str) -> Any:
        if isinstance(x, tuple):
            self.key.append((type(x), len(x)))
            labels = [f".{label}" for label in getattr(x, "_fields", ())] or [f"[{k}]" for k in range(len(x))]
            return values.retuple(
                x, [self._add(item, name + label, role) for item, label in zip(x, labels, strict=True)]
            )
        if role != "static" and (adopted := foreign.adopted(x)) is not x:
            self.adopted, x = True, adopted
        if isinstance(x, Mirrored) and role != "static":
            self.mirrors[len(self.leaves)], x = x, x._array()
        if isinstance(x, Array | np.ndarray) and role != "static":
            return self._array(x if isinstance(x, Array) else self._borrow(x), name, role == "const")
        if role != "static" and (kind := values.kind_of(x)):
            if kind is int and not -(1 << 63) <= x < 1 << 63:
                raise OverflowError(
                    f"argument {name} of kernel {self.kernel} is {x}, past 64 bits: try np.uint64 or a float"
                )
            self.key.append(kind)
            self.leaves.append(x)
            return ScalarArgument(name, kind)
        if not immutable(x):
            wanted = (
                "a number, string, dtype, function or tuple"
                if role == "static"
                else "an array, number, tuple or function"
            )
            raise TypeError(f"argument {name} of kernel {self.kernel} must be {wanted}, not {type(x).__name__}")
        self.key.append(Identity(x))
        return x

    def _borrow(self, host: HostArray) -> Array:
        host = storage.host_array(host)
        if storage.borrowable(host):
            return storage.borrow(host, find_device("cpu"))
        for other, copy in self.staged:
            if other.__array_interface__ == host.__array_interface__:
                return copy
        clean = np.array(host, dtypes.resolve(host.dtype), order="C")
        clean.flags.writeable = host.flags.writeable
        self.staged.append((host, storage.borrow(clean, find_device("cpu"))))
        return self.staged[-1][1]

    def _array(self, array: Array, name: str, const: bool) -> ArrayArgument:
        array._live()
        kind = array._type or array._classify()
        self.key.append(kind)
        self.leaves.append(array)
        return ArrayArgument(name, kind.dtype, kind.ndim, kind.unit_axis, const, kind.small)

    def refuse_staged_overlap(self, written: Sequence[Array]) -> None:
        """Raise if a staged array overlaps another argument and either is written: one would miss the writes."""
        hosts = {id(copy): host for host, copy in self.staged}
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, Array)]
        for host, copy in self.staged:
            for other in arrays:
                if other is not copy and any(array is copy or array is other for array in written):
                    if np.shares_memory(host, hosts.get(id(other), other._exported(None))):
                        raise ValueError(
                            f"kernel {self.kernel} writes memory that two arguments share, and one is unaligned "
                            "or byte-swapped: pass np.array(x, x.dtype.newbyteorder('=')) for that one"
                        )

    def device(self) -> Device | None:
        found = list(dict.fromkeys(leaf.device for leaf in self.leaves if isinstance(leaf, Array)))
        if len(found) > 1:
            raise DeviceMismatchError(
                f"kernel {self.kernel} was given arrays on {found[0]} and on {found[1]}: "
                "move them to one device with .to(device) or hal.array(..., device=...)"
            )
        return found[0] if found else None
