"""Time every public call that does work, on tiny, large and awkward operands, beside its nearest peers.

Each library runs in a process of its own, and the results must agree. The worst ratios are printed first; one above 1
means that hal-core is faster. The peers of `cpu` are NumPy and PyTorch, and those of a GPU are CuPy and PyTorch.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import math
import pickle  # noqa: F401  (the expressions use it)
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from problems import Job
from run import seconds

import hal_core as hal


@hal.elementwise
def add(a, b):
    return a + b


@hal.kernel
def add_kernel(out, a: hal.Const, b: hal.Const):
    out[hal.global_index()] = a[hal.global_index()] + b[hal.global_index()]


# x, y and z are matrices on the device in the layout under test, u and v are rows of two more, and c is a dense matrix.
# h is x on the host and k is y; i holds integers. The columns are hal-core, NumPy or CuPy (xp), and PyTorch.
CALLS = {
    "fill": ("z.fill(3) or z", "z.fill(3) or z", "z.fill_(3)"),
    "copy": ("x.copy()", "x.copy()", "x.clone(memory_format=xp.contiguous_format)"),
    "copy into": ("hal.copy(z, c) or z", "xp.copyto(z, c) or z", "z.copy_(c)"),
    "broadcast": ("z.__setitem__(..., u) or z",) * 3,
    "astype": (
        "x.astype(np.float16)",
        "x.astype(np.float16, order='C')",
        "x.to(xp.float16, memory_format=xp.contiguous_format)",
    ),
    "from NumPy": ("hal.array(h)", "xp.array(h, order='C')", "xp.from_numpy(h).to(place, copy=True).contiguous()"),
    "to NumPy": ("x.numpy()", "x.copy() if xp is np else x.get()", "x.contiguous().to('cpu', copy=True).numpy()"),
    "into NumPy": ("hal.copy(k, c) or k", "np.copyto(k, c if xp is np else c.get()) or k", "xp.from_numpy(k).copy_(c)"),
    "pickle": ("pickle.loads(pickle.dumps(c, 5))",) * 3,
    "kernel": ("add_kernel(z, x, y, ndrange=shape) or z", "xp.add(x, y, out=z)", "xp.add(x, y, out=z)"),
    "add": ("add(x, y)", "x + y", "x + y"),
    "add mixed": ("add(x, c, out=z)", "xp.add(x, c, out=z)", "xp.add(x, c, out=z)"),
    "add a row": ("add(x, u)", "x + u", "x + u"),
    "sigmoid": ("hal.sigmoid(x)", "1 / (1 + xp.exp(-x))", "xp.sigmoid(x)"),
    "sum": ("hal.sum(x)", "x.sum()", "x.sum()"),
    "sum of integers": ("hal.sum(i)", "i.sum()", "i.sum()"),
    "sum axis 0": ("hal.sum(x, 0)", "x.sum(0)", "x.sum(0)"),
    "sum axis 1": ("hal.sum(x, 1)", "x.sum(1)", "x.sum(1)"),
    "max": ("hal.max(x)", "x.max()", "x.max()"),
    "min axis 0": ("hal.min(x, 0)", "x.min(0)", "x.amin(0)"),
    "argmax": ("hal.argmax(x)", "x.argmax()", "x.argmax()"),
    "argmax axis 1": ("hal.argmax(x, 1)", "x.argmax(1)", "x.argmax(1)"),
    "scal": ("blas.scal(-1, z)", "xp.multiply(z, -1, out=z)", "z.mul_(-1)"),
    "axpy": ("blas.axpy(2, x, z)", "xp.add(z, 2 * x, out=z)", "z.add_(x, alpha=2)"),
    "dot": ("blas.dot(x, y)", "xp.vdot(x, y)", "xp.dot(x.reshape(-1), y.reshape(-1))"),
    "nrm2": ("blas.nrm2(x)", "xp.linalg.norm(x)", "xp.linalg.norm(x)"),
    "asum": ("blas.asum(x)", "abs(x).sum()", "xp.linalg.vector_norm(x, 1)"),
    "iamax": ("blas.iamax(x)", "abs(x).argmax()", "x.abs().argmax()"),
    "gemv": ("blas.gemv(x, u)", "x @ u", "xp.mv(x, u)"),
    "ger": ("blas.ger(u, v, z)", "xp.add(z, xp.outer(u, v), out=z)", "z.addr_(u, v)"),
    "gemm": ("blas.gemm(x, y)", "x @ y", "x @ y"),
}

# These take no operand, or their cost does not depend on its layout.
DENSE_ONLY = {
    "empty": (
        "hal.empty(shape, np.float32).shape",
        "xp.empty(shape, np.float32).shape",
        "xp.empty(shape, device=place).shape",
    ),
    "ones": ("hal.ones(shape, np.float32)", "xp.ones(shape, np.float32)", "xp.ones(shape, device=place)"),
    "slice": ("x[1:, ::2]",) * 3,
    "reshape": ("x.reshape(-1)",) * 3,
    "transpose": ("x.T",) * 3,
    "item": ("x[1, 2].item()",) * 3,
    "set an item": ("z.__setitem__((1, 2), 5) or z",) * 3,
    "from_dlpack": ("hal.from_dlpack(x)", "xp.from_dlpack(x)", "xp.from_dlpack(x)"),
    "synchronize": ("wait() or 0",) * 3,
    "random uniform": ("rng.random(out=z)", "rng.random(shape, np.float32, out=z)", "z.uniform_()"),
    "random normal": ("rng.normal(out=z)", "rng.standard_normal(dtype=np.float32, out=z)", "z.normal_()"),
    "random integers": (
        "rng.integers(0, 1000, shape, np.int32)",
        "rng.integers(0, 1000, shape, np.int32)",
        "xp.randint(0, 1000, shape, dtype=xp.int32, device=place)",
    ),
}

LAYOUTS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "dense": (1, lambda x: x),
    "transposed": (1, lambda x: x.T),
    "strided": (2, lambda x: x[:, ::2]),
}
"""How much wider the allocation is than the view, and the view."""


def library(peer: str, spec: str) -> dict[str, Any]:
    """The names that a peer's expressions use, with `put` and `get` to move arrays."""
    if peer == "hal_core":
        hal.set_device(spec)
        names = {"put": hal.array, "wait": hal.current_device().synchronize, "rng": hal.Generator(0), "blas": hal.blas}
        return names | {"get": lambda x: x.numpy() if isinstance(x, hal.Array) else x}
    xp, gpu = importlib.import_module(peer), spec != "cpu"
    if peer == "torch":
        place = xp.device("cuda" if gpu else "cpu")
        names = {"put": lambda x: xp.tensor(x, device=place), "wait": xp.cuda.synchronize if gpu else lambda: None}
        return names | {"xp": xp, "place": place, "get": lambda x: x.cpu().numpy() if xp.is_tensor(x) else x}
    names = {"xp": xp, "put": xp.array, "wait": xp.cuda.Device().synchronize if gpu else lambda: None}
    return names | {"rng": xp.random.default_rng(0), "get": lambda x: x.get() if hasattr(x, "get") else x}


