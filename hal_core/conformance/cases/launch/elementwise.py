"""`@hal.elementwise` functions and `hal.sigmoid` broadcast, promote and overlap as NumPy's ufuncs do."""

import enum
import operator
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import close, equal, identical, raises
from hal_core.conformance.samples import FLOATS, edges, ramp
from hal_core.dtypes import DType
from hal_core.plugin.capabilities import FLOAT64


@hal.elementwise
def _mix(a: Any, b: Any) -> Any:
    return a + a - b


@hal.elementwise
def _split(a: Any, b: Any) -> Any:
    return a // b, a > b


@case()
def shapes_broadcast(device: hal.Device) -> None:
    for first, second in [((3, 4), (3, 4)), ((3, 1), (4,)), ((2, 1, 4), (3, 1)), ((), (5,)), ((), ()), ((1, 1), (1,))]:
        a, b = ramp(*first), ramp(*second, start=50)
        identical(_mix(hal.array(a), hal.array(b)), np.asarray(2 * a - b), f"{first} with {second}")


@case()
def empty_arrays_give_empty_results(device: hal.Device) -> None:
    identical(_mix(hal.empty((0, 1), np.int32), hal.array(ramp(3))), ramp(0, 3))


@case()
def inputs_and_outputs_have_any_layout(device: hal.Device) -> None:
    a, b, whole = ramp(4, 3), ramp(6, 8), ramp(8, 3)
    out = hal.array(whole)
    _mix(hal.array(a).T, hal.array(b)[::-2, 1::2], out=out[::2].T)
    whole[::2].T[...] = 2 * a.T - b[::-2, 1::2]
    equal(out, whole)


@case(dtypes=("uint8", "int64", "float16", "bfloat16", "float64", "complex64"))
def python_numbers_are_weak(device: hal.Device, dtype: DType) -> None:
    a = edges(dtype)
    with np.errstate(all="ignore"):
        expected = a + a - dtype.type(3)
    result = _mix(hal.array(a), 3)
    assert result.dtype == dtype, f"got {result.dtype}"
    equal(result, expected)


@case()
def arrays_and_numpy_scalars_promote(device: hal.Device) -> None:
    a, b = ramp(5, dtype=np.int8), ramp(5, dtype=np.uint8, start=200)
    identical(_mix(hal.array(a), hal.array(b)), a + a - b)
    identical(_mix(hal.array(a), np.float32(0.5)), a + a - np.float32(0.5))
    result = _mix(np.int32(4), 1)
    assert result.device is device, f"numbers alone gave a result on {result.device}"
    identical(result, np.array(7, np.int32))


@case()
def arguments_are_given_as_to_any_function(device: hal.Device) -> None:
    x = hal.array(ramp(3))
    equal(_mix(b=enum.IntEnum("Level", "low").low, a=x), [1, 3, 5])  # type: ignore[attr-defined]
    with raises(TypeError, "_mix", "'b'"):
        _mix(x)
    with raises(TypeError, "_mix", "'c'"):
        _mix(x, x, c=1)


@case()
def out_is_returned_broadcast_to_and_cast_to(device: hal.Device) -> None:
    out = hal.empty((2, 3), np.float32)
    assert _mix(hal.array(ramp(3)), 1, out=out) is out
    equal(out, [[1, 3, 5]] * 2)


