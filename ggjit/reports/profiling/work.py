"""Counts the arithmetic and the memory traffic that a step needed in one call."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ggjit.backends.split import Step
from ggjit.backends.timing import Trace
from ggjit.graph.dims import evaluate, product
from ggjit.graph.evaluation import strided
from ggjit.graph.tensor import Tensor


class Work(NamedTuple):
    flops: float
    bytes: float
    """Each operand is counted once, and nothing that passes between fused nodes."""
    op: str
    """The op that does most of the arithmetic."""


def work_of(step: Step, trace: Trace) -> Work:
    flops: dict[Tensor, float] = {}
    traffic: dict[Tensor, float] = {}
    for node in (node for node in step.nodes if not node.number):
        flops[node], touched = _node_work(node, trace)
        traffic |= touched
    passed_on = set(step.nodes[:-1]) - set(step.outputs)
    moved = sum(size for tensor, size in traffic.items() if tensor not in passed_on)
    return Work(sum(flops.values()), moved, max(flops, key=flops.__getitem__).op)


def _node_work(node: Tensor, trace: Trace) -> tuple[float, dict[Tensor, float]]:
    """An op that follows indices touches only a part of its largest operands."""

    def elements(tensor: Tensor) -> int:
        return min(int(evaluate(product(each.shape), trace.sizes)) for each in (tensor, tensor.base))

    flops = float(evaluate(node.flops, trace.sizes))
    touched: dict[Tensor, float] = {tensor: elements(tensor) for tensor in (*node.inputs, *node.results)}
    if node.op == "take":
        touched[node.inputs[0]] = min(touched[node.inputs[0]], touched[node])
    elif node.op == "set_rows":
        touched[node.inputs[0]], touched[node] = 0, flops
    elif node.op == "attention" and flops:
        pairs, keys = _attended_shares(node, trace)
        flops *= pairs
        touched |= {cache: elements(cache) * keys for cache in node.inputs[1:3]}
    return flops, {x: count * x.dtype.block_bytes / x.dtype.block_size for x, count in touched.items()}


def _attended_shares(node: Tensor, trace: Trace) -> tuple[float, float]:
    """The share of pairs of a query and a key that meet, and the share of keys that any query meets."""
    queries, keys = (evaluate(x.shape[-2], trace.sizes) for x in node.inputs[:2])
    if node.attrs["causal"]:
        stops = np.arange(keys - queries, keys).clip(-1) + 1
    elif node.attrs["positioned"] and (positions := node.inputs[3]).base.op == "input":
        given = trace.arrays[positions.base.attrs["name"]]
        stops = strided(given.reshape(-1), positions.layout, trace.sizes) + 1
    else:
        return 1, 1
    starts = (stops - min(node.attrs["window"] or keys, keys)).clip(0)
    return float((stops - starts).mean() / keys), float((stops.max() - starts.min()) / keys)
