"""The calls of `hal.Communicator`. Each prepares on its own rank, agrees with the others, and only then moves data."""

from __future__ import annotations

import contextlib
import operator
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from hal_core.arrays import copying
from hal_core.communicator import library, manifest, reductions
from hal_core.communicator.allgather import Allgather
from hal_core.communicator.buffers import Buffers, host_bytes
from hal_core.communicator.channel import SHORT, Channel, Offer, channel_of, data_tag
from hal_core.communicator.plan import Call
from hal_core.communicator.routes import Router
from hal_core.dtypes import HostArray
from hal_core.errors import HalError, UnsupportedError
from hal_core.plugin import capabilities
from hal_core.runtime.device import Device
from hal_core.runtime.selection import DeviceSpec, target

Tree = TypeVar("Tree")
Mover = TypeVar("Mover")

_SEND, _RECV = Call("send", read=True, written=False), Call("send", read=False, written=True)
_ALLGATHER, _BARRIER = Call("allgather", read=True, written=False), Call("barrier", read=False, written=False)
_ALLREDUCE = {op: Call(f"allreduce(op={op!r})", True, True, op) for op in reductions.OPERATIONS}
_KEPT = "The send on rank {} has returned, so its message is kept: call recv again, with a tree that matches it."


class Communicator:
    """Sends arrays, and trees of them, between the ranks of an mpi4py communicator: by default, all of the job.

    All its ranks must make it. `gpu_aware` says whether MPI takes device pointers; by default, the library is asked.
    A call that differs between ranks, or that one of them refuses, raises and changes nothing.
    """

    def __init__(self, comm: Any = None, *, gpu_aware: bool | None = None) -> None:
        mpi = library.mpi()
        if not library.running():
            raise HalError("MPI has been finalised, or mpi4py was told not to initialise it: call MPI.Init_thread()")
        library.require_permitted_thread()
        comm = mpi.COMM_WORLD if comm is None else comm
        if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
            raise TypeError(f"comm must be a live intracommunicator of mpi4py, such as MPI.COMM_WORLD, not {comm!r}")
        if gpu_aware not in (None, True, False):
            raise TypeError(f"gpu_aware must be True, False or None, not {gpu_aware!r}")
        self._aware = library.awareness_setting() if gpu_aware is None else gpu_aware
        self._channel = channel_of(comm)

    @classmethod
    def if_parallel(cls) -> Communicator | None:
        """A communicator on the whole job, or None if this process is alone. Only a job of several ranks needs MPI."""
        try:
            library.mpi()
        except UnsupportedError:
            if library.launched_with_others():
                raise
            return None
        comm = cls()
        return comm if comm.size > 1 else None

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._channel.rank

    @property
    def size(self) -> int:
        """How many processes there are."""
        return self._channel.size

    def direct(self, device: DeviceSpec = None) -> bool:
        """Whether MPI is given a device's memory itself, rather than a copy on the host."""
        device = target(device)
        if device._host or capabilities.NATIVE not in device.info.capabilities:
            return device._host
        return library.takes_pointers(device) if self._aware is None else self._aware

    def barrier(self) -> None:
        """Wait until every rank has come here. It does not wait for devices."""
        self._collective((), lambda: _BARRIER, Router, lambda router: None)

    def broadcast(self, tree: Tree, root: int = 0) -> Tree:
        """Overwrite every rank's arrays with those of `root`, and return the tree."""

        def call() -> Call:
            source = self._peer(root, "root")
            return Call(f"broadcast(root={source})", read=source == self.rank, written=source != self.rank)

        comm, byte = self._channel.comm, self._channel.mpi.BYTE
        self._collective(tree, call, Router, lambda router: router.move(lambda piece: comm.Bcast([piece, byte], root)))
        return tree

    def allreduce(self, tree: Tree, op: str = "sum") -> Tree:
        """Overwrite each array with its "sum", "prod", "min", "max" or "mean" over the ranks, and return the tree."""

        def call() -> Call:
            if not isinstance(op, str) or op not in _ALLREDUCE:
                raise ValueError(f"op must be one of {', '.join(map(repr, _ALLREDUCE))}, not {op!r}")
            return _ALLREDUCE[op]

        self._collective(tree, call, Router, Router.reduce)
        return tree

    def allgather(self, tree: Any) -> Any:
        """A new tree whose arrays have one more axis in front, with each rank's array at its number."""
        return self._collective(tree, lambda: _ALLGATHER, Allgather, Allgather.exchange).result()

    def send(self, tree: Any, dest: int) -> None:
        """Send a tree's arrays to one `recv` of `dest`. They may be changed as soon as this returns."""
        channel, dest = self._usable_channel(), self._peer(dest, "dest")
        with Buffers(channel) as buffers:
            try:
                sizes = buffers.load(tree, _SEND).plan.sizes
                short = sum(sizes) <= SHORT
                by_pointer = any(bucket.device and self.direct(bucket.device) for bucket in buffers.plan.buckets)
                enclosed = _on_host(buffers) if short and not by_pointer else None
            except Exception as refused:
                if dest != self.rank:
                    channel.offer(dest, manifest.of_error(refused).text, (), ())
                raise
            serial, answer = channel.ask(dest, buffers.plan.manifest.text, sizes, enclosed)
            if enclosed is None and answer == b"":
                byte, tag, router = channel.mpi.BYTE, data_tag(serial), Router(buffers, self.direct)
                _committed(channel, router.move, lambda piece: channel.comm.Send([piece, byte], dest, tag))
            elif enclosed is None and short:
                _committed(channel, lambda: channel.post_data(dest, serial, _on_host(buffers)))
            if answer:
                raise manifest.refusal(answer)

    def recv(self, tree: Tree, source: int) -> Tree:
        """Overwrite a tree's arrays with the next message of `source`, and return the tree."""
        channel, source = self._usable_channel(), self._peer(source, "source")
        with Buffers(channel) as buffers:
            try:
                router = Router(buffers.load(tree, _RECV), self.direct)
            except Exception as refused:
                if source != self.rank:
                    with contextlib.suppress(HalError):  # A sender that has ended needs no answer.
                        self._reject(channel.take(source), manifest.of_error(refused).text, refused)
                raise
            offer = channel.take(source)
            if offer.text != buffers.plan.manifest.text:
                raise self._reject(offer, buffers.plan.manifest.text)
            _committed(channel, self._accept, offer, router)
            if offer.data is not None:
                try:
                    for flat, data in zip(buffers.flats, offer.data, strict=True):
                        copying.copy(flat, data.view(flat.dtype))
                except BaseException as error:
                    channel.put_back(offer)
                    error.add_note(_KEPT.format(source))
                    raise
            buffers.unpack()
        return tree

    def __repr__(self) -> str:
        return f"<hal.Communicator, rank {self.rank} of {self.size}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a hal.Communicator cannot be pickled or copied: make one in each process")

    def _usable_channel(self) -> Channel:
        self._channel.require_usable()
        library.require_permitted_thread()
        return self._channel

    def _peer(self, rank: Any, name: str) -> int:
        if isinstance(rank, bool) or not hasattr(rank, "__index__"):
            raise TypeError(f"{name} must be a rank's number, not {rank!r}")
        if not 0 <= (number := operator.index(rank)) < self.size:
            raise ValueError(f"{name} is {number}, but the ranks are 0 to {self.size - 1}")
        return number

    def _reject(self, offer: Offer, mine: bytes, refused: Exception | None = None) -> Exception:
        error = manifest.disagreement([(offer.source, offer.text), (self.rank, mine)])
        if self._channel.reject(offer, error):
            (refused or error).add_note(_KEPT.format(offer.source))
        return error

    def _accept(self, offer: Offer, router: Router) -> None:
        channel = self._channel
        channel.answer(offer, None)
        if offer.data is None:
            byte, tag = channel.mpi.BYTE, data_tag(offer.serial)
            router.move(lambda piece: channel.comm.Recv([piece, byte], offer.source, tag))
        elif offer.requests:
            channel.mpi.Request.Waitall(offer.requests)

    def _collective(
        self,
        tree: Any,
        call: Callable[[], Call],
        prepare: Callable[[Buffers, Callable[[Device], bool]], Mover],
        exchange: Callable[[Mover], None],
    ) -> Mover:
        channel = self._usable_channel()
        with channel.collective_lock, Buffers(channel) as buffers:
            try:
                mover = prepare(buffers.load(tree, call()), self.direct)
            except Exception as refused:
                channel.agree(manifest.of_error(refused), refused)
                raise
            if error := channel.agree(buffers.plan.manifest, None):
                raise error
            _committed(channel, exchange, mover)
            if buffers.call.written:
                buffers.unpack()
            return mover


def _on_host(buffers: Buffers) -> list[HostArray]:
    return [host_bytes(flat, flat.dtype) for flat in buffers.flats]


def _committed(channel: Channel, transfer: Callable[..., None], *arguments: Any) -> None:
    """Run a transfer that other ranks are already waiting in. MPI has no way to call them back from it."""
    try:
        transfer(*arguments)
    except BaseException as error:
        if channel.size > 1:
            channel.broken = []
            if isinstance(error, Exception):
                traceback.print_exc()
                library.end_job()
        raise
