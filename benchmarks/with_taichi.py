"""The problems as Taichi kernels on its CPU backend, with its default fast math and no bounds checks.

Each takes fields or ndarrays, whichever measures faster. Taichi reads annotations, so they are not postponed.
"""

import functools
import os
from typing import Any

import taichi as ti
from problems import Job, Maker

ti.init(ti.cpu, cpu_max_num_threads=len(os.sched_getaffinity(0)), offline_cache=False)
Field, Ndarray = ti.template(), ti.types.ndarray()


@ti.kernel
def saxpy(y: Ndarray, x: Ndarray):
    for i in range(y.shape[0]):
        y[i] = y[i] + 2 * x[i]  # `+=` would be an atomic.


@ti.kernel
def sigmoid(out: Field, x: Field):
    for i in range(x.shape[0]):
        out[i] = 1 / (1 + ti.exp(-x[i]))


@ti.kernel
def stencil(out: Field, u: Field):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@ti.kernel
def histogram(counts: Field, x: Field):
    for i in range(x.shape[0]):
        counts[x[i]] += 1


@ti.kernel
def nbody(force: Field, p: Field):
    for i in range(p.shape[1]):
        here, total = ti.Vector([p[0, i], p[1, i], p[2, i]]), ti.Vector([0.0, 0.0, 0.0])
        for j in range(p.shape[1]):
            d = ti.Vector([p[0, j], p[1, j], p[2, j]]) - here
            r2 = d.norm_sqr() + 0.01
            total += d * (1 / (r2 * ti.sqrt(r2)))
        force[0, i], force[1, i], force[2, i] = total


def make(kernel: Any, *host: Any) -> Job:
    allocate = ti.ndarray if kernel is saxpy else ti.field
    arrays = [allocate(ti.f32 if each.dtype.kind == "f" else ti.i32, each.shape) for each in host]
    for array, each in zip(arrays, host, strict=True):
        array.from_numpy(each)
    return Job(functools.partial(kernel, *arrays), arrays[0].to_numpy, ti.sync)


JOBS: dict[str, Maker] = {f.__name__: functools.partial(make, f) for f in (saxpy, sigmoid, stencil, histogram, nbody)}
JOBS["launch"] = JOBS["saxpy"]
