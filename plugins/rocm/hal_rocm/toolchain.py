"""hiprtc as a `Toolchain`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from hal_core import UnsupportedError
from hal_core.gpu import Binding, RuntimeCompiler, Toolchain
from hal_rocm.dialect import DIALECT
from hal_rocm.libraries import open_comgr, open_hiprtc

_ALWAYS = (
    "-O3",
    "-std=c++17",
    "-w",
    "-fno-strict-aliasing",
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
)
# HIP's own default fuses our products and sums. -ffp-contract=fast would also fuse those inside exp, pow and their
# relatives, which carry their rounding errors separately and so would count them twice.
_MATH = {
    "default": (),
    "exact": ("-ffp-contract=off",),
    "fast": ("-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"),
}
_KEEP_DENORMALS = ("gfx11", "gfx12")
"""Where the instruction for a float32 atomic add keeps denormals, yet older compilers use it only if told to.

All else that is "unsafe" in it concerns the host's memory, on which we offer no atomics.
"""


def _architectures(comgr: Binding) -> list[str]:
    name = comgr.ffi.new("const char **")
    found = []
    for index in range(comgr.get("amd_comgr_get_isa_count", "size_t")):
        comgr.call("amd_comgr_get_isa_name", index, name)
        found.append(comgr.text(name[0]).partition("--")[2])
    # No card is a "generic" target, and the hiprtc of 6.3 lists them but ends the process when given one.
    return [architecture for architecture in found if not architecture.endswith("-generic")]


class Hiprtc(Toolchain):
    """The compiler of the install whose runtime is at `hip`."""

    dialect = DIALECT

    def __init__(self, hip: Path) -> None:
        api = open_hiprtc(hip)
        self.path = api.path
        self._comgr = open_comgr(api.path)
        self._compiler = RuntimeCompiler(api, "hiprtc", [self._comgr.path])
        self.identity = self._compiler.identity
        self.architectures = _architectures(self._comgr)

    def options(self, architecture: str, math: str) -> Sequence[str]:
        # Code built without features such as ":xnack-" runs with either setting of them.
        processor = architecture.partition(":")[0]
        if processor not in self.architectures:  # hiprtc would crash the process.
            raise UnsupportedError(
                f"{self.path} cannot compile for {architecture!r}: "
                f"install a newer ROCm, or name one of {', '.join(self.architectures)}"
            )
        atomics = "-munsafe-fp-atomics" if processor.startswith(_KEEP_DENORMALS) else "-mno-unsafe-fp-atomics"
        return (f"--offload-arch={processor}", *_ALWAYS, atomics, *_MATH[math])

    def compile(self, source: str, options: Sequence[str]) -> bytes:
        return self._compiler.compile(source, options, "Code", ("hip/hip_runtime.h",))
