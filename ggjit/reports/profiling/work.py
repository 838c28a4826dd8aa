"""Counts the arithmetic and the memory traffic that a step needed in one call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ggjit.backends.split import Step
from ggjit.graph.dims import Sizes, evaluate, product
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import strided
from ggjit.graph.tensor import Tensor


class Work(NamedTuple):
    flops: float
    bytes: float
    """Each operand is counted once, and nothing that passes between fused nodes."""
    op: str
    """The op that does most of the arithmetic."""


def work_of(step: Step, sizes: Sizes, arrays: Mapping[str, Array]) -> Work:
    """`arrays` has the inputs that hold indices, if a call was made."""
    flops: dict[Tensor, float] = {}
    traffic: dict[Tensor, float] = {}
    for node in (node for node in step.nodes if not node.number):
        flops[node], touched = _node_work(node, sizes, arrays)
        traffic |= touched
    passed_on = set(step.nodes[:-1]) - set(step.outputs)
    moved = sum(size for tensor, size in traffic.items() if tensor not in passed_on)
    return Work(sum(flops.values()), moved, max(flops, key=flops.__getitem__).op)


def _node_work(node: Tensor, sizes: Sizes, arrays: Mapping[str, Array]) -> tuple[float, dict[Tensor, float]]:
    """An op that follows indices touches only a part of its largest operands."""

    def elements(tensor: Tensor) -> int:
        return min(int(evaluate(product(each.shape), sizes)) for each in (tensor, tensor.base))

    flops = float(evaluate(node.flops, sizes))
    touched: dict[Tensor, float] = {tensor: elements(tensor) for tensor in (*node.inputs, *node.results)}
    if node.op == "take":
        touched[node.inputs[0]] = min(touched[node.inputs[0]], touched[node])
    elif node.op == "set_rows":
        touched[node.inputs[0]], touched[node] = 0, flops
    elif node.op == "attention" and flops:
        pairs, keys = _attended_shares(node, sizes, arrays)
        flops *= pairs
        touched |= {cache: elements(cache) * keys for cache in node.inputs[1:3]}
    return flops, {x: count * x.dtype.block_bytes / x.dtype.block_size for x, count in touched.items()}


def _attended_shares(node: Tensor, sizes: Sizes, arrays: Mapping[str, Array]) -> tuple[float, float]:
    """The share of pairs of a query and a key that meet, and the share of keys that any query meets."""
    queries, keys = (evaluate(x.shape[-2], sizes) for x in node.inputs[:2])
    if node.attrs["causal"]:
        stops = np.arange(keys - queries, keys).clip(-1) + 1
    elif node.attrs["positioned"] and (positions := node.inputs[3]).base.attrs.get("name") in arrays:
        given = arrays[positions.base.attrs["name"]]
        stops = strided(given.reshape(-1), positions.layout, sizes) + 1
    else:
        return 1, 1
    starts = (stops - min(node.attrs["window"] or keys, keys)).clip(0)
    return float((stops - starts).mean() / keys), float((stops.max() - starts.min()) / keys)
