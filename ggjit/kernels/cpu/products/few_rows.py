"""Multiplies a few rows by a matrix that is read where it lies, once: packing it would take longer than the product.

A unit is a group of columns. Its sums stay in L1, in the result's dtype for one block of the inner axis at a time, and
in float64 across blocks.
"""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import same, upper
from ggjit.graph.dtypes import FLOAT64
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.loops.generator import finished
from ggjit.kernels.cpu.memory import Lanes, View, register_type
from ggjit.kernels.cpu.products.blocking import even_share
from ggjit.kernels.jit.values import F64, Index, Value, totals
from ggjit.loops.ends import Epilogue

_BLOCK = 512  # terms
_SUM_BYTES = 16 << 10
_TOGETHER = 4  # rows of the matrix, which with two vectors of each take half of AVX2's registers
_AHEAD = 8  # rows of the matrix: the hardware does not foresee the jump to the next
_LINE = 64


def multiply_few_rows(
    k: KernelBuilder, out: View, x: View, weights: View, epilogue: Epilogue, leaves: Sequence[View]
) -> None:
    """`out = epilogue(x · weightsᵀ, *leaves)`. The weights are shaped (out, in), and one of their strides is 1."""
    (columns, inner), rows, size = weights.shape, upper(x.rows), weights.dtype.block_bytes
    lanes, is_by_dots = max(4, k.lanes * 4 // size), same(weights.strides[1], 1)
    pairs = upper(ceil_div(columns, 2 * lanes))
    width = (
        lanes
        if is_by_dots
        else 2 * lanes * even_share(pairs, min(_SUM_BYTES // (rows * size * 2 * lanes), -(-pairs // 2)))
    )
    sums = k.scratch(FLOAT64, rows, width)
    for [group] in k.parallel(ceil_div(columns, width), flops=2 * x.rows * width * inner, bytes=size * width * inner):
        left, count = k.span(group, width, columns)
        for row in k.range(k.size(x.rows)):
            for own in k.vector_range(width, lanes):
                sums[row, own] = 0
        for first in k.range(0, k.size(inner), _BLOCK):
            terms = (k.index(k.size(inner)) - first).at_most(_BLOCK)
            (_add_dots if is_by_dots else _add_multiples)(k, sums, x, weights, left, count, first, terms, lanes)
        for row in k.range(k.size(x.rows)):
            target, *sources = (each.broadcast_to(out.shape).row(row) for each in (out, *leaves))
            for own in k.vector_range(count, lanes):
                values = [sums[row, own].to(register_type(weights.dtype)), *(each[own + left] for each in sources)]
                target[own + left] = finished(k, epilogue, values, own)


def _add_dots(
    k: KernelBuilder,
    sums: View,
    x: View,
    weights: View,
    left: Index,
    count: Index,
    first: Value,
    terms: Value,
    lanes: int,
) -> None:
    """For weights whose inner axis is dense. Columns past the last repeat it."""
    columns = [weights.at(left + (k.index(count) - 1).at_most(lane)) for lane in range(lanes)]
    for row in k.range(k.size(x.rows)):
        source, partial = x.row(row), [k.accumulator(register_type(weights.dtype), lanes) for _ in columns]
        for own in k.vector_range(terms, lanes):
            values = source[own + first]
            for total, column in zip(partial, columns, strict=True):
                total.value = values.fma(column[own + first], total.value)
            k.prefetch(weights.at(left + divmod(row, lanes)[1], first + own.start + _BLOCK).pointer)
        sums[row, Lanes(0, lanes)] += totals([total.value for total in partial]).to(F64)


def _add_multiples(
    k: KernelBuilder,
    sums: View,
    x: View,
    weights: View,
    left: Index,
    count: Index,
    first: Value,
    terms: Value,
    lanes: int,
) -> None:
    """For weights whose columns are dense: each row of the matrix is scaled and added to the sums."""
    rows, step = k.size(x.rows), 2 * lanes
    partial = k.scratch(weights.dtype, *map(upper, sums.shape))
    for row in k.range(rows):
        for own in k.vector_range(sums.shape[1], step):
            partial[row, own] = 0
    whole = terms & -_TOGETHER
    for together, start, stop in ((_TOGETHER, first, first + whole), (1, first + whole, first + terms)):
        for term in k.range(start, stop, together):
            for own in k.vector_range(count, step):
                lines = [weights[own + left, term + number] for number in range(together)]
                for number in range(together):
                    for line in range(0, weights.dtype.nbytes(step), _LINE):
                        k.prefetch(weights.at(left + own.start, term + number + _AHEAD).pointer.offset(line), level=2)
                for row in k.range(rows):
                    total = partial[row, Lanes(own.start, step)]
                    for number, values in enumerate(lines):
                        total = values.fma(x.row(row)[term + number], total)
                    partial[row, Lanes(own.start, step)] = total
    for row in k.range(rows):
        for own in k.vector_range(sums.shape[1], lanes):
            sums[row, own] += partial[row, own].to(F64)
