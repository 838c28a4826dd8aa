"""Products of many rows against float weights: by cuBLAS if they are large, and else on tensor cores for 16 bits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ggjit.graph.dims import product, same, upper
from ggjit.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda.fragments import Sums, WarpGrid, accumulate, fragment, has_short_sums
from ggjit.kernels.cuda.instructions import SLICE, SharedTile, keep_resident, pipelined
from ggjit.kernels.cuda.library import Gemm, Matrix
from ggjit.kernels.cuda.narrowing import narrowed
from ggjit.kernels.cuda.registration import cuda_kernel, needs
from ggjit.kernels.cuda.staging import HALVES, copy_halves
from ggjit.kernels.gpu.epilogues import finish
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch, reachable
from ggjit.kernels.gpu.products.outliers import with_outliers
from ggjit.kernels.gpu.products.product import Product, element_at, form_a_gate
from ggjit.kernels.gpu.products.streamed import matvec, streamed
from ggjit.kernels.gpu.values import Index, Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.parts import PRODUCTS
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.ends import Epilogue

_DEPTH = 32  # of a tile
_BUFFERS = 2  # more would leave no shared memory for a second block on most GPUs
_LEAST_FLOPS = 1 << 24
_LONGEST_SUM = 16_384  # in float32, which cuBLAS does not promise to sum in blocks


def _restored(
    sums: Sequence[Value], remainders: Sequence[View], matrices: Sequence[View], row: Value, column: Value
) -> Sequence[Value]:
    """Applies the row's scale and adds its outliers, if the activations were narrowed."""
    if not remainders:
        return sums
    scales, lists = remainders
    return with_outliers([each * scales[row] for each in sums], lists, row, matrices, column)


