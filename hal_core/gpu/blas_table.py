"""The signatures that the vendors' BLAS libraries share, and the names that a plugin supplies for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hal_core.gpu.binding import Binding

_GEMM = "transa transb m n k alpha a lda b ldb beta c ldc"
_BATCHED = "transa transb m n k alpha a lda stridea b ldb strideb beta c ldc stridec batch"
_MIXED = "transa transb m n k alpha a type lda stridea b type ldb strideb beta c type ldc stridec"
_MIXED_INTO = f"{_MIXED} c type ldc stridec batch compute algorithm solution flags"
_FULL = ("float32", "float64", "complex64", "complex128")
_HALF = ("float16", "bfloat16")

_TABLE = (
    ("copy", _FULL, "scopy dcopy ccopy zcopy", "n x incx y incy"),
    ("swap", _FULL, "sswap dswap cswap zswap", "n x incx y incy"),
    ("scal", _FULL, "sscal dscal cscal zscal", "n alpha x incx"),
    ("axpy", _FULL, "saxpy daxpy caxpy zaxpy", "n alpha x incx y incy"),
    ("dot", _FULL, "sdot ddot cdotu zdotu", "n x incx y incy out"),
    ("vdot", _FULL, "sdot ddot cdotc zdotc", "n x incx y incy out"),
    ("asum", _FULL, "sasum dasum scasum dzasum", "n x incx out"),
    ("gemv", _FULL, "sgemv dgemv cgemv zgemv", "transa m n alpha a lda x incx beta y incy"),
    ("ger", _FULL, "sger dger cgeru zgeru", "m n alpha x incx y incy a lda"),
    ("gemm", _FULL, "sgemm dgemm cgemm zgemm", _GEMM),
    ("gemm batch", _FULL, " ".join(f"{letter}gemm_strided_batched" for letter in "sdcz"), _BATCHED),
    ("gemm batch", _HALF, "mixed_gemm mixed_gemm", f"{_MIXED} batch compute algorithm"),
    ("gemm batch", _HALF, "mixed_gemm_into mixed_gemm_into", _MIXED_INTO),
)
"""A routine, its dtypes, the classic name for each, and the parameters that follow the handle.

nrm2 and iamax are left to the portable kernels: libraries differ on overflow and NaN, and iamax would need a kernel
anyway, to count from 0 on the device.
"""

_CTYPES = {
    **dict.fromkeys(("x", "y", "a", "b", "c", "out"), "uintptr_t"),
    **dict.fromkeys(("stridea", "strideb", "stridec"), "int64_t"),
    "flags": "unsigned",
}


@dataclass(frozen=True)
class BlasNames:
    """A library's names and numbers."""

    symbol: Callable[[str], str | None]
    """Its function for a classic name such as "saxpy", or None.

    The 16-bit product is "mixed_gemm" if it updates `c` in place, and "mixed_gemm_into" if it takes `c` twice.
    """
    create: str
    destroy: str
    set_stream: str
    set_pointer_mode: str
    status_text: str
    settings: Mapping[str, int]
    """Functions to call on each new handle, with their argument."""
    pointer_modes: tuple[int, int]
    """For scalars on the host, and on the device."""
    operations: tuple[int, int]
    """For a matrix as it is stored, and transposed."""
    half_types: tuple[int, int]
    """For float16 and bfloat16."""
    float32_sums: int
    default_algorithm: int
    no_room: tuple[int, ...] = ()
    """The statuses with which `create` reports a full device."""

    def signatures(self) -> Iterator[tuple[str, str, str, list[str]]]:
        """Each routine and dtype that the library serves, with the function and its parameters."""
        for routine, dtypes, classics, parameters in _TABLE:
            for dtype, classic in zip(dtypes, classics.split(), strict=True):
                if symbol := self.symbol(classic):
                    yield routine, dtype, symbol, parameters.split()

    def constants(self, dtype: str) -> dict[str, int]:
        """The arguments that are the same in every call on `dtype`."""
        half = self.half_types[dtype == "bfloat16"]
        return {
            "type": half,
            "compute": self.float32_sums,
            "algorithm": self.default_algorithm,
            "solution": 0,
            "flags": 0,
        }

    def declarations(self) -> str:
        """The C declarations of all that is called. A complex scalar is passed as two reals."""
        functions = {self.create: "uintptr_t *", self.destroy: "uintptr_t", self.set_stream: "uintptr_t, uintptr_t"}
        functions |= dict.fromkeys((self.set_pointer_mode, *self.settings), "uintptr_t, int")
        for _, dtype, symbol, parameters in self.signatures():
            scalar = "const double *" if dtype in ("float64", "complex128") else "const float *"
            ctypes = _CTYPES | {"alpha": scalar, "beta": scalar}
            functions[symbol] = ", ".join(["uintptr_t", *(ctypes.get(name, "int") for name in parameters)])
        lines = [f"int {name}({parameters});\n" for name, parameters in functions.items()]
        return "".join(lines) + f"const char *{self.status_text}(int);\n"


class BlasLibrary(Binding):
    """A vendor's BLAS, opened but not started. One that lacks a function counts as missing."""

    def __init__(
        self,
        names: BlasNames,
        sonames: Sequence[str],
        folders: Iterable[Path | None],
        advice: str,
        *,
        reuse: bool = True,
    ) -> None:
        super().__init__(names.declarations(), sonames, folders, advice, reuse=reuse)
        self.names = names
        self.explain = lambda status: self.text(self.function(names.status_text)(status))
        for name in dir(self.symbols):
            self.function(name)
