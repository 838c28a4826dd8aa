"""Times the tasks of a call, and keeps their overlap: a task is waited for on a thread that holds up no other lane."""

from __future__ import annotations

import queue
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

from ggjit.backends.split import Copy, Split
from ggjit.backends.timing import Log
from ggjit.locks import Lock
from ggjit.runtime.execution import BoundSplit, BoundTask, StageIssuer
from ggjit.threads import for_each


class Stopwatch(StageIssuer):
    def __init__(self) -> None:
        self.spans: dict[Split, Log] = defaultdict(list)
        self.copies: list[tuple[Copy, int, int]] = []

    def _time(self, bound: BoundTask) -> None:
        """Backends time their own splits. A copy is timed from the host."""
        if isinstance(bound, BoundSplit):
            bound.guarded(partial(bound.backend.graph_plan_compute_timed, bound.graph_plan, self.spans[bound.work]))
            bound.guarded(bound.backend.synchronize)
        elif isinstance(bound.work, Copy):
            start = time.perf_counter_ns()
            bound.complete()
            self.copies.append((bound.work, start, time.perf_counter_ns()))

    def complete(self, tasks: Sequence[BoundTask]) -> None:
        latest: dict[Hashable, BoundTask] = {}
        needs: dict[BoundTask, set[BoundTask]] = {}
        users: dict[BoundTask, list[BoundTask]] = defaultdict(list)
        for bound in tasks:
            lane = bound.backend if bound.backend.device.asynchronous else None
            earlier = [*bound.waits, *(latest[each] for each in (lane, None) if each in latest)]
            needs[bound], latest[lane] = {each for each in earlier if each in needs}, bound  # not of earlier stages
            for need in needs[bound]:
                users[need].append(bound)
        if len(latest) < 2:
            for bound in tasks:
                self._time(bound)
            return
        ready, lock = queue.SimpleQueue[BoundTask | None](), Lock()
        for bound in (bound for bound in tasks if not needs[bound]):
            ready.put(bound)

        def work(_: object) -> None:
            try:
                while needs and (bound := ready.get()) and needs:
                    self._time(bound)
                    with lock:
                        needs.pop(bound, None)
                        for user in users[bound] if needs else ():
                            needs[user].remove(bound)
                            if not needs[user]:
                                ready.put(user)
            finally:  # all is done, or one task has failed: the other threads must end too
                with lock:
                    needs.clear()
                ready.put(None)

        for_each(latest, work, len(latest))
