"""Schedules a graph, and then either reports the schedule or builds the plan that runs it."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ggjit import settings
from ggjit.backends.device import Device
from ggjit.backends.opener import BackendOpener
from ggjit.errors import GraphError
from ggjit.graph.dims import Dim, same
from ggjit.graph.graph import Graph, Outputs, as_tensors
from ggjit.graph.leaves import Placeholder
from ggjit.graph.scopes import current_pin
from ggjit.graph.tensor import Tensor
from ggjit.reports.variants import VariantReport
from ggjit.runtime.collector import with_fewer_collections
from ggjit.runtime.plan import Plan
from ggjit.runtime.signature import InputSignature
from ggjit.scheduler import scheduling
from ggjit.scheduler.devices import Devices
from ggjit.scheduler.options import Balance, Callback, CompileOptions
from ggjit.scheduler.policies import Policy

Result = TypeVar("Result")


def compile(
    graph: Graph | Outputs,
    /,
    updates: Tensor | Iterable[Tensor] = (),
    *,
    devices: Devices = None,
    threads: int | None = None,
    precision: str = "default",
    strict: bool = False,
    balance: Balance = False,
    callback: Callback | None = None,
    policy: Policy = "default",
) -> Plan:
    """A plan that computes a graph, or some outputs, and carries out `updates` to state.

    `devices` are the only ones to use. With `precision="exact"`, activations are never rounded. With
    `strict=True`, a node that only a much slower device supports is an error, not a warning. With
    `balance=True`, the layers are shared out by the devices' speed and memory, for `plan.submit` to overlap.
    With `balance="tensor"`, each large product and attention is split over the devices, which speeds up one call.
    `policy` is "default", "priority", "heft", "exhaustive", or a function that places the nodes.

    `callback(node, read)` is called after each node is computed, and `read()` gives its value. If it raises,
    the call stops. Such a plan folds, merges and fuses nothing.
    """
    options = CompileOptions(devices, threads, precision, strict, balance, callback, policy)
    return build_plan(_as_graph(graph, updates), options)


def schedule(
    graph: Graph | Outputs,
    /,
    updates: Tensor | Iterable[Tensor] = (),
    *,
    devices: Devices = None,
    policy: Policy = "default",
    balance: Balance = False,
    sizes: Mapping[str, int] | Mapping[Dim, int] | None = None,
    threads: int | None = None,
    precision: str = "default",
    strict: bool = False,
) -> VariantReport:
    """What `compile` would decide, for a call at some `sizes` of the Dims; the others are at their bounds.

    It allocates no tensor, starts no backend and generates no code, so the weights may be placeholders.
    """
    options = CompileOptions(devices, threads, precision, strict, balance, None, policy)
    whole = _as_graph(graph, updates)

    def decide() -> VariantReport:
        made = scheduling.schedule(
            whole, _with_driver(options), lambda x: x.device.optimize_without_a_backend(x, params)
        )
        return VariantReport(
            made.shown_at("schedule", {} if sizes is None else sizes), made.needs.by_name(made.in_flight)
        )

    params = options.backend_params
    return _unpinned(decide)


def _as_graph(graph: Graph | Outputs, updates: Tensor | Iterable[Tensor]) -> Graph:
    if not isinstance(graph, Graph):
        return Graph(graph, updates=updates)
    return graph.with_updates(more) if (more := as_tensors("updates", updates)) else graph


def _with_driver(options: CompileOptions) -> CompileOptions:
    """A body's own plan gets the options that suit a part of a graph."""

    def driver(devices: Sequence[Device]) -> Device:
        from ggjit.runtime.driver import HostDriver

        inner = replace(options, balance=False, callback=None, policy="default", donated={}, after_step=None)
        return HostDriver(devices, lambda graph: build_plan(graph, inner))

    return replace(options, driver=driver)


def _unpinned(work: Callable[[], Result]) -> Result:
    """A pin is not for the nodes that scheduling adds."""
    context = contextvars.copy_context()
    context.run(current_pin.set, None)
    return context.run(with_fewer_collections, work)


def build_plan(graph: Graph, options: CompileOptions) -> Plan:
    for number, name in options.donated.items():
        output, given = graph.results[number], graph.inputs[name]
        is_alike = output.dtype is given.dtype and same(output.shape, given.shape)
        if not is_alike or [*options.donated.values()].count(name) > 1:
            raise GraphError(f"{given} cannot be donated to {output}")

    for node in graph.nodes:
        if isinstance(node, Placeholder):
            raise GraphError(f"{node} is a placeholder, which has no values; schedule the graph, or give it constants")

    def build() -> Plan:
        with contextlib.closing(BackendOpener(options.backend_params)) as backends:
            signature = InputSignature(graph)
            return Plan(
                scheduling.schedule(graph, _with_driver(options), backends.optimize), signature, options, backends
            )

    plan = _unpinned(build)
    if settings.debug() >= settings.Debug.PLACEMENT:
        print(plan.explain(), file=sys.stderr)
    return plan
