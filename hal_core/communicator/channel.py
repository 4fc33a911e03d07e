"""A private duplicate of a user's MPI communicator, on which ranks agree on each call before its data moves.

Every wait here is a loop that also reads control packets from the other ranks. That is how a rank learns that a peer
has ended, how two ranks that send to each other both get through, and how ranks find that they are deadlocked.
"""

from __future__ import annotations

import atexit
import enum
import functools
import itertools
import math
import os
import struct
import threading
import time
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hal_core.communicator import library, manifest
from hal_core.communicator.manifest import Manifest
from hal_core.dtypes import HostArray
from hal_core.errors import HalError
from hal_core.runtime import chunks

PIECE = chunks.SIZE
"""The most bytes in one MPI call. Counts then fit an `int`, and a staged piece fits a pinned chunk."""

SHORT = 64 << 10
"""The data of a message of up to this many bytes is sent whatever the answer, so its sender need not wait for one."""

PATIENCE = 2.0
"""The seconds for which it does wait, to hear of a mismatch."""

_SOON, _SELDOM = 0.01, 10.0
"""The seconds after which a `recv` first looks into why it waits, and the most between two probes."""

_EVERYONE = -1
_CONTROL_TAG, _DATA_TAGS = 0, 32767
_HEADER = struct.Struct("<5q")
"""A packet's kind, serial number, its sender's count of collective calls, its count of sizes, and its text's length."""


class _Kind(enum.IntEnum):
    OFFER = 0
    ENCLOSED = 1
    ANSWER = 2
    GOODBYE = 3
    PROBE = 4
    WITHDRAWN = 5
    """The sender of a short message has heard that it was rejected, and raises."""
    DETACHED = 6
    """It has stopped waiting for an answer."""


@dataclass(eq=False)
class Offer:
    """A message that waits for its `recv`. Once `data` is set, the buckets' bytes are there when `requests` end."""

    source: int
    serial: int
    rounds: int
    text: bytes
    sizes: Sequence[int]
    data: list[HostArray] | None = None
    requests: list[Any] = field(default_factory=list)
    answered: bool = False
    withdrawn: bool | None = None
    """Whether its `send` raises, once that is known."""


def data_tag(serial: int) -> int:
    return 1 + serial % _DATA_TAGS


