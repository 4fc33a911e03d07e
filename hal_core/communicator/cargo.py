"""One call's tree, from its check to its last write: each parcel becomes a flat array, and is copied back if need be.

All that can fail on one rank alone happens on entry, before the ranks agree to go on and before any leaf is written.
"""

from __future__ import annotations

import operator
import weakref
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hal_core import layout
from hal_core.arrays import copying, foreign, mirrored, storage
from hal_core.arrays.array import Array
from hal_core.communicator import headers, packing, plan
from hal_core.communicator.channel import Channel
from hal_core.communicator.outline import outline_of
from hal_core.communicator.plan import Call, Member, Parcel
from hal_core.dtypes import DType, HostArray
from hal_core.host_memory import address
from hal_core.layout import Shape
from hal_core.plugin import capabilities
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.trees import intake

Flat: TypeAlias = "Array | HostArray"
"""Host memory is always a NumPy array."""

_OUR_FORM = operator.attrgetter("_shape", "_strides", "_dtype", "_writable", "_buffer.device")
_NUMPY_FORM = operator.attrgetter("shape", "strides", "dtype", "flags.writeable")
_PLAIN_KINDS = {Array, np.ndarray}
_MANY = 40
"""From this many NumPy arrays on, it pays to read their headers together."""

_APART = 1 << 44
"""The distance between the made-up addresses of buffers whose handles are opaque."""


class _Seen(NamedTuple):
    """The last leaves of an outline. Our arrays never change in form or place, and one that dies empties `ids`."""

    ids: bytearray
    watchers: list[weakref.ref[Array]]
    survey: plan.Survey
    addresses: HostArray
    devices: set[Device]
    foreign: bool


def has_addresses(device: Device) -> bool:
    return device._host or capabilities.NATIVE in device.info.capabilities or bool(device.origin.dlpack_devices)


def empty(shape: Shape, dtype: DType, home: Device | None) -> Flat:
    return np.empty(shape, dtype) if home is None else storage.allocate(shape, dtype, home)


def host_bytes(array: Flat, dtype: DType) -> HostArray:
    """An array's elements as `dtype`, in C order."""
    return np.ascontiguousarray(array.numpy() if isinstance(array, Array) else array, dtype).reshape(-1).view(np.uint8)


