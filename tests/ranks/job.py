"""What the scenarios share: the communicator, their list, and data that any rank can work out for any other."""

import collections
import dataclasses

import numpy as np
import unified
from mpi4py import MPI

import hal_core as hal

hal.register(unified)
WORLD = MPI.COMM_WORLD
comm = hal.Communicator()
RANK, SIZE = comm.rank, comm.size
RANKS, LAST = range(SIZE), SIZE - 1
LARGE = 70_001
"""So many float32 make a bucket of their own, and a message that is not enclosed in its offer."""
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
SCENARIOS = {}


def scenario(everywhere):
    """One that is not for `everywhere` runs on the first device alone."""
    return lambda check: SCENARIOS.setdefault(check.__name__, (check, everywhere))


def data(rank, shape, dtype=np.float32, seed=0):
    """Whole numbers, so that float sums are exact in any order. Integers take their whole range."""
    rng, dtype = np.random.default_rng([rank, seed]), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.integers(1, 4, shape) * rng.choice([-1, 1], shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)


def total(shape, dtype=np.float32, seed=0, op="sum"):
    return UFUNCS[op].reduce([data(rank, shape, dtype, seed) for rank in RANKS], dtype=dtype)


def put(values, device):
    return np.array(values) if device == "numpy" else hal.array(values, device=device)


def mine(device, shape, dtype=np.float32, seed=0):
    return put(data(RANK, shape, dtype, seed), device)


def real(device):
    return hal.device("cpu" if device == "numpy" else device)


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    stride: int = 2
    name: str = "dense"


Pair = collections.namedtuple("Pair", "left right")


def model(rank, device):
    def leaf(seed, *shape, dtype=np.float32):
        return put(data(rank, shape, dtype, seed), device)

    items = [
        ("layers", [Layer(leaf(k, 8, k + 1), leaf(k + 20, k)) for k in range(12)]),
        ("embedding", leaf(40, 300, 301)),
        ("norm", Pair(leaf(41, dtype=np.float64), leaf(42, 5, dtype=np.float16))),
        (3, (None, leaf(43, 2, dtype=np.int64))),
    ]
    return dict(items[:: 1 if rank % 2 else -1])


def arrays(tree):
    layers = [array for layer in tree["layers"] for array in (layer.weight, layer.bias)]
    return [*layers, tree["embedding"], *tree["norm"], tree[3][1]]