@case()
def a_tuple_gives_several_arrays(device: hal.Device) -> None:
    a, b = ramp(6, start=-2), ramp(6)[::-1]
    x, y = hal.array(a), hal.array(b)
    quotients, greater = _split(x, y)
    identical(quotients, a // b)
    identical(greater, a > b)
    _split(y, hal.array(b - 9), out=(y, greater))
    equal(y, b // (b - 9))
    equal(greater, True)


@case()
def out_may_overlap_an_input(device: hal.Device) -> None:
    n, whole = 600, slice(None)
    for written, read in [
        (whole, whole),
        (slice(1, None), slice(None, -1)),
        (slice(None, -1), slice(1, None)),
        (whole, slice(None, None, -1)),
        (whole, slice(n // 2, n // 2 + 1)),
    ]:
        a = ramp(n)
        x = hal.array(a)
        _mix(x[read], x[written], out=x[written])
        a[written] = 2 * a[read] - a[written]
        equal(x, a, f"x[{written}] from x[{read}]")
    x = hal.array(ramp(5, 5))
    equal(_mix(x.T, x, out=x), 2 * ramp(5, 5).T - ramp(5, 5), "a matrix from its transpose")


@case()
def two_outputs_may_interleave_but_not_overlap(device: hal.Device) -> None:
    a, b, whole = hal.array(ramp(3, start=4)), hal.array(ramp(3)), hal.zeros(8, np.int32)
    mirror = hal.Mirrored(np.zeros(8, np.int32), device)
    for memory in (whole, mirror):
        _split(a, b, out=(memory[:6:2], memory[1:6:2]))  # The calls below have the same layouts.
        for second in (memory[:6:2], memory[2::2], memory[4::-2]):
            with raises(ValueError, "_split", "out[0] and out[1]", "overlap"):
                _split(b, a, out=(memory[:6:2], second))
        equal(memory.numpy(), [4, 1, 2, 1, 2, 1, 0, 0])
    with hal.capture(device), raises(ValueError, "overlap"):
        _split(a, b, out=(whole[:3], whole[2:5]))


@case()
def a_bad_call_is_refused_and_writes_nothing(device: hal.Device) -> None:
    x, out, freed = hal.array(ramp(3)), hal.zeros(3, np.int32), hal.zeros(3, np.int32)
    freed.free()
    with raises(ValueError, "(3,)", "(2,)"):
        _mix(x, x[:2], out=out)
    with raises(ValueError, "(2, 3)"):
        _mix(hal.array(ramp(2, 3)), x, out=out)
    with raises(TypeError, "float32", "int32"):
        _mix(hal.zeros(3, np.float32), 1, out=out)
    with raises(TypeError, "2 results"):
        _split(x, x, out=out)
    with raises(ValueError, "freed"):
        _mix(x, freed, out=out)
    if device.backend != "cpu":
        with raises(hal.DeviceMismatchError):
            _mix(x, ramp(3), out=out)
    equal(out, 0)


@case()
def a_fault_names_the_functions_line(device: hal.Device) -> None:
    with raises(ZeroDivisionError, "a // b"):
        _split(hal.array(ramp(6)), hal.array(ramp(6, start=-2)))
        device.synchronize()


@case()
def mirrored_arrays_are_read_and_written(device: hal.Device) -> None:
    x, out = hal.Mirrored(ramp(5), device), hal.Mirrored(np.zeros(5, np.int32), device)
    assert _mix(x, x, out=out) is out
    equal(out.read(), ramp(5))
    _mix(x, out, out=out)
    equal(hal.sum(out), 15)
    equal(x.read(), ramp(5))
    assert x.transfers == 1, f"an array that was only read was copied {x.transfers} times"


@case()
def a_kernel_calls_one_on_numbers(device: hal.Device) -> None:
    @hal.kernel
    def squash(x: Any) -> None:
        x[hal.global_id()] = _mix(hal.sigmoid(x[hal.global_id()]), 3)

    x = hal.zeros(4, np.float32)
    squash(x, ndrange=4)
    equal(x, -2)


@case(dtypes=FLOATS)
def sigmoid_is_accurate_and_never_overflows(device: hal.Device, dtype: DType) -> None:
    x = np.concatenate([edges(dtype), np.linspace(-80, 40, 97).astype(dtype), np.array([-1000, 1000], dtype)])
    result = hal.sigmoid(hal.array(x))
    assert result.dtype == dtype, f"got {result.dtype}"
    with np.errstate(all="ignore"):
        close(result, np.exp(-np.logaddexp(0, -x.astype(np.longdouble))).astype(np.float64), 8, inputs=[x])


@case(FLOAT64)
def sigmoid_of_integers_is_float64(device: hal.Device) -> None:
    x = np.array([0, 1, 5, 255], np.uint8)
    result = hal.sigmoid(hal.array(x))
    assert result.dtype == np.float64, f"got {result.dtype}"
    close(result, 1 / (1 + np.exp(-x.astype(np.float64))), 8)


@case()
def a_result_lies_as_its_inputs_do(device: hal.Device) -> None:
    host = ramp(2, 3, 1, 4).transpose(3, 2, 0, 1)
    x, row = hal.array(ramp(2, 3, 1, 4)).transpose(3, 2, 0, 1), hal.array(ramp(3))
    for _ in range(2):  # The second call takes a shorter path.
        alike, mixed = _mix(x, row), _mix(x, x.copy())
        assert alike.transpose(2, 3, 1, 0).contiguous and mixed.contiguous
        identical(alike, 2 * host - ramp(3))
        identical(mixed, host)
    for result, expected in zip(_split(x, row), (host // ramp(3), host > ramp(3)), strict=True):
        identical(result, expected)


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


@case(dtypes=("int8", "float32", "complex64"))
def arrays_compare_element_by_element(device: hal.Device, dtype: DType) -> None:
    a = edges(dtype)
    x = hal.array(a)
    for test in _COMPARISONS:
        result = test(x, x[::-1, None])
        assert result.device is device, f"{test.__name__} gave a result on {result.device}"
        with np.errstate(all="ignore"):
            identical(result, test(a, a[::-1, None]), test.__name__)


@case()
def integers_compare_exactly_whatever_their_range(device: hal.Device) -> None:
    a, b = edges(np.dtype(np.uint64)), edges(np.dtype(np.int64))[:, None]
    identical(hal.array(a) > hal.array(b), a > b)
    for number in (-1, 2**64 - 1, 2**64):
        identical(hal.array(a) == number, a == number, f"== {number}")
        identical(number > hal.array(a), number > a, f"{number} >")


@case()
def a_comparison_replays_in_a_graph(device: hal.Device) -> None:
    x = hal.zeros(3, np.float32)
    with hal.capture(device) as graph:
        positive = x > 0
    x[1] = 2
    graph.replay()
    equal(positive, [False, True, False])
