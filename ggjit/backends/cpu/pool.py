"""The threads that run programs: one pool for the process, and a team of one for a caller who works alone."""

from __future__ import annotations

import atexit
import ctypes
import threading

import numpy as np

from ggjit.backends.cpu import loop
from ggjit.backends.cpu.machine import MOST_THREADS
from ggjit.backends.cpu.records import SEAT_WORDS, Seat, Team
from ggjit.buffers.host import address_of, allocate
from ggjit.graph.dtypes import Array
from ggjit.kernels.cpu.kernel import SCRATCH_BYTES
from ggjit.locks import Lock, on_fork
from ggjit.threads import shielded

TINY_PICOSECONDS = 100_000_000
"""A shorter job runs on one thread and keeps the GIL: beside a busy thread, retaking it costs milliseconds."""

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


class _ThreadTeam:
    def __init__(self, seats: int) -> None:
        self.loop = loop.load()
        self.words = allocate(8 * (Team.SEATS + seats * SEAT_WORDS), 128).view(np.int64)
        self.address = address_of(self.words)
        self.workers: list[threading.Thread] = []
        self._scratch: list[Array] = []
        self._growing = Lock()
        self._add_seat()

    def _add_seat(self) -> None:
        seat = self.words[Team.SEATS + len(self._scratch) * SEAT_WORDS :]
        scratch, lock = allocate(SCRATCH_BYTES), _new_lock()
        _acquire(lock, 0)  # a thread parks by waiting for its lock, and is woken by its release
        seat[Seat.LOCK], seat[Seat.SCRATCH] = lock, address_of(scratch)
        self._scratch.append(scratch)

    def grow(self, threads: int) -> int:
        """Starts workers until there are `threads` with the caller, and returns how many could be had."""
        if len(self.workers) + 1 < threads:
            shielded(lambda: self._start_workers(threads - 1), finish=True)
        return min(threads, len(self.workers) + 1)

    def _start_workers(self, count: int) -> None:
        with self._growing:
            while len(self.workers) < count and not self.words[Team.STOPPED]:
                number = len(self.workers) + 1
                if len(self._scratch) == number:
                    self._add_seat()
                arguments = self.address, number
                worker = threading.Thread(target=self.loop.serve, args=arguments, name=f"ggjit-{number}", daemon=True)
                try:
                    worker.start()
                except RuntimeError:  # a limit on threads, or the interpreter is shutting down
                    return
                self.workers.append(worker)

    def run(self, job: int, threads: int, tiny: bool) -> list[int] | None:
        try:
            status = (self.loop.start_keeping_gil if tiny else self.loop.start)(self.address, job, threads)
            while status > 0:
                status = self.loop.resume(self.address)
        except BaseException:
            self.loop.cancel(self.address)
            raise
        if not status:
            return None
        row, *details = self.words[Team.FAILURE : Team.FAILURE + 4].tolist()
        return [row - 1, *details]

    def stop(self) -> None:
        with self._growing:
            self.loop.stop(self.address, len(self._scratch))
        for worker in self.workers:
            worker.join()


_pool: _ThreadTeam | None = None
_pool_user: dict[str, object] = {}  # a lock that an interrupt cannot leave held: its owner is always known
_solo_teams: list[_ThreadTeam] = []


def run(job: int, threads: int, picoseconds: int) -> list[int] | None:
    """Runs a job to its end. If it meets a bad index, returns the row, that index and its valid range."""
    global _pool
    tiny = picoseconds < TINY_PICOSECONDS
    if threads > 1 and not tiny:
        ticket = object()
        try:
            if _pool_user.setdefault("ticket", ticket) is ticket:
                _pool = _pool or _ThreadTeam(MOST_THREADS)
                return _pool.run(job, _pool.grow(threads), tiny)
        finally:
            if "ticket" in _pool_user and _pool_user["ticket"] is ticket:  # no call here, so no interrupt either
                del _pool_user["ticket"]
    try:
        team = _solo_teams.pop()
    except IndexError:
        team = _ThreadTeam(1)
    try:
        return team.run(job, 1, tiny)
    finally:
        _solo_teams.append(team)


@atexit.register
def _stop() -> None:
    """A worker that was still spinning when its code was freed would crash the exit."""
    if _pool is not None:
        _pool.stop()


def _forget() -> None:
    """A forked child has none of the workers."""
    global _pool
    _pool = None
    _pool_user.clear()


on_fork(after_in_child=_forget)
