"""A rough model of the time that a node takes on the CPU, from its op's flops and the bytes that it moves."""

from __future__ import annotations

from ggjit.buffers.bindings import live_bytes
from ggjit.graph.dims import Sizes, evaluate, product
from ggjit.graph.ops.updates import written_shape
from ggjit.graph.tensor import Tensor

# Round figures for a few cores. Only their ratios to each other and to the links' speeds decide anything.
CPU_FLOPS = 300e9
CPU_BYTES_PER_SECOND = 40e9


def moved_bytes(node: Tensor, sizes: Sizes) -> int:
    """What a node reads and writes. A broadcast operand is read once, and a table only where it is indexed."""
    read = [
        min(live_bytes(x, sizes), live_bytes(x.base, sizes)) if x.is_view else live_bytes(x, sizes) for x in node.inputs
    ]
    if node.definition.writes_state:
        return 2 * sum(read[1:])
    if node.definition.updates:  # in place, as a rule
        return sum(read[1:]) + node.dtype.nbytes(evaluate(product(written_shape(node)), sizes))
    written = live_bytes(node, sizes) if node.result_count == 1 else sum(live_bytes(x, sizes) for x in node.results)
    if node.definition.indices and node.definition.indices(node):
        read[0] = min(read[0], written)
    return written + sum(read)


def cpu_seconds(node: Tensor, sizes: Sizes) -> float:
    flops: int = evaluate(node.flops, sizes)
    return flops / CPU_FLOPS + moved_bytes(node, sizes) / CPU_BYTES_PER_SECOND


def handoff_seconds(tensor: Tensor, sizes: Sizes) -> float:
    """The price of a tensor that passes between two devices which share its memory: no kernel can fuse it away."""
    return 0 if tensor.definition.writes_state else 2 * live_bytes(tensor, sizes) / CPU_BYTES_PER_SECOND
