"""The flat buffers that one call gives to MPI. A bucket is packed into a new one, unless it is one dense leaf.

All that can fail on one rank alone happens in `load`, before the ranks agree to go on and before any leaf is written.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from hal_core import host_memory, layout
from hal_core.arrays import aliasing, copying, foreign, mirrored, storage
from hal_core.arrays.array import Array
from hal_core.communicator import packing, plan
from hal_core.communicator.channel import Channel
from hal_core.communicator.plan import Bucket, Call, Member, Planner
from hal_core.communicator.treedef import flatten
from hal_core.dtypes import DType, HostArray
from hal_core.layout import Shape
from hal_core.runtime import recording
from hal_core.runtime.buffers import Buffer
from hal_core.runtime.device import Device
from hal_core.trees.leaves import naming

Flat: TypeAlias = "Array | HostArray"
"""Host memory is always a NumPy array."""

_PLAIN_TYPES = {Array, np.ndarray}

_APART = 1 << 44
"""The distance between the made-up addresses of buffers whose handles are opaque."""


class _LastCall(NamedTuple):
    """What was found for a treedef's last leaves, if all were `hal.Array`s, whose layouts and addresses never change.

    NumPy's arrays are read anew at each call: they change in place, and a weak reference makes their `resize` fail.
    """

    leaves: list[weakref.ref[Array]]
    planner: Planner
    addresses: HostArray
    devices: set[Device]
    foreign: bool


def empty(shape: Shape, dtype: DType, device: Device | None) -> Flat:
    return np.empty(shape, dtype) if device is None else storage.allocate(shape, dtype, device)


def host_bytes(array: Flat, dtype: DType) -> HostArray:
    """An array's elements as `dtype`, in C order."""
    return np.ascontiguousarray(array.numpy() if isinstance(array, Array) else array, dtype).reshape(-1).view(np.uint8)