def matmul_mma(
    k: KernelBuilder,
    out: View,
    activations: Sequence[View],
    matrices: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
    shape: WarpGrid,
) -> None:
    keep_resident(k, 2)
    (batch, across, down), (x, *remainders), (columns, depth) = k.group, activations, matrices[0].shape
    corner, element = (down * shape.height, across * shape.width), "f16" if x.dtype is FLOAT16 else "bf16"
    operands = [(x, corner[0], shape.height), *((matrix, corner[1], shape.width) for matrix in matrices)]
    rows = sum(count for _, _, count in operands)  # a buffer has the activations, and under them the weights
    tile, sums = SharedTile(k, _BUFFERS * rows, _DEPTH // 2), Sums(k, shape)

    def fetch(step: Value, buffer: Index) -> None:
        top = buffer * rows
        for view, first, count in operands:
            for row, number in (divmod(index, _DEPTH // HALVES) for index in k.spread(count * _DEPTH // HALVES)):
                source = view.row((first + row).at_most(k.size(view.rows) - 1).known(natural=True))
                copy_halves(tile, tile.at(row + top, number * SLICE), source, step * _DEPTH + number * HALVES)
            top += count

    for _, buffer in pipelined(k, k.size(ceil_div(depth, _DEPTH)), _BUFFERS, fetch):
        for word in range(0, _DEPTH // 2, 2 * SLICE):
            lefts = [tile.left(buffer * rows + first, word) for first in sums.lefts]
            rights = (each for first in sums.rights for each in tile.rights(buffer * rows + first + shape.height, word))
            for (eighth, right), (half, left) in itertools.product(enumerate(rights), enumerate(lefts)):
                accumulate(element, left, right, fragment(sums.cells, half, eighth))
    for row, column, values in sums.drain(corner, (x.rows, columns)):
        finish(
            epilogue,
            out,
            leaves,
            element_at(batch, 0, row, column),
            _restored(values, remainders, matrices, row, column),
        )


def finish_product(
    k: KernelBuilder,
    out: View,
    given: tuple[Sequence[View], Sequence[View]],
    matrices: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
) -> None:
    """The epilogue, on sums that cuBLAS has left in memory."""
    (batch, group), (sums, remainders) = k.group, given
    k.return_if((index := group * k.threads + k.thread) >= k.size(product(sums[0].shape)))
    row, column = k.unravel(index, sums[0].shape)
    values = _restored([each[row, column] for each in sums], remainders, matrices, row, column)
    finish(epilogue, out, leaves, element_at(batch, 0, row, column), values)


def _has_float_matrix(node: Tensor) -> Support | bool:
    weights = node.inputs[1]
    return (weights.dtype.kind == "float" and weights.ndim == 2) or no("the weights are not one matrix of floats")


def _takes_narrow_weights(job: Product) -> Support | bool:
    dtype = job.weights[0].dtype
    if dtype not in (FLOAT16, BFLOAT16):
        return no("the weights do not have 16 bits")
    if job.x.dtype is not dtype and job.target.exact:
        return no('precision="exact" forbids rounding the activations')
    return has_short_sums(job.depth) and needs(80 if dtype is BFLOAT16 else 75)(job.target)


def _suits_tensor_cores(match: Match) -> Support | bool:
    if not (verdict := _has_float_matrix(match.sources[0])):
        return verdict
    job = Product(match)
    if not upper(job.depth) or not all(same(matrix.layout.strides[-1], 1) for matrix in job.weights):
        return no("the weights' inner axis is not dense")
    return _takes_narrow_weights(job)


@cuda_kernel(
    *PRODUCTS,
    name="product_mma",
    supports=_suits_tensor_cores,
    epilogue=True,
    pairs=form_a_gate,
)
def product_mma(match: Match, selection: Selection) -> list[Launch]:
    job = Product(match)
    first, x, remainders = narrowed(job, selection)
    return reachable(*first, streamed(job, matvec, job.x), WarpGrid.of(job).launch(job, matmul_mma, [x, *remainders]))


def _is_large(node: Tensor) -> Support | bool:
    return _has_float_matrix(node) and (upper(node.flops) >= _LEAST_FLOPS or no("the product is small"))


def _suits_cublas(match: Match) -> Support | bool:
    if not (verdict := _is_large(match.sources[0])):
        return verdict
    job = Product(match)
    dtype = job.weights[0].dtype
    if not isinstance(job.columns, int) or not isinstance(job.depth, int) or upper(job.when_many) <= 0:
        return no("the weights' shape changes, or the product has few rows or columns")
    if not all(map(Matrix.of, [*job.weights, job.x] if job.x.dtype is dtype else job.weights)):
        return no("an operand has no dense axis")
    if dtype is not FLOAT32:
        verdict = _takes_narrow_weights(job)
    elif job.x.dtype is not FLOAT32 or job.depth > _LONGEST_SUM:
        verdict = no("the activations are not float32, or the sums are too long")
    return verdict and getattr(job.target.device, "cublas", no("there is no GPU"))


@cuda_kernel(
    *PRODUCTS,
    name="cublas",
    priority=120,
    supports=_suits_cublas,
    epilogue=True,
    pairs=form_a_gate,
)
def cublas(match: Match, selection: Selection) -> list[Launch]:
    job = Product(match)
    first, x, remainders = narrowed(job, selection)

    def gemm(out: Tensor, weights: Tensor) -> Gemm:
        return Gemm(out, x, weights, rows=job.rows, when=job.when_many)

    if len(match.nodes) == 1 and not remainders:
        return reachable(streamed(job, matvec, job.x), gemm(job.out, job.weights[0]))
    sums, threads = [temporary((job.rows, job.columns), FLOAT32) for _ in job.weights], job.target.tuning.threads
    grid = [ceil_div(job.rows * job.columns, threads)]
    last = job.launch(finish_product, (sums, remainders), grid=grid, threads=threads, when=job.when_many)
    return reachable(*first, streamed(job, matvec, job.x), *map(gemm, sums, job.weights), last)