def fingerprint(values: Any) -> float:
    """A sum to which both values and their places matter."""
    flat = np.asarray(values).reshape(-1)
    sample = flat[:: flat.size >> 12 | 1].astype(np.float64)
    return float(np.abs(sample) @ np.linspace(1, 2, sample.size))


def work(peer: str, options: argparse.Namespace) -> None:
    names, column = globals() | library(peer, options.device), {"hal_core": 0, "torch": 2}.get(peer, 1)
    put, random = names["put"], np.random.default_rng(0)
    for size, n in {"tiny": 17, "large": options.side}.items():
        for layout, (wider, view) in LAYOUTS.items():
            if size == "tiny" and layout != "dense":
                continue
            a, b = random.random((2, n, wider * n), np.float32)
            original = put(b)
            operands = {"x": put(a), "y": put(b), "h": a, "k": b.copy(), "i": put((a * 99).astype(np.int32))}
            names |= {name: view(x) for name, x in operands.items()} | {"shape": (n, n), "c": put(a[:, :n].copy())}
            names |= {"u": names["x"][1], "v": names["y"][2]}
            for name, spellings in (CALLS | DENSE_ONLY if layout == "dense" else CALLS).items():
                if not options.names or any(part in name for part in options.names):
                    names["z"] = view(original.clone() if peer == "torch" else original.copy())
                    call = eval(f"lambda: {spellings[column]}", names)
                    result = fingerprint(names["get"](call()))
                    time = seconds(Job(call, lambda: None, names["wait"]), options.device != "cpu", options.seconds)
                    print(json.dumps([f"{name}, {size} {layout}", time, result]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CALL", help="parts of the calls' names; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", type=int, help="of the large matrices (1531 on the CPU, else 4099)")
    parser.add_argument("--seconds", type=float, default=0.05, help="how long to time each call")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.side = options.side or (1531 if options.device == "cpu" else 4099)
    if options.worker:
        return work(options.worker, options)
    peers = [p for p in ("numpy" if options.device == "cpu" else "cupy", "torch") if importlib.util.find_spec(p)]
    rows: dict[str, list[tuple[float, float]]] = {}
    for peer in ("hal_core", *peers):
        for line in subprocess.check_output([sys.executable, __file__, *sys.argv[1:], "--worker", peer]).splitlines():
            name, *measured = json.loads(line)
            rows.setdefault(name, []).append(tuple(measured))
    ratios = {name: min(time for time, _ in row[1:]) / row[0][0] for name, row in rows.items()}
    print(f"{'microseconds':34}", *(f"{peer:>10}" for peer in ("hal_core", *peers)), f"{'vs best':>8}")
    for name in sorted(rows, key=ratios.get):
        print(f"{name:34}", *(f"{time * 1e6:10,.1f}" for time, _ in rows[name]), f"{ratios[name]:7.2f}x")
    wrong = [
        name
        for name, row in rows.items()
        if not all(math.isclose(result, row[0][1], rel_tol=0.3 if "random" in name else 2e-3) for _, result in row)
    ]
    if wrong:
        sys.exit(f"results differ: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
