"""Turns the rows of a product's first operand into the records that its arithmetic reads."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import Shape, Size, product
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.ops.normalization import Norm
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.outliers import round_row
from ggjit.kernels.cpu.products.records import RecordLayout


def records_shape(arithmetic: Arithmetic, batch: Shape, rows: Size, inner: Size) -> Shape:
    return (*batch, RecordLayout(arithmetic, rows, inner).size)


def encode_rows(
    k: KernelBuilder, out: View, arithmetic: Arithmetic, x: View, norm: Norm | None, parameters: Sequence[View]
) -> None:
    """With a `norm`, each row is normalised on its way."""
    batch, inner = out.shape[:-1], x.shape[-1]
    rows = product(x.shape[len(batch) : -1])
    layout = RecordLayout(arithmetic, rows, inner)
    for *index, row in k.parallel(*batch, rows, flops=16 * inner, bytes=6 * inner):
        source = x.at(*index).row(row)
        read = source.__getitem__ if norm is None else norm.apply(k, source, parameters)
        own = layout.locate(k, out.at(*index).pointer, row)
        if layout.has_outliers:
            round_row(k, own, arithmetic, read, inner)
            continue
        for lanes in k.vector_range(inner, arithmetic.depth):
            number, _ = divmod(k.index(lanes.start), arithmetic.depth)
            record = own.records.offset(number * arithmetic.rows * arithmetic.record_bytes)
            arithmetic.encode(record, lanes.keep(read(lanes), 0))
