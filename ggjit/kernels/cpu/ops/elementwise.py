"""Fused chains of elementwise ops, and `arange`."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import Size, minimum, same, upper
from ggjit.graph.patterns import Region
from ggjit.kernels.cpu import expressions
from ggjit.kernels.cpu.expressions import Expression, is_fusable, no_float64, overwritable
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View, merged_axes
from ggjit.kernels.jit.values import F64
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection

PIECE = 4096
"""Long rows are cut into units of this many elements."""
_COLUMN = 32


def map_rows(k: KernelBuilder, out: View, expression: Expression, leaves: Sequence[View]) -> None:
    views = [out, *(leaf.broadcast_to(out.shape) for leaf in leaves)]
    axes = list(range(len(out.shape)))
    if len(axes) > 2 and same(out.strides[1], 1):  # an image with its channels last
        axes.append(axes.pop(1))
    views, _ = merged_axes(views, [axes])
    *outer, size = views[0].shape
    # A transposed operand is read in narrow columns, so that each cache line serves the rows that follow.
    scattered = (view for view in views if upper(view.strides[-1]) > 1)
    by_columns = any(same(stride, 1) for view in scattered for stride in view.strides[:-1])
    step = _COLUMN if by_columns else PIECE
    length, pieces = minimum(size, step), ceil_div(size, step)
    work = {"flops": length * expression.flops, "bytes": length * 4 * len(views)}
    for index in k.parallel(*((pieces, *outer) if by_columns else (*outer, pieces)), **work):
        piece, row = (index[0], index[1:]) if by_columns else (index[-1], index[:-1])
        start, count = k.span(piece, step, size)
        target, *sources = (view.at(*row) for view in views)
        for lanes in k.vector_range(count):
            values = [source[lanes + start] for source in sources]
            target[lanes + start] = expression.evaluate(k, values, lanes.count)


def _on_plain_values(match: Match) -> Support:
    quantized = any(operand.dtype.is_quantized for operand in match.root.inputs)
    return no("it does not decode blocks") if quantized else no_float64(match)


@register_kernel(
    Region(expressions.OPS, is_fusable, expressions.LONGEST),
    name="elementwise",
    backend="cpu",
    supports=_on_plain_values,
    attrs=expressions.ATTRS,
)
def elementwise(match: Match, selection: Selection) -> list[Launch]:
    expression, leaves = Expression.of(match.nodes)
    return [Launch(map_rows, match.root, expression, leaves, overwrites=overwritable(match.root, leaves))]


def count_up(k: KernelBuilder, out: View, start: Size | float, step: float) -> None:
    (size,) = out.shape
    for (piece,) in k.parallel(ceil_div(size, PIECE), bytes=minimum(size, PIECE) * 8):
        first, count = k.span(piece, PIECE, size)
        for lanes in k.vector_range(count):
            indices = (lanes + first).indices(k)
            if isinstance(start, float):
                out[lanes + first] = indices.to(F64) * step + start
            else:
                out[lanes + first] = indices * step + k.size(start)


@register_kernel("arange", name="arange", backend="cpu", supports=no_float64)
def arange(match: Match, selection: Selection) -> list[Launch]:
    return [Launch(count_up, match.root, match.root.attrs["start"], match.root.attrs["step"])]
