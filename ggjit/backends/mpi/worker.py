"""The life of a rank other than 0: it runs each job when those before it are over, until rank 0 leaves.

The main thread turns the link and a second computes, so that messages move during a long split. A third does the
transfers that may be slow: those that pack weights, or reach a device's own memory.
"""

from __future__ import annotations

import platform
import queue
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import NoReturn

from ggjit.backends.mpi import messages
from ggjit.backends.mpi.graphs import as_text
from ggjit.backends.mpi.link import GRACE_SECONDS, Link, abort
from ggjit.backends.mpi.messages import Answer, Failure, Fault, Item
from ggjit.backends.mpi.service import Service
from ggjit.buffers.buffer import Buffer
from ggjit.discovery import describe
from ggjit.errors import DeviceError, Error, OutOfMemoryError

_INTERRUPTED = 128 + signal.SIGINT


class _LocalJob:
    """Unlike a `Future` it lets go of its callbacks, and so of the buffers that they hold."""

    def __init__(self) -> None:
        self.outcome: object = None
        """What it made, its answer, or a `Failure`."""
        self._waiting: list[Callable[[], None]] | None = []
        self._lock = threading.Lock()

    def finish(self, outcome: object) -> None:
        with self._lock:
            self.outcome, waiting, self._waiting = outcome, self._waiting, None
        for callback in waiting or ():
            callback()

    def defers(self, callback: Callable[[], None]) -> bool:
        """Keeps the callback for the end, unless that has come."""
        with self._lock:
            if self._waiting is not None:
                self._waiting.append(callback)
            return self._waiting is not None


def _after(jobs: Sequence[_LocalJob], action: Callable[[], None]) -> None:
    if not any(job.defers(partial(_after, jobs, action)) for job in jobs):
        action()


def _or_abort(work: Callable[[], object]) -> None:
    """A fault of the worker itself would leave rank 0 waiting for ever."""
    try:
        work()
    except BaseException:
        traceback.print_exc()
        abort(1)


def _lane(name: str) -> Callable[[Callable[[], object]], None]:
    """A thread that makes the calls given to it, in order."""
    calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def work() -> None:
        while True:
            calls.get()()

    threading.Thread(target=_or_abort, args=[work], name=name, daemon=True).start()
    return calls.put


_backlog: ContextVar[deque[Callable[[], object]] | None] = ContextVar("backlog", default=None)


def _at_once(call: Callable[[], object]) -> None:
    """Makes a call on this thread. Those that it leads to follow it, so that a chain of any length needs no stack."""
    if (backlog := _backlog.get()) is not None:
        return backlog.append(call)
    _backlog.set(backlog := deque([call]))
    while backlog:
        backlog.popleft()()
    _backlog.set(None)


class Worker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._label = as_text(f"rank {link.rank} on {platform.node()}")
        self._computing, self._moving = _lane("ggjit-compute"), _lane("ggjit-transfer")
        self._service = Service(self._computing)
        self._is_computing = False
        self._jobs: dict[int, _LocalJob] = {}
        self._half_heard: dict[int, _LocalJob] = {}  # a `Hear` and its `Answer` come from two ranks, in either order

    def serve(self) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._interrupt)
        _or_abort(self._turn)
        sys.exit(0)

    def _turn(self) -> None:
        while 0 not in self._link.departed:
            self._hear()
        self._link.close()

    def _hear(self) -> None:
        for rank, item in self._link.turn(self._is_computing):
            try:
                self._obey(rank, item)
            except DeviceError as error:
                self._give_up(str(error))

    def _interrupt(self, *_: object) -> None:
        """Rank 0 has had the signal too. It gets a moment to end the job itself."""

        def end() -> None:
            self._give_up("it was interrupted")
            time.sleep(GRACE_SECONDS)
            abort(_INTERRUPTED)

        threading.Thread(target=end, daemon=True).start()

    def _give_up(self, reason: str) -> None:
        self._link.send(0, [Fault(as_text(f"{self._label} has stopped: {reason}"))])

    def _obey(self, rank: int, item: Item) -> None:
        match item:
            case Answer(ticket, value):
                self._heard(ticket).finish(value)
            case Fault(reason):
                raise DeviceError(reason)
            case _ if rank != 0:
                raise DeviceError(f"rank {rank} gave it an order")
            case messages.RunTask(number, task, uses, after):
                used, earlier = [*map(self._find, uses)], [*map(self._find, (*after, *uses))]
                job = self._jobs[number] = _LocalJob()
                _after(earlier, partial(self._start, job, task, used, earlier))
            case messages.Tell(number, listener):
                if listener >= self._link.size:
                    raise DeviceError(f"there is no rank {listener} to answer")
                _after([job := self._find(number)], partial(self._tell, job, item))
            case messages.Hear(number):
                self._jobs[number] = self._heard(number)
            case messages.Forget(number):
                self._jobs.pop(number, None)

    def _find(self, number: int) -> _LocalJob:
        if number not in self._jobs:
            raise DeviceError(f"rank 0 named job {number}, which it does not have")
        return self._jobs[number]

    def _heard(self, ticket: int) -> _LocalJob:
        return self._half_heard.pop(ticket, None) or self._half_heard.setdefault(ticket, _LocalJob())

    def _start(
        self, job: _LocalJob, task: messages.RemoteTask, used: Sequence[_LocalJob], earlier: Sequence[_LocalJob]
    ) -> None:
        """A copy within host memory is quicker than waking a thread for it."""
        lane = self._computing
        if isinstance(task, messages.BufferTask):
            is_plain = used and isinstance(buffer := used[0].outcome, Buffer) and buffer.type.is_host
            lane = _at_once if is_plain else self._moving
        lane(lambda: job.finish(self._outcome(task, used, earlier)))

    def _outcome(self, task: messages.RemoteTask, used: Sequence[_LocalJob], earlier: Sequence[_LocalJob]) -> object:
        for job in earlier:
            if isinstance(job.outcome, Failure):
                return job.outcome
        if is_split := isinstance(task, messages.Compute):
            self._is_computing = True
        try:
            return self._service.perform(task, [job.outcome for job in used])
        except BaseException as error:
            return self._failure(error)
        finally:
            if is_split:
                self._is_computing = False

    def _failure(self, error: BaseException) -> Failure:
        kind = OutOfMemoryError if isinstance(error, MemoryError) else type(error)
        message = str(error) if isinstance(error, Error) else describe(error)
        return Failure(kind.__name__, as_text(f"{self._label}: {message}"))

    def _tell(self, job: _LocalJob, order: messages.Tell) -> None:
        value = job.outcome
        is_data = isinstance(value, Failure) or (
            order.with_value and isinstance(value, int | str | messages.WireRecord)
        )
        try:
            self._link.send(order.rank, [Answer(order.ticket, value if is_data else None)])  # type: ignore[arg-type]
        except Exception as error:
            self._link.send(order.rank, [Answer(order.ticket, self._failure(error))])
