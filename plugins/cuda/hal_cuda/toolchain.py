"""NVRTC as a `Toolchain`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hal_core import DeviceUnavailableError, UnsupportedError
from hal_core.gpu import RuntimeCompiler, Toolchain
from hal_cuda.dialect import DIALECT
from hal_cuda.libraries import open_builtins, open_nvrtc

_OLDEST = 60  # The first with a float64 atomic add.
_TARGET = "--gpu-architecture="
_ALWAYS = ("--std=c++17", "--disable-warnings", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
# NVRTC has no flag that reorders, only ones that approximate, which "fast" does not allow.
_MATH = {"default": "--fmad=true", "exact": "--fmad=false", "fast": "--fmad=true"}


class Nvrtc(Toolchain):
    """The compiler for a driver of that major CUDA version, or for any driver."""

    dialect = DIALECT

    def __init__(self, driver_major: int | None) -> None:
        api = open_nvrtc(driver_major)
        self.path = api.path
        self.version = api.pair("nvrtcVersion")
        if driver_major and self.version[0] > driver_major:
            raise DeviceUnavailableError(
                f"this process has loaded NVRTC {self.version[0]} from {self.path}, and a CUDA {driver_major} driver "
                "cannot run its output: update the driver, or remove the package that loads it"
            )
        self._builtins = open_builtins(api, self.version)
        self._compiler = RuntimeCompiler(api, "nvrtc", [self._builtins.path] if self._builtins else [])
        self.identity = self._compiler.identity
        known = api.ffi.new("int[]", api.get("nvrtcGetNumSupportedArchs", "int"))
        api.call("nvrtcGetSupportedArchs", known)
        self._known = sorted(number for number in known if number >= _OLDEST)

    def options(self, architecture: str, math: str) -> Sequence[str]:
        number = int(named[1]) if (named := re.fullmatch(r"sm_([0-9]+)", architecture)) else 0
        older = [known for known in self._known if known <= number]
        if not older:
            raise UnsupportedError(
                f"{self.path} cannot compile for {architecture!r}: name one of "
                f"{', '.join(f'sm_{known}' for known in self._known)}, or use NVRTC 12 for sm_60 to sm_72"
            )
        # For a card that NVRTC does not know, the driver finishes the job from PTX.
        target = f"sm_{number}" if older[-1] == number else f"compute_{older[-1]}"
        # From 12.9 NVRTC starts the driver to reach a cache of its own, which ours makes needless.
        uncached = ("--no-cache",) if self.version >= (12, 9) else ()
        return (_TARGET + target, *_ALWAYS, _MATH[math], *uncached)

    def compile(self, source: str, options: Sequence[str]) -> bytes:
        virtual = any(option.startswith(f"{_TARGET}compute_") for option in options)
        return self._compiler.compile(source, options, "PTX" if virtual else "CUBIN", ("cuda_runtime.h", "cuda.h"))
