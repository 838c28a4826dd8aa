"""A queue of work that a thread of its own does in order, as a device's stream does."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from ggjit.backends.event import Event
from ggjit.locks import Flag
from ggjit.threads import shielded


class QueueEvent(Event):
    def __init__(self) -> None:
        self.happened = Flag()
        self.error: Exception | None = None

    def synchronize(self) -> None:
        self.happened.wait()
        if self.error:
            raise self.error


class WorkQueue:
    """After a job fails, later ones are skipped and later events carry its error, until `drain` reports it.

    The thread lasts only while there is work, so an idle queue survives a fork.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[Callable[[], object] | QueueEvent] = deque()
        self._lock = threading.Lock()
        self._busy = False
        self._given = self._finished = 0  # of the jobs that are not events
        self._error: Exception | None = None

    def put(self, job: Callable[[], object] | QueueEvent) -> None:
        is_counted = not isinstance(job, QueueEvent)
        with self._lock:
            if self._busy:
                self._given += is_counted
                self._jobs.append(job)
                return
        shielded(lambda: self._put_and_start(job, is_counted), finish=True)

    def _put_and_start(self, job: Callable[[], object] | QueueEvent, is_counted: bool) -> None:
        with self._lock:
            self._given += is_counted
            self._jobs.append(job)
            if self._busy:
                return
            try:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                has_thread = True
            except RuntimeError:  # a limit on threads, or the interpreter is shutting down
                has_thread = False
            self._busy = True
        if not has_thread:
            self._work()

    def record(self) -> QueueEvent:
        self.put(event := QueueEvent())
        return event

    def drain(self) -> None:
        if self._finished < self._given:
            self.record().happened.wait()
        error, self._error = self._error, None
        if error:
            raise error

    def _next(self) -> Callable[[], object] | QueueEvent | None:
        with self._lock:
            self._busy = bool(self._jobs)
            return self._jobs.popleft() if self._jobs else None

    def _work(self) -> None:
        while job := self._next():
            if isinstance(job, QueueEvent):
                job.error = self._error
                job.happened.set()
                continue
            try:
                if not self._error:
                    job()
            except Exception as error:
                self._error = error
            self._finished += 1