class Buffers:
    """Holds one call's leaves for a `with` block. After `load`, `flats` has a buffer for each bucket of `plan`."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.lease: mirrored.Lease | None = None
        self.devices: set[Device] = set()
        self.epochs: list[object] = []
        """They keep a leaf that another thread frees from being reused during the call."""
        self.packed: list[tuple[Bucket, Flat, packing.Packer]] = []
        """The buckets whose buffer is a copy."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.epochs = []
        if self.lease:
            self.lease.__exit__()

    def load(self, tree: Any, call: Call) -> Self:
        """Check a tree and make its buffers, filled if the call reads. `leaves` are then NumPy's arrays or ours."""
        recording.refuse("a hal.Communicator's call")
        self.call = call
        self.treedef, self.nodes = flatten(tree)
        self.leaves = self.treedef.pick_arrays(self.nodes)
        settings = self.treedef.settings(self.nodes) if self.treedef.others else ()
        if not self.treedef.array_types <= _PLAIN_TYPES:
            self._convert()
        planner, self.addresses = self._inspect()
        self.plan = planner.plan(call, self.addresses, settings)
        self.flats = list(map(self._flat, self.plan.buckets))
        for device in self.devices:
            if not device._host:
                device._queue().synchronize()
        return self

    def _convert(self) -> None:
        """Replace mirrors, other libraries' tensors and NumPy's subclasses with plain arrays on their memory."""
        given, arrays = self.leaves, list[Any]()
        lease = mirrored.Lease((x, self.call.written) for x in given if isinstance(x, mirrored.Mirrored))
        lease.__enter__()
        self.lease, self.leaves = lease, arrays
        with naming(lambda: self.treedef.paths[len(arrays)]):
            for leaf in given:
                if isinstance(leaf, mirrored.Mirrored):
                    arrays.append(leaf._array())
                elif isinstance(leaf, np.ndarray):
                    arrays.append(storage.host_array(leaf))
                elif isinstance(leaf, Array):
                    arrays.append(leaf)
                else:
                    arrays.append(foreign.adopted(leaf) if self.call.written else foreign.to_read(leaf))

    def _inspect(self) -> tuple[Planner, HostArray]:
        """The planner for the leaves, and their addresses."""
        leaves, treedef = self.leaves, self.treedef
        if treedef.array_types == {np.ndarray}:
            planner, hosts = plan.planner(treedef, leaves), list(leaves)
            for k in planner.strided:  # MPI gives addresses faster than NumPy does, but only of contiguous arrays.
                hosts[k] = host_memory.first_element(hosts[k])
            return planner, np.fromiter(map(self.channel.mpi.Get_address, hosts), np.int64, len(hosts))
        last = treedef.last_call
        if last and all(map(operator.is_, map(operator.call, last.leaves), leaves)):
            self._claim(leaves, last.devices, last.foreign)
            return last.planner, last.addresses
        only_ours = treedef.array_types == {Array}
        arrays = leaves if only_ours else [leaf for leaf in leaves if isinstance(leaf, Array)]
        places = {array._buffer.device for array in arrays}, any(array._buffer.foreign for array in arrays)
        self._claim(arrays, *places)
        found = plan.planner(treedef, leaves), np.array(self._addresses(), np.int64)
        if only_ours:
            treedef.last_call = _LastCall(list(map(weakref.ref, leaves)), *found, *places)
        return found

    def _claim(self, arrays: Sequence[Array], devices: set[Device], foreign: bool) -> None:
        """Order the current streams after all other work on the arrays, and wait for those in host memory."""
        self.devices, self.epochs = devices, [device._queues.epoch for device in devices]
        queues = {array._buffer.queue for array in arrays}
        if None in queues:
            freed = (isinstance(leaf, Array) and leaf._buffer.queue is None for leaf in self.leaves)
            raise ValueError(f"{self.treedef.paths[list(freed).index(True)]} has been freed")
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
        opaque = {device for device in self.devices if not aliasing.has_addresses(device)}
        made_up: dict[Buffer, int] = {}
        addresses = []
        for leaf in self.leaves:
            if type(leaf) is np.ndarray:
                addresses.append(host_memory.address(leaf))
            elif leaf._buffer.device in opaque:
                addresses.append(made_up.setdefault(leaf._buffer, len(made_up) * _APART) + leaf._offset)
            else:
                addresses.append(leaf._buffer.handle + leaf._offset)
        return addresses

    def leaf(self, index: int) -> Flat:
        leaf: Flat = self.leaves[index]
        return leaf._exported(leaf) if isinstance(leaf, Array) and leaf.device._host else leaf

    def _flat(self, bucket: Bucket) -> Flat:
        if len(bucket.members) == 1 and bucket.dense:
            index = bucket.dense[0].leaf
            leaf = self.leaf(index)
            if isinstance(leaf, Array):
                return leaf._view((bucket.size,), (leaf.itemsize,))
            if leaf.flags.aligned:
                return leaf.reshape(-1)
        flat = empty((bucket.size,), bucket.dtype, bucket.device)
        self.packed.append((bucket, flat, packing.packer(bucket, self.addresses)))
        if self.call.read:
            self._copy(*self.packed[-1], inward=True)
        return flat

    def unpack(self) -> None:
        """Copy the packed buffers back into their leaves."""
        for each in self.packed:
            self._copy(*each, inward=False)
        for bucket, flat, _ in self.packed if self.plan.aliased else ():
            for member in bucket.irregular:
                if member.leaf in self.plan.aliased:
                    self._require_arrived(member, flat)

    def _require_arrived(self, member: Member, flat: Flat) -> None:
        """Raise unless a leaf holds what was sent. It does not if another on its memory was sent other values."""
        leaf = self.leaf(member.leaf)
        held, sent = (host_bytes(x, flat.dtype) for x in (leaf, member_view(flat, member, leaf.shape)))
        if not np.array_equal(held, sent):
            raise ValueError(
                f"{self.treedef.paths[member.leaf]} shares memory with another leaf on rank {self.channel.rank}, but "
                "they were sent different values, and it has lost its own: tie the same leaves on every rank"
            )

    def _copy(self, bucket: Bucket, flat: Flat, packer: packing.Packer, inward: bool) -> None:
        if packer:
            packer.copy(flat, inward)
        for member in bucket.irregular if packer else bucket.members:
            leaf = self.leaf(member.leaf)
            part = member_view(flat, member, leaf.shape)
            target, source = (part, leaf) if inward else (leaf, part)
            if isinstance(target, np.ndarray) and isinstance(source, np.ndarray):
                target[...] = source
            else:
                copying.copy(target, source)


def member_view(flat: Flat, member: Member, shape: Shape) -> Flat:
    """A member's elements in a bucket, or in each row of several, as a view of its own shape."""
    rows = flat.shape[:-1]
    if isinstance(flat, np.ndarray):
        return flat[..., member.start : member.start + member.size].reshape(rows + shape)
    strides = flat.strides[:-1] + layout.dense_strides(shape, flat.itemsize)
    return flat._view(rows + shape, strides, member.start * flat.itemsize)
