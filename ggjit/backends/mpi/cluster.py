"""Rank 0's side of the link: it gives the other ranks jobs, and waits for those whose outcome it needs.

A job names the jobs that it must follow, on any rank. So a whole call is handed out at once, and the ranks pass
their results straight to each other.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ggjit import errors
from ggjit.backends.mpi import messages
from ggjit.backends.mpi.link import GRACE_SECONDS, Link, abort
from ggjit.backends.mpi.messages import Answer, AnswerValue, Failure, Fault, Item, RemoteTask
from ggjit.discovery import describe
from ggjit.errors import DeviceError
from ggjit.futures import Future
from ggjit.graph.dtypes import Array

Expected = TypeVar("Expected")

_GATHERING_SECONDS = 1e-3  # orders go out together when somebody waits, or after this long
_FORGETTING_SECONDS = 1  # what only frees memory goes with the next orders, or after this much silence
_ERRORS = {kind.__name__: kind for kind in errors.Error.__subclasses__() if kind.__module__ == errors.__name__}


class RemoteJob:
    """What a job makes, such as a buffer or a plan, stays on its rank for as long as this handle lives."""

    def __init__(self, cluster: Cluster, rank: int, number: int) -> None:
        self.rank, self.number = rank, number
        self._cluster = cluster
        self._outcome: Future[AnswerValue] | None = None

    def ask(self, into: Array | None = None) -> Future[AnswerValue]:
        """Has the outcome sent here, once. Bytes that come are put `into` an array."""
        if self._outcome is None:
            self._outcome = self._cluster.request(self, into)
        return self._outcome

    def wait(self) -> AnswerValue:
        if not (outcome := self.ask()).done():
            self._cluster.hurry()
        if isinstance(value := outcome.result(), Failure):
            raise _ERRORS.get(value.kind, DeviceError)(value.message)
        return value

    def answer(self, kind: type[Expected]) -> Expected:
        if not isinstance(value := self.wait(), kind):
            raise DeviceError(f"rank {self.rank} answered with a {type(value).__name__}, not a {kind.__name__}")
        return value

    def __del__(self) -> None:
        self._cluster.orders.append((self.rank, messages.Forget(self.number)))


class Cluster:
    """Callers only append to queues, so an interrupt or a finaliser can come at any point. Its thread does the rest."""

    def __init__(self, link: Link) -> None:
        self.ranks = range(1, link.size)
        self.orders: deque[tuple[int, Item]] = deque()
        self.unasked: dict[int, Sequence[RemoteJob]] = {}
        """By stream, the last jobs that it was given."""
        self._link, self._process = link, os.getpid()
        self._numbers = itertools.count()
        self._awaited: dict[int, tuple[Future[AnswerValue], Array | None]] = {}
        self._due = math.inf
        self._fault: Failure | None = None
        self._is_closing = False
        self._thread = threading.Thread(target=self._turn, name="ggjit-mpi", daemon=True)
        self._thread.start()

    def run(self, rank: int, task: RemoteTask, *uses: RemoteJob, after: Iterable[RemoteJob] = ()) -> RemoteJob:
        used = [self._brought(job, rank, with_value=True) for job in uses]
        earlier = [self._brought(job, rank, with_value=False) for job in after]
        number = next(self._numbers)
        self._order(
            rank, messages.RunTask(number, task, *(tuple(job.number for job in jobs) for jobs in (used, earlier)))
        )
        return RemoteJob(self, rank, number)

    def _brought(self, job: RemoteJob, rank: int, with_value: bool) -> RemoteJob:
        """A job of that rank which ends as this one does."""
        if job.rank == rank:
            return job
        number = next(self._numbers)
        self._order(job.rank, messages.Tell(job.number, rank, number, with_value))
        self._order(rank, messages.Hear(number))
        return RemoteJob(self, rank, number)

    def request(self, job: RemoteJob, into: Array | None) -> Future[AnswerValue]:
        ticket, outcome = next(self._numbers), Future[AnswerValue]()
        self._awaited[ticket] = outcome, into
        self._order(job.rank, messages.Tell(job.number, 0, ticket, with_value=True))
        if self._fault:
            self._settle(ticket, self._fault)
        return outcome

    def ask_all(self) -> None:
        """Whoever waits for one stream goes on to wait for the others, which then costs no more round trips."""
        with contextlib.suppress(KeyError):
            while True:
                for job in self.unasked.popitem()[1]:
                    job.ask()

    def _order(self, rank: int, item: Item) -> None:
        self.orders.append((rank, item))
        if self._due == math.inf:
            self._due = time.monotonic() + _GATHERING_SECONDS
            self._link.wake()

    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def hurry(self) -> None:
        self._due = 0
        self._link.wake()

    def fail(self, reason: str) -> None:
        """Ends every wait, now and later, with an error."""
        self._fault = self._fault or Failure(DeviceError.__name__, reason)
        for ticket in list(self._awaited):
            self._settle(ticket, self._fault)

    def close(self) -> None:
        """Lets the other ranks exit, whatever they are doing."""
        if os.getpid() == self._process:
            self.fail("the other ranks have left, as rank 0 has ended its part in the job")
            self._is_closing = True
            self._link.wake()
            self._thread.join(GRACE_SECONDS)
            if self._thread.is_alive():
                abort(1)

    def _turn(self) -> None:
        while not self._is_closing:
            try:
                now = time.monotonic()
                if now >= self._due or (self.orders and now > self._link.active_at + _FORGETTING_SECONDS):
                    self._send_orders()
                self._hear(self._link.turn())
            except Exception as error:
                self.fail(f"rank 0 lost its link: {describe(error)}")
        self._link.close()

    def _send_orders(self) -> None:
        self._due = math.inf
        batches = defaultdict(list)
        while self.orders:
            rank, item = self.orders.popleft()
            batches[rank].append(item)
        if not self._fault:
            for rank, items in batches.items():
                self._link.send(rank, items)

    def _hear(self, arrivals: Iterable[tuple[int, Item]]) -> None:
        for rank, item in arrivals:
            if isinstance(item, Answer):
                self._settle(item.ticket, item.value)
            else:
                self.fail(item.reason if isinstance(item, Fault) else f"rank {rank} gave rank 0 an order")

    def _settle(self, ticket: int, value: AnswerValue) -> None:
        outcome, into = self._awaited.pop(ticket, (None, None))
        if outcome is None:
            return
        if into is not None and not isinstance(value, Failure):
            try:
                if not isinstance(value, messages.Bytes) or value.data.size != into.size:
                    raise DeviceError(f"rank 0 was not sent the {into.size:,} bytes that it asked for")
                into[:], value = value.data.array, None
            except Exception as error:
                value = Failure(type(error).__name__, str(error))
        outcome.set_result(value)
