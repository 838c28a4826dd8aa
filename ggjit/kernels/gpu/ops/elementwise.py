"""Fused chains of elementwise ops."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import product
from ggjit.graph.patterns import Region
from ggjit.kernels.fusion import overwritable
from ggjit.kernels.gpu import expressions
from ggjit.kernels.gpu.expressions import Expression, is_fusable
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, no
from ggjit.kernels.selection import Selection


def map_elements(k: KernelBuilder, out: View, expression: Expression, leaves: Sequence[View]) -> None:
    index, axes = k.group[0] * k.threads + k.thread, len(out.shape)
    with k.when(index < k.size(product(out.shape))):
        values = [leaf.broadcast_to(out.shape).flat(index, axes)[()] for leaf in leaves]
        out.flat(index, axes)[()] = expression.evaluate(k, values)


@gpu_kernel(
    Region(expressions.OPS, is_fusable, expressions.LONGEST),
    name="elementwise",
    supports=lambda match: is_fusable(match.root) or no("it has no arithmetic on blocks or 64-bit numbers"),
    attrs=expressions.ATTRS,
)
def elementwise(match: Match, selection: Selection) -> list[Launch]:
    out, threads = match.root, match.target.tuning.threads
    expression, leaves = Expression.of(match.nodes)
    grid, overwrites = [ceil_div(product(out.shape), threads)], overwritable(out, leaves)
    return [Launch(map_elements, out, expression, leaves, grid=grid, threads=threads, overwrites=overwrites)]
