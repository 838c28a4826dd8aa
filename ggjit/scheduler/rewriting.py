"""Rewrites the user's graph into the one that is placed: simplified, decomposed, with safe and cheap writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ggjit.backends.device import Device
from ggjit.graph import rewrites
from ggjit.graph.dims import Sizes, product, same
from ggjit.graph.donation import arranged
from ggjit.graph.graph import Graph, computed, ordered
from ggjit.graph.operands import plain
from ggjit.graph.ops.views import copy
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.graph.versions import as_built
from ggjit.kernels.registry import is_claimed
from ggjit.scheduler.devices import DeviceSet, fastest
from ggjit.scheduler.slices import with_slices_cut_out
from ggjit.scheduler.tensor_parallel import split_tensors

if TYPE_CHECKING:
    from ggjit.scheduler.options import CompileOptions


@dataclass(frozen=True, eq=False)
class RewrittenGraph:
    original: Graph
    nodes: list[Tensor]
    results: list[Tensor]
    """The outputs. Each is the whole of a computed tensor that no other output shares."""
    last_versions: dict[State, Tensor]
    """For each state that is written, the version that it must hold after the call."""
    operands: dict[Tensor, tuple[Tensor, ...]]
    """For each node that is computed, in order, the tensors whose memory it reads.

    Here and in placing, a node with several results is known by the first.
    """

    @property
    def roots(self) -> list[Tensor]:
        return [*self.results, *self.last_versions.values()]

    @property
    def bounds(self) -> Sizes:
        """The sizes with every Dim at its bound."""
        return {dim.name: dim.max for dim in self.original.dims}


def rewrite_for(graph: Graph, devices: DeviceSet, options: CompileOptions) -> RewrittenGraph:
    last_versions = _last_versions(graph.nodes)
    count = len(graph.results)
    roots = as_built([*graph.results, *last_versions.values()], graph.nodes)
    roots[:count] = map(plain, roots[:count])
    roots = _with_one_input_a_name(roots) if options.callback is not None else rewrites.simplify(roots, is_claimed)
    roots = _decomposed(roots, devices)
    if options.balance == "tensor":
        roots = split_tensors(roots, count, devices)
    roots = with_slices_cut_out(roots, devices)
    taken: set[Tensor] = set()
    for position, result in enumerate(roots[:count]):
        if result.base in taken or not _can_be_handed_over(result):
            roots[position] = copy(result)
        taken.add(roots[position].base)
    roots = rewrites.protect_old_versions(roots) if last_versions else roots
    order = _by_depth(roots) if any(node.op == "identity" for node in graph.nodes) else range(len(roots))
    reordered, nodes = arranged([roots[number] for number in order], options.donated.values())
    for number, root in zip(order, reordered, strict=True):
        roots[number] = root
    operands = {node: operands_of(node) for node in computed(nodes)}
    return RewrittenGraph(graph, nodes, roots[:count], _last_versions(roots[count:]), operands)


def _by_depth(roots: Sequence[Tensor]) -> Sequence[int]:
    """The roots' numbers, with the shallowest first. It is for a graph that a transform has made.

    A last layer's gradients are then finished, and its activations freed, before the backward pass goes on.
    """
    depths: dict[Tensor, int] = {}
    for node in ordered(roots):
        depths[node] = max((depths[x] for x in node.inputs), default=0) + (not node.is_view)
    return sorted(range(len(roots)), key=lambda number: depths[roots[number]])


def _last_versions(nodes: Sequence[Tensor]) -> dict[State, Tensor]:
    return {node.state: node for node in nodes if isinstance(node, Write)}


def operands_of(node: Tensor) -> tuple[Tensor, ...]:
    """The tensors whose memory a node reads, once each."""
    return tuple({x.base: None for x in node.inputs})


def _with_one_input_a_name(roots: list[Tensor]) -> list[Tensor]:
    inputs: dict[str, Tensor] = {}
    return rewrites.rewrite(
        roots, lambda old, node: inputs.setdefault(node.attrs["name"], node) if node.op == "input" else node
    )


def _decomposed(roots: list[Tensor], devices: DeviceSet) -> list[Tensor]:
    """Breaks a node up if that lets it run on a much faster class of device, or on the one that it is pinned to."""

    def is_supported(offered: Sequence[Device], node: Tensor) -> bool:
        pinned = devices.pin_of(node)
        return any(devices.verdict(device, node) for device in ([pinned] if pinned else offered))

    offered: list[Device] = []
    while slower := [device for device in devices.general if device not in offered]:
        offered += fastest(slower)
        if all(is_supported(offered, node) for node in ordered(roots) if rewrites.decomposition(node)):
            break
        roots = rewrites.decompose(roots, partial(is_supported, offered))
    return roots


def _can_be_handed_over(result: Tensor) -> bool:
    base, layout = result.base, result.layout
    whole = layout.is_dense and same(layout.offset, 0) and same(product(result.shape), product(base.shape))
    return whole and not base.is_leaf and not isinstance(base, Write)
