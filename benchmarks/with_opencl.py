"""kernels.cl on Intel's OpenCL runtime for CPUs, which picks the group wherever the kernel leaves it open."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
from problems import GROUPS, Job, Maker, ndrange, sizes

MACROS = """#define KERNEL __kernel void
#define GLOBAL __global
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
"""
SOURCE = Path(__file__).with_name("kernels.cl").read_text()

platform = next(each for each in cl.get_platforms() if "Intel" in each.name)
context = cl.Context(platform.get_devices(cl.device_type.CPU))
queue = cl.CommandQueue(context)
program = cl.Program(context, MACROS + SOURCE).build()


def make(name: str, *host: Any) -> Job:
    arrays, extents = [pyopencl.array.to_device(queue, each) for each in host], ndrange(name, host)
    kernel = cl.Kernel(program, name)
    kernel.set_args(*[array.data for array in arrays], *map(np.int32, sizes(name, host)))
    group = GROUPS[name][::-1] if name in GROUPS else None
    return Job(
        lambda: cl.enqueue_nd_range_kernel(queue, kernel, extents[::-1], group), arrays[0].get, queue.finish, arrays
    )


JOBS: dict[str, Maker] = {name: functools.partial(make, name) for name in re.findall(r"^KERNEL (\w+)", SOURCE, re.M)}
