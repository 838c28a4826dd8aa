"""Predicts when each step and copy of a call runs, by simulating the order and the waits that the runtime will have."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ggjit.backends.split import Copy, Split, Step
from ggjit.scheduler.estimates import Estimates
from ggjit.scheduler.hazards import lane_of
from ggjit.scheduler.routing import Task, Transfer
from ggjit.scheduler.simulation import Job, Simulation


@dataclass(frozen=True)
class Interval:
    """The time of one step or one copy, in seconds from the start of the call."""

    lane: str
    """The name of a device, or of its link."""
    start: float
    end: float
    step: Step | None
    copy: Copy | None
    critical: bool
    """Whether it lies on the critical path, so that any delay to it would delay the last result."""


def link_name(task: Transfer) -> str:
    return f"{task.device.name} link"


def task_seconds(task: Task, estimates: Estimates) -> float:
    if isinstance(task, Transfer):
        return task.at(estimates.sizes).estimate + sum(map(estimates.task_seconds, task.ends))
    steps = sum(map(estimates.step_seconds, task.split.steps))
    return steps + task.device.latency + estimates.task_seconds(task.device)


def simulate(tasks: Sequence[Task], waits: Sequence[Sequence[int]], seconds: Sequence[float]) -> Simulation:
    """A task follows those that it waits for, and the last on its lane. The host issues nothing while it computes."""
    jobs, latest, barrier = [], dict[Hashable, int](), list[int]()
    for number, task in enumerate(tasks):
        if number and task.stage != tasks[number - 1].stage:
            barrier = list(latest.values())
        lane = lane_of(task)
        needs = {*waits[number], *barrier, *(latest[each] for each in (lane, None) if each in latest)}
        jobs.append(Job(lane, seconds[number], needs))
        latest[lane] = number
    return Simulation(jobs)


def intervals(tasks: Sequence[Task], work: Sequence[Split | Copy], simulation: Simulation) -> Iterator[Interval]:
    """`work` is what each task is shown as. A split's steps follow its latency."""
    critical = simulation.critical_path()
    for number, (task, shown) in enumerate(zip(tasks, work, strict=True)):
        start, end = simulation.starts[number], simulation.ends[number]
        if isinstance(shown, Copy):
            assert isinstance(task, Transfer)
            yield Interval(link_name(task), start, end, None, shown, number in critical)
            continue
        start = max(start, end - sum(step.estimate for step in shown.steps))
        for step in shown.steps:
            stop = end if step is shown.steps[-1] else min(end, start + step.estimate)
            yield Interval(shown.device.name, start, stop, step, None, number in critical)
            start = stop