class Channel:
    """Any thread may send or receive. Collective calls hold `collective_lock`."""

    def __init__(self, comm: Any) -> None:
        self.mpi, self.comm = library.mpi(), comm.Dup()
        self.comm.Set_errhandler(self.mpi.ERRORS_RETURN)
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self.pid = os.getpid()
        self.collective_lock, self.lock = threading.Lock(), threading.RLock()
        self.status = self.mpi.Status()
        self.serials = itertools.count()
        self.rounds = 0
        self.offers: defaultdict[int, deque[Offer]] = defaultdict(deque)
        self.known_offers: weakref.WeakValueDictionary[tuple[int, int], Offer] = weakref.WeakValueDictionary()
        """Those offers and the ones that have been taken, by source and serial number."""
        self.answers: dict[int, bytes | None] = {}
        self.offered, self.heard = Counter[int](), Counter[int]()
        """How many offers have gone to each rank, and have come from it."""
        self.awaited: int | None = None
        """The source of the `recv` that is waiting, or `_EVERYONE` in a collective call."""
        self.gone: dict[int, int] = {}
        """The ranks that have said goodbye, with the collective calls that each had made."""
        self.posted: list[Any] = []
        self.closed = False
        self.broken: list[Any] | None = None
        """Set if a call was left half done. It keeps the buffers that MPI may still write."""

    def require_usable(self) -> None:
        if self.pid != os.getpid():
            raise HalError("a forked child is no rank of its parent's job: use the communicator in the parent")
        if self.closed:
            raise HalError("this communicator's MPI communicator has been freed, or MPI finalised: make a new one")
        if self.broken is not None:
            raise HalError("an earlier call on this communicator was left half done, so the job cannot go on")

    def agree(self, mine: Manifest, refused: Exception | None) -> Exception | None:
        """Begin a collective call. Returns the error that ends it, if the ranks differ or any has `refused`."""
        if self.size == 1:
            return refused
        highest = np.empty_like(mine.digest)
        try:
            request = self.comm.Iallreduce(mine.digest, highest, self.mpi.MAX)
            self.rounds += 1
            self.awaited = _EVERYONE
            while not request.Test():
                if not self._read():
                    self._unblock_collective()
        except BaseException:
            self.broken = [mine, highest]
            raise
        finally:
            self.awaited = None
        words = highest.tolist()
        if words[0] == ~words[2] and words[1] == ~words[3]:
            return refused
        sizes = np.empty(self.size, np.int64)
        self.comm.Allgather(np.array([len(mine.text)], np.int64), sizes)
        texts = np.empty(sizes.sum(), np.uint8)
        self.comm.Allgatherv([mine.text, self.mpi.BYTE], [texts, sizes.tolist(), self.mpi.BYTE])
        return refused or manifest.disagreement(list(enumerate(map(bytes, _split(texts, sizes.tolist())))))

    def _unblock_collective(self) -> None:
        for rank, rounds in list(self.gone.items()):
            if rounds < self.rounds:
                raise HalError(f"rank {rank} has ended without making this call, so the job cannot go on")
        if self.offers:
            self._buffer_offers(self.rounds)

    def offer(self, dest: int, text: bytes, sizes: Sequence[int], enclosed: Sequence[HostArray] | None) -> int:
        """Announce a message, and return its serial number."""
        serial, kind = next(self.serials), _Kind.OFFER if enclosed is None else _Kind.ENCLOSED
        with self.lock:
            self.offered[dest] += 1
            self._post(dest, kind, serial, text, sizes, enclosed or ())
        return serial

    def ask(
        self, dest: int, text: bytes, sizes: Sequence[int], enclosed: Sequence[HostArray] | None
    ) -> tuple[int, bytes | None]:
        """Offer a message. Returns its serial number, and the answer if any: empty, or the manifest of an error."""
        with self.lock:
            serial = self.offer(dest, text, sizes, enclosed)
            self.answers[serial] = None
        short = sum(sizes) <= SHORT
        deadline = time.monotonic() + (PATIENCE if short else math.inf)
        try:
            while self.answers[serial] is None:
                if self._read():
                    continue
                if dest in self.gone and self.answers[serial] is None:
                    break
                if time.monotonic() > deadline:
                    break
                if self.offers:
                    self._buffer_offers(self.rounds + 1)
        except BaseException:
            if enclosed is None:
                self.broken = []
            raise
        finally:
            with self.lock:
                answer = self.answers.pop(serial)
                if short and answer != b"":
                    self._post(dest, _Kind.WITHDRAWN if answer else _Kind.DETACHED, serial, b"")
        if answer is None and dest in self.gone:
            answer = manifest.of_error(HalError(f"rank {dest} has ended without receiving this message")).text
        return serial, answer

    def post_data(self, dest: int, serial: int, buckets: Sequence[HostArray]) -> None:
        """Leave copies of a short message's buckets with MPI."""
        with self.lock:
            self.posted += [
                self.comm.Isend([bytes(data.data), self.mpi.BYTE], dest, data_tag(serial)) for data in buckets
            ]

    def take(self, source: int) -> Offer:
        """Wait for the next message of a rank."""
        serial, start, due = next(self.serials), time.monotonic(), _SOON
        self.answers[serial], self.awaited = None, source
        try:
            while True:
                with self.lock:
                    if waiting := self.offers.get(source):
                        offer = waiting.popleft()
                        if not waiting:
                            del self.offers[source]
                        return offer
                    self._require_sender(source, serial)
                    waited = time.monotonic() - start
                    if waited > _SOON and self.offers:  # The source may be waiting for one of their senders.
                        self._buffer_offers(self.rounds + 1)
                    if waited > due:
                        due = waited + min(waited, _SELDOM)
                        if not _other_threads():
                            self._post(source, _Kind.PROBE, serial, b"", (self.heard[source], self.rank))
                self._read()
        finally:
            with self.lock:
                self.awaited = None
                del self.answers[serial]

    def _require_sender(self, source: int, serial: int) -> None:
        if source in self.gone:
            raise HalError(f"rank {source} has ended without sending this message")
        if source == self.rank and not _other_threads():
            raise HalError(f"rank {source} has sent itself nothing, so this would wait for ever: send first")
        if verdict := self.answers[serial]:
            raise manifest.refusal(verdict)

    def _probed(self, serial: int, rounds: int, heard: int, *chain: int) -> None:
        """Each rank of `chain` waits to receive from the next, and the last from this one: can any of them go on?

        Not if this rank waits too, with nothing on its way to the last. `serial` is that of the first one's wait.
        """
        if self.awaited is None or self.offered[chain[-1]] != heard or _other_threads():
            return
        if self.awaited == _EVERYONE:
            if len(chain) == 1 and rounds < self.rounds:
                why = f"rank {self.rank} has sent nothing, and waits for rank {chain[0]} in a collective call"
                error = HalError(f"{why}, so this would wait for ever: make the calls in the same order")
                self._post(chain[0], _Kind.ANSWER, serial, manifest.of_error(error).text)
        elif self.rank not in chain:
            self._post(self.awaited, _Kind.PROBE, serial, b"", (self.heard[self.awaited], *chain, self.rank))
        elif chain[0] == self.rank and serial in self.answers:
            why = f"ranks {', '.join(map(str, chain))} each wait to receive from the next"
            self.answers[serial] = manifest.of_error(HalError(f"{why}, so this would wait for ever: send first")).text

    def answer(self, offer: Offer, error: Exception | None) -> None:
        if not offer.answered:
            offer.answered = True
            if error is None:
                offer.withdrawn = False
            self._post(offer.source, _Kind.ANSWER, offer.serial, manifest.of_error(error).text if error else b"")

    def _buffer_offers(self, before: int) -> None:
        """Take into host memory what was sent `before` a collective call: its sender and this rank may both wait."""
        with self.lock:
            for offer in itertools.chain.from_iterable(self.offers.values()):
                if not offer.answered and offer.rounds < before:
                    self._fetch(offer)
                    self.answer(offer, None)

    def _fetch(self, offer: Offer) -> None:
        if offer.data is None:
            offer.data = [np.empty(size, np.uint8) for size in offer.sizes]
            pieces = [data[k : k + PIECE] for data in offer.data for k in range(0, len(data), PIECE)]
            tag = data_tag(offer.serial)
            offer.requests = [self.comm.Irecv([piece, self.mpi.BYTE], offer.source, tag) for piece in pieces]

    def reject(self, offer: Offer, error: Exception) -> bool:
        """Answer with an error. If that comes too late for the sender, keep its message, and return True."""
        if manifest.is_refusal(offer.text):
            return False
        self.answer(offer, error)
        if sum(offer.sizes) <= SHORT:
            self._fetch(offer)
            # The sender still listens, or has said that it does not.
            while offer.withdrawn is None and offer.source not in self.gone:
                self._read()
        self.mpi.Request.Waitall(offer.requests)
        if kept := offer.withdrawn is False:
            self.put_back(offer)
        return kept

    def put_back(self, offer: Offer) -> None:
        """Make a message whose data has arrived the next of its source again."""
        with self.lock:
            self.offers[offer.source].appendleft(offer)

    def _post(
        self, dest: int, kind: _Kind, serial: int, text: bytes, sizes: Sequence[int] = (), data: Sequence[Any] = ()
    ) -> None:
        header = _HEADER.pack(kind, serial, self.rounds, len(sizes), len(text))
        packet = b"".join([header, struct.pack(f"<{len(sizes)}q", *sizes), text, *data])
        with self.lock:
            self.posted = [request for request in self.posted if not request.Test()]
            self.posted.append(self.comm.Isend([packet, self.mpi.BYTE], dest, _CONTROL_TAG))

    def _read(self) -> bool:
        """Handle one control packet, or if there is none let another process have the core."""
        with self.lock:
            message = self.comm.Improbe(self.mpi.ANY_SOURCE, _CONTROL_TAG, self.status)
            if message is not None:
                source, packet = self.status.source, np.empty(self.status.count, np.uint8)
                message.Recv([packet, self.mpi.BYTE])
                self._handle(source, packet)
                return True
        os.sched_yield()
        return False

    def _handle(self, source: int, packet: HostArray) -> None:
        kind, serial, rounds, count, length = _HEADER.unpack_from(packet.data)
        start = _HEADER.size + 8 * count
        text = packet[start : start + length].tobytes()
        sizes = struct.unpack_from(f"<{count}q", packet.data, _HEADER.size)
        if kind == _Kind.GOODBYE:
            self.gone[source] = rounds
        elif kind == _Kind.PROBE:
            self._probed(serial, rounds, *sizes)
        elif kind in (_Kind.WITHDRAWN, _Kind.DETACHED):
            if offer := self.known_offers.get((source, serial)):
                offer.withdrawn = kind == _Kind.WITHDRAWN
        elif kind != _Kind.ANSWER:
            self.heard[source] += 1
            data = _split(packet[start + length :], sizes) if kind == _Kind.ENCLOSED else None
            self.known_offers[source, serial] = offer = Offer(source, serial, rounds, text, sizes, data)
            self.offers[source].append(offer)
        elif serial in self.answers:
            self.answers[serial] = text

    def close(self) -> None:
        """Tell every rank that this one makes no more calls."""
        with self.lock:
            if not self.closed:
                self.closed = True
                for rank in range(self.size):
                    self._post(rank, _Kind.GOODBYE, 0, b"")

    def release(self) -> bool:
        """Free a closed channel if every rank has closed it, and say whether it is freed."""
        while self._read():
            pass
        unread = list(itertools.chain.from_iterable(self.offers.values()))
        for offer in unread:
            if sum(offer.sizes) <= SHORT:
                self._fetch(offer)
        requests = self.posted + [request for offer in unread for request in offer.requests]
        if len(self.gone) < self.size or not self.mpi.Request.Testall(requests):
            return False
        self.comm.Free()
        return True


