"""Keeps several calls of a plan in flight, each with a thread and an execution context of its own."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ggjit.backends.event import Event
from ggjit.futures import Future
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock, call_holding
from ggjit.runtime.execution import BoundTask, ExecutionContext, Runner
from ggjit.runtime.signature import CallShapes
from ggjit.scheduler.variant import Variant
from ggjit.threads import shielded


@dataclass
class SubmittedCall:
    """A call's inputs and result arrays, and the future that gets `outputs(arrays)` once they are filled."""

    variant: Variant
    arrays: list[Array]
    live: CallShapes
    outputs: Callable[[list[Array]], Any]
    future: Future[Any] = field(default_factory=Future)


def finished(work: Callable[[], Any]) -> Future[Any]:
    """A future of some work that is done at once."""
    future: Future[Any] = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class _Turn:
    """One call's turn at a state. The next call waits for it to be handed on, and then for its events."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.handed_on = threading.Event()

    def take(self) -> None:
        self.handed_on.wait()
        for event in self.events:
            with contextlib.suppress(Exception):  # the other call reports its own failure
                event.synchronize()


_Turns = dict[Tensor, _Turn]


class CallPipeline:
    """Calls see each other's writes in the order of submission, state by state, so they overlap layer by layer.

    While any call is unfinished, a dispatching thread holds the plan's locks: other calls take their turn after.
    """

    def __init__(self, contexts: Sequence[ExecutionContext], locks: Sequence[Lock], written: Sequence[Tensor]) -> None:
        self.process = os.getpid()
        self._contexts, self._locks, self._written = len(contexts), locks, written
        self._idle = list(contexts)
        self._waiting: deque[SubmittedCall] = deque()
        self._changed = threading.Condition()
        self._has_locks: threading.Event | None = None  # None while there is no dispatcher

    def submit(self, call: SubmittedCall) -> Future[Any]:
        """Queues a call. After an interrupt, it is either queued behind the plan's locks or not at all."""
        is_daemon = threading.current_thread().daemon
        shielded(lambda: self._enqueue(call, is_daemon), finish=True)
        return call.future

    def _enqueue(self, call: SubmittedCall, is_daemon: bool) -> None:
        is_dispatcher = False
        with self._changed:
            if self._has_locks is None:
                started = threading.Event()
                arguments = self._locks, self._dispatch, started
                try:
                    threading.Thread(
                        target=call_holding, args=arguments, name="ggjit-pipeline", daemon=is_daemon
                    ).start()
                except RuntimeError:  # a limit on threads, or the interpreter is shutting down
                    is_dispatcher = True
                self._has_locks = started
            has_locks = self._has_locks
            self._waiting.append(call)
            self._changed.notify()
        if is_dispatcher:
            call_holding(self._locks, self._dispatch, has_locks)
        has_locks.wait()

    def _next(self) -> tuple[SubmittedCall, ExecutionContext] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._idle if self._waiting else len(self._idle) == self._contexts)
            if self._waiting:
                return self._waiting.popleft(), self._idle.pop()
            self._has_locks = None
            return None

    def _dispatch(self, has_locks: threading.Event) -> None:
        has_locks.set()
        theirs: _Turns = {}
        while job := self._next():
            ours = {state: _Turn() for state in self._written}
            thread = threading.Thread(target=self._run_call, args=[*job, theirs, ours], name="ggjit-call")
            try:
                thread.start()
            except RuntimeError:  # a limit on threads, or the interpreter is shutting down
                thread.run()
            theirs = ours

    def _run_call(self, call: SubmittedCall, context: ExecutionContext, theirs: _Turns, ours: _Turns) -> None:
        runner, error = context.runners[call.variant], None
        is_wanted = call.future.set_running_or_notify_cancel()
        try:
            try:
                if is_wanted:
                    runner.run(call.arrays, call.live, _in_turns(runner, theirs, ours))
            finally:
                for turn in theirs.values():
                    turn.take()
            if is_wanted:
                runner.commit.apply()
        except BaseException as raised:
            error = raised
        for turn in ours.values():
            turn.handed_on.set()
        with self._changed:
            self._idle.append(context)
            self._changed.notify()
        if error:
            call.future.set_exception(error)
        elif is_wanted:
            call.future.set_result(call.outputs(call.arrays))


def _in_turns(runner: Runner, theirs: _Turns, ours: _Turns) -> Callable[[BoundTask], None]:
    """A hook that makes each task wait for the earlier call's turn at its states, and hands them on when done."""
    last_user = {state: bound for bound in runner.bound_tasks for state in bound.states}

    def around(bound: BoundTask) -> None:
        written = [state for state in bound.states if state in ours]
        for state in written:
            if state in theirs:
                theirs[state].take()
        bound.guarded(bound.issue)
        if written:
            event = bound.guarded(bound.backend.event_record)
            for state in written:
                ours[state].events.append(event)
                if last_user[state] is bound and state not in runner.commit.states:
                    ours[state].handed_on.set()

    return around
