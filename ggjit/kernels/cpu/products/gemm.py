"""The one generator of matrix products, from a single row to many, for every ISA and weight format.

A unit is a block of rows times a group of panels. A routine that like products share multiplies them into scratch,
and the epilogue turns that into the output.
"""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.graph.dims import Shape, Size, minimum, upper
from ggjit.graph.dtypes import BYTES
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.loops.generator import finished
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.activations import encode_row
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.blocking import Product
from ggjit.kernels.cpu.products.matrix_units import multiply_unit_in_tiles
from ggjit.kernels.cpu.products.operands import OPERAND_TYPES
from ggjit.kernels.cpu.products.records import RecordLayout
from ggjit.kernels.cpu.products.units import multiply_unit
from ggjit.kernels.cpu.routines import Routine
from ggjit.kernels.jit.values import Index, Value
from ggjit.loops.ends import Epilogue

_ROWS_AHEAD = 8  # a matrix unit is so fast that waiting for the output's lines would cost 10%


def unit_routines(job: Product) -> list[Routine]:
    """One for each arithmetic that the product may use."""

    def routine(arithmetic: Arithmetic) -> Routine:
        if job.is_in_matrices(arithmetic):
            return Routine(multiply_unit_in_tiles, (job.panels,), OPERAND_TYPES)
        rows = job.has_whole_tiles(arithmetic), job.streamed_rows(arithmetic)
        return Routine(multiply_unit, (arithmetic, *rows, job.float64_sums, job.panels), OPERAND_TYPES)

    return [*map(routine, job.method.needed(job.rows))]


def multiply(
    k: KernelBuilder,
    out: View,
    job: Product,
    routines: Sequence[Routine],
    records: View,
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
) -> None:
    """`out = epilogue(records · weights[0], *leaves)`, or the same with a second product after the first.

    If the job encodes, `records` is the plain first operand.
    """
    (height, _), (groups, group) = job.unit, job.groups
    sums, width = k.scratch(job.arithmetic.dtype, len(weights), height, job.sums_stride), group * job.panels.width
    flops = minimum(job.rows, height) * width * (len(weights) * job.inner + epilogue.flops)
    read = len(weights) * group * job.panels.strips * job.slices * job.panels.slice_bytes
    units = (*job.batch, ceil_div(job.rows, height), groups)
    for *index, row_block, column_block in k.parallel(*units, flops=flops, bytes=read):
        top, rows = k.span(row_block, height, job.rows)
        left, columns = _span(k, column_block, width, job.columns)
        first_panel, panels = _span(k, column_block, group, job.panel_count)
        stream = k.size(job.panels.stream_bytes(job.columns, job.inner))
        for arithmetic, routine in zip(job.method.cases(k, job.rows), routines, strict=True):
            layout = RecordLayout(arithmetic, height if job.encodes else job.rows, job.inner)
            if job.encodes:
                start, matrix = (
                    k.scratch(BYTES, upper(layout.size)).pointer,
                    _batch_member(records, job.batch, index, 2),
                )
                for row in k.range(rows):
                    encode_row(k, layout, start, row, matrix.row(top + row).__getitem__)
                own_records = layout.locate(k, start, 0)
            else:
                own_records = layout.locate(k, _batch_member(records, job.batch, index, 1).pointer, top)
            numbers = (
                layout.list_bytes,
                rows,
                panels,
                k.size(job.slices),
                job.stretch(arithmetic),
                stream,
                job.sums_stride,
            )
            for which, each in enumerate(weights):
                start = _batch_member(each, job.batch, index, 2).pointer
                own_weights = start.offset(first_panel * k.size(job.panels.strip_bytes(job.inner)))
                routine.call(k, sums.at(which).pointer, *own_records, own_weights, *map(k.index, numbers))
        step = job.epilogue_lanes
        is_whole = isinstance(columns, Value) and isinstance(job.columns, int) and job.columns % step == 0
        for row in k.range(rows):
            target, *sources = (x.broadcast_to(out.shape).at(*index).row(top + row) for x in (out, *leaves))
            ahead = [x.broadcast_to(out.shape).at(*index).row(top + row + _ROWS_AHEAD) for x in (out, *leaves)]
            for lanes in k.vector_range(k.index(columns) & -step if is_whole else columns, step):
                for each in ahead if job.uses_matrices else ():
                    k.prefetch(each.at(lanes.start + left).pointer, level=2)
                values = [sums[which, row, lanes] for which in range(len(weights))]
                values += [source[lanes + left] for source in sources]
                target[lanes + left] = finished(k, epilogue, values, lanes)


def _span(k: KernelBuilder, piece: Value, length: Size, size: Size) -> tuple[Index, Index]:
    if isinstance(length, int):
        return k.span(piece, length, size)
    start = piece * k.size(length)
    return start, (k.size(size) - start).at_most(k.size(length))


def _batch_member(operand: View, batch: Shape, index: Sequence[Value], own_axes: int) -> View:
    if not batch:
        return operand
    return operand.broadcast_to((*batch, *operand.shape[-own_axes:])).at(*index)
