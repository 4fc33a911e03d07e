"""A user's program, which must pass `mypy --strict` with no help. test_manual.py runs it too."""

from __future__ import annotations

import dataclasses
import math
import sys
from typing import Any, assert_type

import numpy as np

import hal_core as hal
from hal_core import blas


@hal.kernel(group=64)
def row_sums(out: Any, x: hal.Const, power: hal.Static) -> None:
    row, total = hal.group_id(), x.dtype.type(0)
    for i in range(hal.local_id(), x.shape[1], hal.group_size()):
        total += hal.sigmoid(x[row, i]) ** power
    total = hal.group_sum(total)
    if hal.local_id() == 0:
        hal.atomic_add(out, row, total)


@hal.elementwise
def lerp(a: float, b: float, t: float) -> float:
    return a + t * (b - a)


@hal.elementwise(math="exact")
def polar(x: float, y: float) -> tuple[float, float]:
    return math.hypot(x, y), math.atan2(lerp(y, x, 0.0) * 2, x)


@hal.node
class Layer:
    def __init__(self, rng: hal.Generator, width: int) -> None:
        self.weight = rng.normal((width, width), np.float32)

    def __call__(self, x: hal.Array) -> hal.Array:
        return hal.sigmoid(blas.gemm(x, self.weight.T))


@dataclasses.dataclass
class Model:
    layers: list[Layer]
    name: str = "tiny"


def build(device: hal.Device) -> Model:
    return hal.to(Model([Layer(rng, 8) for rng in hal.Generator(1, "cpu").spawn(2)]), device, precision="single")


def compute(model: Model, x: hal.Array) -> float:
    for layer in model.layers:
        x = layer(x)
    sums = hal.zeros(len(x), x.dtype, device=x.device)
    with hal.Stream(x.device, priority="high") as stream:
        start = stream.record()
        row_sums(sums, x, 2, ndrange=64 * len(x))
        assert_type(start.elapsed(stream.record()), float)
    with hal.capture(x.device) as graph:
        assert_type(lerp(sums, 0.0, 0.5, out=sums), hal.Array)
        total = hal.sum(sums)
    graph.replay()
    return float(total)


def results_have_types(x: hal.Array) -> None:
    host, rng = x.numpy(), hal.default_rng(x.device)
    mirror = hal.Mirrored(host, x.device)
    assert_type(lerp(x, mirror, t=0.5), hal.Array)
    assert_type(polar(x, 1.0), tuple[hal.Array, ...])
    assert_type(blas.nrm2(x), hal.Array)
    assert_type(blas.axpy(2, x, mirror), hal.Mirrored)
    assert_type(rng.integers(0, 10, 4), hal.Array)
    assert_type(rng.random(out=x), hal.Array)
    assert_type(hal.to(host, x.device), hal.Array)
    assert_type(hal.to(rng, "cpu"), hal.Generator)
    assert hal.to({"w": host}, x.device)["w"].numpy().shape == hal.to_numpy(x).shape
    assert blas.dot(host, host).item() > 0
    with mirror.write() as values:
        values[0] = 0


def shared_copy(x: hal.Array) -> hal.Array:
    block = hal.empty(x.shape, x.dtype, device=x.device, kind="shared")
    hal.copy(block, x)
    handle: hal.SharedHandle = hal.share(block)
    return handle.open()


def average(model: Model) -> Model:
    comm = hal.Communicator()
    return comm.allreduce(comm.broadcast(model, root=comm.size - 1), op="mean")


def main() -> None:
    device = hal.device_for_rank()
    model, x = build(device), hal.array(np.ones((4, 8)), np.float32, device=device)
    results_have_types(shared_copy(x))
    print(compute(average(model) if "--mpi" in sys.argv else model, x))
    hal.free(model)


if __name__ == "__main__":
    main()
