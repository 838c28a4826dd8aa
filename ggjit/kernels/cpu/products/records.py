"""The memory that holds one matrix of encoded activations.

    | the records of tile 0 | of tile 1 | ... | each row's count of outliers | each row's list of outliers |

The last two are there only if activations are rounded. They come last so that the records are one stream. In an exact
product of bytes there are no lists, and each row's "count" is the number that its sums start from.
"""

from __future__ import annotations

from typing import NamedTuple

from ggjit.graph.dims import Size, upper
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.products.arithmetic import Arithmetic, IntegerArithmetic
from ggjit.kernels.cpu.products.exact_bytes import ByteArithmetic
from ggjit.kernels.jit.values import I32, Index, Value
from ggjit.kernels.quant.outliers import enough

ENTRY_BYTES = 8
"""An outlier is listed as its 32-bit index and its float32 value."""


class Records(NamedTuple):
    """The addresses of one row's parts, or of those of the first of several rows."""

    records: Value
    counts: Value
    lists: Value


class RecordLayout(NamedTuple):
    arithmetic: Arithmetic
    rows: Size
    inner: Size

    @property
    def list_bytes(self) -> int:
        """Of one row. After its entries, a list has room for the peak of each part, while the row is rounded."""
        if isinstance(self.arithmetic, ByteArithmetic):
            return 0
        return upper(ENTRY_BYTES * enough(self.inner) + 4 * (self.inner // self.arithmetic.depth))

    @property
    def _tile_bytes(self) -> Size:
        return ceil_div(self.inner, self.arithmetic.depth) * self.arithmetic.rows * self.arithmetic.record_bytes

    @property
    def _counts_offset(self) -> Size:
        return ceil_div(self.rows, self.arithmetic.rows) * self._tile_bytes

    @property
    def size(self) -> Size:
        """In bytes."""
        has_counts = isinstance(self.arithmetic, IntegerArithmetic | ByteArithmetic)
        return self._counts_offset + self.rows * (4 + self.list_bytes if has_counts else 0)

    def locate(self, k: KernelBuilder, start: Value, row: Index) -> Records:
        """Returns where a row's first record, its count and its list lie, in memory that begins at `start`."""
        tile, place = divmod(k.index(row), self.arithmetic.rows)
        counts = start.offset(k.size(self._counts_offset))
        lists = counts.offset(k.size(self.rows), I32)
        first = start.offset(tile * k.size(self._tile_bytes) + place * self.arithmetic.record_bytes)
        return Records(first, counts.offset(row, I32), lists.offset(k.index(row) * self.list_bytes))
