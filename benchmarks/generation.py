"""Time examples/gpt2 beside PyTorch: greedy generation at batch 1 in float32, from the prompt to the last token.

Each peer runs in a process of its own, and must give the same tokens and nearly the same last logits.
A ratio above 1 means that hal-core is faster.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

from gpt2 import Model, Weights, locate

DISTILGPT2 = {"n_layer": 6, "n_head": 12, "n_embd": 768, "n_positions": 1024, "vocab_size": 50257}


def save_seeded(folder: Path, config: dict[str, int]) -> None:
    """A checkpoint of random weights, whose blocks are strong enough that the text does not just repeat a token."""
    rng, width = np.random.default_rng(0), config["n_embd"]

    def normal(scale, *shape):
        return rng.standard_normal(shape, np.float32) * np.float32(scale)

    tensors = {"wte.weight": normal(0.1, config["vocab_size"], width)}
    tensors["wpe.weight"] = normal(1, config["n_positions"], width)
    linear = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for n, (name, (rows, columns)) in itertools.product(range(config["n_layer"]), linear.items()):
        tensors[f"h.{n}.{name}.weight"] = normal(1.5 / (rows * width) ** 0.5, rows * width, columns * width)
        tensors[f"h.{n}.{name}.bias"] = normal(0.1, columns * width)
    for name in ["ln_f", *(f"h.{n}.ln_{k}" for n in range(config["n_layer"]) for k in (1, 2))]:
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = 1 + normal(0.1, width), normal(0.1, width)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", "eos_token_id": None, **config}))


def with_hal(folder, device, prompt, count):
    model = Model(dataclasses.replace(Weights.read(folder), end_of_text=None), device)
    yield lambda: (model.generate(prompt, count), model.logits.numpy())


class TorchModel:
    """The leanest eager code that we know: a cache made once, fused attention, no modules and no waits."""

    def __init__(self, weights, device, by_rows):
        import torch

        def moved(x, transposed=False):
            x = torch.tensor(x, device=device)
            return x if not transposed else x.T if by_rows else x.T.contiguous()

        self.w, self.device = weights, device
        self.tokens, self.positions = moved(weights.tokens), moved(weights.positions)
        self.head, self.final_norm = moved(weights.head, True), [*map(moved, weights.final_norm)]
        self.blocks = [[(moved(w, w.ndim == 2), moved(b)) for w, b in block] for block in weights.blocks]
        context, width = self.positions.shape
        shape = (2, 1, weights.heads, context, width // weights.heads)
        self.caches = [torch.zeros(shape, device=device) for _ in self.blocks]

    def forward(self, tokens, positions, attend):
        import torch
        from torch.nn.functional import gelu, layer_norm

        x = self.tokens.index_select(0, tokens).add_(positions)
        (rows, width), heads, epsilon = x.shape, self.w.heads, self.w.epsilon
        for (ln1, qkv, out, ln2, up, down), cache in zip(self.blocks, self.caches, strict=True):
            h = torch.addmm(qkv[1], layer_norm(x, (width,), *ln1, epsilon), qkv[0])
            h = attend(h.view(1, rows, 3, heads, -1).permute(2, 0, 3, 1, 4), cache)
            x += torch.addmm(out[1], (h.transpose(1, 2) if rows > 1 else h).reshape(rows, width), out[0])
            h = gelu(torch.addmm(up[1], layer_norm(x, (width,), *ln2, epsilon), up[0]), approximate="tanh")
            x += torch.addmm(down[1], h, down[0])
        return layer_norm(x[-1:], (width,), *self.final_norm, epsilon) @ self.head

    def eager(self, tokens, start):
        from torch.nn.functional import scaled_dot_product_attention

        rows = len(tokens)

        def attend(qkv, cache):
            cache.narrow(3, start, rows).copy_(qkv[1:])
            return scaled_dot_product_attention(qkv[0], *cache.narrow(3, 0, start + rows).unbind(), is_causal=rows > 1)

        return self.forward(tokens, self.positions[start : start + rows], attend)


def with_torch(folder, device, prompt, count):
    import torch

    @torch.inference_mode()
    def generate(model):
        tokens, start, added = torch.tensor(prompt, device=device), 0, []
        for _ in range(count):
            logits = model.eager(tokens, start)
            start, tokens = start + len(tokens), logits.argmax(1)
            added.append(tokens)
        return torch.cat(added).tolist(), logits[0].cpu().numpy()

    weights = Weights.read(folder)
    for by_rows in (True, False):
        yield functools.partial(generate, TorchModel(weights, device, by_rows))


def with_torch_graphs(folder, device, prompt, count):
    """The step as one CUDA graph. It attends, under a mask, to only as much of the cache as this text will fill."""
    import torch

    length = -(-(len(prompt) + count) // 16) * 16
    token, at = torch.zeros(1, dtype=torch.long, device=device), torch.zeros(1, dtype=torch.long, device=device)
    text = torch.zeros(length, dtype=torch.long, device=device)
    masks = torch.full((length, length), -torch.inf, device=device).triu(1)

    def step(model, fused):
        mask = masks.index_select(0, at)

        def attend(qkv, cache):
            keys, values = cache.index_copy_(3, at, qkv[1:]).narrow(3, 0, length)
            if fused:
                return torch.nn.functional.scaled_dot_product_attention(qkv[0], keys, values, mask)
            return torch.baddbmm(mask, qkv[0, 0], keys[0].mT, alpha=keys.shape[-1] ** -0.5).softmax(-1) @ values[0]

        logits = model.forward(token, model.positions.index_select(0, at), attend)
        text.index_copy_(0, at.add_(1), torch.argmax(logits, 1, out=token))
        return logits

    def generate(model, graph, logits):
        torch.argmax(model.eager(torch.tensor(prompt, device=device), 0), 1, out=token)
        text.index_copy_(0, at.fill_(len(prompt)), token)
        for _ in range(count - 1):
            graph.replay()
        return text[len(prompt) : len(prompt) + count].tolist(), logits[0].cpu().numpy()

    weights = Weights.read(folder)
    for by_rows in (True, False):
        model = TorchModel(weights, device, by_rows)
        for fused in (True, False):
            at.zero_()
            step(model, fused)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                logits = step(model, fused)
            yield functools.partial(generate, model, graph, logits)


def with_transformers(folder, device, prompt, count):
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).to(device)
    model.generation_config.eos_token_id = None

    @torch.inference_mode()
    def generate():
        options = {"max_new_tokens": count, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        result = model.generate(torch.tensor([prompt], device=device), **options)
        return result.sequences[0, len(prompt) :].tolist(), result.logits[-1][0].cpu().numpy()

    yield generate


PEERS = {"hal": with_hal, "torch": with_torch, "torch_graphs": with_torch_graphs, "transformers": with_transformers}
"""Each yields its forms, such as the two layouts of the matrices, and is credited with the fastest."""


def work(peer: str, folder: Path, result: Path, options: argparse.Namespace) -> None:
    prompt = np.random.default_rng(1).integers(0, DISTILGPT2["vocab_size"], options.prompt).tolist()
    summary = min if options.device == "cpu" else statistics.median
    found = []
    for generate in PEERS[peer](folder, options.device, prompt, options.tokens):
        tokens, logits = generate()
        times = []
        for _ in range(options.repeats):
            start = time.perf_counter()
            generate()
            times.append(time.perf_counter() - start)
        found.append({"seconds": summary(times), "tokens": tokens, "logits": logits})
    np.savez(result, **min(found, key=lambda form: form["seconds"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--model", help="a hub name or a folder; by default, seeded weights of distilgpt2's shapes")
    parser.add_argument("--peers", help=f"a comma-separated list of any of {', '.join(list(PEERS)[1:])}")
    parser.add_argument("--prompt", type=int, default=32, help="its length in tokens")
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate")
    parser.add_argument("--repeats", type=int, default=5, help="the best counts on a CPU, and the median on a GPU")
    parser.add_argument("--threads", help="limit every peer to this many")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker[0], *map(Path, options.worker[1:]), options)
    usable = [peer for peer in list(PEERS)[1:] if peer != "torch_graphs" or options.device == "cuda"]
    peers = [peer for peer in usable if options.peers is None or peer in options.peers.split(",")]
    limits = [f"{library}_NUM_THREADS" for library in ("HAL", "OMP", "MKL", "OPENBLAS") if options.threads]
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = locate(options.model) if options.model else Path(scratch)
        if not options.model:
            save_seeded(folder, DISTILGPT2)
        print(f"{'':14}{'ms a token':>12}{'ratio':>8}")
        for peer in ["hal", *peers]:
            file = Path(scratch, f"{peer}.npz")
            command = [sys.executable, __file__, *sys.argv[1:], "--worker", peer, str(folder), str(file)]
            subprocess.run(command, env=os.environ | dict.fromkeys(limits, options.threads), check=True)
            theirs = results[peer] = dict(np.load(file))
            ours, seconds = results["hal"], theirs["seconds"]
            print(f"{peer:14}{seconds / options.tokens * 1e3:12.3f}{seconds / ours['seconds']:8.2f}", flush=True)
            near = np.linalg.norm(ours["logits"] - theirs["logits"]) <= 1e-4 * np.linalg.norm(theirs["logits"])
            if not near or not np.array_equal(ours["tokens"], theirs["tokens"]):
                sys.exit(f"the results of {peer} differ from those of hal-core")


if __name__ == "__main__":
    main()
