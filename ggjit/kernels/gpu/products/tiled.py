"""Products of many rows: a workgroup decodes a tile of each operand into shared memory, and all its threads use it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from ggjit.graph.dims import exact_quotient
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.blocks import PART, Piece, read_piece
from ggjit.kernels.gpu.epilogues import finish
from ggjit.kernels.gpu.ir import F32, U32, Type
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.products.outliers import with_outliers
from ggjit.kernels.gpu.products.product import Product, element_at
from ggjit.kernels.gpu.products.rounding import FACTORS, WORDS, Rounded
from ggjit.kernels.gpu.tiles import SharedTile, Sums, clamped, deepest, summing, tile_type
from ggjit.kernels.gpu.tuning import Tiling
from ggjit.kernels.gpu.values import Number, Value
from ggjit.kernels.gpu.views import View, register_type
from ggjit.kernels.quant.formats import format_of
from ggjit.loops.ends import Epilogue

_RECORD = WORDS + FACTORS  # three wide loads: an odd number, so neighbouring rows start in different banks


def matmul(
    k: KernelBuilder,
    out: View,
    x: View,
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    tiling: Tiling,
    types: tuple[Type, Type],
    depth: int,
) -> None:
    (batch, across, down), (*outer, columns, inner) = k.group, weights[0].shape
    x, *weights = (view.flat(batch, len(outer)) for view in (x, *weights))
    corner = down * tiling.height, across * tiling.width
    left, rights = (
        SharedTile(k, types[0], tiling.height, depth),
        [SharedTile(k, types[1], tiling.width, depth) for _ in weights],
    )
    sums = Sums(k, tiling, register_type(epilogue.dtype), len(weights))
    for start in summing(k, sums.all, 0, inner, depth, terms=depth):
        left.fill_from(x, corner[0], start)
        for right, matrix in zip(rights, weights, strict=True):
            right.fill_from(matrix, corner[1], start)
        sums.add_products(left, rights)
    for row, column, values in sums.drain(corner, (x.rows, columns)):
        finish(epilogue, out, leaves, element_at(batch, len(outer), row, column), values)


class _SharedRecords:
    """A tile of parts in shared memory, each as its codes and four floats."""

    def __init__(self, k: KernelBuilder, height: int, parts: int) -> None:
        self._height, self._memory = height, k.shared(U32, parts * height * _RECORD)

    def write(self, row: Value, part: Value, codes: Sequence[Value], floats: Sequence[Value]) -> None:
        words: list[Number] = [*codes, *(value.bitcast(U32) for value in floats), *[0] * (FACTORS - len(floats))]
        self._memory.store((part * self._height + row) * _RECORD, words)

    def read(self, row: Value, part: Value) -> tuple[list[Value], list[Value]]:
        words = self._memory.load((part * self._height + row) * _RECORD, _RECORD)
        return words[:WORDS], [word.bitcast(F32) for word in words[WORDS:]]


def matmul_int8(
    k: KernelBuilder,
    out: View,
    rounded: Sequence[View],
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    tiling: Tiling,
    parts: int,
) -> None:
    (batch, across, down), (columns, inner), rows = k.group, weights[0].shape, rounded[0].shape[0]
    corner, described = (down * tiling.height, across * tiling.width), format_of(weights[0].dtype)
    assert described
    groups = PART // described.group
    left, rights = _SharedRecords(k, tiling.height, parts), [_SharedRecords(k, tiling.width, parts) for _ in weights]
    sums = Sums(k, tiling, products=len(weights))

    def piece(codes: list[Value], floats: list[Value]) -> Piece:
        return Piece(codes, floats[:groups], floats[groups : 2 * groups] if described.has_minimum else [])

    for first in summing(k, sums.all, 0, inner // PART, parts, terms=parts):
        for row, part in (divmod(index, parts) for index in k.spread(tiling.height * parts)):
            source = clamped(k, corner[0] + row, rows, tiling.height)
            left.write(row, part, *Rounded.read(rounded, source, first + part))
        for right, matrix in zip(rights, weights, strict=True):
            for row, part in (divmod(index, parts) for index in k.spread(tiling.width * parts)):
                source = clamped(k, corner[1] + row, columns, tiling.width)
                codes, scales, minima = read_piece(matrix.at(source), (first + part) * PART)
                right.write(row, part, codes, [*scales, *minima])
        k.barrier()
        for part in k.range(parts):
            pieces = [piece(*right.read(column, part)) for right in rights for column in sums.columns]
            for row, cells in zip(sums.rows, sums.cells, strict=True):
                activations = Rounded(*left.read(row, part))
                for cell, each in zip(cells, pieces, strict=True):
                    cell.value = activations.add_dot(cell.value, each)
        k.barrier()
    for row, column, values in sums.drain(corner, (rows, columns)):
        values = with_outliers(values, rounded[2], row, weights, column)
        finish(epilogue, out, leaves, element_at(batch, 0, row, column), values)


def _tiling(job: Product) -> Tiling:
    """A gate's two products split a thread's registers."""
    tiling = job.target.tuning.tiling
    return tiling._replace(columns=tiling.columns // len(job.weights)).within(job.rows, job.columns)


def tiled(job: Product, halves: bool) -> Launch:
    tiling, (left, right) = _tiling(job), (tile_type(x.dtype, halves) for x in (job.x, job.weights[0]))
    tiles = [(left, tiling.height), (right, tiling.width * len(job.weights))]
    options = tiling, (left, right), deepest(job.target.shared_bytes, job.depth, tiles)
    return _over_tiles(job, matmul, job.x, *options)


def tiled_int8(job: Product, rounded: Sequence[Tensor]) -> Launch:
    tiling = _tiling(job)
    most = job.target.shared_bytes // (4 * _RECORD * (tiling.height + tiling.width * len(job.weights)))
    parts = next(count for count in (4, 2, 1) if count <= most and exact_quotient(job.depth, count * PART) is not None)
    return _over_tiles(job, matmul_int8, rounded, tiling, parts)


def _over_tiles(
    job: Product, generator: Callable[..., None], activations: object, tiling: Tiling, *more: Hashable
) -> Launch:
    grid = ceil_div(job.columns, tiling.width), ceil_div(job.rows, tiling.height)
    merge_key = generator, len(job.weights), tiling, *more
    return job.launch(
        generator,
        activations,
        tiling,
        *more,
        grid=grid,
        threads=tiling.threads,
        when=job.when_many,
        merge_key=merge_key,
    )
