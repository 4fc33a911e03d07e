"""The forward pass with its key-value cache, and the loop that generates tokens."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import hal_core as hal
from hal_core import blas

from . import kernels
from .weights import Affine, Weights

STEPS_BETWEEN_WAITS = 16
"""The host looks for the end of the text only this often, so that the device always has work queued."""


class Model:
    """GPT-2 on one device. It has one cache, so it generates one text at a time."""

    def __init__(self, weights: Weights, device: hal.Device | str | None = None) -> None:
        self.device = hal.device(device)
        self.weights: Weights = hal.to(weights, self.device)
        (self.vocabulary, self.width), self.context = weights.tokens.shape, len(weights.positions)
        self.depth = self.width // weights.heads
        with self.device:
            self.text, self.start = hal.zeros(self.context, np.int64), hal.zeros((), np.int64)
            self.logits = hal.empty(self.vocabulary, np.float32)
            self.no_bias = hal.zeros(self.width, np.float32)
            # In these layouts, neighbouring work-items read neighbouring elements.
            self.keys = hal.empty((len(weights.blocks), weights.heads, self.depth, self.context), np.float32)
            self.values = hal.empty((len(weights.blocks), weights.heads, self.context, self.depth), np.float32)
            with hal.capture() as self.step:
                self.forward(rows=1)
            with hal.capture() as self.greedy_step:
                self.forward(rows=1)
                kernels.append(self.text, self.start, hal.argmax(self.logits), 1)

    def forward(self, rows: int) -> None:
        """Read `rows` tokens of the text from `start` on, and set `logits` for the token that follows them."""
        w, start = self.weights, self.start
        x, h = (hal.empty((rows, self.width), np.float32, device=self.device) for _ in range(2))
        teams = min(8, self.depth, self.device.info.max_group_size // self.depth)

        def normalise(pending: hal.Array, norm: Affine) -> None:
            items = min(self.width, self.device.info.max_group_size)
            kernels.layer_norm(h, x, pending, norm, w.epsilon, ndrange=(rows, items), group=(1, items))

        kernels.embed(x, self.text, start, w.tokens, w.positions, ndrange=x.shape)
        pending = self.no_bias
        for n, block in enumerate(w.blocks):
            keys, values, heads = self.keys[n], self.values[n], (w.heads, self.depth)
            normalise(pending, block.attention_norm)
            qkv = blas.gemm(h, block.attention_in.weight.T).reshape(rows, 3, *heads)
            bias = block.attention_in.bias.reshape(3, *heads)
            kernels.remember(keys, values, qkv, bias, start, ndrange=(rows, *heads))
            ndrange, group = (rows, w.heads, teams, self.depth), (1, 1, teams, self.depth)
            kernels.attend(h, qkv, keys, values, start, self.context, ndrange=ndrange, group=group)
            blas.gemm(h, block.attention_out.weight.T, x, beta=1)

            normalise(block.attention_out.bias, block.mlp_norm)
            hidden = blas.gemm(h, block.mlp_in.weight.T)
            kernels.gelu(hidden, block.mlp_in.bias, out=hidden)
            blas.gemm(hidden, block.mlp_out.weight.T, x, beta=1)
            pending = block.mlp_out.bias
        normalise(pending, w.final_norm)
        blas.gemv(w.head, h[-1], self.logits)

    def generate(
        self,
        prompt: Sequence[int],
        count: int,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> list[int]:
        """The `count` tokens that follow `prompt`, or fewer if one ends the text. A temperature of 0 is greedy."""
        self._check(prompt, count, temperature, top_k)
        rng, least = hal.Generator(seed, self.device), hal.full((), -math.inf, np.float32, device=self.device)
        items, end = min(self.vocabulary, self.device.info.max_group_size), self.weights.end_of_text

        def choose(rows: int) -> None:
            scores = self.logits
            if temperature:
                if top_k:
                    kernels.cutoff(least, scores, min(top_k, self.vocabulary), ndrange=items, group=items)
                scores = kernels.perturb(scores, rng.random(self.vocabulary, np.float32), float(temperature), least)
            kernels.append(self.text, self.start, hal.argmax(scores), rows)

        self.text[: len(prompt)] = np.array(prompt)
        self.start.fill(0)
        added: list[int] = []
        for n in range(1, count + 1):
            if n == 1:
                self.forward(len(prompt))
                choose(len(prompt))
            elif temperature:
                self.step.replay()
                choose(1)
            else:
                self.greedy_step.replay()
            if n % STEPS_BETWEEN_WAITS == 0 or n == count:
                added += self.text[len(prompt) + len(added) : len(prompt) + n].numpy().tolist()
                if end is not None and end in added:
                    return added[: added.index(end) + 1]
        return added

    def _check(self, prompt: Sequence[int], count: int, temperature: float, top_k: int | None) -> None:
        if not len(prompt):
            raise ValueError("the prompt is empty: give at least one token to continue from")
        if count < 0:
            raise ValueError(f"the number of new tokens must be 0 or more, not {count}")
        if len(prompt) + count > self.context:
            raise ValueError(
                f"the prompt is too long: its {len(prompt)} tokens and {count} new ones exceed the model's context "
                f"of {self.context}. Shorten it, or ask for fewer tokens"
            )
        if unknown := [token for token in prompt if not 0 <= token < self.vocabulary]:
            raise ValueError(f"the prompt has token {unknown[0]}, and the model's are 0 to {self.vocabulary - 1}")
        if not 0 <= temperature <= 1e30:
            raise ValueError(f"the temperature must be from 0 to 1e30, not {temperature}")
        if top_k is not None and top_k < 1:
            raise ValueError(f"top-k must be 1 or more, not {top_k}")
