"""Writes the pickles of the hal-core that is imported: `python tests/stored/write.py FOLDER`.

Each folder beside this file was written by a release and never changes. `tests/stored/test_stored.py` opens them all.
A release that stores something in a new form adds a folder.
"""

import pickle
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

import hal_core as hal

DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
).split()


def arrays():
    base, columns = hal.array(np.arange(24).reshape(4, 6), np.int32), np.asfortranarray(np.arange(6.0).reshape(2, 3))
    borrowed, hidden = hal.asarray(columns), hal.array(np.arange(10.0))
    return {
        "dtypes": {name: hal.array(np.arange(6).reshape(2, 3).astype(name)) for name in DTYPES},
        "special": hal.array([-0.0, np.inf, np.nan, 5e-324]),
        "number": hal.array(2.5),
        "empty": hal.empty((0, 3), np.uint16),
        "tied": [base, base.T, base[1], base[::-1, 1::2], base.reshape(2, 12)[:, None, 3]],
        "without their base": [hidden[2:6], hidden[4:8]],
        "borrowed": [borrowed, borrowed[1]],
        "reversed": hal.asarray(np.arange(8.0)[::-2]),
        "broadcast": hal.asarray(np.broadcast_to(np.arange(3.0), (2, 3))),
        "from ref": hal.array([1, 2, 3], device="ref")[1:],
        "devices": [hal.device("cpu"), hal.device("ref:1")],
    }


def draws(rng):
    found = [rng.bits(5), rng.integers(0, 1000, 3), rng.integers(-5, 5, 3, np.int8)]
    for name in ("float16", "bfloat16", "float32", "float64"):
        found += [rng.random(3, name), rng.normal(3, name)]
    found += [child.bits(2) for child in rng.spawn(2)]
    return [x.numpy().tolist() for x in found]


def generators():
    """Each generator, with what it went on to draw."""
    used = hal.Generator(2**64 - 1)
    used.normal(7)
    deep = used.spawn(3)[2]
    for _ in range(30):  # Far enough down to need a new key.
        deep = deep.spawn(2)[1]
    chosen = {"seed 42": hal.Generator(42), "used": used, "child": used.spawn(1)[0], "deep": deep}
    return {name: (rng.to("ref"), rng.state, draws(rng)) for name, rng in chosen.items()}


def nodes():
    w = hal.array(np.arange(6.0).reshape(2, 3))
    return {
        "fill": hal.Fill((2, 3), 1.5, np.float32),
        "one": hal.OneElement((2, 3), (1, 2), 7, np.int16),
        "conv": hal.ConvWeight(w, 1),
        "flipped": hal.ConvWeight(np.arange(6.0).reshape(2, 3), (0, 1), flipped=True),
        "adapted": hal.Adapted(w, np.flip, np.flip, 0),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    hal.set_device("cpu")
    for make in (arrays, generators, nodes) if hasattr(hal, "Fill") else (arrays, generators):
        for protocol in (2, 5):
            (folder / f"{make.__name__}.{protocol}.pickle").write_bytes(pickle.dumps(make(), protocol))
