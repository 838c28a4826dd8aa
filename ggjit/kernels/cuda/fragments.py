"""How a block's warps share a tile of a product's results, and how they hand the results on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ggjit.graph.dims import Size, upper
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cuda.instructions import WARP, multiply
from ggjit.kernels.gpu.ir import F32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.products.product import Product
from ggjit.kernels.gpu.tuning import power_of_two
from ggjit.kernels.gpu.values import Value, Variable
from ggjit.kernels.registry import Support, no

_HEIGHT, _WIDTH = 32, 64  # of a warp's share, which is 64 sums to a thread
_LONGEST_SUM = 1 << 16  # no registers are left to sum in blocks, as the portable kernels do


def has_short_sums(depth: Size) -> Support | bool:
    return upper(depth) <= _LONGEST_SUM or no("the sums are too long for tensor cores")


class WarpGrid(NamedTuple):
    down: int
    across: int
    """In warps."""
    products: int
    """A gate's two share a thread's registers."""

    @classmethod
    def of(cls, job: Product, across: int = 2) -> WarpGrid:
        return cls(min(max(power_of_two(upper(job.rows)) // _HEIGHT, 2), 4), across, len(job.weights))

    @property
    def threads(self) -> int:
        return self.down * self.across * WARP

    @property
    def height(self) -> int:
        return self.down * _HEIGHT

    @property
    def width(self) -> int:
        """The columns of each product that one block computes."""
        return self.across * _WIDTH // self.products

    def launch(self, job: Product, generator: Callable[..., None], activations: Sequence[Tensor]) -> Launch:
        """The launch for many rows. Neighbouring blocks read the same weights."""
        grid = ceil_div(job.columns, self.width), ceil_div(job.rows, self.height)
        merge_key = generator, self, job.weights[0].dtype
        return job.launch(
            generator, activations, self, grid=grid, threads=self.threads, when=job.when_many, merge_key=merge_key
        )


def in_turns(k: KernelBuilder, rows: Sequence[Sequence[Variable]]) -> Iterator[tuple[Value, Sequence[Variable]]]:
    """Moves each row of variables into the first one's registers, so that the loop's body is recorded once."""
    for turn in k.range(len(rows)):
        yield turn, rows[0]
        for row, below in itertools.pairwise(rows):
            for cell, lower in zip(row, below, strict=True):
                cell.value = lower.value


def fragment(rows: Sequence[Sequence[Variable]], down: int, across: int) -> list[Variable]:
    """The sums of one 16 × 8 matrix, given a thread's sums by row and column."""
    return [rows[2 * down + row][2 * across + column] for row in (0, 1) for column in (0, 1)]


def accumulate(element: str, left: Sequence[Value], right: Sequence[Value], cells: Sequence[Variable]) -> None:
    for cell, total in zip(cells, multiply(element, left, right, [cell.value for cell in cells]), strict=True):
        cell.value = total


class Sums:
    """A thread's share of the results. The tile of weights has the first product's rows, and then the second's."""

    def __init__(self, k: KernelBuilder, shape: WarpGrid) -> None:
        self._k, self._products, products = k, shape.products, shape.products
        (down, across), (group, member) = divmod(k.thread // WARP, shape.across), divmod(k.thread % WARP, 4)
        width = _WIDTH // products
        self.lefts = [down * _HEIGHT + row for row in range(0, _HEIGHT, 16)]
        """The first row of each of the warp's left fragments."""
        self.rights = [
            across * width + (each * shape.width + at) for each in range(products) for at in range(0, width, 16)
        ]
        """Likewise, of each pair of right fragments."""
        self.rows = [first + group + half for first in self.lefts for half in (0, 8)]
        self.columns = [first + 2 * member + half for first in self.rights for half in (0, 8)]
        """The first of the thread's two in each right fragment."""
        self.cells = [[k.variable(F32) for _ in range(2 * len(self.columns))] for _ in self.rows]

    def drain(self, corner: Sequence[Value], shape: Sequence[Size]) -> Iterator[tuple[Value, Value, list[Value]]]:
        """The row, the column and each product's sum, wherever a tile at this corner lies within a result."""
        k, count = self._k, 2 * len(self.columns) // self._products
        for turn, cells in in_turns(k, self.cells):
            row = corner[0] + self.rows[0] + 8 * turn
            for number in range(count):
                column = corner[1] + self.columns[number // 2] + number % 2
                with k.when((row < k.size(shape[0])) & (column < k.size(shape[1]))):
                    yield row, column, [cell.value for cell in cells[number::count]]
