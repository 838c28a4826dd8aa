"""A device that runs control flow from the host: each body is a plan of its own, which Python calls for each turn.

So a body can run on any devices, or on several. Its constants stay on those, and its carry comes back after each turn.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ggjit.backends.arrays import ArrayBackend
from ggjit.backends.backend import Backend, GraphPlan
from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.buffers.bindings import Bindings, live_bytes
from ggjit.cgroups import total_memory
from ggjit.graph.bodies import Body, bodies_of
from ggjit.graph.dims import Sizes, evaluate
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph, computed
from ggjit.graph.leaves import Constant, input
from ggjit.graph.ops import control
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import YES, Support, no
from ggjit.runtime.plan import Plan

Compiler = Callable[[Graph], Plan]


def _live_sizes(node: Tensor, body: Body, sizes: Sizes) -> Sizes:
    return {name: evaluate(size, sizes) for name, size in body.renaming(node.attrs["sizes"]).items()}


class _BodyPlan:
    """A captured constant is a constant of the plan. Each Dim comes through an empty input."""

    def __init__(self, node: Tensor, body: Body, compile: Compiler) -> None:
        captured = control.captured(node)
        numbered = enumerate(captured, len(body.parameters) - len(captured))
        self._fixed = {number: x for number, x in numbered if isinstance(x, Constant)}
        self._dims = body.dims
        arguments = [self._fixed.get(n, x) for n, x in enumerate(body.parameters)]
        inputs = [x for n, x in enumerate(arguments) if n not in self._fixed]
        inputs += [input(f"size of {dim}", (dim, 0)) for dim in body.dims]
        self._plan = compile(Graph(body.inlined(body.dims, *arguments), inputs=inputs))

    def run(self, arrays: Sequence[Array], live: Sizes) -> Sequence[Array]:
        given = [array for n, array in enumerate(arrays) if n not in self._fixed]
        return self._plan.run([*given, *(np.empty((live[dim.name], 0), np.float32) for dim in self._dims)])


class _DriverBackend(ArrayBackend):
    def __init__(self, device: Device, compile: Compiler) -> None:
        super().__init__(device)
        self._compile, self._plans = compile, dict[tuple[int, Body], _BodyPlan]()

    def graph_optimize(self, split: Split) -> None:
        self.device.optimize_without_a_backend(split, {})

    def graph_plan_create(self, graph: Graph | Split, bindings: Bindings) -> GraphPlan:
        for node in computed(graph.nodes):
            for body in (body for body in bodies_of(node).values() if (node.node.serial, body) not in self._plans):
                self._plans[node.node.serial, body] = _BodyPlan(node, body, self._compile)
        return GraphPlan(graph, bindings)

    def operands(self, node: Tensor, bindings: Bindings, sizes: Sizes) -> list[Array]:
        """A captured constant is not read here, which would dequantise it."""
        own = control.own_operands(node)
        are_read = (n < own or not isinstance(x, Constant) for n, x in enumerate(node.inputs))
        return [
            bindings.array(x, sizes) if read else np.empty(0) for x, read in zip(node.inputs, are_read, strict=True)
        ]

    def compute(self, node: Tensor, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sizes) -> None:
        live = _live_sizes(node, next(iter(bodies_of(node).values())), sizes)

        def run(body: Body, arrays: Sequence[Array]) -> Sequence[Array]:
            return self._plans[node.node.serial, body].run(arrays, live)

        attrs = {name: evaluate(value, sizes) for name, value in node.attrs.items() if name != "sizes"}
        for out, values in zip(outputs, control.HOST_LOOPS[node.op](run, inputs, live, **attrs), strict=True):
            out[...] = values


class HostDriver(Device):
    name = "driver"
    type = "accelerator"
    description = "calls the plan of a body from Python"
    priority = -50
    latency = 50e-6  # of one call of a plan

    def __init__(self, devices: Sequence[Device], compile: Compiler) -> None:
        self._devices, self._compile = devices, compile
        self.memory, self.speed = total_memory(), max(device.speed for device in devices)

    def supports_op(self, node: Tensor) -> Support:
        return YES if node.is_leaf or node.is_view or node.definition.has_bodies else no("it runs only control flow")

    def estimate(self, node: Tensor, sizes: Sizes) -> float:
        """Each turn is a call on the best device for each node, with copies of the operands and the results."""

        def turn(body: Body) -> float:
            live, seconds, used = _live_sizes(node, body, sizes), self.latency, dict[Device, None]()
            for inner in computed(body.nodes):
                able = [device for device in (*self._devices, self) if device.supports_op(inner)]
                if times := {device: device.estimate(inner, live) for device in able}:
                    used[best := min(times, key=times.__getitem__)] = None
                    seconds += times[best]
            moved = *body.parameters[: control.own_operands(node)], *body.results
            return seconds + sum(device.estimate_copy(live_bytes(x, live)) for device in used for x in moved)

        return float(evaluate(control.turns(node), sizes) * max(map(turn, bodies_of(node).values())))

    def optimize_without_a_backend(self, split: Split, params: Mapping[str, Any]) -> None:
        for step in split.steps:
            step.kernel, step.reason = "host_loop", "each body is a plan of its own"

    def init_backend(self, **params: Any) -> Backend:
        return _DriverBackend(self, self._compile)
