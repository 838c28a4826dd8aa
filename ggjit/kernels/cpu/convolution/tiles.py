"""The innermost product: a tile of pixels by a panel of filters, summed in registers. Pixels are read in place."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from ggjit.graph.dims import Size, upper
from ggjit.graph.dtypes import FLOAT64
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.isa.generic import Tile
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import Lanes, View, register_type
from ggjit.kernels.jit.values import F32, Index, Value

LINE = 64
_UNROLLED, _UNROLLED_WHOLE = 4, 9  # steps in one turn of a long loop, and the most that need no loop
_LONGEST_SUM = 512  # steps; equal terms all round one way, and twice as many could break the error bound
_MOST_BLOCKS = 64  # of those, whose sums are added in float32; more are added in float64


def tile_for(isa: Isa, filters: int) -> Tile:
    """The ISA's own tile, unless another of its area wastes far fewer lanes on so many filters."""
    own = isa.float_tile

    def cost(vectors: int) -> float:
        return -(-filters // (vectors * isa.lanes)) * vectors * (1 + 0.1 * abs(vectors - own.vectors))

    vectors = min(range(1, max(3, own.vectors) + 1), key=cost)
    return Tile(min(8, own.rows * own.vectors // vectors), vectors)


class PixelTiling(NamedTuple):
    """Cuts `size` pixels into tiles of at most `most`."""

    size: Size
    most: int

    @property
    def tiles(self) -> Size:
        return ceil_div(self.size, self.most)

    @property
    def height(self) -> int:
        return max(1, -(-upper(self.size) // max(1, upper(self.tiles)))) if isinstance(self.size, int) else self.most

    def span(self, k: KernelBuilder, tile: Value) -> tuple[Index, Index]:
        """The first pixel of a tile, and their number."""
        if not self._has_two_heights:
            return k.span(tile, self.height, self.size)
        tall = int(self.size - self.tiles * (self.height - 1))
        return tile * (self.height - 1) + tile.at_most(tall), (tile < tall).select(self.height, self.height - 1)

    def pixels(self, k: KernelBuilder, first: Index, count: Index) -> Iterator[list[Index]]:
        """Emits the body for each height. A last tile that is short repeats its last pixel."""
        if self._has_two_heights:
            for height in (self.height, self.height - 1):
                with k.when(count == height):
                    yield [first + row for row in range(height)]
        elif isinstance(count, int):
            yield [first + row for row in range(count)]
        else:  # unpinned, LLVM works each out again in the innermost loop, which then takes three times as long
            yield [(first + (count - 1).at_most(row)).pinned("r") for row in range(self.height)]

    @property
    def _has_two_heights(self) -> bool:
        """Whether to use two tile heights. That doubles the code, so it is done only where one would waste 3%."""
        return isinstance(self.size, int) and int(self.tiles) * self.height > 1.03 * self.size


class Lookahead(NamedTuple):
    """Memory to bring into L2 during one product."""

    start: Value
    bytes: int

    @classmethod
    def share(cls, memory: View, size: int, turn: Index, turns: int) -> Lookahead:
        """One product's part of `size` bytes, which several bring in by turns."""
        part = -(-size // turns)
        return cls(memory.pointer.offset(turn * part), part)


def multiply_tile(k: KernelBuilder, sums: View, rows: Sequence[View], panel: View, ahead: Sequence[Lookahead]) -> None:
    """`sums[r] = rows[r] · panel`. The rows have one layout, and the panel has a step for each of their elements."""
    runs = [(int(size), stride) for size, stride in rows[0].layout.runs()] or [(1, 1)]
    steps, width = prod(size for size, _ in runs), int(panel.shape[-1])
    sizes, strides = zip(*runs, strict=True)
    layout, inner = Layout(sizes, strides), sizes[-1]
    whole = 0 if inner <= _UNROLLED_WHOLE else inner - inner % _UNROLLED
    vectors = [Lanes(start, k.lanes) for start in range(0, width, k.lanes)]
    weights = panel.laid_out(Layout.dense((steps, width)))
    totals = [[k.variable(F32, 0, k.lanes) for _ in vectors] for _ in rows]
    in_blocks = steps > _LONGEST_SUM
    running = k.scratch(FLOAT64, len(rows), width) if steps > _MOST_BLOCKS * _LONGEST_SUM else sums

    def accumulate(lines: Sequence[View], first_step: Index, start: Index, count: int) -> None:
        for place, size in ahead:
            share = -(-size // max(1, steps))
            for offset in range(0, share * count, LINE):
                k.prefetch(place.offset((first_step + start) * share + offset), level=2)
        for step in range(count):
            factors = [weights[first_step + start + step, lanes] for lanes in vectors]
            for line, row in zip(lines, totals, strict=True):
                value = line[start + step]
                for factor, total in zip(factors, row, strict=True):
                    total.value = factor.fma(value, total.value)

    def flush() -> None:
        for number, row in enumerate(totals):
            for lanes, total in zip(vectors, row, strict=True):
                value = total.value.to(register_type(running.dtype))
                running[number, lanes] = value + running[number, lanes] if in_blocks else value
                total.value = 0

    def add_run(run: Value) -> None:
        lines = [row.laid_out(layout).row(run) for row in rows]
        for block in k.range(0, whole, _LONGEST_SUM):
            for start in k.range(block, (block + _LONGEST_SUM).at_most(whole), _UNROLLED):
                accumulate(lines, run * inner, start, _UNROLLED)
            if inner > _LONGEST_SUM:
                flush()
        accumulate(lines, run * inner, whole, inner - whole)

    for number, lanes in itertools.product(range(len(rows)), vectors) if in_blocks else ():
        running[number, lanes] = 0
    count, together = steps // max(1, inner), max(1, _LONGEST_SUM // max(1, inner))
    for first in k.range(0, max(1, count), together):
        for run in k.range(*((0, count) if count <= together else (first, (first + together).at_most(count)))):
            add_run(run)
        if inner <= _LONGEST_SUM or whole < inner:
            flush()
    for number, lanes in itertools.product(range(len(rows)), vectors) if running is not sums else ():
        sums[number, lanes] = running[number, lanes]
