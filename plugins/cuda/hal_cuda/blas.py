"""cuBLAS's names and numbers, which tests/vendor checks against NVIDIA's headers."""

from __future__ import annotations

import contextlib
from enum import IntEnum

from hal_core import DeviceUnavailableError
from hal_core.gpu import Binding, BlasLibrary, BlasNames
from hal_cuda.libraries import toolkit_search


class Cublas(IntEnum):
    CUBLAS_POINTER_MODE_HOST = 0
    CUBLAS_POINTER_MODE_DEVICE = 1
    CUBLAS_DEFAULT_MATH = 0
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUDA_R_16F = 2
    CUDA_R_16BF = 14
    CUBLAS_COMPUTE_32F = 68
    CUBLAS_GEMM_DEFAULT = -1
    CUBLAS_STATUS_NOT_INITIALIZED = 1
    CUBLAS_STATUS_ALLOC_FAILED = 3


_MIXED = {"mixed_gemm": "cublasGemmStridedBatchedEx", "mixed_gemm_into": None}


def _symbol(classic: str) -> str | None:
    base, batched, _ = classic.capitalize().partition("_strided_batched")
    return _MIXED.get(classic, f"cublas{base}StridedBatched" if batched else f"cublas{base}_v2")


NAMES = BlasNames(
    symbol=_symbol,
    create="cublasCreate_v2",
    destroy="cublasDestroy_v2",
    set_stream="cublasSetStream_v2",
    set_pointer_mode="cublasSetPointerMode_v2",
    status_text="cublasGetStatusString",
    # No TF32, and no partial sums in 16 bits.
    settings={
        "cublasSetMathMode": Cublas.CUBLAS_DEFAULT_MATH | Cublas.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
    },
    pointer_modes=(Cublas.CUBLAS_POINTER_MODE_HOST, Cublas.CUBLAS_POINTER_MODE_DEVICE),
    operations=(Cublas.CUBLAS_OP_N, Cublas.CUBLAS_OP_T),
    half_types=(Cublas.CUDA_R_16F, Cublas.CUDA_R_16BF),
    float32_sums=Cublas.CUBLAS_COMPUTE_32F,
    default_algorithm=Cublas.CUBLAS_GEMM_DEFAULT,
    no_room=(Cublas.CUBLAS_STATUS_NOT_INITIALIZED, Cublas.CUBLAS_STATUS_ALLOC_FAILED),
)


def open_cublas(driver_major: int) -> BlasLibrary:
    """Open a cuBLAS that the driver can run. A copy that the process already has comes first."""
    majors, folders, advice = toolkit_search("cublas", driver_major)
    # cuBLAS asks for this by bare name, and LD_LIBRARY_PATH would give it another toolkit's, for PyTorch to inherit.
    with contextlib.suppress(DeviceUnavailableError):  # Opening cuBLAS says what is missing.
        Binding("", [f"libcublasLt.so.{major}" for major in majors], folders, advice)
    return BlasLibrary(NAMES, [f"libcublas.so.{major}" for major in majors], folders, advice)
