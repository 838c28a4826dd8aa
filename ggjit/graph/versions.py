"""What a tensor stands for after `x[i] = v`.

A node never changes, so a write builds a new tensor, and labels the written memory's owner with it as its
`successor`. Nodes that were built before keep reading the old values. Whatever takes a tensor from the user follows
the labels, with `latest`. The compiler must not, so it starts from `as_built`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ggjit.graph.building import with_inputs
from ggjit.graph.tensor import Tensor


def latest(tensor: Tensor) -> Tensor:
    """The tensor that holds this one's values now, after any writes to it or to a tensor that shares its memory."""
    base = tensor.base
    if (newest := base.successor) is None:
        return tensor
    while newest.successor is not None:
        newest = newest.successor
    base.successor = newest
    views = []
    while tensor.successor is None or tensor.successor.base is not newest:
        views.append(tensor)
        tensor = tensor.inputs[0]
    current = tensor.successor
    for view in reversed(views):
        current = view.successor = with_inputs(view, [current], view.after)
    return current


def as_built(roots: Sequence[Tensor], nodes: Sequence[Tensor]) -> list[Tensor]:
    """The roots of a graph with these nodes, rebuilt if need be so that none of its tensors has a successor."""
    if all(node.successor is None for node in nodes):
        return list(roots)
    return rebuilt(roots, nodes, {})


def rebuilt(roots: Sequence[Tensor], nodes: Iterable[Tensor], replacements: dict[Tensor, Tensor]) -> list[Tensor]:
    """Like `as_built`, with some tensors replaced. `nodes` are in order, and stop short of those."""
    new = dict(replacements)
    for node in nodes:
        if node.number:
            continue
        results = node.results
        if any(x in new for x in node.inputs + node.after) or any(x.successor is not None for x in results):
            copy = with_inputs(node, [new.get(x, x) for x in node.inputs], [new.get(x, x) for x in node.after])
            new.update(zip(results, copy.results, strict=True))
    return [new.get(root, root) for root in roots]
