"""The device-neutral part of compiling: the graph that the scheduler places, in place of the user's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ggjit.backends.device import Device
from ggjit.graph import rewrites
from ggjit.graph.dims import product, same
from ggjit.graph.graph import Graph, ordered
from ggjit.graph.operands import plain
from ggjit.graph.ops.views import copy
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor
from ggjit.kernels.registry import is_claimed
from ggjit.scheduler.devices import Fleet, fastest


@dataclass
class Prepared:
    nodes: list[Tensor]
    results: list[Tensor]
    """The outputs. Each is the whole of a computed tensor that no other output shares."""
    last_versions: dict[State, Tensor]
    """For each state that is written, the version that it must hold after the call."""

    @property
    def roots(self) -> list[Tensor]:
        return [*self.results, *self.last_versions.values()]


def prepare(graph: Graph, fleet: Fleet, simplify: bool) -> Prepared:
    last_versions: dict[State, Tensor] = {node._state: node for node in graph.nodes if isinstance(node, Write)}
    count = len(graph._results)
    roots = [*map(plain, graph._results), *last_versions.values()]
    roots = _decomposed(rewrites.simplify(roots, is_claimed) if simplify else _with_one_input_a_name(roots), fleet)
    taken: set[Tensor] = set()
    for position, result in enumerate(roots[:count]):
        if result.base in taken or not _can_be_handed_over(result):
            roots[position] = copy(result)
        taken.add(roots[position].base)
    roots = rewrites.protect_old_versions(roots)
    return Prepared(ordered(roots), roots[:count], dict(zip(last_versions, roots[count:], strict=True)))


def _with_one_input_a_name(roots: list[Tensor]) -> list[Tensor]:
    inputs: dict[str, Tensor] = {}
    return rewrites.rewrite(
        roots, lambda old, node: inputs.setdefault(node.attrs["name"], node) if node.op == "input" else node
    )


def _decomposed(roots: list[Tensor], fleet: Fleet) -> list[Tensor]:
    """A node is broken up if that lets it run on a much faster class of device, or where it is pinned."""

    def is_supported(devices: Sequence[Device], node: Tensor) -> bool:
        pinned = fleet.pin_of(node)
        return any(device.supports_op(node) for device in ([pinned] if pinned else devices))

    devices: list[Device] = []
    while slower := [device for device in fleet.general if device not in devices]:
        devices += fastest(slower)
        if all(is_supported(devices, node) for node in ordered(roots) if node._definition.decompose):
            break
        roots = rewrites.decompose(roots, partial(is_supported, devices))
    return roots


def _can_be_handed_over(result: Tensor) -> bool:
    base, layout = result.base, result.layout
    whole = layout.is_dense and same(layout.offset, 0) and same(product(result.shape), product(base.shape))
    return whole and not base.is_leaf and not isinstance(base, Write)
