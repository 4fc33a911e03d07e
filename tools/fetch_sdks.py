#!/usr/bin/env python3
"""Fetch AMD's and NVIDIA's real headers and libraries into a cache, for the checks that need no GPU.

Nothing is installed into the system. Needs x86-64 Linux with apt, micromamba and pip, but not root.
FOLDER/sdks.json lists what was fetched (see `Sdk`). To fetch a piece again, delete its folder.
Debian packages come from the archive that apt already uses, or from $HAL_DEBIAN_MIRROR.
"""

from __future__ import annotations

import argparse
import ctypes
import fcntl
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
RETRY_OPTIONAL_AFTER_S = 24 * 3600


class FetchError(Exception):
    """A piece cannot be had; the message says why."""


@dataclass(frozen=True)
class Sdk:
    """One entry of sdks.json. To load its libraries, run `[*python, sys.executable, ...]` with `env` added."""

    name: str
    vendor: str  # "rocm", "cuda", or "blas" for a library that needs one of those beside it
    version: str
    include: str | None
    root: str | None  # its lib/ holds the libraries, so it serves as HAL_ROCM_PATH or HAL_CUDA_PATH
    python: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    compiles: bool = False  # whether its hiprtc or NVRTC compiled a kernel on this machine


def run(*argv: str | Path, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    """Return a command's output, or raise with the end of what it said."""
    if shutil.which(argv[0]) is None:
        raise FetchError(f"{argv[0]} was not found: install it and put it on PATH")
    done = subprocess.run(
        argv, env=os.environ | (env or {}), cwd=cwd, check=False, capture_output=True, errors="replace"
    )
    if done.returncode:
        said = (done.stdout[-1000:] + done.stderr[-1000:]).strip()
        raise FetchError(f"{Path(argv[0]).name} exited with {done.returncode}:\n{said}")
    return done.stdout


def debian_mirror() -> str:
    """Return the Debian archive that this system's apt uses."""
    if mirror := os.environ.get("HAL_DEBIAN_MIRROR"):
        return mirror
    # The label is known only after an `apt-get update`, which a fresh container has not had.
    filters = [["Label: Debian"]]
    system = platform.freedesktop_os_release()
    if system["ID"] == "debian":
        filters.append(["--no-release-info", f"Release: {system.get('VERSION_CODENAME')}", "Component: main"])
    for wanted in filters:
        if mirrors := run("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split():
            return mirrors[0]
    raise FetchError("apt has no Debian archive among its sources: set HAL_DEBIAN_MIRROR to the address of one")


@dataclass(frozen=True)
class Debian:
    """ROCm's `packages` from the last of `suites`, with every dependency down to glibc."""

    suites: tuple[str, ...]
    packages: tuple[str, ...] = ("libamdhip64-dev", "libhsa-runtime-dev", "librocrand-dev")

    def apt(self, scratch: Path) -> tuple[str, ...]:
        """Return an apt-get command that knows these suites and nothing of the system."""
        if not KEYRING.exists():
            raise FetchError(f"{KEYRING} is needed to check signatures: install debian-archive-keyring")
        for folder in ("lists/partial", "archives/partial", "empty"):
            (scratch / folder).mkdir(parents=True)
        (scratch / "status").touch()  # apt sees nothing as installed, so it fetches the whole closure
        source = f"deb [signed-by={KEYRING}] {debian_mirror()}"
        (scratch / "sources.list").write_text("".join(f"{source} {suite} main\n" for suite in self.suites))
        # The system's proxy settings still apply. Its hooks and pins must not: they are about its own packages.
        (scratch / "apt.conf").write_text(f"""
            #clear APT::Update;
            #clear APT::Default-Release;
            #clear APT::Architectures;
            #clear DPkg;
            Dir {{ State "{scratch}"; State::status "{scratch}/status"; Cache "{scratch}"; Log "{scratch}"; }};
            Dir::Etc {{ sourcelist "{scratch}/sources.list"; sourceparts "{scratch}/empty"; }};
            Dir::Etc {{ preferences "{scratch}/no-pins"; preferencesparts "{scratch}/empty"; }};
            Acquire {{ Languages "none"; Retries "3"; }};
        """)
        apt = ("apt-get", "-c", str(scratch / "apt.conf"), "-qq")
        run(*apt, "update", "--error-on=any")
        return apt

    def fetch(self, root: Path, scratch: Path) -> Sdk:
        """Unpack the packages into `root`."""
        apt = self.apt(scratch)
        wanted = ("--target-release", self.suites[-1], *self.packages)
        run(*apt, "install", "--download-only", "--no-install-recommends", *wanted)
        for package in (scratch / "archives").glob("*.deb"):
            run("dpkg", "-x", package, root)
        lib = root / "lib"
        lib.symlink_to("usr/lib/x86_64-linux-gnu")
        version = run("dpkg-deb", "-f", next(scratch.glob("archives/libamdhip64-dev_*.deb")), "Version").split("-")[0]
        loader = [str(lib / "ld-linux-x86-64.so.2"), "--library-path", str(lib)]
        return Sdk(root.name, "rocm", version, str(root / "usr/include"), str(root), loader)


@dataclass(frozen=True)
class DebianRocblas(Debian):
    """rocBLAS's `packages` alone, without the gigabytes of GPU kernels. It loads beside the same suite's HIP."""

    def fetch(self, root: Path, scratch: Path) -> Sdk:
        """Unpack the packages into `root`."""
        run(*self.apt(scratch), "download", *self.packages, cwd=scratch)
        root.mkdir()
        unpack = 'set -o pipefail; dpkg --fsys-tarfile "$0" | tar -x -C "$1" --exclude="./usr/lib/*/rocblas"'
        for package in scratch.glob("*.deb"):
            run("bash", "-c", unpack, package, root)
        (root / "lib").symlink_to("usr/lib/x86_64-linux-gnu")
        version = run("dpkg-deb", "-f", package, "Version").split("-")[0]
        return Sdk(root.name, "blas", version, str(root / "usr/include"), str(root))


def conda(root: Path, scratch: Path, *wanted: str) -> None:
    """Create an environment at `root` from conda-forge."""
    private = {"CONDA_PKGS_DIRS": str(scratch / "pkgs"), "MAMBA_ROOT_PREFIX": str(scratch)}
    options = ("--yes", "--quiet", "--always-copy", "--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", *options, "--prefix", root, *wanted, env=private)


@dataclass(frozen=True)
class CublasHeaders:
    """cuBLAS's headers, and those of the compiler that they include, without the library."""

    version: str

    def fetch(self, root: Path, scratch: Path) -> Sdk:
        """Create an environment at `root`."""
        included = ("cuda-crt-dev_linux-64=13.0", "cuda-cccl_linux-64=13.0")
        conda(root, scratch, "--no-deps", f"libcublas-dev={self.version}", *included)
        return Sdk(root.name, "blas", self.version, str(root / "targets/x86_64-linux/include"), str(root))


@dataclass(frozen=True)
class CondaForge:
    """conda-forge's HIP runtime, which runs on an old glibc and has no HIP headers."""

    version: str

    def fetch(self, root: Path, scratch: Path) -> Sdk:
        """Create an environment at `root`."""
        conda(root, scratch, f"hip-runtime-amd={self.version}")
        # Once NumPy has loaded an older system libstdc++, these libraries can no longer get their own.
        env = {"LD_PRELOAD": str(root / "lib/libstdc++.so.6")}
        return Sdk(root.name, "rocm", self.version, None, str(root), env=env)


@dataclass(frozen=True)
class NvidiaWheels:
    """NVRTC with nvrtc.h, and the runtime wheel for its cuda.h."""

    nvrtc: str
    runtime: str

    def fetch(self, root: Path, scratch: Path) -> Sdk:
        """Unpack the wheels and move their shared toolkit folder to `root`."""
        wanted = (f"nvidia-cuda-nvrtc=={self.nvrtc}", f"nvidia-cuda-runtime=={self.runtime}")
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", scratch, *wanted)
        for wheel in list(scratch.glob("*.whl")):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch)
        (scratch / "nvidia" / f"cu{self.nvrtc.split('.')[0]}").rename(root)
        env = {"LD_LIBRARY_PATH": str(root / "lib")}  # NVRTC opens its builtins library by bare name
        return Sdk(root.name, "cuda", self.nvrtc, str(root / "include"), str(root), env=env)


@dataclass(frozen=True)
class Piece:
    """Something to fetch, and how much of it has to work."""

    name: str
    source: Debian | CondaForge | CublasHeaders | NvidiaWheels
    required: bool = False
    must_compile: bool = False


PIECES = (
    Piece("rocm-trixie", Debian(("trixie",)), required=True),
    Piece("rocm-conda", CondaForge("6.3.3"), required=True, must_compile=True),
    Piece("cuda-wheels", NvidiaWheels("13.0.88", "13.0.96"), required=True, must_compile=True),
    Piece("rocblas-trixie", DebianRocblas(("trixie",), ("librocblas-dev", "librocblas0")), required=True),
    Piece("cublas-conda", CublasHeaders("13.1.0.3"), required=True),
    # These two suites move, so they may be broken on any day.
    Piece("rocm-sid", Debian(("sid",))),
    Piece("rocm-experimental", Debian(("sid", "experimental"))),
    Piece("rocblas-sid", DebianRocblas(("sid",), ("librocblas-dev",))),
    Piece("rocblas-experimental", DebianRocblas(("sid", "experimental"), ("librocblas-dev/experimental",))),
)


def probe(vendor: str, root: str) -> None:
    """Load an SDK's libraries, print "loaded", and compile a kernel. A compiler may crash, so run it in a child."""
    lib = Path(root, "lib")
    if vendor == "rocm":
        prefix, option = "hiprtc", b"--offload-arch=gfx90a"
        paths = [min(lib.glob("libamdhip64.so.*")), *lib.glob("libhiprtc.so.?")]  # 5.7 has hiprtc in the former
    else:
        prefix, option = "nvrtc", b"--gpu-architecture=sm_80"
        paths = [min(lib.glob("libnvrtc.so.*"))]
    compiler = [ctypes.CDLL(str(path)) for path in paths][-1]
    print("loaded", flush=True)
    program = ctypes.c_void_p()
    source = b'extern "C" __global__ void k(float *x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }'
    status = compiler[f"{prefix}CreateProgram"](ctypes.byref(program), source, b"k.cu", 0, None, None)
    sys.exit(status or compiler[f"{prefix}CompileProgram"](program, 1, (ctypes.c_char_p * 1)(option)))


def checked(sdk: Sdk, piece: Piece) -> Sdk:
    """Return `sdk` with `compiles` filled in, or raise if it cannot do what `piece` is fetched for."""
    if sdk.vendor == "blas":
        return sdk
    argv = [*sdk.python, sys.executable, __file__, "--probe", sdk.vendor, str(sdk.root)]
    done = subprocess.run(argv, env=os.environ | sdk.env, check=False, capture_output=True, errors="replace")
    if "loaded" not in done.stdout:
        raise FetchError(f"its libraries do not load:\n{done.stderr[-1000:]}")
    if done.returncode and piece.must_compile:
        raise FetchError(f"it cannot compile a kernel (status {done.returncode}):\n{done.stderr[-1000:]}")
    return replace(sdk, compiles=done.returncode == 0)


def write_json(path: Path, value: object) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=2) + "\n")
    partial.replace(path)


