"""Launches a user's own HIP or CUDA kernel, whose parameters are separate and not one struct."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hal_core.compiler.simt.lower import xyz
from hal_core.gpu.providers import Context
from hal_core.plugin.providers import Executable, NativeCode

_BLOCKS = {1: (256,), 2: (4, 64), 3: (1, 4, 64)}


class NativeExecutable(Executable):
    def __init__(self, context: Context, code: NativeCode, function: int) -> None:
        self.context, self.code, self.function = context, code, function

    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        driver, name = self.context.driver, self.code.name
        if len(ndrange) > 3:
            raise ValueError(f"the native kernel {name} has a grid of at most 3 axes, and ndrange is {ndrange}")
        group = self.code.group or _BLOCKS[len(ndrange)]
        grid, block = xyz([-(-extent // size) for extent, size in zip(ndrange, group, strict=True)]), xyz(group)
        limits = zip(grid, block, driver.max_grid, strict=True)
        if any(n > most or n * size > driver.max_threads for n, size, most in limits):
            raise ValueError(f"ndrange {ndrange} of {name} needs a grid of {grid}, past the limit of {driver.max_grid}")
        types = [np.uint64 if dtype is None else dtype.type for dtype in self.code.parameters]

        def launch(stream: int, *arguments: Any) -> None:
            values = [
                x.handle + x.offset if dtype is None else x
                for x, dtype in zip(arguments, self.code.parameters, strict=True)
            ]
            parameters = [kind(x).tobytes() for kind, x in zip(types, values, strict=True)]
            self.context.call(driver.launch, self.function, grid, block, stream, parameters)

        return launch

    def for_graph(self, ndrange: tuple[int, ...], stream: int, arguments: Sequence[Any]) -> Callable[[int], None]:
        launch = self.configure(ndrange)
        return lambda captured: launch(captured, *arguments)
