"""Shows a placement problem to a user's policy, and checks the answer."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from ggjit.backends.device import Device
from ggjit.buffers.bindings import live_bytes
from ggjit.errors import ArgumentError, DeviceError
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.splitting import Arrangement, arrange
from ggjit.scheduler.task_graph import TaskGraph

Answer = Mapping[int, "str | Device"]


class Problem:
    """What a policy is given. Its nodes are numbered in an order that computes them."""

    def __init__(self, tasks: TaskGraph, offered: list[Device]) -> None:
        import networkx

        self._tasks, sizes = tasks, tasks.problem.estimates.sizes
        self.devices = {device.name: device for device in (*offered, *tasks.devices)}
        """By name, in the order of their priorities."""
        self.sizes = dict(sizes)
        """Those of the Dims, at which the times and bytes hold."""
        self.graph: Any = networkx.DiGraph()
        for number, node in enumerate(tasks.nodes):
            operands = tasks.problem.graph.operands[node]
            self.graph.add_node(
                number,
                tensor=node.original,
                op=node.op,
                name=node.name,
                scope=node.scope,
                seconds={tasks.devices[device].name: time for device, time in sorted(tasks.seconds[number].items())},
                weight_bytes=sum(x.max_bytes for x in operands if isinstance(x, Constant)),
                input_bytes=sum(live_bytes(x, sizes) for x in operands if x.op == "input"),
                output_bytes=sum(value.size for value in tasks.results[number]),
            )
            for need in tasks.needs[number]:
                size = sum(value.size for value in tasks.reads[number] if value.maker == need)
                self.graph.add_edge(need, number, bytes=size)

    def copy_seconds(self, size: int, source: str, target: str) -> float:
        """The time of a copy of so many bytes between two devices, or to or from "host", on an idle link."""
        ends = {self._memory(source), self._memory(target)}
        return sum(self._tasks.link_seconds(size)[memory] for memory in ends) * (len(ends) > 1)

    def _memory(self, name: str) -> int:
        if name != "host" and name not in self.devices:
            raise DeviceError(f"copy_seconds: there is no device {name!r}; the devices are {list(self.devices)}")
        devices = self._tasks.devices
        return next((self._tasks.memory[number] for number, each in enumerate(devices) if each.name == name), 0)

    def makespan(self, answer: Answer) -> float:
        """The seconds to the last result under an answer, if no node fuses and memory never holds a device up."""
        return self._arranged(answer).makespan

    def _arranged(self, answer: Answer) -> Arrangement:
        tasks = self._tasks
        if not isinstance(answer, Mapping):
            raise ArgumentError(f"a policy must return a dict from nodes to devices' names, not {reprlib.repr(answer)}")
        for key in answer:
            if isinstance(key, Tensor) or key not in range(len(tasks.nodes)):
                raise ArgumentError(f"the policy placed {reprlib.repr(key)}, which is no node of problem.graph")
        position = {int(node): index for index, node in enumerate(answer)}
        places = [self._place(answer, number) for number in range(len(tasks.nodes))]
        return arrange(tasks, places, tasks.in_order(position.__getitem__))

    def _place(self, answer: Answer, number: int) -> int:
        tasks = self._tasks
        node = tasks.nodes[number]
        if number not in answer:
            raise ArgumentError(f"the policy gave no device for node {number}, {node}")
        name = getattr(answer[number], "name", answer[number])
        if not isinstance(name, str) or name not in self.devices:
            known = list(self.devices)
            raise DeviceError(f"the policy put node {number}, {node}, on {reprlib.repr(name)}; the devices are {known}")
        device, choice = self.devices[name], tasks.problem.choices[node]
        if device not in choice.devices:
            reason = choice.refusals.get(device) or choice.exclusions.get(device, "it takes only pinned nodes")
            raise DeviceError(f"the policy put node {number}, {node}, on {name}, which cannot take it ({reason})")
        return tasks.devices.index(device)


def ask(policy: Callable[[Problem], Answer], tasks: TaskGraph, offered: list[Device]) -> Arrangement:
    problem = Problem(tasks, offered)
    return problem._arranged(policy(problem))  # noqa: SLF001  # it is no part of what a policy is given
