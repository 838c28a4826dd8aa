"""Asks the kernel registry what each device would use for a node."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ggjit.backends import registry
from ggjit.backends.device import Device
from ggjit.backends.split import Split
from ggjit.errors import as_flag, require_type
from ggjit.graph.graph import Graph, all_results
from ggjit.graph.patterns import Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import GENERATING_BACKENDS, candidates

_uses: weakref.WeakKeyDictionary[Graph | Split, Uses] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class FoundKernel:
    """True if the kernel applies. If it does not, `reason` says why."""

    name: str
    device: Device
    priority: int
    reason: str
    nodes: tuple[Tensor, ...] = field(repr=False)
    """What it would compute, in order."""
    function: Callable[..., Any] | None = field(repr=False)
    """What was registered; None for a built-in kernel."""

    def __bool__(self) -> bool:
        return not self.reason


class FoundKernels(list[FoundKernel]):
    """Best first. When none applies, `reason` says why, so a device's `supports_op` can return this."""

    def __init__(self, kernels: Iterable[FoundKernel], reason: str) -> None:
        super().__init__(kernels)
        self.reason = reason


def find_kernels(
    node: Tensor, device: str | Device | None = None, *, within: Graph | Split | None = None, rejected: bool = False
) -> FoundKernels:
    """The kernels that can compute a node, best first, on one device or on each that a plan uses by default.

    A device has the kernels of the backend that its name starts with: "cuda" for "cuda:0". With `within`, kernels
    for chains that end at the node are found too. With `rejected=True`, so are those that do not apply.
    """
    require_type("find_kernels", "node", node, Tensor, "a node of a graph, such as gg.relu(x)")
    require_type("find_kernels", "within", within, Graph | Split | None, "a graph or a split")
    as_flag("find_kernels", "rejected", rejected)
    uses = Uses(()) if within is None else _uses_in(within)
    found = []
    for each in registry.automatic_devices() if device is None else [registry.device(device)]:
        backend, target = each.name.partition(":")[0], getattr(each, "kernel_target", each)
        if backend in GENERATING_BACKENDS and target is each:
            continue  # a user's device with such a name cannot run generated code
        for kernel, match, verdict in candidates(node.first, backend, target, uses):
            reason = "" if verdict else verdict.reason
            nodes = tuple(all_results(match.nodes))
            found.append(FoundKernel(kernel.name, each, kernel.priority, reason, nodes, kernel.function))
    refusals = "; ".join(f"{kernel.name}: {kernel.reason}" for kernel in found)
    reason = "" if any(found) else refusals or f"no kernel is registered for {node.op}"
    return FoundKernels(found if rejected else filter(None, found), reason)


def _uses_in(graph: Graph | Split) -> Uses:
    if graph not in _uses:
        _uses[graph] = Uses(graph.nodes, graph.results if isinstance(graph, Graph) else graph.outputs)
    return _uses[graph]
