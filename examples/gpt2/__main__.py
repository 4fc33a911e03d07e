"""Continue a text with GPT-2, on any device."""

import argparse
import sys

from tokenizers import Tokenizer

import hal_core as hal

from . import Model, Weights, locate

parser = argparse.ArgumentParser(prog="python -m examples.gpt2", description=__doc__)
parser.add_argument("prompt")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder (default: %(default)s)")
parser.add_argument("--device", help="such as cpu, gpu or rocm:1 (default: the best present)")
parser.add_argument("--tokens", type=int, default=40, help="the most tokens to add (default: %(default)s)")
parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
parser.add_argument("--top-k", type=int, help="sample among this many of the likeliest tokens (default: all)")
parser.add_argument("--seed", type=int, help="makes sampling repeatable")
options = parser.parse_args()

try:
    device = hal.device(options.device)
    folder = locate(options.model)
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # It raises no narrower type.
        raise ValueError(f"{folder / 'tokenizer.json'} is damaged ({error}): fetch it again") from None
    prompt = tokenizer.encode(options.prompt.encode(errors="replace").decode()).ids
    model = Model(Weights.read(folder), device)
    added = model.generate(
        prompt, options.tokens, temperature=options.temperature, top_k=options.top_k, seed=options.seed
    )
except (OSError, ValueError, hal.HalError) as error:
    sys.exit(f"error: {error}")
print(tokenizer.decode(prompt + added))
