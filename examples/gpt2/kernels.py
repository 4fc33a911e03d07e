"""All of GPT-2 but its matrix products.

Each row of activations belongs to one token, and the first row is token `start[()]` of the text. That number lives on
the device, so one graph serves every step. A product's bias is added by the kernel that reads the product next.
"""

import math
from typing import Any

import numpy as np

import hal_core as hal

ZERO, LOWEST = np.float32(0), np.float32(-math.inf)


@hal.kernel
def embed(x: Any, text: hal.Const, start: hal.Const, tokens: hal.Const, positions: hal.Const) -> None:
    row, i = hal.global_index()
    at = start[()] + row
    x[row, i] = tokens[text[at], i] + positions[at, i]


@hal.kernel
def layer_norm(out: Any, x: Any, pending: hal.Const, norm: hal.Const, epsilon: float) -> None:
    """Add the bias `pending` to `x`, and normalise each row into `out`. A group does a row."""
    row, me, step, width = hal.group_id(0), hal.local_id(), hal.group_size(), x.shape[1]
    total = squares = ZERO
    for i in range(me, width, step):
        x[row, i] += pending[i]
        total += x[row, i]
    mean = hal.group_sum(total) / width
    for i in range(me, width, step):
        squares += (x[row, i] - mean) ** 2
    scale = 1 / math.sqrt(hal.group_sum(squares) / width + epsilon)
    for i in range(me, width, step):
        out[row, i] = (x[row, i] - mean) * scale * norm.weight[i] + norm.bias[i]


@hal.elementwise
def gelu(product: Any, bias: Any) -> Any:
    x = product + bias
    return 0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@hal.kernel
def remember(keys: Any, values: Any, qkv: Any, bias: hal.Const, start: hal.Const) -> None:
    """Finish the queries, and put the keys and values in the cache. `qkv` is (row, 3, head, depth)."""
    row, head, d = hal.global_index()
    at = start[()] + row
    qkv[row, 0, head, d] = (qkv[row, 0, head, d] + bias[0, head, d]) / math.sqrt(qkv.shape[3])
    keys[head, d, at] = qkv[row, 1, head, d] + bias[1, head, d]
    values[head, at, d] = qkv[row, 2, head, d] + bias[2, head, d]


@hal.kernel
def attend(out: Any, qkv: hal.Const, keys: hal.Const, values: hal.Const, start: hal.Const, context: hal.Static) -> None:
    """Causal attention. A group does one head of one row, and is shaped (1, 1, teams, depth)."""
    row, head, team, d = hal.global_index()
    me, step, teams, depth = hal.local_id(), hal.group_size(), hal.group_size(2), hal.group_size(3)
    seen = start[()] + row + 1
    scores, sums = hal.shared(context, np.float32), hal.shared((teams, depth), np.float32)

    best, total, mixed = LOWEST, ZERO, ZERO
    for t in range(me, seen, step):
        score = ZERO
        for k in range(depth):
            score += qkv[row, 0, head, k] * keys[head, k, t]
        scores[t], best = score, max(best, score)
    best = hal.group_max(best)
    for t in range(me, seen, step):
        scores[t] = math.exp(scores[t] - best)
        total += scores[t]
    total = hal.group_sum(total)

    for t in range(team, seen, teams):
        mixed += scores[t] * values[head, t, d]
    sums[team, d] = mixed
    hal.barrier()
    if team == 0:
        for other in range(1, teams):
            mixed += sums[other, d]
        out[row, head * depth + d] = mixed / total


@hal.kernel
def cutoff(out: Any, logits: hal.Const, k: int) -> None:
    """One group bisects for a level that the `k` greatest logits reach, and no others but their equals."""
    me, step = hal.local_id(), hal.group_size()
    low, high = -LOWEST, LOWEST
    for i in range(me, len(logits), step):
        low, high = min(low, logits[i]), max(high, logits[i])
    low, high = hal.group_min(low), 2 * abs(hal.group_max(high)) + 1
    while low < (middle := (low + high) / 2) < high:
        above = np.int32(0)
        for i in range(me, len(logits), step):
            above += logits[i] >= middle
        above = hal.group_sum(above)
        low, high = middle if above >= k else low, middle if above <= k else high
    if me == 0:
        out[()] = low


@hal.elementwise
def perturb(logit: Any, uniform: Any, temperature: float, least: Any) -> Any:
    """Add Gumbel noise, after which the greatest logit is a sample of the softmax."""
    noise = -math.log(-math.log(max(uniform, 2.0**-25)))
    return logit + temperature * noise if logit >= least else LOWEST


@hal.kernel(ndrange=())
def append(text: Any, start: Any, token: hal.Const, rows: int) -> None:
    """Step past the `rows` tokens that have been read, to the new one."""
    start[()] += rows
    text[start[()]] = token[()]
