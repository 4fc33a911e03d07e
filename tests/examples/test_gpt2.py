"""examples/gpt2: against transformers on distilgpt2, and as a tiny seeded model on each kind of device."""

import dataclasses
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from ..hip_double.harness import install, python  # noqa: F401  (a fixture)
from ..public_names import private_names

ROOT = Path(__file__).parents[2]
save_seeded = runpy.run_path(str(ROOT / "benchmarks" / "generation.py"))["save_seeded"]  # It puts gpt2 on the path.

from gpt2 import Model, Weights, kernels, locate  # noqa: E402

HUB_NAME = "distilbert/distilgpt2"
TINY = {"n_layer": 2, "n_head": 2, "n_embd": 8, "n_positions": 24, "vocab_size": 37}
PROMPT = [3, 36, 0]
SAMPLING = {"temperature": 1.5, "top_k": 9, "seed": 7}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_seeded(folder, TINY)
    return folder


@pytest.fixture(scope="module")
def model(tiny):
    return Model(Weights.read(tiny), "cpu")


def from_transformers(source, prompts, count):
    """For each prompt: the greedy tokens, and the logits that chose the last."""
    import torch
    from transformers import GPT2LMHeadModel

    theirs = GPT2LMHeadModel.from_pretrained(source)
    options = {"max_new_tokens": count, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    for prompt in prompts:
        result = theirs.generate(torch.tensor([prompt]), attention_mask=torch.ones(1, len(prompt)), **options)
        yield result.sequences[0, len(prompt) :].tolist(), result.logits[-1][0].numpy()


def test_distilgpt2_gives_the_tokens_of_transformers(sandbox):
    from transformers import AutoTokenizer

    tokenizer, ours = AutoTokenizer.from_pretrained(HUB_NAME), Model(Weights.read(locate(HUB_NAME)), "cpu")
    counting = " ".join(f"{n} sheep," for n in range(190))  # It has more tokens than a group has items.
    texts = ["The", "Le café de Zoë — naïve 🙂 is", counting, "The capital of France is a city that"]
    prompts = [tokenizer.encode(text) for text in texts]
    for prompt, (tokens, logits) in zip(prompts, from_transformers(HUB_NAME, prompts, 20), strict=True):
        assert ours.generate(prompt, 20) == tokens
        np.testing.assert_allclose(ours.logits.numpy(), logits, atol=2e-3)
    done = sandbox.python("-m", "gpt2", texts[-1], "--tokens", 20, "--device", "cpu", PYTHONPATH=ROOT / "examples")
    assert done.stdout == tokenizer.decode(prompts[-1] + tokens) + "\n", done.stderr


def test_a_tiny_model_fills_its_context_as_transformers_does(tiny, model):
    ((tokens, logits),) = from_transformers(tiny, [PROMPT], 21)
    assert model.generate(PROMPT, 21) == tokens and len(set(tokens)) > 3
    np.testing.assert_allclose(model.logits.numpy(), logits, atol=1e-5)


def test_ref_agrees_and_finds_nothing(tiny, model):
    strict = Model(Weights.read(tiny), "ref")
    for options in ({}, SAMPLING):
        assert strict.generate(PROMPT, 4, **options) == model.generate(PROMPT, 4, **options)
        np.testing.assert_allclose(strict.logits.numpy(), model.logits.numpy(), atol=1e-5)
    strict.device.synchronize()


def test_the_rocm_double_agrees(install, tiny, model):  # noqa: F811
    script = f"""
import sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from gpt2 import Model, Weights
model = Model(Weights.read(Path(sys.argv[2])), "rocm")
print([model.generate({PROMPT}, 18), model.generate({PROMPT}, 18, **{SAMPLING}), model.logits.numpy().tolist()])
"""
    greedy, sampled, logits = json.loads(python(install(), "-c", script, ROOT / "examples", tiny).stdout)
    assert greedy == model.generate(PROMPT, 18) and sampled == model.generate(PROMPT, 18, **SAMPLING)
    np.testing.assert_allclose(logits, model.logits.numpy(), atol=1e-5)


def test_samples_follow_the_softmax_of_the_top_k(model):
    draws = [model.generate(PROMPT, 1, temperature=0.05, top_k=5, seed=seed)[0] for seed in range(1000)]
    logits = model.logits.numpy().astype(float)
    top = np.argsort(logits)[-5:]
    expected = np.exp((logits[top] - logits.max()) / 0.05)
    expected *= len(draws) / expected.sum()
    counts = np.bincount(draws, minlength=len(logits))[top]
    assert counts.sum() == len(draws) and expected.min() > 5
    assert ((counts - expected) ** 2 / expected).sum() < 18.5  # The 99.9th percentile of chi-squared.


def test_a_seed_repeats_a_text_and_the_top_one_is_greedy(model):
    first, again, other = (model.generate(PROMPT, 20, temperature=1, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert model.generate(PROMPT, 20, temperature=9, top_k=1) == model.generate(PROMPT, 20)


@pytest.mark.parametrize("logits", [[-90.5, -90, -91, -90.25], [0, 0, 0, 0], [5, 1e-9, 5, 2e-9, -3, -3]])
def test_the_cutoff_keeps_the_top_k_and_their_equals(logits):
    logits, least = np.array(logits, np.float32), np.zeros((), np.float32)
    for k in range(1, len(logits) + 1):
        kernels.cutoff(least, logits, k, ndrange=2, group=2)
        assert ((logits >= least) == (logits >= np.sort(logits)[-k])).all()


def test_it_stops_at_the_end_of_the_text(tiny, model):
    tokens = model.generate(PROMPT, 20)
    ending = Model(dataclasses.replace(Weights.read(tiny), end_of_text=tokens[4]), "cpu")
    assert ending.generate(PROMPT, 20) == tokens[: tokens.index(tokens[4]) + 1]
    assert ending.generate(PROMPT, 0) == []


@pytest.mark.parametrize(
    ("prompt", "count", "options", "words"),
    [
        ([], 1, {}, "the prompt is empty"),
        ([1] * 20, 5, {}, "too long: its 20 tokens and 5 new ones exceed the model's context of 24"),
        ([1, 37], 1, {}, "token 37"),
        ([1], -1, {}, "0 or more, not -1"),
        ([1], 1, {"temperature": float("nan")}, "temperature"),
        ([1], 1, {"top_k": 0}, "top-k"),
    ],
)
def test_a_wrong_request_is_named(model, prompt, count, options, words):
    with pytest.raises(ValueError, match=words):
        model.generate(prompt, count, **options)


def test_a_wrong_checkpoint_is_named(tmp_path):
    save_seeded(tmp_path, TINY)
    with pytest.raises(FileNotFoundError, match=r"lacks tokenizer\.json"):
        locate(str(tmp_path))
    for change, words in (
        ({"n_layer": 3}, r"lacks 'h\.2\.ln_1"),
        ({"activation_function": "relu"}, "'relu'"),
        ({"n_head": 3}, "must divide"),
    ):
        (tmp_path / "config.json").write_text(json.dumps(TINY | change))
        with pytest.raises(ValueError, match=words):
            Weights.read(tmp_path)
    for name in ("model.safetensors", "config.json"):
        (tmp_path / name).write_bytes(b"cut short")
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            Weights.read(tmp_path)


def test_the_command_takes_bfloat16_and_stray_bytes_and_names_a_damaged_tokenizer(sandbox):
    import ml_dtypes
    from safetensors.numpy import load_file, save_file
    from tokenizers import Tokenizer, models

    save_seeded(folder := sandbox.folder, TINY)
    tensors = load_file(folder / "model.safetensors")
    save_file({name: x.astype(ml_dtypes.bfloat16) for name, x in tensors.items()}, folder / "model.safetensors")
    Tokenizer(models.WordLevel({str(k): k for k in range(37)}, "0")).save(str(folder / "tokenizer.json"))
    command = ["-m", "gpt2", "\udcff", "--model", folder, "--tokens", 2, "--device", "cpu"]
    done, model = sandbox.python(*command, PYTHONPATH=ROOT / "examples"), Model(Weights.read(folder), "cpu")
    assert done.stdout.split() == list(map(str, [0, *model.generate([0], 2)])), done.stderr
    (folder / "tokenizer.json").write_text("{")
    assert re.match(
        r"error: .*tokenizer.json is damaged", sandbox.python(*command, PYTHONPATH=ROOT / "examples").stderr
    )


def test_it_uses_public_names():
    for path in (ROOT / "examples" / "gpt2").glob("*.py"):
        assert not list(private_names(path.read_text(), ("hal_core.blas",))), path
