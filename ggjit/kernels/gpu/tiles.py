"""Multiplies matrices through tiles in shared memory, for products, convolution and attention.

Both operands lie with the inner axis last, so a thread reads four terms at once. Neighbouring threads hold
neighbouring columns of the result, so they read different banks and their stores coalesce.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ggjit.graph.dims import Size, exact_quotient, same, upper
from ggjit.graph.dtypes import FLOAT16, DType
from ggjit.kernels.gpu.blocks import read_piece
from ggjit.kernels.gpu.ir import F16, F32, Type
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.tuning import BLOCK, Tiling
from ggjit.kernels.gpu.values import Index, Value, Variable
from ggjit.kernels.gpu.views import View, register_type

Fetch = Callable[[Value, Value, int], Sequence[Value]]
"""Given a tile's row, a place in it and a count, the values that belong there."""

_PAD = 4  # makes a row an odd number of wide loads long, so that rows start in different banks


def tile_type(dtype: DType, halves: bool) -> Type:
    """Only what is float16 already stays so in a tile, which therefore rounds nothing."""
    return F16 if halves and dtype is FLOAT16 else register_type(dtype)


def tile_bytes(type: Type, height: int, depth: int) -> int:
    return height * (depth + _PAD) * type.bytes


def deepest(room: int, inner: Size, tiles: Sequence[tuple[Type, int]]) -> int:
    """The depth for tiles of these types and heights. Deeper ones need fewer barriers."""
    fitting = (depth for depth in (32, 16, 8) if sum(tile_bytes(*tile, depth) for tile in tiles) <= room)
    return next((depth for depth in fitting if depth < 2 * upper(inner)), 4)


def clamped(k: KernelBuilder, index: Value, size: Size, granule: int) -> Value:
    """An index that is safe to read at, in a run of `granule` that starts below `size`."""
    return index if exact_quotient(size, granule) is not None else (index < k.size(size)).select(index, 0)


def load_padded(row: View, start: Value, count: int, granule: int) -> list[Value]:
    """Values of any dtype, with zeros past the row's end. They lie in a run of `granule` that starts in the row."""
    k, (size,) = row.k, row.shape
    if exact_quotient(size, count) is None:
        return [value for ahead in range(count) for value in load_padded(row, start + ahead, 1, granule)]
    safe = clamped(k, start, size, granule)
    values = read_piece(row, safe, count).values() if row.dtype.is_quantized else row.load(safe, count)
    return values if safe is start else [(start < k.size(size)).select(value, 0) for value in values]


def is_transposed(matrix: View) -> bool:
    """Whether its rows, and not the elements of one, are neighbours in memory."""
    return len(matrix.shape) > 1 and not same(matrix.strides[-1], 1) and same(matrix.strides[-2], 1)


def summing(
    k: KernelBuilder, sums: Sequence[Variable], start: Index, stop: Size, step: int, terms: int
) -> Iterator[Value]:
    """A loop of which each turn adds `terms` terms to the sums. A long one is summed in blocks, and blocks of those."""
    blocks = [BLOCK // terms * step]
    while 2 * blocks[-1] < upper(stop):
        blocks.append(blocks[-1] * BLOCK)

    def within(first: Index, last: Index, blocks: Sequence[int]) -> Iterator[Value]:
        if not blocks:
            yield from k.range(first, last, step)
            return
        totals = [k.variable(each.value.type) for each in sums]
        for index in k.range(first, last, blocks[-1]):
            yield from within(index, index + (last - index).at_most(blocks[-1]), blocks[:-1])
            for total, each in zip(totals, sums, strict=True):
                total.value, each.value = total.value + each.value, 0
        for total, each in zip(totals, sums, strict=True):
            each.value = total.value

    return within(start, k.size(stop), blocks[:-1])


def add_product(total: Value, a: Value, b: Value) -> Value:
    return a.fma(b, total) if total.is_float else total + a * b


class SharedTile:
    def __init__(self, k: KernelBuilder, type: Type, height: int, depth: int) -> None:
        self._k, self._type, self._height, self.depth = k, type, height, depth
        self._memory = k.shared(type, height * (depth + _PAD))

    def fill(self, fetch: Fetch, transposed: bool = False, count: int = 4) -> None:
        """Each thread fetches runs of `count` values; its neighbours fetch the next in the row, or the next rows."""
        count = min(count, self.depth)
        runs = self.depth // count
        for index in self._k.spread(self._height * runs):
            row, run = divmod(index, self._height)[::-1] if transposed else divmod(index, runs)
            self.write(row, run * count, fetch(row, run * count, count))

    def fill_from(self, matrix: View, first_row: Index, start: Value) -> None:
        """Fills the tile from a matrix, with zeros past the inner axis. Rows past the matrix's last repeat another."""

        def fetch(row: Value, ahead: Value, count: int) -> list[Value]:
            source = matrix.row(clamped(self._k, row + first_row, matrix.rows, self._height))
            return load_padded(source, start + ahead, count, self.depth)

        self.fill(fetch, is_transposed(matrix), 4 if matrix.dtype.block_bytes == 4 else 8)

    def write(self, row: Value, start: Value, values: Sequence[Value]) -> None:
        self._memory.store(row * (self.depth + _PAD) + start, [value.to(self._type) for value in values])

    def read(self, row: Value, start: Value) -> list[Value]:
        values = self._memory.load(row * (self.depth + _PAD) + start, 4)
        return [value.to(F32) for value in values] if self._type is F16 else values


class Sums:
    """A thread's share of a tile of results; or of several tiles, of products that have one left operand."""

    def __init__(self, k: KernelBuilder, tiling: Tiling, type: Type = F32, products: int = 1) -> None:
        self._k, self._tiling = k, tiling
        self._down, across = divmod(k.thread, tiling.across)
        self.rows = [self._down + row * tiling.down for row in range(tiling.rows)]
        self.columns = [across + column * tiling.across for column in range(tiling.columns)]
        self.cells = [[k.variable(type) for _ in range(products * tiling.columns)] for _ in self.rows]
        """By row, then by product and column."""
        self.all = [cell for row in self.cells for cell in row]

    def add_products(
        self, left: SharedTile, rights: Sequence[SharedTile], counts: Callable[[Value], Value] | None = None
    ) -> None:
        """Between two barriers. A value of the left tile that `counts` rejects adds nothing, even against a NaN."""
        k = self._k
        k.barrier()
        for start in k.range(0, left.depth, 4):
            columns = [right.read(column, start) for right in rights for column in self.columns]
            for row, cells in zip(self.rows, self.cells, strict=True):
                for term, factor in enumerate(left.read(row, start)):
                    with k.when(counts(factor) if counts else True):
                        for cell, column in zip(cells, columns, strict=True):
                            cell.value = add_product(cell.value, factor, column[term])
        k.barrier()

    def drain(self, corner: Sequence[Value], shape: Sequence[Size]) -> Iterator[tuple[Value, Value, list[Value]]]:
        """The row, the column and each product's sum, wherever a tile at this corner lies within a result.

        The rows take turns in the first one's registers, so that what the caller does is recorded once for them all.
        """
        k, height, width = self._k, *map(self._k.size, shape)
        for turn in k.range(len(self.rows)):
            row = corner[0] + self._down + turn * self._tiling.down
            for number, column in enumerate(corner[1] + column for column in self.columns):
                with k.when((row < height) & (column < width)):
                    yield row, column, [cell.value for cell in self.cells[0][number :: len(self.columns)]]
            for cell, below in zip(self.all, self.all[len(self.cells[0]) :], strict=False):
                cell.value = below.value
