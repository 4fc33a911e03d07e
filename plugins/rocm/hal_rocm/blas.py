"""rocBLAS's names and numbers, which tests/vendor checks against AMD's headers."""

from __future__ import annotations

import re
from enum import IntEnum
from pathlib import Path

from hal_core import BackendError, DeviceUnavailableError
from hal_core.gpu import Binding, BlasLibrary, BlasNames, is_loaded
from hal_rocm.libraries import is_from_wheel, math_folders, unversioned


class Rocblas(IntEnum):
    rocblas_pointer_mode_host = 0
    rocblas_pointer_mode_device = 1
    rocblas_atomics_not_allowed = 0
    rocblas_operation_none = 111
    rocblas_operation_transpose = 112
    rocblas_datatype_f16_r = 150
    rocblas_datatype_f32_r = 151
    rocblas_datatype_bf16_r = 168
    rocblas_gemm_algo_standard = 0
    rocblas_status_memory_error = 5


_MIXED = {"mixed_gemm": None, "mixed_gemm_into": "rocblas_gemm_strided_batched_ex"}

NAMES = BlasNames(
    symbol=lambda classic: _MIXED.get(classic, f"rocblas_{classic}"),
    create="rocblas_create_handle",
    destroy="rocblas_destroy_handle",
    set_stream="rocblas_set_stream",
    set_pointer_mode="rocblas_set_pointer_mode",
    status_text="rocblas_status_to_string",
    # Atomics make sums differ from run to run, and whether they are on by default depends on the version.
    settings={"rocblas_set_atomics_mode": Rocblas.rocblas_atomics_not_allowed},
    pointer_modes=(Rocblas.rocblas_pointer_mode_host, Rocblas.rocblas_pointer_mode_device),
    operations=(Rocblas.rocblas_operation_none, Rocblas.rocblas_operation_transpose),
    half_types=(Rocblas.rocblas_datatype_f16_r, Rocblas.rocblas_datatype_bf16_r),
    float32_sums=Rocblas.rocblas_datatype_f32_r,
    default_algorithm=Rocblas.rocblas_gemm_algo_standard,
    no_room=(Rocblas.rocblas_status_memory_error,),
)

_VERSIONS = {"7": (".5",), "6": (".4",), "5": (".3", ".0")}
"""By the major version of HIP. Debian's rocBLAS for HIP 5 is .0."""


VERSION_QUERY = "int rocblas_get_version_string(char *, size_t);"


class RocblasLibrary(BlasLibrary):
    """The rocBLAS that belongs to the runtime at `hip`. Any other would bring a second runtime with it."""

    def __init__(self, hip: Path) -> None:
        hip, loaded = hip.resolve(), is_loaded("librocblas")
        major, folders = hip.name.partition(".so.")[2][:1], math_folders(hip)
        names = [f"librocblas.so{version}" for version in _VERSIONS.get(major, ("", ".5", ".4", ".3"))]
        advice = f"install the rocBLAS that belongs to {hip}"
        super().__init__(NAMES, [*names, *unversioned("librocblas", folders)], folders, advice, reuse=False)
        self.shared = loaded or is_from_wheel(self.path)
        """Whether another package may call it too."""
        query = Binding(VERSION_QUERY, [self.path.name], [self.path.parent], advice, reuse=False)
        try:
            text = query.get_text("rocblas_get_version_string")
        except BackendError as error:
            raise DeviceUnavailableError(f"{self.path} does not work ({error}): {advice}") from None
        self.version = tuple(map(int, re.findall(r"\d+", text)[:3]))
        """Its own, which is not ROCm's."""
