"""Runs a graph on two devices, and finds the first node at which they disagree."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ggjit.backends import registry
from ggjit.backends.device import Device
from ggjit.errors import GgjitWarning, require_type
from ggjit.graph.building import standing_for, with_pin
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import Graph, Outputs
from ggjit.graph.rewrites import rewrite
from ggjit.graph.scopes import on
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.runtime.compiler import compile
from ggjit.scheduler.options import Callback
from ggjit.testing.oracle import error


@dataclass(frozen=True, eq=False)
class Difference:
    node: Tensor
    error: float
    """‖got − want‖² / ‖want‖²"""
    got: Array
    want: Array

    def __str__(self) -> str:
        return f"the devices first differ at {self.node}, by an error of {self.error:.3g}"


class _FoundError(Exception):
    """Stops the second run."""


def compare_devices(
    graph: Graph | Outputs,
    inputs: Mapping[str, Any],
    device: str | Device,
    reference: str | Device = "reference",
    *,
    tolerance: float = 1e-6,
    precision: str = "exact",
) -> Difference | None:
    """The first node whose value on `device` is further than `tolerance` from its value on `reference`.

    Nodes that `device` lacks run on `reference` both times. Pins are ignored, and states are left as they are.
    """
    require_type("compare_devices", "tolerance", tolerance, Real, "a number")
    graph = graph if isinstance(graph, Graph) else Graph(graph)
    tested, trusted = registry.device(device), registry.device(reference)
    theirs = set(graph.nodes)
    wanted: dict[Tensor, Array] = {}

    def remember(node: Tensor, read: Callable[[], Array]) -> None:
        if node in theirs:
            wanted[node] = read()

    def check(node: Tensor, read: Callable[[], Array]) -> None:
        if node in wanted and not (measured := error(got := read(), wanted[node])) <= tolerance:
            raise _FoundError(Difference(node, measured, got, wanted[node]))

    def run(first: Device, callback: Callback) -> None:
        pinned = _pinned_copy(graph, lambda node: next((d for d in (first, trusted) if d.supports_op(node)), None))
        with warnings.catch_warnings(action="ignore", category=GgjitWarning):  # that `reference` is slow
            plan = compile(pinned, devices=[first, trusted], precision=precision, callback=callback)
        plan(**inputs)

    run(trusted, remember)
    try:
        run(tested, check)
    except _FoundError as found:
        difference: Difference = found.args[0]
        return difference
    return None


def _pinned_copy(graph: Graph, device_for: Callable[[Tensor], Device | None]) -> Graph:
    """The graph with each node pinned, on new states that start with the values of its own."""

    def rule(old: Tensor, node: Tensor) -> Tensor:
        pin = None if old.is_leaf else device_for(old)
        if not isinstance(old, State | Write):
            return with_pin(node, pin)
        with on(pin):
            if isinstance(old, State):
                (state := State(old.shape, old.dtype)).set(np.asarray(old))
                return standing_for(state, old)
            version, *operands = node.inputs
            assert isinstance(version, State | Write)
            return standing_for(Write(old.op, version, *operands, **old.attrs), old)

    inputs, count = [*graph.inputs.values()], len(graph.results)
    roots = rewrite([*graph.results, *graph.updates], rule, given=inputs)
    return Graph(roots[:count], inputs=inputs, updates=roots[count:])
