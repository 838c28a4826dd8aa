"""Checks that a schedule could really be run, and compares policies."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import ggjit as gg
from ggjit.backends.split import Step
from ggjit.buffers.host import HOST
from ggjit.errors import ArgumentError
from ggjit.graph.graph import Outputs
from ggjit.graph.leaves import Constant
from ggjit.graph.state import State
from ggjit.reports.wording import table, time_text
from ggjit.scheduler.devices import Devices
from ggjit.scheduler.policies import Policy, name_of
from ggjit.scheduler.timeline import Interval

_ROUNDING = 1e-9  # of the makespan


def check_schedule(schedule: Any) -> None:
    """Raises an `AssertionError` that lists the faults of a schedule, a plan or a variant, if it has any.

    It works from the steps, copies, timeline and memory alone, and shares no code with the scheduler.
    """
    if not all(hasattr(schedule, name) for name in ("splits", "timeline", "makespan", "memory", "graph")):
        raise ArgumentError(f"check_schedule: expected a schedule or a plan, not a {type(schedule).__name__}")
    checker = _Checker(schedule)
    if faults := [*checker.support(), *checker.lanes(), *checker.operands(), *checker.results(), *checker.capacity()]:
        more = f"\n… and {len(faults) - 10} more" if faults[10:] else ""
        raise AssertionError("the schedule is not valid:\n" + "\n".join(faults[:10]) + more)


def _place(device: gg.Device) -> object:
    return "host" if device.buffer_type.is_host else device.buffer_type


class _Checker:
    def __init__(self, schedule: Any) -> None:
        self._schedule, self._slack = schedule, schedule.makespan * _ROUNDING
        self._steps: list[Step] = [step for split in schedule.splits for step in split.steps]
        self._devices = {step.device.name: step.device for step in self._steps}
        self._times = {each.step: each for each in schedule.timeline if each.step}
        self._makers = {x.base: step for step in self._steps for x in (*step.nodes, *step.outputs)}
        listed = {copy for split in schedule.splits for copy in split.copies}
        self._copies: dict[tuple[gg.Tensor, object], Interval] = {}
        for each in (each for each in schedule.timeline if each.copy in listed):
            target = self._devices.get(each.copy.target)
            self._copies[each.copy.tensor, _place(target) if target else "host"] = each

    def support(self) -> Iterator[str]:
        seen: set[gg.Tensor] = set()
        for step in self._steps:
            if step not in self._times:
                yield f"the step of {step.nodes[-1]} is not on the timeline"
            if step.nodes[-1] in seen:
                yield f"{step.nodes[-1]} is computed twice"
            seen.add(step.nodes[-1])
            for node in step.nodes:
                if not (node.number or step.device.supports_op(node)):
                    yield f"{node} is on {step.device.name}, which does not support it"
                if not node.is_view and getattr(node.device, "name", node.device) not in (None, step.device.name):
                    yield f"{node} is on {step.device.name}, but it is pinned to {node.device}"

    def lanes(self) -> Iterator[str]:
        lanes = defaultdict(list)
        for each in self._schedule.timeline:
            lanes[each.lane].append(each)
            if not 0 <= each.start <= each.end <= self._schedule.makespan + self._slack:
                yield f"work on {each.lane} runs from {each.start} to {each.end}, which is outside the makespan"
        for lane, taken in lanes.items():
            for first, second in itertools.pairwise(sorted(taken, key=lambda each: (each.start, each.end))):
                if first.end > second.start + self._slack:
                    yield f"{lane} does two things at once, at {time_text(second.start)}"

    def operands(self) -> Iterator[str]:
        position = {step: number for number, step in enumerate(self._steps)}
        for step in (step for step in self._steps if step in self._times):
            reader, place = step.nodes[-1], _place(step.device)
            for x in dict.fromkeys(x.base for x in step.inputs):
                if (maker := self._makers.get(x)) is step or isinstance(x, Constant | State):
                    maker = None  # a device may keep these
                elif maker is None and x.op != "input":
                    yield f"{reader} reads {x}, which no step computes"
                    continue
                elif maker and position[maker] > position[step]:
                    yield f"{reader} comes before {x}, which it reads"
                elif not (_reads_in_place(step.device, maker) or (x, place) in self._copies):
                    yield f"{reader} reads {x} on {step.device.name}, but no copy brings it there"
                arrival = self._copies.get((x, place)) if maker is None or _place(maker.device) != place else None
                if (last := arrival or self._times.get(maker)) and last.end > self._times[step].start + self._slack:
                    yield f"{reader} starts on {step.device.name} before {x} is there"
        for (x, _), each in self._copies.items():
            if (made := self._times.get(self._makers.get(x))) and made.end > each.start + self._slack:
                yield f"{x} is copied before it is computed"

    def results(self) -> Iterator[str]:
        """A step whose result nothing reads must be giving an output, which belongs on the host, or a state's value."""
        read = {x.base for step in self._steps for x in step.inputs}
        for step in self._steps:
            last = step.nodes[-1].results
            is_end = not any(x in read or x.definition.writes_state for x in (*last, *step.outputs))
            is_there = _reads_in_place(step.device, None) or any((x, "host") in self._copies for x in last)
            if is_end and not is_there:
                yield f"{step.nodes[-1]} stays on {step.device.name}, and no copy brings it to the host"

    def capacity(self) -> Iterator[str]:
        for device in (device for device in self._devices.values() if _place(device) != "host"):
            name, own = device.buffer_type.name, [step for step in self._steps if step.device is device]
            operands = {x.home: None for step in own for x in step.inputs if isinstance(x.home, Constant)}
            kept = {
                x.source: x.max_bytes
                for x in operands
                if isinstance(x, Constant) and (x, _place(device)) not in self._copies
            }
            needed = max(self._schedule.memory.get(name, 0), sum(kept.values()))
            if needed > device.memory:
                yield f"{device.name} needs {needed:,} bytes, but it has {device.memory:,}"


