"""Calls to native code: kernels in C, HIP or CUDA, and functions in shared libraries."""

from __future__ import annotations

import functools
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import mirrored, storage
from hal_core.arrays.array import Array
from hal_core.arrays.creation import common_device
from hal_core.caching import BoundedCache
from hal_core.dtypes import DType
from hal_core.errors import BackendError, HalError, UnsupportedError
from hal_core.kernels.options import Options
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Executable, Launch, NativeCode
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.runtime.selection import target

_C_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "__half": "float16",
    "_bool": "bool",
    "signed char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
    "unsigned char": "uint8",
    "unsigned short": "uint16",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    **dict.fromkeys(("unsigned long", "unsigned long long", "size_t"), "uint64"),
    **{f"{name}_t": name for name in dtypes.NAMES if "int" in name},
    **{name: name for name in (*dtypes.NAMES, "void", "stream")},
}
_C_TYPE_WORDS = {"double", "float", "complex", "_complex", "__int128"}
"""As the last word, these change the type before them, and are no parameter's name."""


@dataclass(frozen=True)
class _Parameter:
    """`role` is "array", "scalar" or "stream". An array with no dtype takes any."""

    label: str
    role: str
    dtype: DType | None
    const: bool


def _parameter(text: str) -> _Parameter:
    before, star, after = text.partition("*")
    words = before.lower().split()
    const = "const" in words
    words = [word for word in words if word != "const"]
    name = _C_NAMES.get(" ".join(words))
    if not name and not star and words and words[-1].isidentifier() and words[-1] not in _C_TYPE_WORDS:
        name = _C_NAMES.get(" ".join(words[:-1]))
    if name is None or not re.fullmatch(r"[\w\s]*", after) or name == ("stream" if star else "void"):
        raise ValueError(f"cannot read the parameter {text!r}: write it as 'const float *x', 'int64 n' or 'stream'")
    dtype = dtypes.named(name) if name in dtypes.NAMES else None
    if not star and name in ("float16", "bfloat16", "complex64", "complex128"):
        raise ValueError(f"the parameter {text!r} cannot be passed by value: pass an array, or floats")
    return _Parameter(text.strip(), "array" if star else "stream" if name == "stream" else "scalar", dtype, const)


def _number(x: Any, dtype: DType, what: str) -> Any:
    whole = isinstance(x, numbers.Integral | np.bool_)
    real = isinstance(x, numbers.Real) or (isinstance(x, np.generic) and x.dtype.name == "bfloat16")
    if not (whole or (real and dtype.kind == "f")):
        raise TypeError(f"{what} must be a number of type {dtype}, not {x!r}")
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= int(x) <= np.iinfo(dtype).max:
        raise OverflowError(f"{what} is {x}, which does not fit {dtype}")
    return dtype.type(x).item()


