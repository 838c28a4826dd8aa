"""Compiles a graph: checks its inputs' signature, schedules it, and builds the plan that runs the schedule."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Iterable

from ggjit import settings
from ggjit.backends.opener import BackendOpener
from ggjit.errors import GraphError
from ggjit.graph.dims import same
from ggjit.graph.graph import Graph, Outputs, as_tensors
from ggjit.graph.scopes import current_pin
from ggjit.graph.tensor import Tensor
from ggjit.runtime.collector import with_fewer_collections
from ggjit.runtime.plan import Plan
from ggjit.runtime.signature import InputSignature
from ggjit.scheduler.devices import Devices
from ggjit.scheduler.options import Callback, CompileOptions
from ggjit.scheduler.scheduling import schedule


def compile(
    graph: Graph | Outputs,
    /,
    updates: Tensor | Iterable[Tensor] = (),
    *,
    devices: Devices = None,
    threads: int | None = None,
    precision: str = "default",
    strict: bool = False,
    balance: bool = False,
    callback: Callback | None = None,
) -> Plan:
    """A plan that computes a graph, or some outputs, and carries out `updates` to state.

    `devices` are the only ones to use. With `precision="exact"`, activations are never rounded. With
    `strict=True`, a node that only a much slower device supports is an error, not a warning. With
    `balance=True`, the layers are shared out by the devices' speed and memory, for `plan.submit` to overlap.

    `callback(node, read)` is called after each node is computed, and `read()` gives its value. If it raises,
    the call stops. Such a plan folds, merges and fuses nothing.
    """
    if not isinstance(graph, Graph):
        graph = Graph(graph, updates=updates)
    elif more := as_tensors("updates", updates):
        graph = Graph(graph.outputs, inputs=graph.inputs.values(), updates=[*graph.updates, *more])
    return build_plan(graph, CompileOptions(devices, threads, precision, strict, balance, callback))


def build_plan(graph: Graph, options: CompileOptions) -> Plan:
    for number, name in options.donated.items():
        output, given = graph.results[number], graph.inputs[name]
        is_alike = output.dtype is given.dtype and same(output.shape, given.shape)
        if not is_alike or [*options.donated.values()].count(name) > 1:
            raise GraphError(f"{given} cannot be donated to {output}")

    def build() -> Plan:
        current_pin.set(None)  # a pin is not for the nodes that compiling adds
        with contextlib.closing(BackendOpener(options.backend_params)) as backends:
            signature = InputSignature(graph)
            return Plan(schedule(graph, options, backends), signature, options, backends)

    plan = contextvars.copy_context().run(with_fewer_collections, build)
    if settings.debug() >= settings.Debug.PLACEMENT:
        print(plan.explain(), file=sys.stderr)
    return plan
