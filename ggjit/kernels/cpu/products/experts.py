"""Multiplies each row by the matrix of its own expert, in three launches.

The first sorts the rows by expert, and cuts each expert's rows into *blocks*. The second makes the rows' records in
that order, with each block starting a tile. The third multiplies a block by a group of its expert's panels in each
unit, with the routines of an ordinary product, so an expert that no row chose is never read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ggjit.graph.dims import Dim, Shape, Size, minimum, product, upper
from ggjit.graph.dtypes import FLOAT32, INT64
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.loops.generator import finished
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.cpu.products.activations import encode_row
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.blocking import Product
from ggjit.kernels.cpu.products.method import Method
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.cpu.products.records import RecordLayout
from ggjit.kernels.cpu.routines import Routine
from ggjit.kernels.jit.values import I64, Index, Value
from ggjit.kernels.quant.blocks import PART
from ggjit.loops.ends import Epilogue

EXPERT, FIRST_SLOT, COUNT = range(3)
"""The columns of the table of blocks. A *slot* is a row's place among the records."""


class Mixture(NamedTuple):
    """Rows of some `shape`, each times one of several (inner, columns) matrices."""

    method: Method
    panels: Panels
    shape: Shape
    experts: int
    inner: int
    columns: int

    @property
    def rows(self) -> Size:
        return product(self.shape)

    @property
    def of_one(self) -> Product:
        """The product of one expert, which may get any number of the rows."""
        rows = Dim("rows", max=max(1, upper(self.rows)))
        return Product(self.method, self.panels, (), rows, self.inner, self.columns, FLOAT32)

    @property
    def tile(self) -> int:
        return self.method.few.rows

    @property
    def blocks(self) -> Size:
        """The most that there can be. Those left over are empty."""
        return minimum(self.rows, self.experts + self.rows // self.of_one.unit[0])

    @property
    def slots(self) -> Size:
        return self.rows + minimum(self.rows, self.experts) * (self.tile - 1)

    def cases(self, k: KernelBuilder) -> Iterator[tuple[Arithmetic, RecordLayout]]:
        for arithmetic in self.method.cases(k, self.rows):
            yield arithmetic, RecordLayout(arithmetic, self.slots, self.inner)


def sort_rows(k: KernelBuilder, out: tuple[View, View, View], job: Mixture, experts: View) -> None:
    """Gives the table of blocks, the slot of each row, and the row in each slot."""
    blocks, slot_of, row_in = out
    height, chosen = job.of_one.unit[0], experts.broadcast_to(job.shape)

    def expert_of(row: Value) -> Value:
        expert = k.index(chosen[tuple(k.unravel(row, job.shape))])
        k.check_index(expert, -job.experts, job.experts)
        return (expert < 0).select(expert + job.experts, expert)

    for _ in k.parallel(1, flops=20 * job.rows):
        cursors, slot, block = k.scratch(INT64, job.experts), k.variable(I64, 0), k.variable(I64, 0)
        for expert in k.range(job.experts):
            cursors[expert] = 0
        for row in k.range(k.size(job.rows)):
            cursors[expert_of(row)] += 1
        for expert in k.range(job.experts):
            count, first = cursors[expert], slot.value
            tiles = (count + (job.tile - 1)) / job.tile
            pieces = ((count + (height - 1)) / height).at_least(1)
            share = ((tiles + pieces - 1) / pieces).at_least(1) * job.tile
            for done in k.range(0, count, share):
                entry = {EXPERT: expert, FIRST_SLOT: first + done, COUNT: (count - done).at_most(share)}
                for column, value in entry.items():
                    blocks[block.value, column] = value
                block.value += 1
            cursors[expert], slot.value = first, first + tiles * job.tile
        for unused in k.range(block.value, k.size(job.blocks)):
            blocks[unused, COUNT] = 0
        for row in k.range(k.size(job.rows)):
            place = cursors[expert := expert_of(row)]
            slot_of[row], row_in[place], cursors[expert] = place, row, place + 1


def encode_sorted(
    k: KernelBuilder, out: View, job: Mixture, routines: Sequence[Routine | None], x: View, slot_of: View
) -> None:
    rounding = dict(zip(job.method.needed(job.rows), routines, strict=True))
    for (row,) in k.parallel(job.rows, flops=16 * job.inner, bytes=6 * job.inner):
        source, values = x.broadcast_to((*job.shape, job.inner)).row(row), k.scratch(FLOAT32, job.inner)
        for lanes in k.vector_range(job.inner, PART):
            values[lanes] = source[lanes]
        for arithmetic, layout in job.cases(k):
            if routine := rounding[arithmetic]:
                routine.call(k, k.index(job.inner), values.pointer, *layout.locate(k, out.pointer, slot_of[row]))
            else:
                encode_row(k, layout, out.pointer, slot_of[row], values.__getitem__)


def multiply_blocks(
    k: KernelBuilder,
    out: View,
    job: Mixture,
    routines: Sequence[Routine],
    sorted_rows: tuple[View, View, View],
    weights: Sequence[View],
    epilogue: Epilogue,
    leaves: Sequence[View],
) -> None:
    """As `multiply`. `sorted_rows` has the records, the table of blocks and the row in each slot."""
    (records, blocks, row_in), one, panels = sorted_rows, job.of_one, job.panels
    (height, group), multiplying = one.unit, dict(zip(job.method.needed(one.rows), routines, strict=True))
    sums, width = k.scratch(FLOAT32, len(weights), height, one.sums_stride), group * panels.width
    strip, stream = k.size(panels.strip_bytes(job.inner)), k.size(panels.stream_bytes(job.columns, job.inner))
    flops = minimum(1 + job.rows // job.experts, height) * width * (len(weights) * job.inner + epilogue.flops)
    read = len(weights) * group * panels.strips * panels.strip_bytes(job.inner)
    for block, piece in k.parallel(job.blocks, ceil_div(one.panel_count, group), flops=flops, bytes=read):
        with k.when((count := blocks[block, COUNT]) > 0):
            first_slot, (left, columns) = blocks[block, FIRST_SLOT], k.span(piece, width, job.columns)
            first_panel, panel_count = k.span(piece, group, one.panel_count)
            for arithmetic, layout in job.cases(k):
                own = layout.locate(k, records.pointer, first_slot)
                sizes: tuple[Index, ...] = count, panel_count, k.size(one.slices), one.stretch(arithmetic)
                numbers = [*map(k.index, (layout.list_bytes, *sizes, stream, one.sums_stride))]
                for which, each in enumerate(weights):
                    matrix = each.pointer.offset(blocks[block, EXPERT] * panels.strips * stream + first_panel * strip)
                    multiplying[arithmetic].call(k, sums.at(which).pointer, *own, matrix, *numbers)
            for place in k.range(count):
                target, *sources = (x.broadcast_to(out.shape).row(row_in[first_slot + place]) for x in (out, *leaves))
                for lanes in k.vector_range(columns, one.epilogue_lanes):
                    values = [sums[which, place, lanes] for which in range(len(weights))]
                    values += [source[lanes + left] for source in sources]
                    target[lanes + left] = finished(k, epilogue, values, lanes)