def _other_threads() -> bool:
    """Whether any thread but this one could send. Our own, whose names begin with "hal-", only copy."""
    return sum(not thread.name.startswith("hal-") for thread in threading.enumerate()) > 1


def _split(data: HostArray, sizes: Sequence[int]) -> list[HostArray]:
    return [data[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


_channels: list[Channel] = []
_lock = threading.RLock()


def channel_of(comm: Any) -> Channel:
    """The channel of an MPI communicator. It keeps it as an attribute, since a library has few to give out."""
    with _lock:
        key = _attribute()
        _release_closed()
    found: Channel | None = comm.Get_attr(key)
    if found is None:
        found = Channel(comm)
        comm.Set_attr(key, found)
        _channels.append(found)
    return found


def _release_closed() -> None:
    for channel in list(_channels):
        if channel.closed and channel.broken is None and channel.release():
            _channels.remove(channel)


@functools.cache
def _attribute() -> int:
    mpi, pid = library.mpi(), os.getpid()

    def shut_down(*_: object) -> None:
        if os.getpid() == pid and library.running():
            _shut_down()

    atexit.register(shut_down)
    # A program may finalise MPI itself, which first deletes the attributes of COMM_SELF.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=shut_down), True)
    key: int = mpi.Comm.Create_keyval(delete_fn=lambda comm, key, channel: channel.close())
    return key


def _shut_down() -> None:
    """Say goodbye, and wait for the others to. Finalising would wait for them anyway, but without their knowing."""
    if any(channel.broken is not None for channel in _channels):
        library.end_job()
    with _lock:
        for channel in _channels:
            channel.close()
        while any(channel.broken is None for channel in _channels):
            _release_closed()
            time.sleep(0.001)
