"""`engine="vendor"`: rocRAND's Philox generator. tests/vendor checks the declarations against AMD's header."""

from __future__ import annotations

import functools
import mmap
import os
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

import hal_core as hal
from hal_core.gpu import Binding
from hal_core.plugin import Engine, Finalizer, Rng, uninterrupted
from hal_rocm.libraries import math_folders, open_hip, unversioned

ROCRAND = """
int rocrand_create_generator(uintptr_t *, int);
int rocrand_destroy_generator(uintptr_t);
int rocrand_set_seed(uintptr_t, unsigned long long);
int rocrand_set_stream(uintptr_t, uintptr_t);
int rocrand_generate(uintptr_t, uintptr_t, size_t);
int rocrand_generate_uniform(uintptr_t, uintptr_t, size_t);
int rocrand_generate_uniform_double(uintptr_t, uintptr_t, size_t);
int rocrand_generate_normal(uintptr_t, uintptr_t, size_t, float, float);
int rocrand_generate_normal_double(uintptr_t, uintptr_t, size_t, double, double);
"""


class Rocrand(IntEnum):
    ROCRAND_STATUS_NOT_CREATED = 101
    ROCRAND_STATUS_ALLOCATION_FAILED = 102
    ROCRAND_STATUS_TYPE_ERROR = 103
    ROCRAND_STATUS_OUT_OF_RANGE = 104
    ROCRAND_STATUS_LENGTH_NOT_MULTIPLE = 105
    ROCRAND_STATUS_DOUBLE_PRECISION_REQUIRED = 106
    ROCRAND_STATUS_LAUNCH_FAILURE = 107
    ROCRAND_STATUS_INTERNAL_ERROR = 108
    ROCRAND_RNG_PSEUDO_PHILOX4_32_10 = 404


_FUNCTIONS = {
    ("bits", "uint32"): "rocrand_generate",
    ("random", "float32"): "rocrand_generate_uniform",
    ("random", "float64"): "rocrand_generate_uniform_double",
    ("normal", "float32"): "rocrand_generate_normal",
    ("normal", "float64"): "rocrand_generate_normal_double",
}


_BUNDLES = (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")
"""How clang's bundles of code for several GPUs begin, plain and compressed."""
_BUNDLE_ALIGNMENT = 4096


def open_rocrand(hip: Path) -> Binding:
    """Open the rocRAND that belongs to the runtime at `hip`."""
    advice = f"install the rocRAND that belongs to {hip}, or use engine='philox'"
    folders = math_folders(hip)
    api = Binding(ROCRAND, ["librocrand.so.1", *unversioned("librocrand", folders)], folders, advice, reuse=False)
    api.explain = lambda status: next((known.name for known in Rocrand if known == status), "no description")
    return api


def _load_first_kernels(library: Path) -> None:
    """Raise if HIP cannot load the library's code on the current GPU. Launching that code would abort the process."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        starts = (at for at in range(0, len(image), _BUNDLE_ALIGNMENT) if image[at : at + 24].startswith(_BUNDLES))
        if (start := next(starts, None)) is None:
            return  # Its code is kept in other files.
        bundle = image[start : next(starts, None)]
    hip = open_hip()
    try:
        hip.call("hipModuleUnload", hip.get("hipModuleLoadData", "uintptr_t", bundle))
    except hal.BackendError:
        hip.function("hipGetLastError")()  # Or another library would take the failure for its own.
        raise


@hal.kernel(checked=False)
def _one_to_zero(x: Any) -> None:
    """rocRAND's uniforms are in (0, 1]."""
    if x[hal.global_id()] == 1:
        x[hal.global_id()] = 0


class RocrandEngine(Engine):
    @uninterrupted
    def __init__(self, api: Binding, device: hal.Device, seed: int) -> None:
        self.api, self.on_device = api, device.provider("hal_launcher").call_native
        kind = Rocrand.ROCRAND_RNG_PSEUDO_PHILOX4_32_10
        self.handle = self.on_device(lambda: api.get("rocrand_create_generator", "uintptr_t", kind))
        self.finalizer = Finalizer(_destroy).arm(api, self.on_device, self.handle, os.getpid())
        self.on_device(lambda: api.call("rocrand_set_seed", self.handle, seed))

    def fill(self, out: hal.Array, distribution: str, stream: int) -> bool:
        if (name := _FUNCTIONS.get((distribution, out.dtype.name))) is None:
            return False
        mean_and_deviation = (0, 1) if distribution == "normal" else ()

        def generate() -> None:
            self.api.call("rocrand_set_stream", self.handle, stream)
            self.api.call(name, self.handle, out.handle + out.offset, out.size, *mean_and_deviation)

        self.on_device(generate)
        if distribution == "random":
            _one_to_zero(out, ndrange=out.size)
        return True


def _destroy(api: Binding, on_device: Callable[[Callable[[], None]], None], handle: int, owner: int) -> None:
    if os.getpid() == owner:  # The runtime does not survive a fork.
        on_device(lambda: api.call("rocrand_destroy_generator", handle))


class RocmRng(Rng):
    """Another provider, with rocRAND added."""

    def __init__(self, inner: Rng, device: hal.Device, library: Callable[[], Binding]) -> None:
        self.inner, self.device, self.library = inner, device, library

    def fill(
        self, out: hal.Array, distribution: str, parameters: tuple[int, ...], key: int, counter: int, stream: int
    ) -> None:
        self.inner.fill(out, distribution, parameters, key, counter, stream)

    def vendor(self, seed: int) -> Engine:
        if engine := self.inner.vendor(seed):
            return engine
        return RocrandEngine(self._usable, self.device, seed)

    @functools.cached_property
    def _usable(self) -> Binding:
        try:
            api = self.library()
        except hal.DeviceUnavailableError as error:
            raise hal.UnsupportedError(f"{self.device} has no vendor library for random numbers: {error}") from None
        try:
            self.device.provider("hal_launcher").call_native(lambda: _load_first_kernels(api.path))
        except hal.BackendError as error:
            raise hal.UnsupportedError(
                f"{api.path} has no code that loads on {self.device}, a {self.device.info.architecture} "
                f"({error.call} gave {error.code}): install a rocRAND that was built for it, or use engine='philox'"
            ) from None
        return api
