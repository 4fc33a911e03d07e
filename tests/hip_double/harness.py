"""How tests get an install of the double and run Python on it."""

import fcntl
import shutil
import subprocess
import sys
import tempfile

import pytest

from ..vendor.sdks import lacking, rocm_headers
from . import SOURCES, build, environment, why_unavailable


def once(folder, fill):
    """A folder, which one of the processes that ask for it fills, while the others wait."""
    with open(f"{folder}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill()
            done.touch()
    return folder


@pytest.fixture(scope="session")
def install(tmp_path_factory, request):
    """Gives the root of a version's install. All of a run's workers share the installs and the kernels they build."""
    if problem := why_unavailable():
        lacking(problem)
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "hip-double"
    folder.mkdir(exist_ok=True)

    def install(version="6.4", on_headers=True):
        root = folder / f"{version}{'' if on_headers else '-bare'}"
        return once(
            root, lambda: build(root, version, rocm_headers(version) if on_headers else None, folder / "kernels")
        )

    return install


def run(root, *arguments, status=0, env=None, **machine):
    """Run Python on an install. Returns the finished process, with the misuse of all its children as `misuse`."""
    with tempfile.NamedTemporaryFile("r") as log:
        env = environment(root, **machine) | {"HIP_DOUBLE_MISUSE_LOG": log.name} | (env or {})
        argv = [sys.executable, *arguments]
        done = subprocess.run(argv, env=env, cwd=root, capture_output=True, text=True, timeout=1800)
        done.misuse = log.read()
    assert done.returncode == status, done.stdout[-6000:] + done.stderr[-6000:]
    return done


def python(root, *arguments, **options):
    """Like `run`, where nothing may break a rule of the double or raise in a finaliser, even as the process exits."""
    done = run(root, *arguments, **options)
    assert not done.misuse and "Exception ignored" not in done.stderr, done.misuse + done.stderr
    return done


def scenarios(script):
    """What runs one function of a script in this folder, by its name, in a process of its own."""
    return lambda root, name, *arguments, **options: python(root, SOURCES / script, name, *arguments, **options)


def without(root, tmp_path, library):
    """A copy of an install that lacks the files which match a pattern."""
    copy = shutil.copytree(root / "lib", tmp_path / "lib", ignore=shutil.ignore_patterns(library)).parent
    (copy / "control.so").symlink_to(root / "control.so")
    return copy


def torch_wheel(root, site):
    """Lay an install out in `site` as PyTorch's wheel has it, and give its folder of libraries.

    The files lose their versions, and so do the names by which they link to each other. Each keeps its own SONAME, and
    the names that it opens at run time. Importing this `torch` loads them, and nothing else.
    """
    lib = shutil.copytree(root / "lib", site / "torch/lib")
    bare = {path.name: f"{path.name.partition('.so')[0]}.so" for path in lib.glob("*.so.*")}
    for name in bare:
        image = (lib / name).read_bytes()
        for other in bare.keys() - {name}:
            if "comgr" not in other:
                image = image.replace(other.encode(), bare[other].encode().ljust(len(other), b"\0"))
        (lib / name).unlink()
        (lib / bare[name]).write_bytes(image)
    (site / "torch/__init__.py").write_text(
        "import ctypes\n"
        "for name in ('amd_comgr', 'rocblas', 'amdhip64'):\n"
        "    hip = ctypes.CDLL(f'{__path__[0]}/lib/lib{name}.so', ctypes.RTLD_GLOBAL)\n"
    )
    return lib
