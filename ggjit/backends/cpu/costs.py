"""Estimates the time of a step on this machine, from its arithmetic, traffic and threads."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ggjit.backends.costs import CostModel, traffic
from ggjit.backends.cpu.rates import Rates
from ggjit.graph.dims import Sizes, evaluate, product, same
from ggjit.graph.leaves import Constant
from ggjit.graph.ops.sorting import SHORT_ROW
from ggjit.graph.state import State
from ggjit.graph.tensor import Tensor
from ggjit.graph.windows import CONVOLUTIONS
from ggjit.kernels.cpu.products.method import FEWEST_STAGED
from ggjit.kernels.parts import WITH_WEIGHTS, is_byte_product, is_thin

OWN_CACHE, SHARED_CACHE, UNCACHED = 1 << 18, 1 << 22, 1 << 26
"""The bytes that a step touches when each rate of reading holds."""
_LARGEST_CACHED = 1 << 24
_STEP_SECONDS, _SHARING_SECONDS = 0.3e-6, 1.5e-6
_REDUCTIONS = {"sum": 3, "mean": 3, "prod": 3, "max": 2, "min": 2, "argmax": 6, "argmin": 6, "any": 1, "all": 1}
_ROW_FLOPS = 50  # to end the reduction of a row across a vector's lanes
_GATHER_FLOPS = 20  # for an element that is loaded alone


@dataclass(frozen=True)
class MachineModel(CostModel):
    rates: Rates
    threads: int
    is_exact: bool = False
    lasting_bytes: int = 0
    """The weights and states of the graph, which are all read between two calls of a step."""

    task_seconds = 25e-6

    def for_graph(self, nodes: Sequence[Tensor]) -> CostModel:
        return replace(self, lasting_bytes=sum([x.max_bytes for x in nodes if isinstance(x, Constant | State)]))

    def library_seconds(self, seconds: float, parts: int) -> float:
        return seconds / self.rates.library / max(1, 0.8 * min(self.threads, parts))

    def seconds(self, nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> float:
        arithmetic, threads = 0.0, self.threads
        for node in nodes:
            if not (node.number or node.is_view):
                seconds, parts = self._arithmetic(node, sizes)
                arithmetic, threads = arithmetic + seconds, max(1, min(threads, parts))
        moved = traffic(nodes, stored, sizes)
        total = sum(moved.values())
        lasting = sum([size for x, size in moved.items() if isinstance(x.home, Constant | State)])

        written = sum([moved.get(x, 0) for x in dict.fromkeys(stored)])  # each line is read before it is written

        def on(threads: int) -> float:
            reading = (total - lasting + written) / self._bandwidth(total, threads)
            reading += lasting / self._bandwidth(max(total, self.lasting_bytes), threads) if lasting else 0
            return math.hypot(arithmetic / threads, reading)  # the two overlap, but not wholly

        alone = on(1)
        return _STEP_SECONDS + (alone if alone < 2 * _SHARING_SECONDS else min(alone, _SHARING_SECONDS + on(threads)))

    def limits(self, nodes: Sequence[Tensor], stored: Collection[Tensor], sizes: Sizes) -> tuple[float, float]:
        rates, moved = self.rates, traffic(nodes, stored, sizes)
        weights = [node.inputs[1].dtype for node in nodes if node.op in WITH_WEIGHTS]
        is_narrow = any(dtype.is_quantized for dtype in weights) and not self.is_exact
        most = rates.q4_products if is_narrow else rates.float_products / _width(nodes[-1])
        most = max([most, *(rates.half_products for dtype in weights if dtype.block_bytes == 2)])
        lasting = self.lasting_bytes * any(isinstance(x.home, Constant | State) for x in moved)
        return most * self.threads, self._bandwidth(max(sum(moved.values()), lasting), self.threads)

    def _bandwidth(self, touched: int, threads: int) -> float:
        rates = self.rates
        if touched <= SHARED_CACHE:
            return threads * _between(touched, OWN_CACHE, SHARED_CACHE, rates.own_cache, rates.shared_cache)
        memory = min(threads * rates.memory, max(rates.all_memory, rates.memory))
        return _between(touched, _LARGEST_CACHED, UNCACHED, threads * rates.shared_cache, memory)

    def _arithmetic(self, node: Tensor, sizes: Sizes) -> tuple[float, int]:
        """The seconds that a node's arithmetic takes on one thread, and the most threads that can share it."""
        flops, op, rates = evaluate(node.flops, sizes), node.op, self.rates
        if op in WITH_WEIGHTS:
            return flops / self._product_rate(node, sizes), self.threads
        if op in CONVOLUTIONS:
            is_winograd = same(node.inputs[1].shape[2:], (3, 3)) and node.attrs["stride"] == (1, 1)
            return flops / rates.float_products / (2 if is_winograd else 1), self.threads
        if op == "attention":
            tokens, keys = (evaluate(x.shape[-2], sizes) for x in node.inputs[:2])
            seen = min(node.attrs["window"] or keys, keys - tokens / 2 if node.attrs["causal"] else keys) / max(keys, 1)
            overhead = 1 + 8 / (tokens + 4) + 48 / max(keys, 1) + 16 / max(1, evaluate(node.shape[-1], sizes))
            seconds = flops * max(seen, 0) * overhead / rates.attention
            return seconds, evaluate(product(node.inputs[tokens < 4].shape[:-2]), sizes) * (1 + tokens // 128)
        if op in ("sort", "argsort", "top_k"):
            return self._sorting(node, sizes)
        if op in ("cumsum", "cumulative_prod") and node.attrs["axis"] == -1:
            rows = evaluate(product(node.shape[:-1]), sizes)  # each term waits for the last, unless rows share a vector
            return evaluate(product(node.shape), sizes) * (32 if rows < 8 else 12) / rates.loops, rows
        return _loop_flops(node, flops, sizes) / rates.loops, self.threads

    def _product_rate(self, node: Tensor, sizes: Sizes) -> float:
        rates, (x, weights, *experts) = self.rates, node.inputs
        dtype, rows = weights.dtype, max(1, evaluate(product(x.shape[:-1]), sizes))
        if experts:  # each has its share of the rows
            rows = max(1, evaluate(product(node.shape[:-1]), sizes) // max(1, evaluate(weights.shape[0], sizes)))
        if not dtype.is_quantized and (node.dtype.kind == "int" or is_thin(node)) and not _is_packed(node):
            return rates.loops / _width(node)
        if (dtype.is_quantized and not self.is_exact) or is_byte_product(node):
            bits = 8 * dtype.block_bytes / dtype.block_size
            rate = _between(bits, 4.5, 8.5, rates.q4_products, rates.q8_products)
            most = rates.streamed_products * rate / rates.q4_products
        else:
            is_half = dtype.block_bytes == 2 and not self.is_exact
            most = rates.float_products / _width(node) / (2 if node.dtype.kind == "complex" else 1)
            rate = rates.half_products if is_half else most
        if rows < FEWEST_STAGED:
            return min(rate, most) * rows / (rows + 0.5)
        columns = max(1, evaluate(node.shape[-1], sizes))
        packing = 0 if _is_packed(node) else 24 / max(1, evaluate(node.shape[-2], sizes))
        return rate / (1 + packing + 16 / columns)

    def _sorting(self, node: Tensor, sizes: Sizes) -> tuple[float, int]:
        shape = node.inputs[0].shape
        rows, length = evaluate(product(shape[:-1]), sizes), evaluate(shape[-1], sizes)
        if node.op == "top_k":
            kept = max(1, evaluate(node.shape[-1], sizes))
            comparisons = 0.3 * length + kept * math.log2(2 * kept) * (1 + math.log(max(1, length / kept)))
        elif length <= SHORT_ROW:
            return rows * length * length * (28 if node.op == "argsort" else 16) / self.rates.loops, self.threads
        else:
            comparisons = length * math.log2(length)
        return rows * comparisons / self.rates.comparisons, max(rows, length >> 17)


def _between(x: float, low: float, high: float, at_low: float, at_high: float) -> float:
    """Interpolates between two rates, on logarithmic scales."""
    share = math.log(min(max(x, low), high) / low) / math.log(high / low)
    return float(at_low * (at_high / at_low) ** share)


def _is_packed(node: Tensor) -> bool:
    weights = node.inputs[1]
    return isinstance(weights.base, Constant) and (weights.ndim == 2 or node.op == "expert_linear")


def _width(node: Tensor) -> float:
    """How many float32 lanes one of its values takes. Narrow floats are computed in float32."""
    dtype = node.dtype if node.dtype.kind != "bool" or not node.inputs else node.inputs[0].dtype
    return max(1 if dtype.kind != "int" else 0.5, dtype.block_bytes / dtype.block_size / 4)


def _loop_flops(node: Tensor, flops: int, sizes: Sizes) -> float:
    """The flops in float32 that take as long as a node does in a loop."""
    op, count = node.op, evaluate(product(node.shape), sizes)
    if op in _REDUCTIONS:
        x = node.inputs[0]
        is_along_rows = x.ndim and same(x.layout.strides[-1], 1) and x.ndim - 1 in _axes(node)
        terms = evaluate(product(x.shape), sizes)
        width = 1 if x.dtype.kind == "float" and _REDUCTIONS[op] == 3 else _width(x)  # floats are summed in float64
        return float(terms * _REDUCTIONS[op] * width + count * _ROW_FLOPS * bool(is_along_rows))
    if op in ("cumsum", "cumulative_prod"):
        return float(count * 14)
    if op == "take" and node.attrs["axis"] == node.inputs[0].ndim - 1:
        return float(count * _GATHER_FLOPS)
    width = _width(node)
    if not node.definition.elementwise:
        return flops * width
    last_strides = [x.layout.strides[-1] for x in node.inputs if x.is_view and x.ndim]
    strided = sum([not (same(stride, 0) or same(stride, 1)) for stride in last_strides])
    rounding = 4 * (node.dtype.kind == "float" and node.dtype.block_bytes == 2)
    longer = math.sqrt(width) if flops > 8 * count else 1  # in float64, a function has more terms
    return float(flops * width * longer + count * (rounding + 3 * strided * _GATHER_FLOPS))


def _axes(node: Tensor) -> Collection[int]:
    axis = node.attrs["axis"]
    return range(node.inputs[0].ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
