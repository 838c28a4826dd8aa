"""Keeps the channels of each pixel together, in the images that pass from one layer to the next.

The nodes stay (batch, channels, ...). Kernels are chosen for twins of them, which have other strides over the same
memory. Whatever leaves the split, or is seen through a view or by a user's function, stays dense.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ggjit.graph.layout import Layout
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS
from ggjit.kernels.cpu.expressions import OPS
from ggjit.kernels.registry import is_claimed

_FOLLOWERS = (OPS - {"assign"}) | {"max_pool2d", "avg_pool2d", "interpolate", "pad", "concat"}
"""Ops whose kernels write any layout, and so keep that of their input."""


def _channels_last(node: Tensor) -> Layout:
    batch, channels, *sizes = node.shape
    return Layout.dense((batch, *sizes, channels)).permuted((0, node.ndim - 1, *range(1, node.ndim - 1)))


def twins_of(nodes: Sequence[Tensor], kept: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """For each node that gets the layout, or depends on one that does, the node to choose kernels for."""
    if not any(node.op in CONVOLUTIONS for node in nodes):
        return {}
    dense = {*kept, *(x.base for node in nodes for x in node.inputs if x.is_view)}
    dense.update(x for node in nodes if is_claimed(node) for x in (node, *node.inputs))
    twins: dict[Tensor, Tensor] = {}
    by_pixel: set[Tensor] = set()
    for node in (node for node in nodes if not (node.is_leaf or node.is_view)):
        follows = node.op in _FOLLOWERS and any(x in by_pixel and x.ndim == node.ndim for x in node.inputs)
        if (follows or node.op in CONVOLUTIONS) and node not in dense:
            by_pixel.add(node)
        if node in by_pixel or any(x in twins for x in node.inputs + node.after):
            inputs, after = ([twins.get(x, x) for x in each] for each in (node.inputs, node.after))
            twins[node] = node.twin(inputs, after, _channels_last(node) if node in by_pixel else node.layout)
    return twins