class _Native:
    """Checks a call against a signature, and runs or records it in stream order."""

    def __init__(self, name: str, signature: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is not the name of a C function")
        if not isinstance(signature, str):
            raise TypeError(f"a signature is a string such as 'float *y, const float *x, int64 n', not {signature!r}")
        self.__name__ = name
        self._parameters = [] if signature.strip() in ("", "void") else list(map(_parameter, signature.split(",")))
        self._given = [parameter for parameter in self._parameters if parameter.role != "stream"]

    def _call(self, arguments: Sequence[Any], run: Callable[[Device, list[Any]], None]) -> None:
        """Check the arguments, and give `run` their device and their values."""
        if len(arguments) != len(self._given):
            raise TypeError(f"{self.__name__} takes {len(self._given)} arguments, but {len(arguments)} were given")
        if mirrored.Mirrored in map(type, arguments):
            written = [parameter.role == "array" and not parameter.const for parameter in self._given]
            mirrored.call(lambda *plain: self._call(plain, run), zip(arguments, written, strict=True))
            return
        values = [self._value(parameter, x) for parameter, x in zip(self._given, arguments, strict=True)]
        device = common_device(values) or target(None)
        device._require(capabilities.NATIVE, f"the native code {self.__name__}")
        run(device, values)

    def _buffers(self, values: list[Any]) -> tuple[list[Buffer], list[Buffer]]:
        """Those that a call reads, and those that it may write."""
        arrays = [(x._buffer, each.const) for each, x in zip(self._given, values, strict=True) if each.role == "array"]
        return [buffer for buffer, const in arrays if const], [buffer for buffer, const in arrays if not const]

    def _value(self, parameter: _Parameter, x: Any) -> Any:
        what = f"argument '{parameter.label}' of {self.__name__}"
        if parameter.role == "scalar" and parameter.dtype is not None:
            return _number(x, parameter.dtype, what)
        if isinstance(x, np.ndarray) and storage.borrowable(x):
            x = storage.borrow(storage.host_array(x), target("cpu"))
        if not isinstance(x, Array) or (parameter.dtype is not None and x.dtype is not parameter.dtype):
            found = f"one of {x.dtype}" if isinstance(x, Array | np.ndarray) else type(x).__name__
            raise TypeError(f"{what} must be an aligned array of {parameter.dtype or 'any dtype'}, not {found}")
        x._live()
        if not x.contiguous:
            raise ValueError(f"{what} is passed as a bare pointer, so it must be contiguous: call .copy() on it")
        if not parameter.const and not x.writable:
            raise ValueError(f"{what} is a read-only array: mark the parameter const if it is only read")
        return x


class NativeKernel(_Native):
    """See `native_kernel`."""

    def __init__(self, code: str | bytes | Mapping[str, str | bytes], name: str, signature: str) -> None:
        super().__init__(name, signature)
        if len(self._given) != len(self._parameters):
            raise ValueError("a kernel has no stream parameter: it is launched on the current stream")
        self._code = {key.lower(): each for key, each in code.items()} if isinstance(code, Mapping) else code
        self._launches: BoundedCache[tuple[Any, ...], tuple[Executable, Callable[..., None]]] = BoundedCache(256)

    def __call__(self, *arguments: Any, ndrange: Any, group: Any = None) -> None:
        if ndrange is None:
            raise TypeError(f"{self.__name__} needs ndrange=, the number of work-items along each axis")
        self._call(arguments, functools.partial(self._launch, Options.of(ndrange, group, "default", False)))

    def _launch(self, options: Options, device: Device, values: list[Any]) -> None:
        extents = options.ndrange or (1,)
        if 0 in extents:
            return
        key = (device, extents, options.group)
        if not (known := self._launches.get(key)):
            executable = self._load(device, extents, options.group)
            known = self._launches.put(key, (executable, executable.configure(extents)))
        executable, launch = known
        if recorded := recording.current():
            return recorded.add(device, *self._buffers(values), Launch(executable, extents, values))
        device._queue().run(*self._buffers(values), lambda stream: launch(stream, *values))

    def _load(self, device: Device, extents: tuple[int, ...], group: tuple[int, ...] | None) -> Executable:
        code = self._code.get(device.backend) if isinstance(self._code, dict) else self._code
        if not isinstance(code, str | bytes):
            raise UnsupportedError(f"{self.__name__} has no source or code object for {device.backend}")
        if group and (len(group) != len(extents) or math.prod(group) > device.info.max_group_size):
            limit = device.info.max_group_size
            raise ValueError(
                f"group {group} must have the axes of {extents}, and max_group_size of {device} is {limit}"
            )
        if math.prod(extents) > layout.MAX_SIZE:
            raise ValueError(f"ndrange {extents} of {self.__name__} is past the limit of 2**53 items")
        types = tuple(None if each.role == "array" else each.dtype for each in self._parameters)
        try:
            return device._launcher.load_native(NativeCode(code, self.__name__, types, group))
        except HalError as error:
            form = "source" if isinstance(code, str) else f"code object, built for {device.info.architecture},"
            error.add_note(f"The {form} must define {self.__name__} with C linkage.")
            raise


class NativeFunction(_Native):
    """See `native_function`."""

    def __init__(self, library: str | os.PathLike[str], name: str, signature: str, status: bool) -> None:
        import ctypes

        super().__init__(name, signature)
        path = os.fspath(library)
        self._function = ctypes.CDLL(os.path.abspath(path) if os.path.isfile(path) else path)[name]
        self._function.restype = ctypes.c_int if status else None
        self._function.argtypes = [
            np.ctypeslib.as_ctypes_type(each.dtype) if each.role == "scalar" and each.dtype else ctypes.c_void_p
            for each in self._parameters
        ]

    def __call__(self, *arguments: Any) -> None:
        self._call(arguments, self._run)

    def _run(self, device: Device, values: list[Any]) -> None:
        if recorded := recording.current():
            return recorded.add(device, *self._buffers(values), functools.partial(self._run, device, values))
        device._queue().run(*self._buffers(values), self._invoke, device, values)

    def _invoke(self, device: Device, values: list[Any], stream: int) -> None:
        given = iter([x.handle + x.offset if isinstance(x, Array) else x for x in values])
        words = [stream if each.role == "stream" else next(given) for each in self._parameters]
        if code := device._launcher.call_native(functools.partial(self._function, *words)):
            raise BackendError(self.__name__, code, "it returned a status other than 0", str(device))


def native_kernel(code: str | bytes | Mapping[str, str | bytes], name: str, signature: str) -> NativeKernel:
    """A kernel from source (`str`) or a code object (`bytes`), or from a dict of those by backend name.

    `signature` lists its parameters as C does: "float *y, const float *x, int64 n". Launch it with `ndrange=` and
    `group=`. On a GPU it is an `extern "C" __global__` function. On `cpu` it is a C function with two more leading
    `int64_t` parameters, `first` and `last`, that does the work of those items; several threads call it at once.
    """
    return NativeKernel(code, name, signature)


def native_function(
    library: str | os.PathLike[str], name: str, signature: str, *, status: bool = False
) -> NativeFunction:
    """A function of a shared library, called with its arrays' device current and their addresses as pointers.

    A parameter `stream` in the signature is given the current stream, on which the function must queue its work.
    With `status`, it returns an `int`, and any but 0 raises `BackendError`.
    """
    return NativeFunction(library, name, signature, status)
