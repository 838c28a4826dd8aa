"""The one model of time, which serves the search, the prediction and the pictures.

Work is a set of *jobs*, and a *lane* runs one job at a time. A job starts once all that it needs has ended and its lane
is free. Of the jobs that wait for a lane, the one that was ready first goes first.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple


class Job(NamedTuple):
    lane: Hashable
    seconds: float
    needs: Collection[int]
    """The numbers of other jobs."""


class Simulation:
    """When each job runs. If jobs need each other in a circle, the makespan is infinite."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.starts = starts = [0.0] * len(jobs)
        self.ends = ends = [math.inf] * len(jobs)
        self.order: list[int] = []
        """The jobs as they became ready. Each comes after those that it needs, and in its lane's order."""
        self.users: list[list[int]] = [[] for _ in jobs]
        users, waiting = self.users, [len(job.needs) for job in jobs]
        for number, job in enumerate(jobs):
            for need in job.needs:
                users[need].append(number)
        ready = [(0.0, number) for number, count in enumerate(waiting) if not count]
        free: dict[Hashable, float] = {}
        while ready:
            time, number = heapq.heappop(ready)
            lane, seconds, _ = jobs[number]
            starts[number] = time = max(time, free.get(lane, 0.0))
            ends[number] = free[lane] = end = time + seconds
            self.order.append(number)
            for user in users[number]:
                if end > starts[user]:
                    starts[user] = end
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready, (starts[user], user))
        self.makespan = max(ends, default=0.0)

    def latest_starts(self) -> list[float]:
        """How late each job could start, in the same order on each lane, with no effect on the makespan."""
        latest, following = [0.0] * len(self.jobs), dict[Hashable, float]()
        for number in reversed(self.order):
            lane, seconds, _ = self.jobs[number]
            end = min([following.get(lane, self.makespan), *[latest[user] for user in self.users[number]]])
            latest[number] = following[lane] = end - seconds
        return latest

    def critical_path(self) -> set[int]:
        """A chain of jobs from the start to the last end, in which each waited for the one before."""
        earlier, last = dict[int, list[int]](), dict[Hashable, list[int]]()
        for number in self.order:
            lane = self.jobs[number].lane
            earlier[number], last[lane] = [*self.jobs[number].needs, *last.get(lane, ())], [number]
        path, candidates = set(), self.order[::-1]
        while candidates:
            path.add(number := max(candidates, key=self.ends.__getitem__))
            candidates = earlier[number]
        return path
