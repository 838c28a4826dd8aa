"""Reductions, fused with the elementwise chain that feeds them, and matrix products seen as such."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ggjit.graph import dtypes
from ggjit.graph.dims import Shape, Size, product, same, upper
from ggjit.graph.layout import Layout
from ggjit.graph.ops.reductions import reduced_count
from ggjit.graph.patterns import Region
from ggjit.graph.shapes import broadcast
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import expressions
from ggjit.kernels.cpu.expressions import Expression, is_fusable, no_float64
from ggjit.kernels.cpu.folds import COMBINE, Fold, Partial
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View, in_memory_order, merged_axes, register_type
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.fusion import Instruction
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import F64, Index, Value
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_PIECE = 1 << 14  # a long reduction with few results is cut into pieces of about this many elements
_FEW_RESULTS = 256
_STRIP_COLUMNS, _STRIP_ROWS = 1024, 8  # on Zen 3 at 4096², 256 × 16 takes 1.6 times as long, and 32 × all 2.3
_FEW_STRIPS = 8  # with no more, the rows too are shared among threads, in pieces
_STRIP_PIECE, _MOST_STRIP_PIECES = 256, 64  # the fewest rows in a piece, and the most pieces


class Reduction(NamedTuple):
    """Folds `expression` over `axes` of `shape`, and divides by `divisor`.

    With several `pieces`, the first reduced axis is cut into that many, and each has its own result.
    """

    fold: Fold
    expression: Expression
    shape: Shape
    axes: tuple[int, ...]
    divisor: Size = 1
    pieces: int = 1

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.axes]

    @property
    def results(self) -> Size:
        return product(self.shape[axis] for axis in self.kept)

    def align(self, out: View, leaves: Sequence[View]) -> tuple[list[View], int]:
        """`out` and the leaves as views of (*kept axes, *reduced axes), and the number of kept ones."""
        dense = Layout._dense(tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape)))
        views = [view.broadcast_to(self.shape) for view in (out.laid_out(dense), *leaves)]
        reduced = self.axes if self.fold.finds_position else in_memory_order(views[1:] or views, self.axes)
        views, (rank, _) = merged_axes(views, [in_memory_order(views[1:] or views, self.kept), reduced])
        return views, rank


class _Running:
    """A vector of partial results."""

    def __init__(self, k: KernelBuilder, job: Reduction, lanes: int) -> None:
        self.k, self.job = k, job
        self.parts = [Variable(part) for part in job.fold.start(k, lanes)]

    @property
    def partial(self) -> Partial:
        return tuple(part.value for part in self.parts)

    @partial.setter
    def partial(self, values: Partial) -> None:
        for part, value in zip(self.parts, values, strict=True):
            part.value = value

    def absorb(self, leaves: Sequence[Value], position: Value, lanes: Lanes) -> None:
        fold = self.job.fold
        value = self.job.expression.evaluate(self.k, leaves, lanes.count).to(register_type(fold.dtype))
        place = position.to(register_type(fold.position)).splat(lanes.count)
        combined = fold.combine(self.partial, (value, place), in_order=True)
        for part, new in zip(self.parts, combined, strict=True):
            part.value = lanes.keep(new, part.value)

    def finished(self, partial: Partial) -> Value:
        divisor = self.job.divisor
        return partial[-1] if same(divisor, 1) else partial[0] / self.k.index(self.k.size(divisor)).to(F64)


def _piece(k: KernelBuilder, piece: Value, pieces: int, size: Size) -> tuple[Index, Index]:
    if pieces == 1:
        return 0, k.size(size)
    length = upper(ceil_div(size, pieces))
    return piece * length, (k.size(size) - piece * length).at_most(length).at_least(0)


def reduce_along(k: KernelBuilder, out: View, job: Reduction, leaves: Sequence[View]) -> None:
    """When memory runs along a reduced axis: vectors lie along it, and a unit makes one result."""
    (target, *sources), rank = job.align(out, leaves)
    first, *inner = target.shape[rank:]
    elements = product((ceil_div(first, job.pieces), *inner))
    work = {"flops": elements * (job.expression.flops + 2), "bytes": elements * 4 * len(leaves)}
    vector = 2 * k.lanes  # two registers, for two chains of additions
    for piece, *index in k.parallel(job.pieces, *target.shape[:rank], **work):
        running = _Running(k, job, vector)
        start, count = _piece(k, piece, job.pieces, first)
        if inner:
            rows = k.size(product(inner[:-1]))
            spans = [(start * rows, (start + count) * rows), (0, k.size(inner[-1]))]
        else:
            spans = [(0, 1), (start, count)]
        (first_row, last_row), (offset, length) = spans
        for row in k.range(first_row, last_row):
            views = [source.at(*index).row(row) for source in sources]
            for lanes in k.vector_range(length, vector):
                position = (lanes + offset).indices(k) + row * length
                running.absorb([view[lanes + offset] for view in views], position, lanes)
        result = running.finished(job.fold.across_lanes(running.partial))
        target.advanced(piece * k.size(job.results))[(*index, *[0] * (1 + len(inner)))] = result


def reduce_across(k: KernelBuilder, out: View, job: Reduction, leaves: Sequence[View]) -> None:
    """When memory runs along a kept axis: each lane makes a result of its own.

    A unit is a strip of columns. It goes across a few rows at a time, and its partial results wait in scratch.
    """
    (target, *sources), rank = job.align(out, leaves)
    (*outer, width), (first, *inner) = target.shape[:rank], target.shape[rank:]
    vector = 4 * k.lanes if upper(width) >= 4 * k.lanes and not job.fold.finds_position else 2 * k.lanes
    strip = vector * even_share(upper(ceil_div(width, vector)), _STRIP_COLUMNS // vector)
    waiting = [k.scratch(dtype, strip) for dtype in job.fold.dtypes]
    elements = product((ceil_div(first, job.pieces), *inner, strip))
    work = {"flops": elements * (job.expression.flops + 2), "bytes": elements * 4 * len(leaves)}
    target, *sources = (view.moved_last(rank - 1) for view in (target, *sources))
    for piece, *index, column in k.parallel(job.pieces, *outer, ceil_div(width, strip), **work):
        start, count = _piece(k, piece, job.pieces, first)
        left, columns = k.span(column, strip, width)
        first_row, last_row = (k.index(end * k.size(product(inner))) for end in (start, start + count))
        results = target.advanced(piece * k.size(job.results)).at(*index).row(0)
        for top in k.range(first_row, last_row.at_least(first_row + 1), _STRIP_ROWS):
            bottom = (top + _STRIP_ROWS).at_most(last_row)
            for lanes in k.vector_range(columns, vector):
                running, whole = _Running(k, job, vector), Lanes(lanes.start, vector)
                with k.when(top > first_row):
                    running.partial = tuple(part[whole] for part in waiting)
                for row in k.range(top, bottom):
                    running.absorb([source.at(*index).row(row)[lanes + left] for source in sources], row, lanes)
                with k.when(bottom < last_row):
                    for part, value in zip(waiting, running.partial, strict=True):
                        part[whole] = value
                with k.when(bottom == last_row):
                    results[lanes + left] = running.finished(running.partial)


def _runs_across(job: Reduction, leaves: Sequence[Tensor]) -> bool:
    layouts = [leaf.layout._broadcast_to(job.shape) for leaf in leaves] or [Layout._dense(job.shape)]
    order = in_memory_order(layouts, range(len(job.shape)))
    return bool(order) and order[-1] not in job.axes


def _pieces(job: Reduction, leaves: Sequence[Tensor]) -> int:
    """How many to cut it into, so that there are units enough for the threads."""
    count, results = upper(product(job.shape[axis] for axis in job.axes)), upper(job.results)
    if job.fold.finds_position:
        return 1
    if _runs_across(job, leaves) and results <= _FEW_STRIPS * _STRIP_COLUMNS:
        return min(count // _STRIP_PIECE, count * results // _PIECE, _MOST_STRIP_PIECES)
    return count // _PIECE if results <= _FEW_RESULTS else 1


def _launch(out: Tensor, job: Reduction, leaves: Sequence[Tensor]) -> Launch:
    return Launch(reduce_across if _runs_across(job, leaves) else reduce_along, out, job, leaves)


def _launches(out: Tensor, job: Reduction, leaves: Sequence[Tensor]) -> list[Launch]:
    if (pieces := _pieces(job, leaves)) < 2:
        return [_launch(out, job, leaves)]
    partials = temporary((pieces, job.results), job.fold.dtype)
    return [
        _launch(partials, job._replace(pieces=pieces, divisor=1), leaves),
        _launch(out, Reduction(job.fold, Expression(), partials.shape, (0,), job.divisor), [partials]),
    ]


@register_kernel(
    Region((*COMBINE, "argmax", "argmin"), is_fusable, expressions.LONGEST),
    name="reduce",
    backend="cpu",
    supports=no_float64,
    attrs=expressions.ATTRS,
)
def reduce(match: Match, selection: Selection) -> list[Launch]:
    *chain, root = match.nodes
    (x,) = root.inputs
    expression, leaves = Expression.of(chain) if chain else (Expression(), [x])
    divisor = reduced_count(root) if root.op == "mean" else 1
    fold = Fold.of(root.op, x.dtype, reduced_count(root))
    return _launches(root, Reduction(fold, expression, x.shape, root.attrs["axis"], divisor), leaves)


def is_thin(node: Tensor) -> bool:
    """Whether a product has at most one row or one column, so that it uses no element often."""
    rows = product(node.shape[:-1]) if node.inputs[1].ndim == 2 else node.shape[-2]
    return min(upper(rows), upper(node.shape[-1])) <= 1


def _is_thin_or_integer(match: Match) -> Support:
    node = match.root
    if node.inputs[1].dtype.is_quantized:
        return no("it does not decode blocks")
    if node.dtype.kind == "float" and not is_thin(node):
        return no("it is for integers, or a single row or column")
    return no_float64(match)


@register_kernel("matmul", "linear", name="dot", backend="cpu", priority=10, supports=_is_thin_or_integer)
def dot(match: Match, selection: Selection) -> list[Launch]:
    """A sum of products, which reads both operands where they lie."""
    node = match.root
    x, w = node.inputs
    if node.op == "matmul" and (same(w.layout.strides[-1], 1) and not same(w.shape[-1], 1)):
        x, w, axis = x[..., None], w[..., None, :, :], -2  # vectors lie along w's rows
    else:
        x, w, axis = x[..., None, :], w if node.op == "linear" else w.mT[..., None, :, :], -1
    shape = broadcast("matmul", x.shape, w.shape)
    times = Instruction("multiply", (0, 1), dtypes.FLOAT32 if node.dtype.kind == "float" else node.dtype, ())
    job = Reduction(Fold.of("sum", node.dtype), Expression((times,)), shape, (len(shape) + axis,))
    return _launches(node, job, [x, w])
