"""Which GPUs a rocBLAS can multiply matrices on. It does not fail on the others: it aborts, or gives wrong results.

Its kernels for products are files, which a catalogue for each architecture lists. This looks where rocBLAS does.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hal_rocm.blas import RocblasLibrary

_VARIABLE = "ROCBLAS_TENSILE_LIBPATH"
_CATALOGUE_FOR_EACH = (5, 4)
"""The first version that is sure to keep a catalogue for each architecture. That came while 5.3 was being built."""

_first_user: dict[Path, str] = {}
"""The architecture that each rocBLAS was first given to in this process."""


def _folder(rocblas: RocblasLibrary) -> Path:
    if (named := os.environ.get(_VARIABLE)) is not None:
        return Path(f"{named}/")  # rocBLAS does not take an empty value for none.
    debians = f"rocblas/{'.'.join(map(str, rocblas.version))}/library"
    places = ("../../Tensile/library", "library", debians, "../rocblas/library", "../Tensile/library")
    lib = rocblas.path.parent
    return next((path for place in places if os.access(path := lib / place, os.R_OK)), lib / "rocblas/library")


class Catalogues:
    """`targets` has the full name of each of the machine's architectures, such as "gfx90a:sramecc+:xnack-"."""

    def __init__(self, rocblas: RocblasLibrary, targets: Mapping[str, str]) -> None:
        self.rocblas, self.targets, self.folder = rocblas, targets, _folder(rocblas)
        self.served = sorted(filter(self._has_catalogue, targets))
        self.contested = len(self.served) > 1 and rocblas.version < _CATALOGUE_FOR_EACH
        """Whether the catalogue of the architecture that multiplies first would be used for another too."""

    def _has_catalogue(self, architecture: str) -> bool:
        modes = re.findall(r"xnack[+-]", self.targets[architecture])
        own = [self.folder / name for name in (*(f"{architecture}-{mode}" for mode in modes), architecture)]
        folder = next((path for path in own if os.access(path, os.R_OK)), self.folder)
        # It never looks for a family's, such as "gfx11-generic".
        stems = (f"TensileLibrary_lazy_{architecture}", f"TensileLibrary_{architecture}", "TensileLibrary")
        return any(os.access(folder / f"{stem}.{form}", os.R_OK) for stem in stems for form in ("dat", "yaml"))

    def claim(self, architecture: str) -> str | None:
        """`why_not`, for a caller that will use rocBLAS if there is no reason."""
        if architecture in self.served:
            _first_user.setdefault(self.rocblas.path, architecture)  # Atomic, so only one thread is first.
        return self.why_not(architecture)

    def why_not(self, architecture: str) -> str | None:
        """Why rocBLAS must be kept from GPUs of an architecture, and the fix."""
        path = self.rocblas.path
        if architecture not in self.served:
            fix = f"correct or unset {_VARIABLE}, or " if _VARIABLE in os.environ else ""
            fix += f"install a rocBLAS built for {architecture}"
            return f"{path} has no kernels for {architecture} in {self.folder}: {fix}"
        first = _first_user.get(path, architecture)
        if not self.contested or (first == architecture and not self.rocblas.shared):
            return None
        others = " or ".join(name for name in self.served if name != architecture)
        rival = f"another package, such as PyTorch, may use it on {others}"
        return (
            f"{path} serves one architecture in a process, and {rival if self.rocblas.shared else f'{first} has it'}: "
            "hide the other GPUs with HIP_VISIBLE_DEVICES, or install rocBLAS 5.4 or later"
        )
