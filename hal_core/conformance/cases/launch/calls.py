"""A kernel calls what Python would call: through decorators, with current defaults, and by mangled names."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import hal_core as hal
from hal_core.conformance.catalog import case
from hal_core.conformance.expect import equal


@hal.kernel(ndrange=3)
def _apply(out: Any, function: Any) -> None:
    out[hal.global_id()] = function(hal.global_id())


def _values(function: Callable[[int], Any]) -> hal.Array:
    out = hal.zeros(3, np.int32)
    _apply(out, function)
    return out


def _doubled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return 2 * function(*args, **kwargs)

    return wrapper


@case()
def a_wrapper_is_not_skipped(device: hal.Device) -> None:
    @_doubled
    @hal.elementwise
    def plus(x: Any, step: Any = 1) -> Any:
        return x + step

    twice, square = _doubled(plus), _doubled(np.square)
    equal(_values(plus), [2, 4, 6])
    equal(_values(lambda i: twice(i, step=i) + square(i)), [0, 10, 24])
    x, whole = hal.array(np.arange(3, dtype=np.int32)), hal.elementwise(twice)
    for _ in range(2):  # The second call takes the fast path.
        equal(whole(x), [4, 8, 12])
        equal(whole(x, x), [0, 8, 16])
    equal(_values(_doubled(whole)), [8, 16, 24])


@case()
def a_helpers_defaults_are_looked_up_at_each_launch(device: hal.Device) -> None:
    def helper(x: Any, scale: Any = 1, *, step: Any = 0) -> Any:
        return x * scale + step

    function: Any = helper
    x, each = hal.array(np.arange(3, dtype=np.int32)), hal.elementwise(lambda v: function(v))

    def gives(*expected: int) -> None:
        for _ in range(2):
            equal(_values(function), expected)
            equal(each(x), expected)

    gives(0, 1, 2)
    out = hal.zeros(3, np.int32)
    bound = _apply.bind(out, function)
    function.__kwdefaults__["step"] = 10
    gives(10, 11, 12)
    function.__kwdefaults__ = {"step": 20}
    gives(20, 21, 22)
    function.__defaults__ = (2,)
    gives(20, 22, 24)
    bound()
    equal(out, [0, 1, 2], "a bound launch")


_Halves__offset = 100


class _Halves:
    __scale = 2

    @staticmethod
    def make(__step: int) -> Callable[[int], Any]:
        def halve(__x: int, *, __by: int = 2) -> Any:
            __half = 0
            for __k in range(__x):
                if __k >= 0:
                    __half += 8 // __by
            return __half * _Halves.__scale + __step + __offset  # type: ignore[name-defined]  # noqa: F821

        return halve


@case()
def private_names_are_mangled(device: hal.Device) -> None:
    function = _Halves.make(1)
    equal(_values(function), [function(i) for i in range(3)])
