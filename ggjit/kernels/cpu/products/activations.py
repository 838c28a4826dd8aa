"""Turns the rows of a product's first operand into the records that its arithmetic reads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ggjit.graph.dims import Shape, Size, maximum, product, upper
from ggjit.graph.dtypes import FLOAT32
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.loops.generator import row_of
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.arithmetic import IntegerArithmetic
from ggjit.kernels.cpu.products.exact_bytes import ByteArithmetic
from ggjit.kernels.cpu.products.method import Method
from ggjit.kernels.cpu.products.outliers import LaneReader, round_row, round_stored_row
from ggjit.kernels.cpu.products.records import RecordLayout
from ggjit.kernels.cpu.routines import Routine
from ggjit.kernels.jit.values import I32, I64, POINTER, Value
from ggjit.kernels.quant.blocks import PART
from ggjit.loops.ends import Prologue

_LONGEST_STORED = 1 << 16  # values of a row that are put in scratch


def records_shape(method: Method, batch: Shape, rows: Size, inner: Size) -> Shape:
    return (*batch, reduce(maximum, (RecordLayout(each, rows, inner).size for each in method.needed(rows))))


def rounding_routines(method: Method, rows: Size, inner: Size) -> list[Routine | None]:
    """For each arithmetic that is needed, the routine that rounds a row to integers, which is long to compile."""
    return [
        Routine(round_stored_row, (each,), (I64, *[POINTER] * 4))
        if isinstance(each, IntegerArithmetic) and upper(inner) <= _LONGEST_STORED
        else None
        for each in method.needed(rows)
    ]


def encode_rows(
    k: KernelBuilder,
    out: View,
    method: Method,
    shape: Shape,
    prologue: Prologue | None,
    operands: Sequence[View],
    routines: Sequence[Routine | None],
) -> None:
    """The rows have this shape. They are made by the prologue from its operands, or else they are the one operand."""
    batch, inner = out.shape[:-1], shape[-1]
    rows = product(shape[len(batch) : -1])
    for *index, row in k.parallel(
        *batch, rows, flops=(16 + (prologue.flops if prologue else 0)) * inner, bytes=6 * inner
    ):
        read = row_of(k, prologue, operands, row) if prologue else operands[0].at(*index).row(row).__getitem__
        if any(routines):
            values = k.scratch(FLOAT32, upper(inner))
            for lanes in k.vector_range(inner, PART):
                values[lanes] = read(lanes)
            read = values.__getitem__
        for arithmetic, routine in zip(method.cases(k, rows), routines, strict=True):
            layout, start = RecordLayout(arithmetic, rows, inner), out.at(*index).pointer
            if routine:
                routine.call(k, k.index(k.size(inner)), values.pointer, *layout.locate(k, start, row))
            else:
                encode_row(k, layout, start, row, read)


def encode_row(k: KernelBuilder, layout: RecordLayout, start: Value, row: Value, read: LaneReader) -> None:
    """Stores one row's records in the memory that begins at `start`."""
    arithmetic, own = layout.arithmetic, layout.locate(k, start, row)
    if isinstance(arithmetic, IntegerArithmetic):
        round_row(k, own, arithmetic, read, k.index(k.size(layout.inner)))
        return
    row_sum = k.accumulator(I32, arithmetic.depth)
    for lanes in k.vector_range(layout.inner, arithmetic.depth):
        number, _ = divmod(k.index(lanes.start), arithmetic.depth)
        record = own.records.offset(number * arithmetic.rows * arithmetic.record_bytes)
        arithmetic.encode(record, values := lanes.keep(read(lanes), 0))
        if isinstance(arithmetic, ByteArithmetic):
            row_sum.add(values, lanes)
    if isinstance(arithmetic, ByteArithmetic):
        own.counts.store(arithmetic.first_sum(row_sum.total()))
