"""Products of quantised weights and 8-bit activations: on dp4a for few rows, and on tensor cores for many."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import upper
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda.fragments import Sums, WarpGrid, fragment, has_short_sums
from ggjit.kernels.cuda.instructions import (
    SLICE,
    WARP,
    SharedTile,
    copy_slice,
    finish_copies,
    is_ampere,
    keep_resident,
    multiply,
    pipelined,
)
from ggjit.kernels.cuda.registration import cuda_kernel, needs
from ggjit.kernels.cuda.staging import Strip, strip_bytes
from ggjit.kernels.gpu.blocks import PART, decodable, read_piece
from ggjit.kernels.gpu.epilogues import finish
from ggjit.kernels.gpu.ir import F32, I32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch, reachable
from ggjit.kernels.gpu.products.outliers import with_outliers
from ggjit.kernels.gpu.products.product import Product, element_at, form_a_gate
from ggjit.kernels.gpu.products.rounding import FACTORS, WORDS, Rounded, rounding
from ggjit.kernels.gpu.products.streamed import TeamShape, own_totals
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.tiles import clamped
from ggjit.kernels.gpu.values import Index, Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.parts import PRODUCTS
from ggjit.kernels.quant.formats import format_of
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.loops.ends import Epilogue

_MATVEC_WARPS = 4
_STRIP = WARP * PART  # a part to a lane
_BYTES_IN_FLIGHT = 32 << 10  # of one block; a multiprocessor needs about so many to keep the memory busy
_MANY_COLUMNS = 8192  # enough to fill a large GPU even if a warp takes four

_TILE_PARTS = 4
_BIAS_BITS, _BIAS = 0x4B400000, 1.5 * 2**23  # a small integer added to these bits is added to this float


def matvec_dp4a(
    k: KernelBuilder,
    out: View,
    rounded: Sequence[View],
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    share: int,
) -> None:
    """A warp streams `share` rows of each matrix through shared memory, and a lane takes a part of each at a time."""
    (batch, group, row), (warp, lane) = k.group, divmod(k.thread, WARP)
    columns, depth = weights[0].shape[0], int(weights[0].shape[1])
    first, length, steps = (group * _MATVEC_WARPS + warp) * share, min(_STRIP, depth), -(-depth // _STRIP)
    own = [clamped(k, first + column, columns, _MATVEC_WARPS * share) for column in range(share)]
    step_bytes = _MATVEC_WARPS * share * len(weights) * strip_bytes(weights[0].dtype, length)
    buffers = min(max(_BYTES_IN_FLIGHT // step_bytes, 2), steps)
    strips = [Strip(k, matrix.at(column), length, buffers) for matrix in weights for column in own]
    sums = [k.variable(F32) for _ in strips]

    def fetch(step: Value, buffer: Index) -> None:
        for strip in strips:
            strip.fetch(buffer, step * _STRIP)

    for step, buffer in pipelined(k, steps, buffers, fetch):
        part = step * WARP + lane
        with k.when(depth % _STRIP == 0 or part < depth // PART):
            activations = Rounded.read(rounded, row, part)
            for total, strip in zip(sums, strips, strict=True):
                piece = strip.piece(buffer, step * _STRIP, lane * PART, PART, centred=False)
                total.value = activations.add_dot(total.value, piece)

    mine = own_totals(k, sums, TeamShape(WARP, share))
    with k.when((lane < share) & (first + lane < k.size(columns))):
        mine = with_outliers(mine, rounded[2], row, weights, first + lane)
        finish(epilogue, out, leaves, element_at(batch, 0, row, first + lane), mine)


class _Activations:
    """For each row of a tile:  | the codes of each part | the factors of each part |"""

    def __init__(self, k: KernelBuilder, rounded: Sequence[View], height: int) -> None:
        self._k, self._rounded, self._height = k, rounded[:2], height
        self.tile = SharedTile(k, height, _TILE_PARTS * (WORDS + FACTORS))

    def fetch(self, first_row: Value, first_part: Value) -> None:
        k, (rows, parts, _) = self._k, self._rounded[0].shape
        for view, words, start in zip(self._rounded, (WORDS, FACTORS), (0, _TILE_PARTS * WORDS), strict=True):
            slices = _TILE_PARTS * words // SLICE
            for index in k.range(k.thread, self._height * slices, k.threads):  # unrolled, its addresses would spill
                row, number = divmod(index, slices)
                part, word = divmod(number * SLICE, words)
                part = clamped(k, first_part + part, parts, _TILE_PARTS)
                source = view.at(clamped(k, first_row + row, rows, self._height), part, word)
                copy_slice(
                    self.tile.words, self.tile.at(row, start + number * SLICE), view.words, k.index(source.offset)
                )

    def factors(self, row: Value, part: Value, count: int) -> list[Value]:
        place = self.tile.at(row, part * FACTORS + _TILE_PARTS * WORDS)
        return [word.bitcast(F32) for word in self.tile.words.load(place, count)]


class _WeightTile:
    """A tile of codes; and apart, by part, each group's scales and then each group's minima, for all the rows."""

    def __init__(self, k: KernelBuilder, matrices: Sequence[View], width: int) -> None:
        described = format_of(matrices[0].dtype)
        assert described
        self._k, self._matrices, self._width, self._rows = k, matrices, width, width * len(matrices)
        self.groups, self.has_minima = PART // described.group, described.has_minimum
        self._kinds = self.groups * (1 + self.has_minima)
        self.tile = SharedTile(k, self._rows, _TILE_PARTS * WORDS)
        self._factors = k.shared(F32, _TILE_PARTS * self._kinds * self._rows)

    def fetch(self, first_row: Value, first_part: Value) -> None:
        k, (rows, depth) = self._k, self._matrices[0].shape
        for number, matrix in enumerate(self._matrices):
            for row, part in (divmod(index, _TILE_PARTS) for index in k.spread(self._width * _TILE_PARTS)):
                source = matrix.at(clamped(k, first_row + row, rows, self._width))
                piece = read_piece(source, clamped(k, first_part + part, depth // PART, _TILE_PARTS) * PART)
                row += number * self._width
                self.tile.words.store(self.tile.at(row, part * WORDS), piece.codes)
                for kind, factor in enumerate((*piece.scales, *piece.minima)):
                    self._factors[(part * self._kinds + kind) * self._rows + row] = factor

    def factors(self, rows: Sequence[Value], part: Value, kind: int) -> list[Value]:
        """Loads one kind of factor for each of the rows, and for the row after each."""
        return [x for row in rows for x in self._factors.load((part * self._kinds + kind) * self._rows + row, 2)]


def _add_part(k: KernelBuilder, sums: Sums, activations: _Activations, weights: _WeightTile, part: Value) -> None:
    """Converting integers is slow, so the sums start at a bias that makes them floats already.

    A weight's scale has at most 19 bits. So `scale · bias` is exact, and one FMA both removes it and scales.
    """
    lefts = [activations.tile.left(first, part * WORDS) for first in sums.lefts]
    theirs, slices = [activations.factors(row, part, 1)[0] for row in sums.rows], 2 // weights.groups
    rights = (each for first in sums.rights for each in weights.tile.rights(first, part * WORDS))
    for across, right in enumerate(rights):
        for group in range(weights.groups):
            scales = weights.factors([sums.columns[across]], part, group)
            for down, left in enumerate(lefts):
                operands = left[2 * group :][: 2 * slices], right[group:][:slices]
                dots = multiply("s8", *operands, [k.constant(I32, _BIAS_BITS)] * 4)
                for number, (cell, dot) in enumerate(zip(fragment(sums.cells, down, across), dots, strict=True)):
                    scale = scales[number % 2]
                    cell.value = (
                        dot.bitcast(F32).fma(scale, scale * -_BIAS).fma(theirs[2 * down + number // 2], cell.value)
                    )
    for group in range(weights.groups * weights.has_minima):
        minima = weights.factors(sums.columns, part, weights.groups + group)
        for row, cells in zip(sums.rows, sums.cells, strict=True):
            total = activations.factors(row, part, FACTORS)[weights.groups + group]
            for cell, minimum in zip(cells, minima, strict=True):
                cell.value = minimum.fma(total, cell.value)


def matmul_mma_int8(
    k: KernelBuilder,
    out: View,
    rounded: Sequence[View],
    matrices: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    shape: WarpGrid,
) -> None:
    """While one block of a multiprocessor fetches and decodes, another multiplies."""
    keep_resident(k, 3)
    (batch, across, down), (rows, parts, _) = k.group, rounded[0].shape
    corner = down * shape.height, across * shape.width
    activations, weights = _Activations(k, rounded, shape.height), _WeightTile(k, matrices, shape.width)
    sums = Sums(k, shape)
    for first in k.range(0, int(parts), _TILE_PARTS):
        activations.fetch(corner[0], first)
        weights.fetch(corner[1], first)
        finish_copies(k)
        with k.when(corner[0] + sums.lefts[0] < k.size(rows)):
            for part in k.range((int(parts) - first).at_most(_TILE_PARTS)):
                _add_part(k, sums, activations, weights, part)
        k.barrier()
    for row, column, values in sums.drain(corner, (rows, matrices[0].shape[0])):
        values = with_outliers(values, rounded[2], row, matrices, column)
        finish(epilogue, out, leaves, element_at(batch, 0, row, column), values)


def _has_codes(node: Tensor) -> Support | bool:
    weights, depth = node.inputs[1], node.inputs[0].shape[-1]
    if not weights.dtype.is_quantized:
        return no("the weights are not quantised")
    if not isinstance(depth, int) or not depth:
        return no("the inner size is not a fixed, positive one")
    return has_short_sums(depth) and decodable(weights)


def _may_round(target: Target) -> Support | bool:
    return no('precision="exact" forbids rounding the activations') if target.exact else needs(75)(target)


@cuda_kernel(
    *PRODUCTS,
    name="product_mma_int8",
    requires=_may_round,
    supports=lambda match: _has_codes(match.sources[0]),
    epilogue=True,
    pairs=form_a_gate,
)
def product_mma_int8(match: Match, selection: Selection) -> list[Launch]:
    job = Product(match)
    # Two wide blocks would leave a thread 128 registers, and ptxas spills; three narrow ones leave it 168.
    first, shape = rounding(job, selection), WarpGrid.of(job, across=1 if is_ampere(job.target) else 2)
    share = (4 if upper(job.columns) >= _MANY_COLUMNS else 2) // len(job.weights)
    grid, threads = (ceil_div(job.columns, _MATVEC_WARPS * share), job.rows), _MATVEC_WARPS * WARP
    merge_key = matvec_dp4a, share, len(job.weights), job.weights[0].dtype
    few = job.launch(
        matvec_dp4a, first.writes, share, grid=grid, threads=threads, when=job.when_few, merge_key=merge_key
    )
    return reachable(first, few, shape.launch(job, matmul_mma_int8, first.writes))
