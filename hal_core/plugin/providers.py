"""What a backend implements. Subclass these protocols: abstract methods are required, the others have defaults.

The core validates every call and orders the streams before a provider sees it, so providers validate nothing.
Handles of memory, streams and events are whatever objects the backend likes. Any thread may call.
"""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from hal_core.compiler.target import CPU, GPU, Target
from hal_core.errors import UnsupportedError

if TYPE_CHECKING:
    from hal_core.arrays.array import Array
    from hal_core.compiler.program import Program
    from hal_core.dtypes import DType, HostArray

Handle: TypeAlias = Any
Kind: TypeAlias = Literal["device", "pinned", "managed", "shared"]
Priority: TypeAlias = Literal["low", "normal", "high"]


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is and can do. Sizes are in bytes."""

    name: str
    architecture: str
    memory: int
    capabilities: frozenset[str] = frozenset()
    pci_address: str | None = None
    max_group_size: int = 1024
    max_shared_memory: int = 48 * 1024
    max_private_memory: int = 64 * 1024
    wave_size: int = 1
    compute_units: int = 1
    integrated: bool = False
    """Whether it is a GPU inside the host's processor. One that is not is chosen first."""

    @property
    def target(self) -> Target:
        """What the core's kernels are tuned for. A device with waves gives each work-item a thread."""
        return CPU if self.wave_size == 1 else GPU._replace(wave_size=self.wave_size)


@dataclass(frozen=True)
class Compiled:
    """A kernel as generated source and as the binary built from it."""

    source: str
    binary: bytes


class Streams(Protocol):
    """The queues of one asynchronous device."""

    @abstractmethod
    def create(self, priority: Priority, default: bool) -> Handle:
        """A new stream. A `default` one is ordered both ways with the runtime's null stream, if there is one."""

    @abstractmethod
    def destroy(self, stream: Handle) -> None:
        """Release a stream from `create` that has no work left."""

    @abstractmethod
    def synchronize(self, stream: Handle) -> None:
        """Wait for all work on `stream`."""

    @abstractmethod
    def record(self, stream: Handle) -> Handle:
        """A new event that completes with the work now on `stream`. May be called from a finaliser."""

    @abstractmethod
    def wait(self, stream: Handle, event: Handle) -> None:
        """Hold later work on `stream` until `event`, of the same device, completes."""

    @abstractmethod
    def done(self, event: Handle, block: bool) -> bool:
        """Whether `event` has completed, after waiting for that if `block`."""

    @abstractmethod
    def elapsed(self, start: Handle, end: Handle) -> float:
        """Seconds between two completed events."""

    def mark(self, stream: Handle) -> Handle:
        """`record` for an event that is never given to `elapsed`, and so may be a cheaper one with no time."""
        return self.record(stream)

    def release(self, event: Handle) -> None:
        """Drop an event. Waits that are already queued still hold. May be called from a finaliser."""
        return

    def borrow(self, native: int) -> Handle:
        """The handle for another library's stream."""
        raise UnsupportedError("this device has no native streams to borrow: use hal.Stream(device)")