def obtain(piece: Piece, folder: Path) -> Sdk:
    """Return a piece from the cache, fetching it first unless a complete copy is there."""
    # conda writes its prefix into libraries, so a piece cannot be built elsewhere and renamed into place.
    # Instead it counts only once it has a stamp, which is written last.
    root = folder / piece.name
    stamp = root / "stamp.json"
    key = f"{piece} at {root}"
    if stamp.exists() and (saved := json.loads(stamp.read_text()))["key"] == key:
        if "sdk" in saved:
            return Sdk(**saved["sdk"])
        if time.time() - stamp.stat().st_mtime < RETRY_OPTIONAL_AFTER_S:
            raise FetchError(f"{saved['error']}\n(from an earlier run: delete {root} to try again today)")
    print(f"{piece.name}: fetching", flush=True)
    (folder / "sdks.json").unlink(missing_ok=True)
    stamp.unlink(missing_ok=True)
    shutil.rmtree(root, ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".scratch-", dir=folder) as scratch:
            sdk = checked(piece.source.fetch(root, Path(scratch)), piece)
    except (FetchError, OSError) as error:
        shutil.rmtree(root, ignore_errors=True)
        if not piece.required:
            root.mkdir(exist_ok=True)
            write_json(stamp, {"key": key, "error": str(error)})
        raise FetchError(error) from error
    write_json(stamp, {"key": key, "sdk": asdict(sdk)})
    return sdk


def main() -> int:
    """Fetch every piece and write sdks.json. Return 1 if a required piece is missing."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hal-core-sdks"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=cache, help="the cache (default: %(default)s)")
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        probe(*args.probe)
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        parser.error(f"these SDKs are for x86-64 Linux, not {platform.machine()} {sys.platform}")
    folder = args.folder.resolve()
    if any(character in str(folder) for character in ' :"'):
        parser.error(f"{folder} has a space, colon or quote, which the loader or apt cannot take: give another folder")
    folder.mkdir(parents=True, exist_ok=True)
    sdks, failed = [], False
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for abandoned in folder.glob(".scratch-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        for piece in PIECES:
            try:
                sdk = obtain(piece, folder)
            except FetchError as error:
                failed |= piece.required
                need = "required" if piece.required else "optional"
                print(f"{piece.name} ({need}) is missing: {error}", file=sys.stderr)
            else:
                sdks.append(asdict(sdk))
                state = ", compiles" if sdk.compiles else "" if sdk.vendor == "blas" else ", loads but cannot compile"
                print(f"{sdk.name}: {sdk.version}{state}")
        write_json(folder / "sdks.json", sdks)
    print(f"wrote {folder / 'sdks.json'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
