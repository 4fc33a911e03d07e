"""`hal.Generator`: checks each draw, keeps the counter, and has the device's provider do the work."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from hal_core import dtypes, layout
from hal_core.arrays import copying, mirrored, storage
from hal_core.arrays.array import Array
from hal_core.arrays.creation import common_device
from hal_core.dtypes import DType, HostArray
from hal_core.errors import DeviceMismatchError, UnsupportedError
from hal_core.layout import Shape
from hal_core.ops.outputs import check_distinct
from hal_core.plugin import capabilities
from hal_core.plugin.providers import Engine
from hal_core.random.state import State, integer, unsigned
from hal_core.runtime import recording
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec, target
from hal_core.system.forking import ForkSafeLock, unforked

if TYPE_CHECKING:
    from hal_core.ops.philox import Key

Out: TypeAlias = "Array | mirrored.Mirrored | HostArray | None"
Into = TypeVar("Into", bound="Array | mirrored.Mirrored | HostArray")

_FLOATS = ("float64", "float32", "float16", "bfloat16")
_DTYPES = {
    "bits": ("uint32",),
    "random": _FLOATS,
    "normal": _FLOATS,
    "integers": ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"),
}
"""What each distribution can give. The first is the default."""


class Generator:
    """A stream of random numbers on one device. `seed` has up to 64 bits; None takes one from the operating system.

    Each draw returns a new array, or fills and returns `out`, whose shape and dtype are then the defaults.
    `engine="vendor"` uses the backend's own library, whose values differ from ours.
    """

    def __init__(self, seed: int | None = None, device: DeviceSpec = None, *, engine: str = "philox") -> None:
        if str(engine).lower() not in ("philox", "vendor"):
            raise ValueError(f"engine must be 'philox' or 'vendor', not {engine!r}")
        self._state, self._device = State.seeded(seed), target(device)
        self._lock = ForkSafeLock()
        self._vendor: _Vendor | None = None
        if engine.lower() == "vendor":
            self._vendor = _Vendor(self._state.key, self._device)
            self._state = self._state.child(0)  # The vendor's generator may be Philox too, on the seed's own stream.

    @property
    def device(self) -> Device:
        return self._device

    @property
    def engine(self) -> str:
        return "vendor" if self._vendor else "philox"

    @property
    def state(self) -> State:
        """Where the stream is. Assign it to any generator, on any device, to carry on from there."""
        self._refuse_vendor("give its state")
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._refuse_vendor("take a state")
        if not isinstance(state, State):
            raise TypeError(f"a generator's state must be a hal.random.State, not {type(state).__name__}")
        with self._lock:
            self._state = state

    def bits(self, n: Any = None, *, out: Into | None = None) -> Into | Array:
        """The next `n` words of the stream, as uint32. `n` may be a shape."""
        return self._draw("bits", (), n, _dtype("bits", None, out), out)

    def random(self, shape: Any = None, dtype: Any = None, *, out: Into | None = None) -> Into | Array:
        """Uniform floats in [0, 1), float64 by default."""
        return self._draw("random", (), shape, _dtype("random", dtype, out), out)

    def normal(self, shape: Any = None, dtype: Any = None, *, out: Into | None = None) -> Into | Array:
        """Normal floats of mean 0 and variance 1, float64 by default."""
        return self._draw("normal", (), shape, _dtype("normal", dtype, out), out)

    def integers(
        self, low: int, high: int | None = None, shape: Any = None, dtype: Any = None, *, out: Into | None = None
    ) -> Into | Array:
        """Uniform integers in [low, high), or in [0, low) with no `high`. They are int64 by default."""
        dtype = _dtype("integers", dtype, out)
        low, high = (0, integer(low, "high")) if high is None else (integer(low, "low"), integer(high, "high"))
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if low >= high:
            raise ValueError(f"there are no integers in [{low}, {high}): high must be above low")
        if low < least or high - 1 > most:
            raise ValueError(f"[{low}, {high}) does not fit {dtype}, which holds {least} to {most}: use a wider dtype")
        return self._draw("integers", (low, high), shape, dtype, out)

    def reserve(self, n: int) -> tuple[Key, np.uint64]:
        """A key and the first of `n` counters, for `hal.philox(key, counter + i)`. The stream moves past them."""
        with unforked():
            from hal_core.ops.philox import Key

        count = unsigned(n, "the number of counters")
        recording.refuse("a reservation of random counters")
        with self._lock:
            state, self._state = self._state, self._state.advanced(count)
        return Key(np.uint64(state.key), np.uint64(state.stream)), np.uint64(state.position)

    def spawn(self, n: int) -> list[Generator]:
        """`n` generators on this device, independent of this one and of its other descendants."""
        count = unsigned(n, "the number of generators")
        with self._lock:
            state, after = self._state, self._state.after_spawning(count)
            children = [
                Generator(state.new_key(k), self._device, engine="vendor")
                if self._vendor
                else resume(state.child(k), self._device)
                for k in range(state.spawned, after.spawned)
            ]
            self._state = after
        return children

    def to(self, device: DeviceSpec) -> Generator:
        """This generator if it is on `device`, else a copy there that carries on from where this one is."""
        if (device := target(device)) is self._device:
            return self
        self._refuse_vendor(f"move to {device}")
        return resume(self._state, device)

    def __copy__(self) -> Generator:
        self._refuse_vendor("be copied")
        return resume(self._state, self._device)

    def __deepcopy__(self, memo: dict[int, Any]) -> Generator:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse_vendor("be pickled")
        return resume, (self._state,)

    def __repr__(self) -> str:
        return f"<hal.Generator ({self.engine}) on {self._device}>"

    def _refuse_vendor(self, action: str) -> None:
        if self._vendor:
            raise UnsupportedError(f"a vendor's generator on {self._device} cannot {action}: use engine='philox'")

    def _draw(
        self, distribution: str, parameters: tuple[int, ...], shape: Any, dtype: DType, out: Into | None
    ) -> Into | Array:
        recording.refuse("a draw from a generator")
        device = self._device
        if dtype.itemsize == 8 and dtype.kind == "f":
            device._require(capabilities.FLOAT64, "float64 random numbers")
        extents = None if shape is None else layout.extents(shape, "a shape")
        if out is not None:
            _check_out(out, extents, device)

        def draw(into: Array | HostArray | None) -> Any:
            if isinstance(into, np.ndarray) and storage.borrowable(into):
                into = storage.borrow(into, device)
            if isinstance(into, Array) and into.contiguous:
                self._fill(into, distribution, parameters, None)
                return into
            dense = storage.allocate((extents or ()) if into is None else into.shape, dtype, device)
            try:
                self._fill(dense, distribution, parameters, into)
            except BaseException:
                dense.free()
                raise
            return dense

        result = mirrored.call(draw, [(out, True)]) if isinstance(out, mirrored.Mirrored) else draw(out)
        return result if out is None else out

    def _fill(
        self, dense: Array, distribution: str, parameters: tuple[int, ...], copy: Array | HostArray | None
    ) -> None:
        """Fill `dense`, and from it `copy` if there is one. Only then does the counter move."""
        size, itemsize, device = dense.size, dense.itemsize, self._device
        if not size:
            return
        flat = dense if dense.strides == (itemsize,) else dense._view((size,), (itemsize,))
        with self._lock:
            state = self._state
            after = state.advanced(-(-size // (2 if itemsize == 8 else 4)))
            if not (self._vendor and self._vendor.fill(flat, distribution)):
                fill = device.provider("hal_rng").fill
                device._queue().run((), (flat._buffer,), fill, flat, distribution, parameters, state.key, state.counter)
            if copy is not None:
                copying.copy(copy, dense)
            self._state = after


class _Vendor:
    """An engine, and a buffer that stands for its state on the device, so that its draws are ordered across streams."""

    def __init__(self, seed: int, device: Device) -> None:
        engine: Engine | None = device.provider("hal_rng").vendor(seed)
        if engine is None:
            raise UnsupportedError(f"{device} has no vendor library for random numbers: use engine='philox'")
        self.engine, self.token = engine, storage.allocate((), dtypes.named("uint8"), device)._buffer

    def fill(self, out: Array, distribution: str) -> bool:
        return bool(out.device._queue().run((), (out._buffer, self.token), self.engine.fill, out, distribution))


def resume(state: State, device: DeviceSpec = "cpu") -> Generator:
    """A generator at `state`. Pickles name this function, so it stays here."""
    generator = Generator(0, device)
    generator.state = state
    return generator


def _dtype(distribution: str, spec: Any, out: Out) -> DType:
    if out is not None and not isinstance(out, Array | np.ndarray | mirrored.Mirrored):
        raise TypeError(f"out must be a hal.Array, a hal.Mirrored or a NumPy array, not {type(out).__name__}")
    dtype = dtypes.resolve(spec if spec is not None else _DTYPES[distribution][0] if out is None else out.dtype)
    _check_dtype(distribution, dtype)
    if out is not None and dtypes.resolve(out.dtype) is not dtype:
        raise TypeError(f"{distribution}() was asked for {dtype}, but out is {out.dtype}")
    return dtype


@functools.cache  # A dtype's name takes NumPy microseconds.
def _check_dtype(distribution: str, dtype: DType) -> None:
    if dtype.name not in _DTYPES[distribution]:
        raise TypeError(f"{distribution}() cannot give {dtype}: use {', '.join(_DTYPES[distribution])}")


def _check_out(out: Array | mirrored.Mirrored | HostArray, shape: Shape | None, device: Device) -> None:
    if (home := out.device if isinstance(out, Array) else common_device([out])) is not device:
        raise DeviceMismatchError(f"a generator on {device} cannot fill an array on {home}: move it with .to(device)")
    if shape not in (None, out.shape):
        raise ValueError(f"the shape {shape} was asked for, but out has shape {out.shape}")
    if not isinstance(out, mirrored.Mirrored):
        copying.require_writable(storage.host_array(out) if isinstance(out, np.ndarray) else out)
        check_distinct("a generator", "out", out.shape, out.strides, out.itemsize)
