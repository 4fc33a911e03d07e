"""What `hal.blas` does apart from any one backend. The conformance suite has the routines' results."""

import weakref

import ml_dtypes
import numpy as np
import pytest

import hal_core as hal
from hal_core import blas
from hal_core.conformance.cases.blas.operands import matrix
from hal_core.gpu.blas import VendorBlas
from hal_core.gpu.providers import Context
from hal_core.plugin import BlasCall, ColumnMajor
from hal_rocm.blas import NAMES


def test_it_is_imported_on_first_use(sandbox):
    sandbox.run("""
        import sys
        hal.zeros(3, device="cpu")
        assert "hal_core.blas" not in sys.modules
        assert hal.blas.axpy
    """)


def test_products_on_the_cpu_need_no_compiler_and_give_no_warning(sandbox):
    script = """
        import warnings
        warnings.simplefilter("error")
        a = hal.array(np.full((2, 2), 1e30, np.float32), device="cpu")
        print(hal.blas.gemm(a, a).numpy()[0, 0], hal.blas.gemv(a, a[0], alpha=2).numpy()[0], hal.blas.dot(a, a).item())
    """
    assert sandbox.run(script, CC="/nonexistent") == "inf inf inf"


def test_a_provider_sees_column_major_arguments_and_may_decline(sandbox):
    script = """
        from hal_core.plugin import Blas

        class Watching(Blas):
            def prepare(self, call):
                print(call.routine, dict(sorted(call.columns.numbers.items())), call.columns.arrays)

        class Plugin:
            @hal.hookimpl
            def hal_blas(self):
                return Watching()

        hal.register(Plugin())
        a, x = np.arange(12.0).reshape(3, 4), np.arange(6.0)
        for _ in range(2):
            assert (hal.blas.gemv(a[1:, 1:], x[::-2]).numpy() == a[1:, 1:] @ x[::-2]).all()
    """
    numbers = {"incx": -2, "incy": 1, "lda": 4, "m": 3, "n": 2, "stridea": 0, "transa": 1}
    assert sandbox.run(script) == f"gemv {numbers} { {'a': (0, 0), 'x': (1, -4), 'y': (2, 0)} }"


@pytest.mark.parametrize(("length", "step", "taken"), [(2**31 - 1, 1, True), (2**31, 1, False), (3, 2**30, False)])
def test_a_vendors_library_is_given_only_what_32_bits_can_index(length, step, taken):
    class Library:
        names = NAMES

        def function(self, name):
            return print

    columns = ColumnMajor({"n": length, "incx": step}, {"x": (0, 0)})
    call = BlasCall("scal", np.dtype("float32"), ((length,),), ((step,),), columns)
    assert bool(VendorBlas(Context(None, 0, "gpu", True), Library()).prepare(call)) is taken


def test_numpy_arrays_are_changed_in_place_and_may_overlap():
    x = np.arange(6.0)
    y = x[1:]
    assert blas.axpy(np.float32(2), x[:-1], y) is y
    assert x.tolist() == [0, 1, 4, 7, 10, 13]


def test_numpy_arrays_are_checked_again_on_the_short_path():
    x, y = np.ones(4), np.zeros(4)
    for n in (1, 2):
        assert blas.axpy(1, x, y) is y and float(blas.dot(x, y)) == 4 * n
    y.shape = x.shape = (2, 2)
    assert blas.gemm(x, y).numpy().tolist() == [[4, 4], [4, 4]]
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        blas.axpy(1, x.ravel(), y.ravel())
    unaligned = np.zeros(33, np.uint8)[1:].view(float)
    assert blas.axpy(3, x.ravel(), unaligned).tolist() == [3] * 4


def test_a_graph_keeps_its_numpy_operands_alive():
    x, y = np.ones(3), np.zeros(3)
    blas.axpy(1, x, y)
    with hal.capture("cpu") as graph:
        blas.axpy(1, x, y)
    x = weakref.ref(x)
    graph.replay()
    assert x() is not None and y.tolist() == [2] * 3


def test_large_products_need_no_compiler_either(sandbox):
    script = """
        a = hal.array(np.ones((1024, 1024), np.float32), device="cpu")
        half = hal.array(np.ones((256, 256), np.float16), device="cpu")
        print(hal.blas.gemv(a, a[0]).numpy()[5], hal.blas.gemm(half, half).numpy()[1, 2])
    """
    assert sandbox.run(script, CC="/nonexistent") == "1024.0 256.0"


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_large_narrow_products_in_each_layout(dtype):
    with hal.device("cpu"):
        for order, beta in (("rows", 0), ("columns", 2)):
            a, b, c = (matrix(shape, dtype, order) for shape in ((2, 3, 260), (260, 270), (2, 3, 270)))
            expected = 0.5 * a.host.astype(float) @ b.host.astype(float) + beta * c.host.astype(float)
            blas.gemm(a.array, b.array, (c if beta else c.set(np.nan)).array, alpha=0.5, beta=beta)
            c.host[...] = expected
            c.check()


