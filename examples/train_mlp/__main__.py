"""Train a sigmoid network on scikit-learn's digits. It needs scikit-learn, and mpi4py for several ranks.

    python examples/train_mlp --device cpu --steps 500 --checkpoint run.npz
    mpiexec -n 4 python examples/train_mlp --device gpu --resume run.npz

Every rank draws the same batch and works on its share of it. So the random stream is the same on any device and any
number of ranks, and the weights differ only by rounding.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import os
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits  # type: ignore[import-untyped]

import hal_core as hal
from hal_core import blas

IMAGES, PIXELS, CLASSES = 1797, 64, 10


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
    held_out: int
    step: int = 0

    @staticmethod
    def start(hidden: int, held_out: int, seed: int) -> Run:
        rng, layers = hal.Generator(seed), []
        for inputs, outputs in itertools.pairwise([PIXELS, hidden, CLASSES]):
            layer = Layer(hal.Mirrored(np.zeros((inputs, outputs), "f4")), hal.Mirrored(np.zeros(outputs, "f4")))
            blas.scal(inputs**-0.5, rng.normal(out=layer.weight))
            layers.append(layer)
        return Run(layers, rng, held_out)

    @staticmethod
    def load(path: Path) -> Run:
        rng = hal.Generator()
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                rng.state = hal.random.State(*map(int, saved["rng"]))
                names = [(f"weight{k}", f"bias{k}") for k in range(saved["layers"])]
                layers = [Layer(hal.Mirrored(saved[w]), hal.Mirrored(saved[b])) for w, b in names]
                return Run(layers, rng, int(saved["held_out"]), int(saved["step"]))
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is damaged, or is not from --checkpoint: {error}") from None

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"rng": np.array(dataclasses.astuple(self.rng.state), str)}
        for k, layer in enumerate(self.layers):
            arrays |= {f"weight{k}": layer.weight.read(), f"bias{k}": layer.bias.read()}
        unfinished = path.with_name(path.name + ".part")  # A kill must not cost the last checkpoint.
        try:
            with unfinished.open("wb") as file:
                np.savez(file, layers=len(self.layers), held_out=self.held_out, step=self.step, **arrays)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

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


def train(options: argparse.Namespace, comm: hal.Communicator | None) -> None:
    rank, ranks = (comm.rank, comm.size) if comm else (0, 1)
    checkpoint = options.checkpoint if rank == 0 else None
    if checkpoint and (checkpoint.is_dir() or not os.access(f"{checkpoint.parent}/", os.W_OK)):
        raise ValueError(f"--checkpoint must name a file in a folder that can be written, not {checkpoint}")
    run = Run.load(options.resume) if options.resume else Run.start(options.hidden, options.held_out, options.seed)
    if comm:
        comm.broadcast(run)  # It raises if the ranks have read checkpoints of different steps.
    *training, test_images, test_labels = digits(run.held_out)
    images, labels = map(hal.Mirrored, training)
    share = slice(options.batch * rank // ranks, options.batch * (rank + 1) // ranks)
    first, started = run.step, time.perf_counter()
    while run.step < options.steps:
        chosen = run.rng.integers(0, len(labels), options.batch)
        gradients = run.gradients(images, labels, chosen[share])
        if comm:
            comm.allreduce(gradients)
        for layer, (weight, bias) in zip(run.layers, gradients, strict=True):
            blas.axpy(-options.rate / options.batch, weight, layer.weight)
            blas.axpy(-options.rate / options.batch, bias, layer.bias)
        run.step += 1
        if checkpoint and run.step % options.every == 0:
            run.save(checkpoint)
    if checkpoint:
        run.save(checkpoint)
    if rank == 0:
        guesses = hal.argmax(run.forward(hal.Mirrored(test_images))[-1], axis=1).numpy()
        seconds = time.perf_counter() - started
        print(f"steps {first} to {run.step} on {hal.current_device()}, {ranks} rank(s), in {seconds:.2f} s")
        print(f"held-out accuracy {np.mean(guesses == test_labels):.1%} of {len(test_labels)} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="such as cpu or gpu, whose devices the ranks share out, or one, as in rocm:1")
    parser.add_argument("--steps", type=int, default=1500, help="the step to stop at (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=64, help="images a step, over all ranks (default: %(default)s)")
    parser.add_argument("--hidden", type=int, default=64, help="hidden units of a new network (default: %(default)s)")
    parser.add_argument("--rate", type=float, default=0.8, help="the learning rate (default: %(default)s)")
    parser.add_argument("--held-out", type=int, default=360, help="images to test a new run on (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of a new network (default: %(default)s)")
    parser.add_argument("--checkpoint", type=Path, help="save the run to this .npz file, on the way and at the end")
    parser.add_argument("--every", type=int, default=500, help="steps between checkpoints (default: %(default)s)")
    parser.add_argument("--resume", type=Path, help="go on from this checkpoint")
    options = parser.parse_args()
    if min(options.batch, options.hidden, options.every) < 1 or options.steps < 0:
        parser.error("--batch, --hidden and --every must be at least 1, and --steps at least 0")
    if not (0 < options.held_out < IMAGES and 0 < options.rate <= 1000):
        parser.error(f"--held-out must be from 1 to {IMAGES - 1}, and --rate above 0 and at most 1000")
    try:
        comm, device = hal.Communicator.if_parallel(), hal.device(options.device)
        with device if ":" in (options.device or "") else hal.device_for_rank(backend=device.backend):
            train(options, comm)
    except (OSError, ValueError, MemoryError, hal.HalError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
