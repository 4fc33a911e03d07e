"""The problems as Warp kernels on its CPU device, with no gradients. A launch is recorded once if it is to be bound."""

from __future__ import annotations

import functools
from typing import Any

import warp as wp
from problems import Job, Maker

wp.config.log_level = wp.LOG_WARNING
wp.set_module_options({"enable_backward": False, "fast_math": True})


@wp.kernel
def saxpy(y: wp.array(dtype=float), x: wp.array(dtype=float)):
    i = wp.tid()
    y[i] = y[i] + 2.0 * x[i]  # `+=` would be an atomic.


@wp.kernel
def sigmoid(out: wp.array(dtype=float), x: wp.array(dtype=float)):
    i = wp.tid()
    out[i] = 1.0 / (1.0 + wp.exp(-x[i]))


def make(kernel: Any, *host: Any, bound: bool = False) -> Job:
    arrays = [wp.array(each, device="cpu") for each in host]
    launch = functools.partial(wp.launch, kernel, len(host[0]), arrays, device="cpu")
    return Job(launch(record_cmd=True).launch if bound else launch, arrays[0].numpy, alive=arrays)


JOBS: dict[str, Maker] = {
    "saxpy": functools.partial(make, saxpy, bound=True),
    "sigmoid": functools.partial(make, sigmoid, bound=True),
    "launch": functools.partial(make, saxpy),
    "launch_bound": functools.partial(make, saxpy, bound=True),
}
