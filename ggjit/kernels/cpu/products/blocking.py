"""A product's sizes, and how it is cut up to fit the caches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from ggjit.graph.dims import Shape, Size, minimum, upper
from ggjit.graph.dtypes import FLOAT32, DType
from ggjit.kernels.cpu.kernel import ceil_div
from ggjit.kernels.cpu.matrices import BLOCK, SIDE
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.method import FEWEST_STAGED, Method
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.cpu.products.records import RecordLayout
from ggjit.kernels.jit.values import Value

Count = TypeVar("Count", int, Value)

_STAGE_BYTES = 20 << 10  # of a 32 KiB L1, leaving room for the activations that pass through
_UNSTAGED_BYTES = 24 << 10  # float32 weights are read in place, and only that copy needs room
_UNSTAGED_COLUMNS = 64  # so that the epilogue writes runs of whole lines; with the above, 5% on Zen 3
_EPILOGUE_VECTORS = 8
_ROW_BLOCK_BYTES = 192 << 10  # of a 512 KiB L2
_FEWEST_TILES = 15  # to share the staging of a panel well
_MOST_ROWS, _GROUP_COLUMNS = 256, 128  # which bound the results in scratch
MATRIX_STRETCH, MATRIX_COLUMNS = 16, 256  # on Sapphire Rapids, 10 slices or 128 columns are 5 to 10% slower
_FEWEST_UNITS = 16
_MATRIX_ROW_BLOCK_BYTES = 512 << 10  # of a 2 MiB L2
LONGEST_SUM = 16_384  # terms in float32; at most 256 stretches, whose equal sums can all round one way


class Product(NamedTuple):
    """(*batch, rows, inner) times (*batch, inner, columns), giving `dtype`."""

    method: Method
    panels: Panels
    batch: Shape
    rows: Size
    inner: Size
    columns: Size
    dtype: DType
    encodes: bool = False
    """Whether each unit makes the records of its own rows, in scratch."""

    @property
    def reads_rows_once(self) -> bool:
        """Whether one unit has all the columns, and room for the records of its rows."""
        height, panels = self.unit
        size = RecordLayout(self.arithmetic, height, self.inner).size
        return upper(self.panel_count) <= panels and upper(size) <= 2 * _ROW_BLOCK_BYTES and not self.uses_matrices

    @property
    def arithmetic(self) -> Arithmetic:
        """That of the vector units, for the most rows."""
        return self.method.few if self.uses_matrices else self.method.needed(self.rows)[-1]

    @property
    def uses_matrices(self) -> bool:
        return self.is_in_matrices(self.method.needed(self.rows)[-1])

    def is_in_matrices(self, arithmetic: Arithmetic) -> bool:
        return self.method.in_matrix_unit and arithmetic is self.method.many

    @property
    def slices(self) -> Size:
        return ceil_div(self.inner, self.panels.depth)

    @property
    def panel_count(self) -> Size:
        return ceil_div(self.columns, self.panels.width)

    @property
    def is_staged(self) -> bool:
        return self.arithmetic.gains_from_staging(self.panels)

    def _row_counts(self, arithmetic: Arithmetic) -> Iterable[int]:
        """The rows that a unit may have; of a changing number, enough to give every remainder."""
        height = self.unit[0] if arithmetic is self.method.needed(self.rows)[-1] else FEWEST_STAGED - 1
        most = min(upper(self.rows), height)
        if isinstance(self.rows, int):
            return most, self.rows % height
        return *range(min(most, FEWEST_STAGED)), most

    def has_whole_tiles(self, arithmetic: Arithmetic) -> bool:
        return whole_tiles(arithmetic, self.panels, max(self._row_counts(arithmetic))) > 0

    def streamed_rows(self, arithmetic: Arithmetic) -> tuple[int, ...]:
        """Streamed rows go four, two and one at a time, where that can happen: each count costs its own code."""
        if arithmetic is self.method.many:  # it streams only what its tiles leave
            return (1,)
        tile, needed = arithmetic.rows, []
        left = {rows - tile * whole_tiles(arithmetic, self.panels, rows) for rows in self._row_counts(arithmetic)}
        for rows in (rows for rows in (4, 2, 1) if rows <= tile):
            needed += [rows] if max(left) >= rows else []
            left = {count % rows for count in left}
        return tuple(needed)

    @property
    def float64_sums(self) -> int:
        """How many results of a unit are kept in float64, as their sums are long: all of them, or none."""
        is_long = upper(self.inner) > LONGEST_SUM and self.arithmetic.dtype is FLOAT32
        return self.unit[0] * self.sums_stride * is_long

    @property
    def epilogue_lanes(self) -> int:
        """Several vectors at a time hide the latency of a long activation such as GELU."""
        lanes = self.panels.isa.lanes
        return lanes if self.is_staged else math.gcd(_EPILOGUE_VECTORS * lanes, self.unit[1] * self.panels.width)

    def stretch(self, arithmetic: Arithmetic) -> int:
        """The slices that are multiplied between two visits to the results."""
        most = MATRIX_STRETCH if self.is_in_matrices(arithmetic) else longest_stretch(arithmetic, self.panels)
        return even_share(upper(self.slices), most)

    @property
    def unit(self) -> tuple[int, int]:
        """The rows and the panels in a unit of work.

        If enough whole rows fit in L2, they stay there from one unit to the next. If not, a stretch of them
        stays there while it meets a group of panels.
        """
        return self._matrix_unit() if self.uses_matrices else self._vector_unit()

    def _matrix_unit(self) -> tuple[int, int]:
        blocks = upper(ceil_div(self.rows, BLOCK))
        rows = BLOCK * even_share(blocks, _MOST_ROWS // BLOCK)
        if 2 * rows * upper(self.inner) <= _MATRIX_ROW_BLOCK_BYTES:
            return rows, 1
        shares = -(-blocks * BLOCK // rows) * upper(self.panel_count) // _FEWEST_UNITS
        return rows, max(1, min(max(shares, 2), upper(self.panel_count), MATRIX_COLUMNS // self.panels.width))

    @property
    def groups(self) -> tuple[Size, Size]:
        """The groups of panels at the live sizes, and the panels in each. Streamed rows gain nothing from a group."""
        size = self.unit[1]
        count = ceil_div(self.panel_count, size)
        if not self.uses_matrices:
            return count, size
        many = minimum(self.rows // FEWEST_STAGED, 1)
        return self.panel_count + many * (count - self.panel_count), 1 + many * (size - 1)

    @property
    def sums_stride(self) -> int:
        """A tile's rows would all fall in a few sets of the cache if they lay a power of two apart."""
        return self.unit[1] * self.panels.width + (SIDE if self.uses_matrices else 0)

    def _vector_unit(self) -> tuple[int, int]:
        rows = self.arithmetic.rows
        tiles, tile_bytes = upper(ceil_div(self.rows, rows)), rows * self.arithmetic.record_bytes
        fitting, panels = _ROW_BLOCK_BYTES // (tile_bytes * max(1, upper(self.slices))), 1
        if not self.is_staged and tiles > 1:
            panels = max(1, min(upper(self.panel_count), _UNSTAGED_COLUMNS // self.panels.width))
        has_all_columns = not self.is_staged and upper(self.panel_count) <= panels
        if fitting < min(tiles, 2 if has_all_columns else _FEWEST_TILES):
            fitting = _ROW_BLOCK_BYTES // (tile_bytes * self.stretch(self.arithmetic))
            panels = _GROUP_COLUMNS // self.panels.width
        return rows * even_share(tiles, min(fitting, _MOST_ROWS // rows)), panels


def whole_tiles(arithmetic: Arithmetic, panels: Panels, rows: Count) -> Count:
    """How many tiles a unit makes of its rows. It streams the rest."""
    tiles, _ = divmod(rows, arithmetic.rows)
    if not arithmetic.gains_from_staging(panels):
        return tiles
    return tiles * (rows >= FEWEST_STAGED) if isinstance(rows, int) else (rows >= FEWEST_STAGED).select(tiles, 0)


def longest_stretch(arithmetic: Arithmetic, panels: Panels) -> int:
    room = _STAGE_BYTES if arithmetic.gains_from_staging(panels) else _UNSTAGED_BYTES
    return max(1, room // (len(arithmetic.step_types) * arithmetic.strips * arithmetic.dtype.nbytes(panels.isa.lanes)))


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal shares of `count` that are at most `most`."""
    shares = max(1, -(-count // max(1, most)))
    return max(1, -(-count // shares))
