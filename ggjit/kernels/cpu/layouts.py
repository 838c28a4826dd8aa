"""Keeps the channels of each pixel together, in the images that pass from one layer to the next.

The nodes stay (batch, channels, ...). Kernels are chosen for copies of them, which have other strides over the same
memory. What leaves the split stays dense; so does what a user's function or a body reads, and what is flattened.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ggjit.graph.building import with_inputs, with_layouts
from ggjit.graph.dims import same
from ggjit.graph.graph import computed
from ggjit.graph.layout import Layout
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS
from ggjit.kernels.registry import is_claimed

_FOLLOWERS = {"max_pool2d", "avg_pool2d", "interpolate", "pad", "concat", "layer_norm"}
"""Like the elementwise ops, these keep the layout of their input."""


def _channels_last(node: Tensor) -> Layout:
    batch, channels, *sizes = node.shape
    return Layout.dense((batch, *sizes, channels)).permuted((0, node.ndim - 1, *range(1, node.ndim - 1)))


def _views_to(tensor: Tensor) -> list[Tensor]:
    """The views that lead from its base to it."""
    views = []
    while tensor.is_view:
        views.append(tensor)
        tensor = tensor.inputs[0]
    return views[::-1]


def _needs_dense_base(tensor: Tensor) -> bool:
    """Whether strides could not express this view if its base had its channels last."""
    layout: Layout | None = _channels_last(tensor.base)
    for view in _views_to(tensor):
        assert view.definition.view
        layout = layout and view.definition.view(layout, **view.attrs)
    return layout is None


def relaid_copies(nodes: Sequence[Tensor], leaving: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """For each node that gets the layout, or depends on one that does, the node to choose kernels for."""
    if not any(node.op in CONVOLUTIONS for node in nodes):
        return {}
    dense = {x.base for x in leaving}
    opaque = (node for node in nodes if node.definition.has_bodies or is_claimed(node))
    dense.update(x.base for node in opaque for x in (node, *node.inputs))
    dense.update(x.base for node in nodes for x in node.inputs if x.base.ndim > 2 and _needs_dense_base(x))
    copies: dict[Tensor, Tensor] = {}
    by_pixel: set[Tensor] = set()

    def copy_of(tensor: Tensor) -> Tensor:
        for view in _views_to(tensor):
            if view not in copies and view.inputs[0] in copies:
                copies[view] = with_inputs(view, [copies[view.inputs[0]]])
        return copies.get(tensor, tensor)

    def passes_it_on(x: Tensor, node: Tensor) -> bool:
        return x.base in by_pixel and x.ndim == node.ndim > 2 and same(copy_of(x).layout.strides[1], 1)

    for node in computed(nodes):
        is_elementwise = node.definition.elementwise and not node.definition.writes_state
        follows = (is_elementwise or node.op in _FOLLOWERS) and any(passes_it_on(x, node) for x in node.inputs)
        if (follows or node.op in CONVOLUTIONS) and node not in dense:
            by_pixel.add(node)
        if node in by_pixel or any(x.base in copies for x in node.inputs + node.after):
            inputs, after = ([*map(copy_of, each)] for each in (node.inputs, node.after))
            layouts = [_channels_last(x) if x in by_pixel else x.layout for x in node.results]
            copies.update(zip(node.results, with_layouts(node, inputs, after, layouts), strict=True))
    return copies
