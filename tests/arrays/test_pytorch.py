"""Real PyTorch: arrays shared both ways, a pretrained model's weights to a device and back, and `torch.compile`."""

from pathlib import Path

import numpy as np
import pytest

import hal_core as hal
from hal_core.conformance.expect import identical
from hal_core.conformance.samples import ALL, noise, ramp
from hal_core.dtypes import named

torch = pytest.importorskip("torch")


def bits(tensor):
    return tensor.contiguous().view(-1).view(torch.uint8).cpu().numpy().tobytes()


@pytest.fixture
def place(hal_device):
    """The same device, as PyTorch names it."""
    if not hal_device.origin.dlpack_devices:
        pytest.skip(f"PyTorch cannot see {hal_device}")
    return f"cuda:{hal_device.index}" if hal_device.origin.gpu else "cpu"


@hal.kernel
def slowly_add(x, amount, rounds):
    i = hal.global_id()
    for _ in range(rounds):
        hal.atomic_add(x, i, amount)


@pytest.mark.parametrize("name", ALL)
def test_every_dtype_is_shared_both_ways(name, place):
    data = noise(3, 4, dtype=named(name))
    x = hal.array(data)
    for key in (np.s_[...], np.s_[1:, ::2], np.s_[1, 2, ...], np.s_[:0]):
        tensor = torch.from_dlpack(x[key])
        assert (str(tensor.dtype), str(tensor.device), tensor.shape) == (f"torch.{name}", place, data[key].shape)
        identical(hal.from_dlpack(tensor), data[key])
    torch.from_dlpack(x.T).view(torch.uint8 if data.itemsize == 1 else tensor.dtype)[0] = torch.zeros(
        (), dtype=tensor.dtype
    )
    assert not x[:, 0].numpy().astype(bool).any()


def test_operations_take_tensors(place):
    a, x = torch.arange(6.0, device=place).reshape(2, 3), torch.ones(3, device=place)
    y = torch.ones(2, device=place)
    hal.blas.gemv(a, x, y, beta=1)
    hal.blas.axpy(2, a[1], x)
    assert (y.tolist(), x.tolist()) == ([4, 13], [7, 9, 11])
    hal.Generator(1).random(out=hal.from_dlpack(x))
    identical(hal.from_dlpack(x), hal.Generator(1).random(3, np.float32).numpy())
    assert hal.device_of({"a": a}) is hal.current_device()


@pytest.mark.parametrize("ours", ["default", "own"])
@pytest.mark.parametrize("theirs", ["default", "own"])
def test_a_kernel_between_two_operations_needs_no_wait_on_any_streams(ours, theirs, place):
    if place == "cpu":
        pytest.skip("the CPU has no streams")
    with torch.cuda.stream(torch.cuda.Stream() if theirs == "own" else None):
        with hal.Stream() if ours == "own" else hal.current_stream():
            for _ in range(3):
                x = torch.zeros(64, dtype=torch.int32, device=place)
                torch.cuda._sleep(5_000_000)
                slowly_add(x.fill_(1), 1, 20_000, ndrange=64)
                assert x.mul(2).tolist() == [40_002] * 64
                y = hal.zeros(64, np.int32)
                slowly_add(y, 1, 20_000, ndrange=64)
                assert torch.from_dlpack(y).tolist() == [20_000] * 64


def test_memory_is_not_reused_while_pytorch_still_reads_it(place):
    if place == "cpu":
        pytest.skip("the CPU has no streams")
    for stream in (None, torch.cuda.Stream()) * 2:
        with torch.cuda.stream(stream), hal.Stream():
            tensor = torch.from_dlpack(hal.ones(1000))
            torch.cuda._sleep(50_000_000)
            total = tensor.sum()
            del tensor
            hal.zeros(1000)
            assert total == 1000


def test_parameters_and_lazy_views_move_as_their_values(hal_device):
    z = torch.tensor([1 + 2j, 3 - 4j])
    parameter, conjugate, negative = hal.to([torch.nn.Parameter(torch.ones(2)), z.conj(), z.conj().imag], hal_device)
    assert [x.numpy().tolist() for x in (parameter, conjugate, negative)] == [[1, 1], [1 - 2j, 3 + 4j], [-2, 4]]
    with pytest.raises(BufferError, match="resolve_neg"):
        hal.from_dlpack(z.conj().imag)
    assert type(hal.to(torch.ones(2, 2).max(0), hal_device).values) is hal.Array
    assert hal.to(torch.Size([2]), hal_device) == torch.Size([2])
    for leaf, words in (
        (torch.nn.Sequential(torch.nn.Linear(1, 1)), "@hal.node"),
        (torch.Generator(), "hal.Generator"),
    ):
        with pytest.raises(TypeError, match=words):
            hal.to([leaf], hal_device)


def test_exit_with_live_exports_is_clean(sandbox):
    script = """
        import builtins, torch
        x = hal.array([1, 2], device="cpu")
        builtins.kept = torch.from_dlpack(x), np.from_dlpack(x), x.__dlpack__(), hal.from_dlpack(torch.ones(2))
        x.free()
        print(kept[0].tolist())
    """
    assert sandbox.run(script) == "[1, 2]"


def test_a_read_only_array_is_lent_as_such():
    host = ramp(3)
    host.flags.writeable = False
    x = hal.asarray(host)
    assert not np.from_dlpack(x).flags.writeable
    with pytest.raises(BufferError):
        x.__dlpack__()
    assert np.from_dlpack(x, copy=True).flags.writeable


MODEL = "distilbert/distilgpt2"


def test_a_pretrained_models_state_goes_there_and_back_with_its_ties(hal_device):
    state = pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(MODEL).state_dict()
    moved = hal.to(state, hal_device)
    assert type(moved) is type(state) and moved._metadata == state._metadata
    assert hal_device.memory_stats().in_use < 400 << 20, "the 147 MiB embedding is there twice"
    back = hal.to_numpy(moved)
    assert list(back) == list(state)
    assert all(back[name].shape == x.shape and back[name].tobytes() == bits(x) for name, x in state.items())
    assert np.shares_memory(back["lm_head.weight"], back["transformer.wte.weight"])
    moved["lm_head.weight"][5, 7] = 42
    assert moved["transformer.wte.weight"][5, 7] == 42 != state["lm_head.weight"][5, 7]
    hal.free(moved)
    hal_device.trim()


def test_a_safetensors_file_goes_there_and_back(hal_device):
    path = pytest.importorskip("huggingface_hub").hf_hub_download(MODEL, "model.safetensors")
    weights = pytest.importorskip("safetensors.numpy").load_file(path)
    weights["output"] = weights["transformer.wte.weight"].T
    back = hal.to_numpy(hal.to(weights, hal_device))
    assert all(np.array_equal(back[name].view("u4"), x.view("u4")) for name, x in weights.items())
    assert np.shares_memory(back["output"], back["transformer.wte.weight"])
    hal_device.trim()


@pytest.mark.parametrize(
    "order", ["define,launch,torch", "torch,define,launch", "torch._dynamo,define"], ids=["hal", "torch", "dynamo"]
)
def test_calls_inside_torch_compile_whichever_is_imported_first(sandbox, order):
    done = sandbox.python(Path(__file__).with_name("compiled_by_torch.py"), order)
    assert (done.returncode, done.stderr) == (0, "")
