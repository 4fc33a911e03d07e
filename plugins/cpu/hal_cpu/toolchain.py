"""The system's C compiler: finding it, building shared libraries with it, and loading them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import hal_core as hal
from hal_core.plugin import before_fork
from hal_core.plugin.codegen import cached
from hal_cpu import machine

NO_OPENMP = "the C compiler has no OpenMP, so kernels use one core: install libomp, or set CC=gcc"

_BASE = (
    "-shared",
    "-fPIC",
    "-pipe",
    "-w",
    "-O2",
    "-ftree-vectorize",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
)
_WHERE_KNOWN = (
    ("-fopenmp",),
    ("-march=native", "-mcpu=native"),
    ("-mtune=generic",),  # Tuning for AMD spills address registers into vector ones, which measures slower.
    ("-mprefer-vector-width=512",),
    ("-fvect-cost-model=dynamic",),
    ("-funswitch-loops",),
    ("-fpeel-loops",),
    ("-fno-tree-loop-distribute-patterns",),
)
"""From each row, the first flag that the compiler takes."""

_MATH = {
    "default": ("-ffp-contract=fast",),
    "exact": ("-ffp-contract=off",),
    "fast": ("-ffp-contract=fast", "-fassociative-math", "-freciprocal-math", "-fno-signed-zeros"),
}
_PROBE = "void probe(int *a) {\n#pragma omp parallel\n*a = 1;\n}\n"

# Idle workers sleep after tens of microseconds. OpenMP's default is milliseconds, which starves the host's BLAS.
_BRIEF_SPIN = {"GOMP_SPINCOUNT": "2500", "KMP_BLOCKTIME": "1"}


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str
    flags: tuple[str, ...] = ()

    @property
    def openmp(self) -> bool:
        return "-fopenmp" in self.flags

    def run(self, source: str, flags: Sequence[str]) -> bytes:
        import subprocess  # A process whose kernels are all cached does without it.

        with tempfile.TemporaryDirectory(prefix="hal-") as folder:
            output = Path(folder, "kernel.so")
            command = [*self.command, *_BASE, *flags, "-x", "c", "-", "-o", str(output), "-lm"]
            done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
            if done.returncode or not output.exists():
                raise hal.CompileError(
                    f"the C compiler {shlex.join(self.command)} failed:\n{done.stderr.strip()[-2000:]}"
                )
            return output.read_bytes()

    def build(self, source: str, math: str) -> bytes:
        flags = (*self.flags, *_MATH[math])
        return cached((self.identity, *_BASE, *flags, source), lambda: self.run(source, flags))

    def _takes(self, flags: Sequence[str]) -> bool:
        try:
            self.run(_PROBE, flags)
        except hal.CompileError:
            return False
        return True

    def probe(self) -> bytes:
        flags = [row[0] for row in _WHERE_KNOWN]
        if not self._takes(flags):
            self.run(_PROBE, ())
            flags = [next((flag for flag in row if self._takes([flag])), "") for row in _WHERE_KNOWN]
        return " ".join(flags).encode()


def find() -> Compiler:
    """`CC`, else `cc`."""
    return _find(os.environ.get("CC", "").strip() or "cc", os.environ.get("PATH"))


def available() -> Compiler | None:
    """`find`, for work that can do without a compiler."""
    try:
        return find()
    except hal.CompileError:
        return None


@functools.cache
def _find(setting: str, search: str | None) -> Compiler:
    try:
        program, *arguments = [setting] if os.path.isfile(setting) else shlex.split(setting)
    except ValueError as error:
        raise hal.CompileError(f"CC is {setting!r}, which is no command: {error}") from None
    path = shutil.which(program, path=search)
    if path is None:
        raise hal.CompileError(
            f"kernels on cpu need a C compiler, and {program!r} was not found: install gcc or clang "
            "(apt install gcc, dnf install gcc, xcode-select --install), or name one in CC"
        )
    files = [os.path.realpath(found) for word in (path, *arguments) if (found := shutil.which(word, path=search))]
    stamps = [(file, os.stat(file).st_size, os.stat(file).st_mtime_ns) for file in files]
    bare = Compiler((path, *arguments), repr((stamps, arguments, machine.model())))
    flags = cached((bare.identity, repr(_WHERE_KNOWN)), bare.probe).decode().split()
    if "-fopenmp" not in flags and bare._takes(["-fopenmp"]):  # Its library may have been installed since.
        flags.append("-fopenmp")
    return Compiler(bare.command, bare.identity, tuple(flags))


@contextlib.contextmanager
def _spinning_briefly() -> Iterator[None]:
    """OpenMP reads its settings once, as it starts. Ours yield to the user's, and do not reach child processes."""
    ours = {} if "OMP_WAIT_POLICY" in os.environ else {k: v for k, v in _BRIEF_SPIN.items() if k not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)  # Another thread may be loading its first kernel too.


_runtimes: dict[int, ctypes.CDLL] = {}


@functools.lru_cache(maxsize=64)
def load(binary: bytes) -> ctypes.CDLL:
    """Load a shared library from bytes, for good."""
    with contextlib.ExitStack() as stack:
        if not _runtimes:
            stack.enter_context(_spinning_briefly())
        try:
            with tempfile.NamedTemporaryFile(prefix="hal-", suffix=".so") as file:
                file.write(binary)
                file.flush()
                library = ctypes.CDLL(file.name)
        except OSError as error:
            raise hal.CompileError(
                f"cannot load a kernel: {error}. Set TMPDIR to a folder with room that allows execution"
            ) from None
        if hasattr(library, "omp_pause_resource_all"):
            library.omp_get_max_threads()
            _runtimes.setdefault(ctypes.cast(library.omp_pause_resource_all, ctypes.c_void_p).value or 0, library)
    return library


def _stop_workers() -> None:
    """GNU OpenMP hangs in a forked child unless the forking thread's workers were stopped first."""
    soft = 1
    for library in list(_runtimes.values()):
        library.omp_pause_resource_all(soft)


before_fork(_stop_workers)
