"""Finds a Hugging Face checkpoint of GPT-2, and arranges its tensors as a tree that `hal.to` can move."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (it teaches NumPy the bfloat16 that a checkpoint may hold)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

FILES = ("config.json", "model.safetensors", "tokenizer.json")
ARCHITECTURE = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}
"""The settings that the kernels assume, which are also the defaults."""


def locate(model: str) -> Path:
    """The folder of a model, which is downloaded if `model` is a hub name."""
    folder = Path(model)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(model, allow_patterns=list(FILES)))
        except (OSError, ValueError) as error:
            raise FileNotFoundError(f"{model!r} is no folder, and the hub did not supply it: {error}") from None
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{model} lacks {' and '.join(missing)}: save it with save_pretrained()")
    return folder


class Affine(NamedTuple):
    """A layer norm's gain and bias, or a linear layer's matrix, with a row for each output, and bias."""

    weight: Any
    bias: Any


class Block(NamedTuple):
    attention_norm: Affine
    attention_in: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


@dataclass(frozen=True)
class Weights:
    """The arrays are NumPy's as they are read, and `hal.Array`s once they have been moved."""

    tokens: Any
    positions: Any
    blocks: list[Block]
    final_norm: Affine
    head: Any
    heads: int
    epsilon: float
    end_of_text: int | None

    @classmethod
    def read(cls, folder: Path) -> Weights:
        """The checkpoint in a folder, as float32."""
        try:
            return cls.of(json.loads((folder / "config.json").read_bytes()), load_file(folder / "model.safetensors"))
        except SafetensorError as error:
            raise ValueError(f"{folder / 'model.safetensors'} is damaged ({error}): fetch it again") from None
        except json.JSONDecodeError as error:
            raise ValueError(f"{folder / 'config.json'} is damaged ({error}): fetch it again") from None
        except KeyError as error:
            raise ValueError(f"the checkpoint in {folder} lacks {error}: it must be a whole GPT-2") from None

    @classmethod
    def of(cls, config: Mapping[str, Any], tensors: Mapping[str, Any]) -> Weights:
        """From a configuration and tensors under the names that transformers gives them."""
        for setting, needed in ARCHITECTURE.items():
            if config.get(setting, needed) != needed:
                raise ValueError(f"this model has {setting}={config[setting]!r}, and only {needed!r} is supported")
        if config["n_embd"] % config["n_head"]:
            raise ValueError(f"n_head={config['n_head']} must divide n_embd={config['n_embd']} in the configuration")
        named = {name.removeprefix("transformer."): np.asarray(x, np.float32) for name, x in tensors.items()}

        def affine(name: str) -> Affine:
            return Affine(np.ascontiguousarray(named[f"{name}.weight"].T), named[f"{name}.bias"])

        parts = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
        return cls(
            tokens=named["wte.weight"],
            positions=named["wpe.weight"],
            blocks=[Block(*(affine(f"h.{n}.{part}") for part in parts)) for n in range(config["n_layer"])],
            final_norm=affine("ln_f"),
            head=named["wte.weight" if config.get("tie_word_embeddings", True) else "lm_head.weight"],
            heads=config["n_head"],
            epsilon=config.get("layer_norm_epsilon", 1e-5),
            end_of_text=config.get("eos_token_id"),
        )