def test_a_byte_swapped_output_is_written_back():
    y = np.arange(3, dtype=np.dtype(float).newbyteorder())
    assert blas.axpy(2, y, y).tolist() == [0, 3, 6]


def test_broadcast_inputs_are_read():
    row = np.broadcast_to(np.arange(3.0), (3, 3))
    assert (blas.gemm(row, row.T).numpy() == 5).all() and blas.gemv(row, row[:, 2]).numpy().tolist() == [6] * 3
    assert float(blas.dot(row, row)) == 15 and float(blas.asum(row[:, 2])) == 6
    assert blas.axpy(2, row[:, 2], np.ones(3)).tolist() == [5] * 3


@pytest.mark.parametrize("dtype", ["float64", np.dtype(float).newbyteorder()])
def test_a_read_only_output_is_refused(dtype):
    x, y = np.ones(3), np.zeros(3, dtype)
    y.flags.writeable = False
    with pytest.raises(ValueError, match="writes to x, which is a read-only"):
        blas.swap(y, x)
    assert x.all()


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (TypeError, "must be an array, not list", lambda a, x: blas.axpy(2, [1.0] * 3, x)),
        (TypeError, "must be an array, not NoneType", lambda a, x: blas.axpy(2, x, None)),
        (TypeError, "must be a number, not str", lambda a, x: blas.scal("2", x)),
        (TypeError, r"float\(\) of a 0-d array", lambda a, x: blas.scal(x[0], x)),
        (TypeError, "beta .* must be real", lambda a, x: blas.gemv(a, x, x, beta=np.complex64(1))),
        (TypeError, "out .* must be int64", lambda a, x: blas.iamax(x, x[0])),
        (TypeError, "a is float16", lambda a, x: blas.gemv(a.astype("float16"), x.astype("float16"))),
        (ValueError, r"out .* must have shape \(\)", lambda a, x: blas.dot(x, x, x[:1])),
        (ValueError, "no y to scale", lambda a, x: blas.gemv(a, x, beta=1)),
        (ValueError, "one shape", lambda a, x: blas.dot(a, x)),
        (ValueError, "one axis each", lambda a, x: blas.ger(a, x, a)),
        (ValueError, r"b of shape \(k, n\)", lambda a, x: blas.gemm(a, x)),
        (ValueError, "one leading axis", lambda a, x: blas.gemm(a[None, None], a)),
        (ValueError, "one leading axis", lambda a, x: blas.gemm(a[:2, None], a[:, :, None])),
        (ValueError, "broadcast", lambda a, x: blas.scal(2, np.lib.stride_tricks.as_strided(np.ones(1), (3,), (0,)))),
    ],
)
def test_a_wrong_argument_is_named(error, words, call):
    a, x = hal.ones((3, 3), device="cpu"), hal.ones(3, device="cpu")
    blas.gemv(a, blas.scal(1, x))  # The short path must refuse them too.
    with pytest.raises(error, match=words):
        call(a, x)
    assert (a.numpy() == 1).all() and (x.numpy() == 1).all()


def test_doubles_need_the_capability():
    with hal.testing.simulate(without=["float64"]), pytest.raises(hal.UnsupportedError, match="float64"):
        blas.scal(2, hal.ones(3, device="ref"))


def test_ref_reports_a_read_of_unwritten_memory():
    with pytest.raises(hal.KernelError, match="unwritten"):
        blas.axpy(2, hal.ones(3, device="ref"), hal.empty(3, device="ref")).numpy()


@pytest.mark.parametrize("read", [0, 1])
def test_both_arrays_of_a_swap_carry_their_streams_fault(read):
    with hal.testing.simulate():
        arrays = hal.ones(3, device="ref"), hal.ones(3, device="ref")
        blas.swap(*arrays)  # The next call takes the short path.
        with hal.Stream("ref") as stream:
            blas.scal(2, hal.empty(3, device="ref"))
            blas.swap(*arrays)
        with pytest.raises(hal.KernelError, match="unwritten"):
            arrays[read].numpy()
        stream.synchronize()


def test_an_infinite_part_of_alpha_leaves_the_other_part_alone():
    assert blas.scal(complex(np.inf, 1), np.array([1 + 1j]))[0] == complex(np.inf, np.inf)