class Cargo:
    """`flats` has each parcel of `plan`, filled if the call reads. `leaves` are NumPy's arrays or ours."""

    def __init__(self, channel: Channel, tree: Any, call: Call) -> None:
        self.channel, self.call = channel, call
        self.lease: mirrored.Lease | None = None
        self.devices: set[Device] = set()
        self.epochs: list[object] = []
        """They keep a leaf that another thread frees from being reused during the call."""
        self.flats: list[Flat] = []
        self.loose: list[tuple[Parcel, Flat, packing.Packer]] = []
        """The parcels whose flat array is a copy."""
        recording.refuse("a hal.Communicator's call")
        self.outline, self.nodes = outline_of(tree)
        self.given = self.leaves = list(map(self.nodes.__getitem__, self.outline.arrays))
        settings = self.outline.settings(self.nodes) if self.outline.others else ()
        try:
            if not self.outline.kinds <= _PLAIN_KINDS:
                self._convert()
            self._load(settings)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.epochs = []
        if self.lease:
            self.lease.__exit__()
            self.lease = None

    def _convert(self) -> None:
        lease = mirrored.Lease((x, self.call.written) for x in self.given if isinstance(x, mirrored.Mirrored))
        lease.__enter__()
        self.lease, self.leaves = lease, []
        with intake.naming(lambda: self.outline.paths[len(self.leaves)]):
            for leaf in self.given:
                if isinstance(leaf, mirrored.Mirrored):
                    self.leaves.append(leaf._array())
                elif isinstance(leaf, np.ndarray):
                    self.leaves.append(storage.host_array(leaf))
                elif isinstance(leaf, Array):
                    self.leaves.append(leaf)
                else:
                    self.leaves.append(foreign.adopted(leaf) if self.call.written else foreign.to_read(leaf))

    def _load(self, settings: tuple[tuple[str, str], ...]) -> None:
        survey, self.addresses = self._survey()
        self.plan = survey.plan(self.call, self.addresses, settings)
        self.flats = list(map(self._flat, self.plan.parcels))
        for device in self.devices:
            if not device._host:
                device._queue().synchronize()

    def _survey(self) -> tuple[plan.Survey, HostArray]:
        """What the leaves are like, and where they are."""
        leaves, outline = self.leaves, self.outline
        if outline.kinds == {np.ndarray}:
            return self._survey_of_numpy()
        only_ours = outline.kinds == {Array}
        arrays = leaves if only_ours else [leaf for leaf in leaves if isinstance(leaf, Array)]
        ids, last = headers.identities(leaves), outline.last
        if last and last.ids == ids:
            self._claim(arrays, last.devices, last.foreign)
            return last.survey, last.addresses
        places = {array._buffer.device for array in arrays}, any(array._buffer.foreign for array in arrays)
        self._claim(arrays, *places)
        key = [_NUMPY_FORM(leaf) if type(leaf) is np.ndarray else _OUR_FORM(leaf) for leaf in leaves]
        found = plan.survey(outline, key), np.array(self._addresses(), np.int64)
        if only_ours:
            outline.last = _Seen(ids, [weakref.ref(leaf, lambda _: ids.clear()) for leaf in leaves], *found, *places)
        return found

    def _survey_of_numpy(self) -> tuple[plan.Survey, HostArray]:
        leaves, outline = self.leaves, self.outline
        if len(leaves) < _MANY:
            return plan.survey(outline, list(map(_NUMPY_FORM, leaves))), np.array(self._addresses(), np.int64)
        (forms, addresses), last = headers.read(leaves), outline.last
        if not last or last[0] != forms:
            key = list(map(_NUMPY_FORM, leaves))  # It keeps the dtypes alive, whose addresses are in `forms`.
            last = outline.last = forms, plan.survey(outline, key), key
        return last[1], addresses

    def _claim(self, arrays: list[Array], devices: set[Device], foreign: bool) -> None:
        """Order the current streams after all other work on the arrays, and wait for those in host memory."""
        self.devices, self.epochs = devices, [device._queues.epoch for device in devices]
        queues = {array._buffer.queue for array in arrays}
        if None in queues:
            freed = (isinstance(leaf, Array) and leaf._buffer.queue is None for leaf in self.leaves)
            raise ValueError(f"{self.outline.paths[list(freed).index(True)]} has been freed")
        for array in arrays if foreign and self.call.written else ():
            if array._buffer.on_write:
                array._buffer.on_write()
        for device in self.devices:
            current = device._queue()
            if len(queues) > 1 or current not in queues:
                for array in arrays:
                    if array._buffer.device is device:
                        current.adopt(array._buffer)
            if device._host and current is not device._queues.only:
                current.synchronize()

    def _addresses(self) -> list[int]:
        if all(map(has_addresses, self.devices)):
            return [
                address(leaf) if type(leaf) is np.ndarray else leaf._buffer.handle + leaf._offset
                for leaf in self.leaves
            ]
        made_up: dict[Buffer, int] = {}

        def place(leaf: Any) -> Any:
            if type(leaf) is np.ndarray:
                return address(leaf)
            if has_addresses(leaf.device):
                return leaf._buffer.handle + leaf._offset
            return made_up.setdefault(leaf._buffer, len(made_up) * _APART) + leaf._offset

        return list(map(place, self.leaves))

    def leaf(self, index: int) -> Flat:
        leaf: Flat = self.leaves[index]
        return leaf._exported(leaf) if isinstance(leaf, Array) and leaf.device._host else leaf

    def _flat(self, parcel: Parcel) -> Flat:
        if len(parcel.members) == 1 and parcel.plain:
            index = parcel.plain[0].leaf
            leaf = self.leaf(index)
            if isinstance(leaf, Array):
                return leaf._view((parcel.size,), (leaf.itemsize,))
            if leaf.flags.aligned:
                return leaf.reshape(-1)
        flat = empty((parcel.size,), parcel.dtype, parcel.home)
        self.loose.append((parcel, flat, packing.packer(parcel, self.addresses)))
        if self.call.read:
            self._copy(*self.loose[-1], inward=True)
        return flat

    def unload(self) -> None:
        """Bring the leaves up to date with the flat arrays."""
        for each in self.loose:
            self._copy(*each, inward=False)
        for parcel, flat, _ in self.loose if self.plan.doubtful else ():
            for member in parcel.odd:
                if member.leaf in self.plan.doubtful:
                    self._require_arrived(member, flat)

    def _require_arrived(self, member: Member, flat: Flat) -> None:
        """Leaves that share memory can hold what was sent only if its values agree wherever they do."""
        leaf = self.leaf(member.leaf)
        held, sent = (host_bytes(x, flat.dtype) for x in (leaf, portion(flat, member, leaf.shape)))
        if not np.array_equal(held, sent):
            raise ValueError(
                f"{self.outline.paths[member.leaf]} shares memory with another leaf on rank {self.channel.rank}, but "
                "they were sent different values, and it has lost its own: tie the same leaves on every rank"
            )

    def _copy(self, parcel: Parcel, flat: Flat, packer: packing.Packer, inward: bool) -> None:
        if packer:
            packer.copy(flat, inward)
        for member in parcel.odd if packer else parcel.members:
            leaf = self.leaf(member.leaf)
            part = portion(flat, member, leaf.shape)
            target, source = (part, leaf) if inward else (leaf, part)
            if isinstance(target, np.ndarray) and isinstance(source, np.ndarray):
                target[...] = source
            else:
                copying.copy(target, source)


def portion(flat: Flat, member: Member, shape: Shape) -> Flat:
    """A member's elements in a parcel, or in each row of several, as a view of its own shape."""
    rows = flat.shape[:-1]
    if isinstance(flat, np.ndarray):
        return flat[..., member.start : member.start + member.size].reshape(rows + shape)
    strides = flat.strides[:-1] + layout.dense_strides(shape, flat.itemsize)
    return flat._view(rows + shape, strides, member.start * flat.itemsize)
