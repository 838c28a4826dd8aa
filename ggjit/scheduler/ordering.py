"""Puts tasks in the order in which the host should issue them, so that no device or link waits behind another."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Sequence

from ggjit.scheduler.hazards import cells_of, lane_of
from ggjit.scheduler.routing import MemoryCell, Routing, Task, Transfer
from ggjit.scheduler.simulation import Job, Simulation


def in_issuing_order(routing: Routing, seconds: Callable[[Task], float], is_roomy: bool) -> Routing:
    """Tasks go by their predicted starts. But a task on the host blocks the issuing, so it waits for all that can go.

    If memory `is_roomy`, inputs are sent as soon as their links are free. Other leaves go no earlier than they did.
    """
    tasks = routing.tasks
    if len({*map(lane_of, tasks)}) < 2:
        return routing
    needs = _dependencies(tasks, is_roomy)
    simulation = Simulation([Job(lane_of(task), seconds(task), each) for task, each in zip(tasks, needs, strict=True)])
    users, waiting, latest = simulation.users, [len(each) for each in needs], dict[Hashable, int]()
    for number in simulation.order:
        if (lane := lane_of(tasks[number])) in latest:
            users[latest[lane]].append(number)
            waiting[number] += 1
        latest[lane] = number

    def urgency(number: int) -> tuple[int, bool, float, int]:
        return tasks[number].stage, not tasks[number].device.asynchronous, simulation.starts[number], number

    ready, order = sorted(urgency(number) for number, count in enumerate(waiting) if not count), []
    while ready:
        order.append(number := heapq.heappop(ready)[-1])
        for user in users[number]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, urgency(user))
    times = [(simulation.starts[number], simulation.ends[number]) for number in order]
    return routing._replace(tasks=[tasks[number] for number in order], times=times if is_roomy else None)


def _dependencies(tasks: Sequence[Task], is_roomy: bool) -> list[set[int]]:
    """What each task must follow: the earlier uses of its cells, the earlier splits of its lane, and earlier stages."""
    writer: dict[MemoryCell, int] = {}
    readers: dict[MemoryCell, list[int]] = {}
    latest: dict[Hashable, int] = {}
    all_needs: list[set[int]] = []
    stage_start, barrier, last_split = 0, range(0), -1
    for number, task in enumerate(tasks):
        if task.stage != tasks[stage_start].stage:
            stage_start, barrier = number, range(stage_start, number)
        used, written = cells_of(task)
        needs = {*barrier, *(writer[cell] for cell in used if cell in writer)}
        for cell in used:
            readers.setdefault(cell, []).append(number)
        for cell in written:
            needs.update(readers.pop(cell, ()))
            writer[cell] = number
        if not isinstance(task, Transfer):
            needs.add(latest.get(lane := lane_of(task), -1))
            latest[lane] = last_split = number
        elif task.copy.tensor.is_leaf and not (is_roomy and task.copy.tensor.op == "input"):
            needs.add(last_split)
        all_needs.append(needs - {number, -1})
    return all_needs