def _reads_in_place(device: gg.Device, maker: Step | None) -> bool:
    """With no maker, the tensor is in the host's memory."""
    return device.supports_buffer_type(maker.device.buffer_type if maker else HOST)


class PolicyComparison:
    """Printed, it is a table with a row for each policy."""

    def __init__(self, schedules: Mapping[str, Sequence[Any]]) -> None:
        self.schedules = schedules
        """By a policy's name, its schedule of each graph."""
        self.makespans = {name: [each.makespan for each in own] for name, own in schedules.items()}

    def __repr__(self) -> str:
        best = [min(column) for column in zip(*self.makespans.values(), strict=True)]
        rows = [["policy", "makespan", "over the best", "at worst", "splits", "copies"]]
        for name, schedules in self.schedules.items():
            ratios = [own / least if least else 1 for own, least in zip(self.makespans[name], best, strict=True)]
            splits = statistics.mean(len(each.splits) for each in schedules)
            copies = statistics.mean(sum(len(split.copies) for split in each.splits) for each in schedules)
            figures = (
                f"{statistics.geometric_mean(ratios):.2f}×",
                f"{max(ratios):.2f}×",
                f"{splits:.3g}",
                f"{copies:.3g}",
            )
            rows.append([name, time_text(statistics.mean(self.makespans[name])), *figures])
        return "\n".join(table(rows, right=range(1, 6)))


def compare_policies(
    graphs: gg.Graph | Outputs | Sequence[gg.Graph],
    devices: Devices,
    policies: Iterable[Policy] | Mapping[str, Policy] = ("default", "heft", "priority"),
    **options: Any,
) -> PolicyComparison:
    """Schedules one graph, or each of a list of `Graph`s, under each policy, and checks every schedule.

    `options` go to `schedule`. For several graphs, the table has means.
    """
    are_several = isinstance(graphs, list | tuple) and graphs and all(isinstance(each, gg.Graph) for each in graphs)
    several: Any = graphs if are_several else [graphs]
    named = dict(policies) if isinstance(policies, Mapping) else {}
    for policy in () if named else [policies] if isinstance(policies, str) or callable(policies) else policies:
        name = name_of(policy)
        named[f"{name} ({len(named) + 1})" if name in named else name] = policy
    schedules = {
        name: [gg.schedule(graph, devices=devices, policy=policy, **options) for graph in several]
        for name, policy in named.items()
    }
    for schedule in itertools.chain(*schedules.values()):
        check_schedule(schedule)
    return PolicyComparison(schedules)
