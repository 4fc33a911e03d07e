"""Other libraries' arrays, taken through DLPack. NumPy stands in for them, and on a GPU so does PyTorch."""

import gc
import weakref

import numpy as np
import pytest

import hal_core as hal


class Producer:
    """Shows only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@hal.kernel
def increase(x, by: hal.Const):
    x[hal.global_index()] += by[hal.global_id(-1)]


ARRAYS = {
    "strided": np.arange(24.0).reshape(4, 6)[::-2, 1:].T,
    "0-d": np.array(3, np.int8),
    "bool": np.array([True, False]),
    "complex": np.array([1 + 2j], np.complex64),
    "empty": np.empty((0, 3), np.float16),
}


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
@pytest.mark.parametrize("name", ARRAYS)
def test_values_and_layout_arrive(name, producer):
    taken = hal.from_dlpack(producer(ARRAYS[name]))
    np.testing.assert_array_equal(taken.numpy(), ARRAYS[name], strict=True)
    assert taken.device is hal.device("cpu")


def test_kernels_and_operations_work_in_place():
    x, by = np.zeros((2, 3)), np.arange(3.0)
    for _ in range(2):
        increase(Producer(x), Producer(by), ndrange=x.shape)
    assert x.tolist() == [[0, 2, 4]] * 2
    assert hal.sum(Producer(x)) == 12
    hal.sigmoid(Producer(by * 0), out=Producer(x))
    assert (x == 0.5).all()
    with pytest.raises(ValueError, match="shares memory"):
        increase(Producer(x), Producer(x[0]), ndrange=x.shape)


def test_a_read_only_array_stays_so_and_a_copy_is_its_own():
    host = np.ones(3)
    host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        hal.from_dlpack(Producer(host)).fill(0)
    hal.from_dlpack(Producer(host), copy=True).fill(0)
    assert host.all()


def test_the_producers_memory_lives_exactly_as_long_as_it_is_needed():
    host = np.arange(5)
    alive, view = weakref.ref(host), hal.from_dlpack(Producer(host))[2:]
    del host
    gc.collect()
    assert view.numpy().tolist() == [2, 3, 4]
    del view
    assert alive() is None


def test_a_numpy_scalar_stays_a_number_though_it_speaks_dlpack():
    class Speaking(np.float64):
        __dlpack__, __dlpack_device__ = np.ones(1).__dlpack__, np.ones(1).__dlpack_device__

    @hal.kernel(ndrange=1)
    def put(x, value):
        x[0] = value

    put(x := np.zeros(1), Speaking(3))
    assert x[0] == 3


def test_what_cannot_be_taken_is_named():
    class Elsewhere(Producer):
        def __dlpack_device__(self):
            return 99, 0

    with pytest.raises(TypeError, match="list does not speak DLPack"):
        hal.from_dlpack([1])
    with pytest.raises(hal.UnsupportedError, match="device type 99"):
        hal.from_dlpack(Elsewhere(np.ones(1)))


def test_pytorch_tensors_on_a_gpu_need_no_wait(hal_device):
    if not hal_device.origin.gpu:
        pytest.skip(f"{hal_device} is no GPU")
    torch = pytest.importorskip("torch")
    x, side = torch.zeros(1 << 24, device=f"cuda:{hal_device.index}", dtype=torch.bfloat16), torch.cuda.Stream()
    for _ in range(20):
        increase(x.add_(1), torch.ones_like(x), ndrange=len(x))
    assert (x == 40).all()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        assert hal.min(torch.full_like(x, 3)) == 3
    del x
    hal_device.synchronize()
    assert torch.cuda.memory_allocated() == 0


def test_a_reversed_cupy_array_keeps_its_order(hal_device):
    if not hal_device.origin.gpu:
        pytest.skip(f"{hal_device} is no GPU")
    cupy = pytest.importorskip("cupy")
    assert hal.from_dlpack(cupy.arange(6.0)[::-2]).numpy().tolist() == [5, 3, 1]


class Described:
    """Shows only `__cuda_array_interface__`."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_only_gpu_arrays_have_the_cuda_interface(hal_device):
    assert hasattr(hal.zeros(1), "__cuda_array_interface__") is hal_device.origin.gpu


def test_cupy_shares_by_either_protocol(hal_device):
    if not hal_device.origin.gpu:
        pytest.skip(f"{hal_device} is no GPU")
    cupy = pytest.importorskip("cupy")
    for take in (cupy.from_dlpack, cupy.asarray):
        x = hal.zeros((4, 1 << 18), np.float32)
        with hal.Stream():
            for _ in range(50):
                increase(x, hal.ones(1 << 18, np.float32), ndrange=x.shape)
        with cupy.cuda.Stream(non_blocking=True):
            view = take(x[1:, ::2])
            x.free()
            hal.zeros((4, 1 << 18), np.float32)
            assert view.shape == (3, 1 << 17) and (view == 50).all()
            increase(Described(view), cupy.ones(1 << 17, np.float32), ndrange=view.shape)
            assert (view == 51).all()
    assert hal.to_numpy({"a": Described(cupy.arange(4)[::-1])})["a"].tolist() == [3, 2, 1, 0]


def test_jax_shares_both_ways(hal_device):
    if not hal_device.origin.gpu:
        pytest.skip(f"{hal_device} is no GPU")
    jnp = pytest.importorskip("jax.numpy")
    moved = hal.to(
        [np.arange(5, dtype=np.float32), np.ones(3, np.int32), jnp.arange(4, dtype=jnp.bfloat16)], hal_device
    )
    assert [(2 * jnp.from_dlpack(x)).tolist() for x in moved] == [[0, 2, 4, 6, 8], [2, 2, 2], [0, 2, 4, 6]]
    assert hal.sum(jnp.ones((1000, 1000)) @ jnp.ones(1000)) == 1e6


def test_pytorch_is_refused_a_reversed_view_and_numpy_is_not(sandbox):
    pytest.importorskip("torch")
    sandbox.run("""
        import torch

        class Forwarding:
            __dlpack_device__ = lambda self: x.__dlpack_device__()
            __dlpack__ = lambda self, **options: x[::-1].__dlpack__(**options)

        x = hal.array(np.arange(6.0).reshape(2, 3), device="cpu")
        for take in (torch.from_dlpack, torch.as_tensor, lambda view: torch.from_dlpack(view.__dlpack__())):
            for view in (x[::-1], x[:, ::-2].T):
                with raises(BufferError, "reversed", ".copy()"):
                    take(view)
        with raises(BufferError, "reversed"):
            torch.from_dlpack(Forwarding())
        assert torch.from_dlpack(x[::-1], copy=True).tolist() == [[3, 4, 5], [0, 1, 2]]
        assert torch.from_dlpack(x[::-1][:1, ::2]).tolist() == [[3, 5]]
        assert torch.from_dlpack(x[::-1, :0]).shape == (2, 0)
        np.asarray(x[::-1])[0] = 9
        assert np.from_dlpack(x[::-1]).tolist() == [[9, 9, 9], [0, 1, 2]]
    """)


def test_a_reversed_gpu_array_goes_to_cupy_and_never_to_pytorch(hal_device):
    if not hal_device.origin.gpu:
        pytest.skip(f"{hal_device} is no GPU")
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x = hal.array([1.0, 2.0, 3.0])[::-1]
    for take in (torch.from_dlpack, torch.as_tensor):
        with pytest.raises(BufferError, match="reversed"):
            take(x)
    assert cupy.from_dlpack(x).tolist() == [3, 2, 1]
