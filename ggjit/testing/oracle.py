"""What a graph should give: NumPy in float64, rounding only where the graph asks for a narrow dtype."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ggjit.graph.dims import Sizes
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import evaluate, strided
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import Constant
from ggjit.graph.tensor import Tensor


def expected(graph: Graph, leaves: Mapping[Tensor, Array], sizes: Sizes) -> list[Array]:
    """The graph's results, given the values of its inputs and states. No memory is shared or reused."""
    values = values_in(graph, leaves, sizes)
    return [values[result] for result in graph.results]


def values_in(graph: Graph, leaves: Mapping[Tensor, Array], sizes: Sizes) -> dict[Tensor, Array]:
    values: dict[Tensor, Array] = {}
    for node in graph.nodes:
        if node.is_view:
            values[node] = strided(values[node.base].reshape(-1), node.layout, sizes)
        elif node.is_leaf:
            values[node] = node.decoded() if isinstance(node, Constant) else np.array(leaves[node], order="C")
        else:
            values[node] = evaluate(node, [values[operand] for operand in node.inputs], sizes)
    return values


def error(got: Array, want: Array) -> float:
    """‖got − want‖² / ‖want‖². It is infinite if the shapes, or the values that are not finite, differ."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return np.inf
    if want.dtype.kind in "biu":
        return 0 if np.array_equal(got, want) else np.inf
    if want.dtype.kind == "c":
        got, want = (np.stack([x.real, x.imag]) for x in (got, want))
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.isfinite(got[finite]).all() or not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return np.inf
    difference, norm = np.sum((got[finite] - want[finite]) ** 2), np.sum(want[finite] ** 2)
    return float(difference / norm) if norm else np.inf if difference else 0
