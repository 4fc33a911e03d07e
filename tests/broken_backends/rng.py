"""Defects in random numbers."""

import numpy as np

from hal_core.ops.rng import PortableRng

from .catalog import broken


@broken("rng.stream.every_word")
class RngKeepsSixtyFourBitsOfTheCounter(PortableRng):
    def fill(self, out, distribution, parameters, key, counter, stream):
        super().fill(out, distribution, parameters, key, counter % 2**64, stream)


@broken("rng.stream.philox")
class RngSkipsTheFirstBlock(PortableRng):
    def fill(self, out, distribution, parameters, key, counter, stream):
        super().fill(out, distribution, parameters, key, counter + 1, stream)


@broken("rng.stream.a_long_draw")
class RngRepeatsItselfAfterEachBatch(PortableRng):
    def fill(self, out, *rest):
        for start in range(0, len(out), 1 << 18):
            super().fill(out[start : start + (1 << 18)], *rest)


class Retouched(PortableRng):
    def retouch(self, out, stream, change):
        values = out.device.provider("hal_memory").view(out)
        stream.work.append(lambda: np.copyto(values, change(values)))


@broken("rng.stream.uniforms")
class UniformsRoundUpToOne(Retouched):
    def fill(self, out, distribution, *rest):
        super().fill(out, distribution, *rest)
        if distribution == "random" and out.dtype == np.float32:
            self.retouch(out, rest[-1], lambda x: np.where(x == np.float32(1 - 2**-24), 1, x))


@broken("rng.stream.normals")
class NormalsLackTheirFarTails(Retouched):
    def fill(self, out, distribution, *rest):
        super().fill(out, distribution, *rest)
        if distribution == "normal":
            self.retouch(out, rest[-1], lambda x: x.clip(-5, 5))