class Backend(Protocol):
    """A family of devices. Making one must not start a native runtime; `devices` may."""

    name: str
    priority: int | None = None
    """`hal.device()` takes the highest, and never a backend without one. The CPU has 0."""
    gpu: bool = False
    """Whether the spec "gpu" may mean this backend."""
    survives_fork: bool = True
    """Whether a forked child can use devices that its parent started."""
    dlpack_devices: tuple[int, ...] = ()
    """The DLPack device types whose arrays it can use in place. Its handles must then be addresses."""
    dlpack_null_stream: int = 0
    """What DLPack calls the stream whose handle is 0."""
    on_reuse: Callable[[Handle, Handle], None] | None = None
    """For checking backends: called with the memory and the stream when the pool gives a used block to a new array."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """The devices, by index. With none, raise `DeviceUnavailableError` saying why and what to install."""

    def streams(self, index: int) -> Streams | None:
        """A device's streams, or None if each of its operations has finished when the call returns."""
        return None

    def libraries(self) -> Mapping[str, str]:
        """For each native library or tool: "found: ..." or "missing: ...", with the reason."""
        return {}

    def hardware_present(self) -> bool:
        """Whether the machine has such hardware, usable or not."""
        return False

    def missing(self, capability: str) -> str | None:
        """Why a declared capability is of no use for now, such as a library that is not installed. Users hear once."""
        return None

    def language(self) -> str:
        """What other libraries call its programming model, if not `name`. MPI is asked about both."""
        return self.name

    def compile(self, program: Program, architecture: str) -> Compiled:
        """Build a kernel with no device present."""
        raise UnsupportedError(f"{self.name} cannot compile ahead of time: launch the kernel instead")


class Memory(Protocol):
    """The memory of one device. The core pools it. Offsets and sizes are in bytes, and no size is 0."""

    @abstractmethod
    def allocate(self, size: int, kind: Kind) -> Handle:
        """New memory, aligned to at least 16 bytes, or `OutOfMemoryError`."""

    @abstractmethod
    def free(self, handle: Handle, kind: Kind) -> None:
        """Release memory that no stream uses any more."""

    @abstractmethod
    def upload(self, dst: Handle, offset: int, src: HostArray, stream: Handle) -> None:
        """Copy a flat uint8 array to the device in stream order. `src` may change once this returns."""

    @abstractmethod
    def download(self, dst: HostArray, src: Handle, offset: int, stream: Handle) -> None:
        """Fill a flat uint8 array from the device in stream order, and wait for it."""

    def host_view(self, handle: Handle, size: int) -> HostArray | None:
        """An allocation of kind "pinned" as a flat uint8 array. The core then stages large transfers through such."""
        return None

    def copy(self, dst: Handle, dst_offset: int, src: Handle, src_offset: int, size: int, stream: Handle) -> bool:
        """Copy between disjoint ranges of this device. False leaves it to `assign`."""
        return False

    def assign(self, dst: Array, src: Array, stream: Handle) -> bool:
        """Copy and cast between disjoint arrays of one shape and any layout. False leaves it to the core's kernel."""
        return False

    def fill(self, dst: Array, value: Any, stream: Handle) -> bool:
        """Set every element to a NumPy scalar of `dst`'s dtype. False leaves it to the core's kernel."""
        return False


class Executable(Protocol):
    """One specialisation of a kernel, ready to run on one device.

    Its arguments match `Program.params` in order: a `hal.Array` for each array, and a number for each scalar.
    """

    @abstractmethod
    def configure(self, ndrange: tuple[int, ...]) -> Callable[..., None]:
        """A function `launch(stream, *arguments)` for this range, which has no zero extent. The core keeps it."""

    def bind(self, ndrange: tuple[int, ...], stream: Handle, arguments: Sequence[Any]) -> Callable[[], None]:
        """A launch with everything fixed. Override it only to be faster."""
        return functools.partial(self.configure(ndrange), stream, *arguments)


@dataclass(frozen=True)
class Launch:
    """One recorded launch."""

    executable: Executable
    ndrange: tuple[int, ...]
    arguments: Sequence[Any]

    def bind(self, stream: Handle) -> Callable[[], None]:
        return self.executable.bind(self.ndrange, stream, self.arguments)


@dataclass(frozen=True)
class NativeCode:
    """A user's kernel as source or as a binary. `parameters` has each scalar's dtype, and None for each array."""

    code: str | bytes
    name: str
    parameters: tuple[DType | None, ...]
    group: tuple[int, ...] | None


