"""Turns the rows of a product's first operand into the records that its arithmetic reads."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import Shape, Size, product
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.ops.normalization import Norm
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.outliers import set_aside


def records_shape(arithmetic: Arithmetic, batch: Shape, rows: Size, inner: Size) -> Shape:
    """After its slices, a tile has room for more, which holds each row's list of outliers."""
    tiles, slices = ceil_div(rows, arithmetic.rows), ceil_div(inner, arithmetic.depth)
    return (*batch, tiles, slices + arithmetic.list_records(inner), arithmetic.rows, arithmetic.record_bytes)


def encode_rows(
    k: KernelBuilder, out: View, arithmetic: Arithmetic, x: View, norm: Norm | None, parameters: Sequence[View]
) -> None:
    """With a `norm`, each row is normalised on its way."""
    batch, inner = out.shape[:-4], x.shape[-1]
    rows = product(x.shape[len(batch) : -1])
    for *index, row in k.parallel(*batch, rows, flops=16 * inner, bytes=6 * inner):
        source = x.at(*index).row(row)
        read = source.__getitem__ if norm is None else norm.apply(k, source, parameters)
        tile, place = divmod(row, arithmetic.rows)
        if room := arithmetic.list_records(inner):
            lists = out.at(*index, tile, k.size(inner // arithmetic.depth)).pointer
            read = set_aside(k, lists.offset(place * room * arithmetic.record_bytes), read, inner)
        for lanes in k.vector_range(inner, arithmetic.depth):
            number, _ = divmod(k.index(lanes.start), arithmetic.depth)
            arithmetic.encode(out.at(*index, tile, number, place).pointer, lanes.keep(read(lanes), 0))
