"""Carries messages between ranks. One thread turns the link and receives; any thread may send."""

from __future__ import annotations

import contextlib
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from ggjit.backends.mpi import messages
from ggjit.backends.mpi.messages import Fault, Item
from ggjit.errors import DeviceError
from ggjit.graph.dtypes import Array
from ggjit.locks import Lock, hold_during_forks

Result = TypeVar("Result")

GRACE_SECONDS = 3
"""How long a job that must end is given to do so in good order."""

_MESSAGE, _PAYLOAD = 0, 1  # tags
_PIECE_BYTES = 16 << 20  # MPI counts in 32 bits, and a rank that is out of memory needs one piece to discard them

# MPI's own waits spin, so the link polls. Polls are not free: 4,000 a second from two waiting ranks slowed a third
# on the same machine by a tenth. So they are frequent only near the times at which messages have come before.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 5e-3
_REMEMBERED_SILENCES = 4

_lock = Lock()
"""Held for each call into MPI, so that a fork finds MPI's own locks free: a child's exit takes them."""
hold_during_forks(_lock)


def pause_after(silence: float, usual: Iterable[float] = ()) -> float:
    """How long to sleep, when nothing has happened for some seconds and `usual` silences have ended in a message."""
    distance = min(abs(silence - each) for each in (0, *usual))
    return min(max(distance / 4, silence / 128, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _call(function: Callable[..., Result], *arguments: object) -> Result:
    with _lock:
        return function(*arguments)


def _finish(request: MPI.Request) -> None:
    start = time.monotonic()
    while not _call(request.Test):
        time.sleep(_transfer_pause(start))


def _transfer_pause(start: float) -> float:
    """Bytes move only while both ends poll."""
    silence = time.monotonic() - start
    return pause_after(silence, [silence])


def _pieces(array: Array) -> Iterator[Array]:
    return (array[start : start + _PIECE_BYTES] for start in range(0, array.size, _PIECE_BYTES))


class Link:
    """Every rank makes one. An empty message is a rank's last, in every version."""

    def __init__(self) -> None:
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise DeviceError("MPI was started for one thread at a time; ggjit needs MPI_THREAD_MULTIPLE")
        self._comm, request = MPI.COMM_WORLD.Idup()  # the program's own messages cannot be taken for ours
        _finish(request)
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        self.active_at = time.monotonic()
        self.departed: set[int] = set()
        """The ranks that have closed their links."""
        self._silences: deque[float] = deque(maxlen=_REMEMBERED_SILENCES)
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._sending: list[MPI.Request] = []  # each keeps its bytes alive
        self._is_closed = False
        self._status = MPI.Status()

    def send(self, rank: int, items: Sequence[Item]) -> None:
        message, payloads = messages.encode(items)
        with _lock:
            if not self._is_closed:
                self._sending.append(self._comm.Isend(message, rank, _MESSAGE))
                pieces = (piece for payload in payloads for piece in _pieces(payload))
                self._sending += [self._comm.Isend(piece, rank, _PAYLOAD) for piece in pieces]
        self.wake()

    def wake(self) -> None:
        """Ends the pause of `turn`."""
        self._wakes.put(None)

    def turn(self, is_busy: bool = False) -> Iterator[tuple[int, Item]]:
        """Pauses, and yields what has come, with its sender. A message that cannot be read is a `Fault`.

        A rank that is busy could not start new work, and looks for it seldom.
        """
        if self._sending:
            pause = _transfer_pause(self.active_at)
        else:
            pause = _LONGEST_PAUSE if is_busy else pause_after(time.monotonic() - self.active_at, self._silences)
        with contextlib.suppress(queue.Empty):
            self._wakes.get(timeout=pause)
            self.active_at = time.monotonic()
            while True:
                self._wakes.get_nowait()
        self._retire()
        yield from self._arrivals()

    def _arrivals(self) -> Iterator[tuple[int, Item]]:
        probe = partial(_call, self._comm.Improbe, MPI.ANY_SOURCE, _MESSAGE, self._status)
        while found := probe() or probe():  # MPICH's may fetch a message from the network only after it has looked
            if (silence := time.monotonic() - self.active_at) > _LONGEST_PAUSE:
                self._silences.append(silence)
            rank, message = self._status.Get_source(), bytearray(self._status.Get_count())
            _finish(_call(found.Irecv, message))
            yield from ((rank, item) for item in self._read(rank, bytes(message)))
            self.active_at = time.monotonic()

    def _retire(self) -> None:
        with _lock:
            unfinished = [request for request in self._sending if not request.Test()]
            if len(unfinished) < len(self._sending):
                self._sending, self.active_at = unfinished, time.monotonic()

    def _read(self, rank: int, message: bytes) -> list[Item]:
        if not message:
            self.departed.add(rank)
            return []
        try:
            items, payloads = messages.decode(message)
        except DeviceError as error:
            return [Fault(f"rank {rank} {error}")]
        for payload in payloads:
            for start in range(0, payload.size, _PIECE_BYTES):
                size = min(_PIECE_BYTES, payload.size - start)
                piece = np.empty(size, np.uint8) if payload.memory is None else payload.memory[start : start + size]
                _finish(_call(self._comm.Irecv, piece, rank, _PAYLOAD))
        return items

    def close(self) -> None:
        """Takes leave of every rank and waits for theirs, so that MPI ends with no message on its way."""
        others = set(range(self.size)) - {self.rank}
        with _lock:
            self._is_closed, self.active_at = True, time.monotonic()
            self._sending += [self._comm.Isend(b"", rank, _MESSAGE) for rank in others]
        while self._sending or others - self.departed:
            time.sleep(_transfer_pause(self.active_at))
            self._retire()
            for _ in self._arrivals():
                pass


def on_finalize(action: Callable[[], None]) -> None:
    """For a program that ends MPI itself. The attributes of this communicator are deleted before all else."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: action()), True)


def abort(status: int) -> None:
    """Ends every rank at once."""
    MPI.COMM_WORLD.Abort(status)
