"""Says which piece of each operand an op needs, to compute a piece of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from ggjit.backends.device import Device
from ggjit.graph.dims import Shape, product, same
from ggjit.graph.tensor import Tensor

PRODUCTS = ("linear", "matmul")


class Piece(NamedTuple):
    """A range along one axis of a tensor, on a device."""

    device: Device
    axis: int
    start: int
    stop: int


class Link(NamedTuple):
    """The result's entries from `i` on need an operand's from `offset + scale * i` on, along its `axis`."""

    axis: int
    scale: Fraction = Fraction(1)
    offset: int = 0

    def needed(self, piece: Piece, operand: Tensor) -> Piece | None:
        """None if the range would begin or end within one of the operand's entries, or within a quantised block."""
        start, stop = (self.offset + self.scale * end for end in (piece.start, piece.stop))
        block = block_along(operand, self.axis)
        return None if start % block or stop % block else Piece(piece.device, self.axis, int(start), int(stop))


Links = Sequence[Link | None]
"""One for each operand. None means that every piece needs all of it."""


def block_along(tensor: Tensor, axis: int) -> int:
    """The number of entries along an axis that are stored together."""
    return tensor.dtype.block_size if same(tensor.layout.strides[axis], 1) else 1


def inner_links(node: Tensor) -> tuple[Link, Link]:
    """The axes of a product's operands that it sums over."""
    x, w = node.inputs
    return Link(x.ndim - 1), Link(w.ndim - (1 if node.op == "linear" else 2))


def has_links(node: Tensor) -> bool:
    return node.result_count == 1 and bool(node.inputs) and (node.definition.elementwise or node.op in _RULES)


def links_of(node: Tensor, axis: int) -> Links | None:
    """None if the node cannot be computed in pieces along an axis of its result."""
    size = node.shape[axis]
    if not (has_links(node) and isinstance(size, int) and size > 1 and node.max_bytes):
        return None
    links = _RULES.get(node.op, _elementwise)(node, axis)
    pairs = zip(node.inputs, links, strict=True) if links else ()
    return links if all(isinstance(x.shape[link.axis], int) for x, link in pairs if link) else None


def _broadcast(shape: Shape, rank: int, axis: int) -> Link | None:
    """For an operand that is broadcast to some rank."""
    own = axis - rank + len(shape)
    return None if own < 0 or same(shape[own], 1) else Link(own)


def _elementwise(node: Tensor, axis: int) -> Links:
    return [_broadcast(x.shape, node.ndim, axis) for x in node.inputs]


def _rows(node: Tensor, axis: int) -> Links | None:
    return None if axis == node.attrs.get("axis", node.ndim - 1) else _elementwise(node, axis)


def _rope(node: Tensor, axis: int) -> Links | None:
    return None if axis == node.ndim - 1 else [Link(axis), _broadcast(node.inputs[1].shape, node.ndim - 1, axis)]


def _reduction(node: Tensor, axis: int) -> Links:
    kept = [a for a in range(node.inputs[0].ndim) if node.attrs["keepdims"] or a not in node.attrs["axis"]]
    return [Link(kept[axis])]


def _reshape(node: Tensor, axis: int) -> Links | None:
    """Two axes correspond if as many entries lie before each, as when features become heads."""
    shape, before = node.inputs[0].shape, product(node.shape[:axis])
    for own, size in enumerate(shape):
        if isinstance(size, int) and size > 1 and same(product(shape[:own]), before):
            return [Link(own, Fraction(size, int(node.shape[axis])))]
    return None


def _slice(node: Tensor, axis: int) -> Links | None:
    start, _, step = node.attrs["ranges"][axis]
    return [Link(axis, offset=start)] if step == 1 and isinstance(start, int) else None


def _take(node: Tensor, axis: int) -> Links:
    taken, rank = node.attrs["axis"], node.inputs[1].ndim
    if taken <= axis < taken + rank:
        return [None, Link(axis - taken)]
    return [Link(axis if axis < taken else axis - rank + 1), None]


def _set_rows(node: Tensor, axis: int) -> Links | None:
    return None if axis == node.attrs["axis"] else [Link(axis), None, _broadcast(node.inputs[2].shape, node.ndim, axis)]


def _product(node: Tensor, axis: int) -> Links:
    x, w = node.inputs
    if axis == node.ndim - 1:
        return [None, Link(0 if node.op == "linear" else w.ndim - 1)]
    is_batch = node.op == "matmul" and axis < node.ndim - 2
    return [_broadcast(x.shape, node.ndim, axis), _broadcast(w.shape, node.ndim, axis) if is_batch else None]


def _attention(node: Tensor, axis: int) -> Links | None:
    """Along the heads or a batch. A group of query heads stays with the key head that it shares."""
    if axis > node.ndim - 3:
        return None
    links = list(_elementwise(node, axis))
    if node.attrs["positioned"]:
        links[3] = _broadcast(node.inputs[3].shape, node.ndim - 1, axis)
    for position in (1, 2):
        if (link := links[position]) and isinstance(shared := node.inputs[position].shape[link.axis], int):
            links[position] = link._replace(scale=Fraction(shared, int(node.shape[axis])))
    return links


_RULES: dict[str, Callable[[Tensor, int], Links | None]] = {
    "attention": _attention,
    "broadcast_to": _elementwise,
    "permute_dims": lambda node, axis: [Link(node.attrs["axes"][axis])],
    "reshape": _reshape,
    "rope": _rope,
    "set_rows": _set_rows,
    "slice": _slice,
    "take": _take,
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(["concat", "softmax", "log_softmax", "rms_norm", "layer_norm"], _rows),
    **dict.fromkeys(["sum", "mean", "prod", "max", "min", "argmax", "argmin", "any", "all"], _reduction),
}