class Launcher(Protocol):
    """Runs kernels on one device."""

    spans_allocations: bool = False
    """Whether an array argument may reach across allocations, and the unmapped gaps between them, by their addresses.

    It counts only if the class has it, so a wrapper that forwards unknown names is never given such an array.
    """

    @abstractmethod
    def load(self, program: Program) -> Executable:
        """Build a kernel for this device."""

    def graph(self, launches: Sequence[Launch], stream: Handle) -> Callable[[], None] | None:
        """One call that queues all of `launches` on `stream`. None leaves the core to queue them one by one."""
        return None

    def load_native(self, code: NativeCode) -> Executable:
        """Build a user's own kernel. Needed for the capability "native"."""
        raise UnsupportedError(f"this device cannot load the native kernel {code.name}: write it with @hal.kernel")

    def call_native(self, function: Callable[[], Any]) -> Any:
        """Call a user's native function with this device current in the runtime."""
        return function()

    def check(self, stream: Handle) -> None:
        """Called after each wait on `stream`: write out what its kernels printed, and raise their first fault, once."""
        return

    def forget(self, stream: Handle) -> None:
        """Drop whatever is kept for a stream that has ended.

        A borrowed stream may no longer exist and gets no last `check`, so do that work here, without using it.
        """
        return


class Engine(Protocol):
    """A seeded generator of a vendor's library. The core makes one call at a time, and orders them across streams."""

    @abstractmethod
    def fill(self, out: Array, distribution: str, stream: Handle) -> bool:
        """As `Rng.fill`, with values of its own. False leaves this distribution and dtype to `Rng.fill`."""


class Rng(Protocol):
    """Random numbers on one device. Every provider gives the same bits, which docs/random.md defines."""

    @abstractmethod
    def fill(
        self, out: Array, distribution: str, parameters: tuple[int, ...], key: int, counter: int, stream: Handle
    ) -> None:
        """Fill `out`, which is flat, dense and not empty, from the Philox blocks that start at the 128-bit `counter`.

        `distribution` is "bits", "random", "normal" or "integers". Only the last has `parameters`: low and high.
        """

    def vendor(self, seed: int) -> Engine | None:
        """A new generator of the backend's own library, or None if it has none."""
        return None


@dataclass(frozen=True)
class ColumnMajor:
    """A call in the reference BLAS's terms, under its names. Counts and strides are in elements."""

    numbers: Mapping[str, int]
    """`m`, `n`, `k` and `batch`; `incx` for a vector `x`; `lda`, `transa` (0 or 1) and `stridea` for a matrix `a`."""
    arrays: Mapping[str, tuple[int, int]]
    """For each pointer, such as `x`: which of the call's arrays it is in, and its offset from the first element."""


@dataclass(frozen=True)
class BlasCall:
    """A routine of `hal.blas` on arrays of given layouts, the output last. Strides are in elements.

    No array is empty or overlaps an output. `columns` is None only for level 1, on views that no one stride walks.
    """

    routine: str
    dtype: DType
    shapes: tuple[tuple[int, ...], ...]
    strides: tuple[tuple[int, ...], ...]
    columns: ColumnMajor | None


@dataclass(frozen=True)
class Replaceable:
    """A result of `Blas.prepare` in place of which a capture may record the core's kernels, which join a native graph.

    It does so where those are about as fast, or `always`. A wrapper that returns a plain function sees all.
    """

    run: Callable[..., None]
    always: bool = False

    def __call__(self, *arguments: Any) -> None:
        self.run(*arguments)


class Blas(Protocol):
    """Linear algebra on one device."""

    @abstractmethod
    def prepare(self, call: BlasCall) -> Callable[..., None] | None:
        """A function `run(stream, *scalars, *arrays)`, which the core keeps. None leaves it to the core's kernels.

        The scalars are `alpha` and `beta`, where the routine has them, as Python numbers. `alpha` is 0 only for
        "scal". If `beta` is 0, the output must not be read.
        """

    def forget(self, stream: Handle) -> None:
        """Drop whatever is kept for a stream that has ended.

        A borrowed stream may no longer exist and gets no last `check`, so do that work here, without using it.
        """
        return
