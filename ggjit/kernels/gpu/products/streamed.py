"""Products of few rows, which are bound by reading the weights: teams of threads stream them, with no tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.blocks import PART, Piece, read_piece
from ggjit.kernels.gpu.epilogues import finish
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.products.outliers import with_outliers
from ggjit.kernels.gpu.products.product import Product, element_at
from ggjit.kernels.gpu.products.rounding import Rounded
from ggjit.kernels.gpu.tiles import add_product, clamped, load_padded, summing
from ggjit.kernels.gpu.tuning import power_of_two
from ggjit.kernels.gpu.values import Value, Variable
from ggjit.kernels.gpu.views import View, register_type
from ggjit.loops.ends import Epilogue

_TRANSPOSED_TEAM = 8  # neighbours in memory then go to different teams, so a subgroup should hold several


class TeamShape(NamedTuple):
    threads: int
    columns: int


def _run(dtype: DType) -> int:
    """How many weights a thread takes at a time: a part, or what one wide load holds."""
    return PART if dtype.is_quantized else 16 // dtype.block_bytes


def own_totals(k: KernelBuilder, sums: Sequence[Variable], team: TeamShape) -> list[Value]:
    """Adds up a team's sums, which go by product and column. Its nth thread gets each product's nth column."""
    totals, lane = k.reduce_each([each.value for each in sums], span=team.threads), k.thread % team.threads
    mine = totals[:: team.columns]
    for column in range(1, team.columns):
        mine = [(lane == column).select(*pair) for pair in zip(totals[column :: team.columns], mine, strict=True)]
    return mine


def _stream(
    k: KernelBuilder,
    out: View,
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    team: TeamShape,
    outliers: View | None = None,
) -> Iterator[tuple[Value, list[tuple[Variable, View]]]]:
    """Yields where a thread's next run starts, and each sum with its row of weights; then stores the results."""
    (batch, group, row), (*outer, columns, depth) = k.group, weights[0].shape
    number, lane = divmod(k.thread, team.threads)
    width, run = k.threads // team.threads * team.columns, _run(weights[0].dtype)
    first = group * width + number * team.columns
    own = [clamped(k, first + column, columns, width) for column in range(team.columns)]
    rows = [matrix.flat(batch, len(outer)).at(column) for matrix in weights for column in own]
    sums = [k.variable(register_type(epilogue.dtype)) for _ in rows]
    for start in summing(k, sums, lane * run, depth, team.threads * run, terms=4):
        yield start, list(zip(sums, rows, strict=True))
    mine = own_totals(k, sums, team)
    with k.when((lane < team.columns) & (first + lane < k.size(columns))):
        if outliers is not None:
            mine = with_outliers(mine, outliers, row, weights, first + lane)
        finish(epilogue, out, leaves, element_at(batch, len(outer), row, first + lane), mine)


def _dot(a: Sequence[Value], b: Sequence[Value]) -> Value:
    total = a[0] * b[0]
    for pair in zip(a[1:], b[1:], strict=True):
        total = add_product(total, *pair)
    return total


def _add_dot(total: Value, weights: Piece, values: Sequence[Value]) -> Value:
    if weights.minima:  # added apart, they would leave a trace of a large value whose weight is zero
        return total + _dot(weights.values(), values)
    for group, words in enumerate(weights.groups()):
        own = values[4 * words.start : 4 * words.stop]
        total = _dot(weights.numbers(words), own).fma(weights.scales[group], total)
    return total


def matvec(
    k: KernelBuilder,
    out: View,
    x: View,
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    team: TeamShape,
) -> None:
    (batch, _, row), run = k.group, _run(weights[0].dtype)
    activations = x.flat(batch, len(weights[0].shape) - 2).row(row)
    for start, pairs in _stream(k, out, weights, epilogue, leaves, team):
        values = load_padded(activations, start, run, run)
        for total, source in pairs:
            if source.dtype.is_quantized:
                total.value = _add_dot(total.value, read_piece(source, start), values)
            else:
                total.value += _dot(load_padded(source, start, run, run), values)


def matvec_int8(
    k: KernelBuilder,
    out: View,
    rounded: Sequence[View],
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    team: TeamShape,
) -> None:
    for start, pairs in _stream(k, out, weights, epilogue, leaves, team, rounded[2]):
        activations = Rounded.read(rounded, k.group[-1], start // PART)
        for total, source in pairs:
            total.value = activations.add_dot(total.value, read_piece(source, start))


def streamed(job: Product, generator: Callable[..., None], activations: Tensor | Sequence[Tensor]) -> Launch:
    tuning, count = job.target.tuning, upper(job.columns)
    columns = min(max(tuning.team_rows // len(job.weights), 1), power_of_two(count))
    teams = power_of_two(-(-count // columns))
    wanted = max(_TRANSPOSED_TEAM if job.is_transposed else tuning.team, tuning.threads // teams)
    runs = power_of_two(upper(ceil_div(job.depth, _run(job.weights[0].dtype))))
    team = TeamShape(max(min(wanted, runs), columns), columns)
    threads = min(tuning.threads, max(team.threads * teams, 32))
    grid = ceil_div(job.columns, threads // team.threads * columns), job.rows
    return job.launch(generator, activations, team, grid=grid, threads=threads, when=job.when_few, merge_key=generator)
