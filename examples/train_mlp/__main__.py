"""Train a sigmoid network on scikit-learn's digits. It needs scikit-learn, mpi4py and an MPI library.

    python examples/train_mlp --device cpu --steps 500 --checkpoint run.npz
    mpiexec -n 4 python examples/train_mlp --device gpu --resume run.npz

Every rank draws the same batch and works on its share of it. So the random stream is the same on any device and any
number of ranks, and the weights differ only by rounding.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits  # type: ignore[import-untyped]

import hal_core as hal
from hal_core import blas

CLASSES = 10


@hal.kernel
def pick(batch: Any, images: hal.Const, chosen: hal.Const) -> None:
    row, pixel = hal.global_index()
    batch[row, pixel] = images[chosen[row], pixel]


@hal.elementwise
def activate(z: Any, bias: Any) -> Any:
    return hal.sigmoid(z + bias)


@hal.kernel
def subtract_targets(outputs: Any, labels: hal.Const, chosen: hal.Const) -> None:
    """This leaves the gradient of the cross-entropy with respect to what went into the last sigmoids."""
    row = hal.global_id()
    outputs[row, labels[chosen[row]]] -= 1


@hal.elementwise
def through_sigmoid(delta: Any, activation: Any) -> Any:
    return delta * activation * (1 - activation)


@dataclasses.dataclass
class Layer:
    weight: hal.Mirrored
    bias: hal.Mirrored


@dataclasses.dataclass
class Run:
    """All that a checkpoint holds."""

    layers: list[Layer]
    rng: hal.Generator
    step: int = 0

    @staticmethod
    def start(sizes: list[int], seed: int) -> Run:
        rng, layers = hal.Generator(seed), []
        for inputs, outputs in itertools.pairwise(sizes):
            layer = Layer(hal.Mirrored(np.zeros((inputs, outputs), "f4")), hal.Mirrored(np.zeros(outputs, "f4")))
            blas.scal(inputs**-0.5, rng.normal(out=layer.weight))
            layers.append(layer)
        return Run(layers, rng)

    @staticmethod
    def load(path: Path) -> Run:
        with np.load(path) as saved:
            rng = hal.Generator()
            rng.state = hal.random.State(*map(int, saved["rng"]))
            names = [(f"weight{k}", f"bias{k}") for k in range(saved["layers"])]
            return Run(
                [Layer(hal.Mirrored(saved[w]), hal.Mirrored(saved[b])) for w, b in names], rng, int(saved["step"])
            )

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"rng": np.array(dataclasses.astuple(self.rng.state), str)}
        for k, layer in enumerate(self.layers):
            arrays |= {f"weight{k}": layer.weight.read(), f"bias{k}": layer.bias.read()}
        unfinished = path.with_name(path.name + ".part")  # A kill must not cost the last checkpoint.
        with unfinished.open("wb") as file:
            np.savez(file, layers=len(self.layers), step=self.step, **arrays)
        unfinished.replace(path)

    def forward(self, images: Any) -> list[Any]:
        """The images, and each layer's activations."""
        activations = [images]
        for layer in self.layers:
            z = blas.gemm(activations[-1], layer.weight)
            activations.append(activate(z, layer.bias, out=z))
        return activations

    def gradients(self, images: hal.Mirrored, labels: hal.Mirrored, chosen: hal.Array) -> list[tuple[Any, Any]]:
        """For each layer, those of its weight and bias, summed over the chosen images."""
        batch, ones = hal.empty((len(chosen), images.shape[1]), np.float32), hal.ones(len(chosen), np.float32)
        pick(batch, images, chosen, ndrange=batch.shape)
        *inputs, delta = self.forward(batch)
        subtract_targets(delta, labels, chosen, ndrange=len(chosen))
        found = []
        for layer, below in zip(self.layers[::-1], inputs[::-1], strict=True):
            found.append((blas.gemm(below.T, delta), blas.gemv(delta.T, ones)))
            if below is not batch:
                delta = through_sigmoid(blas.gemm(delta, layer.weight.T), below)
        return found[::-1]


def digits(held_out: int) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float32], NDArray[np.int64]]:
    """The images and labels to train on, and those to test on."""
    images, labels = load_digits(return_X_y=True)
    order = np.random.RandomState(0).permutation(len(labels))
    images, labels = (images[order] / 8 - 1).astype(np.float32), labels[order]
    return images[held_out:], labels[held_out:], images[:held_out], labels[:held_out]


def train(options: argparse.Namespace, comm: hal.Communicator) -> None:
    *training, test_images, test_labels = digits(options.held_out)
    images, labels = map(hal.Mirrored, training)
    sizes = [images.shape[1], options.hidden, CLASSES]
    run = Run.load(options.resume) if options.resume else Run.start(sizes, options.seed)
    share = slice(options.batch * comm.rank // comm.size, options.batch * (comm.rank + 1) // comm.size)
    first, started = run.step, time.perf_counter()
    while run.step < options.steps:
        chosen = run.rng.integers(0, len(labels), options.batch)
        gradients = comm.allreduce(run.gradients(images, labels, chosen[share]))
        for layer, (weight, bias) in zip(run.layers, gradients, strict=True):
            blas.axpy(-options.rate / options.batch, weight, layer.weight)
            blas.axpy(-options.rate / options.batch, bias, layer.bias)
        run.step += 1
    if comm.rank == 0:
        seconds = time.perf_counter() - started
        if options.checkpoint:
            run.save(options.checkpoint)
        guesses = hal.argmax(run.forward(hal.Mirrored(test_images))[-1], axis=1).numpy()
        print(f"steps {first} to {run.step} on {hal.current_device()}, {comm.size} rank(s), in {seconds:.2f} s")
        print(f"held-out accuracy {np.mean(guesses == test_labels):.1%} of {len(test_labels)} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="such as cpu or gpu, whose devices the ranks share out, or one, as in rocm:1")
    parser.add_argument("--steps", type=int, default=1500, help="the step to stop at (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=64, help="images a step, over all ranks (default: %(default)s)")
    parser.add_argument("--hidden", type=int, default=64, help="hidden units of a new network (default: %(default)s)")
    parser.add_argument("--rate", type=float, default=0.8, help="the learning rate (default: %(default)s)")
    parser.add_argument("--held-out", type=int, default=360, help="images to test on (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of a new network (default: %(default)s)")
    parser.add_argument("--checkpoint", type=Path, help="save the run to this .npz file at the end")
    parser.add_argument("--resume", type=Path, help="go on from this checkpoint")
    options = parser.parse_args()
    if min(options.batch, options.hidden) < 1 or not 0 < options.held_out < 1797:
        parser.error("--batch and --hidden must be at least 1, and --held-out from 1 to 1796")
    try:
        device = hal.device(options.device)
        with device if ":" in (options.device or "") else hal.device_for_rank(backend=device.backend):
            train(options, hal.Communicator())
    except (OSError, ValueError, KeyError, hal.HalError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
