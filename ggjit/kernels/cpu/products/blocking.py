"""A product's sizes, and how it is cut up to fit the caches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from ggjit.graph.dims import Shape, Size, upper
from ggjit.graph.dtypes import DType
from ggjit.kernels.cpu.kernel import ceil_div
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.jit.values import Value

Count = TypeVar("Count", int, Value)

_STAGE_BYTES = 20 << 10  # of a 32 KiB L1, leaving room for the activations that pass through
_UNSTAGED_BYTES = 24 << 10  # float32 weights are read in place, and only that copy needs room
_UNSTAGED_COLUMNS = 64  # so that the epilogue writes runs of whole lines; with the above, 5% on Zen 3
_EPILOGUE_VECTORS = 8
_ROW_BLOCK_BYTES = 192 << 10  # of a 512 KiB L2
_FEWEST_TILES = 15  # to share the staging of a panel well
_FEWEST_STAGED = 15  # rows; on Zen 3, streaming is up to twice as fast for 4, and level at 14
_MOST_ROWS, _GROUP_COLUMNS = 256, 128  # which bound the results in scratch
LONGEST_SUM = 16_384  # terms in float32; at most 256 stretches, whose equal sums can all round one way


class Product(NamedTuple):
    """(*batch, rows, inner) times (*batch, inner, columns), giving `dtype`."""

    arithmetic: Arithmetic
    panels: Panels
    batch: Shape
    rows: Size
    inner: Size
    columns: Size
    dtype: DType

    @property
    def slices(self) -> Size:
        return ceil_div(self.inner, self.panels.depth)

    @property
    def panel_count(self) -> Size:
        return ceil_div(self.columns, self.panels.width)

    @property
    def is_staged(self) -> bool:
        return self.arithmetic.gains_from_staging(self.panels)

    @property
    def _row_counts(self) -> Iterable[int]:
        """The rows that a unit may have; of a changing number, enough to give every remainder."""
        height = self.unit[0] * self.arithmetic.rows
        most = min(upper(self.rows), height)
        if isinstance(self.rows, int):
            return most, self.rows % height
        return *range(min(most, _FEWEST_STAGED)), most

    @property
    def has_whole_tiles(self) -> bool:
        return whole_tiles(self.arithmetic, self.panels, max(self._row_counts)) > 0

    @property
    def streamed_rows(self) -> tuple[int, ...]:
        """Streamed rows go four, two and one at a time, where that can happen: each count costs its own code."""
        tile, needed = self.arithmetic.rows, []
        left = {rows - tile * whole_tiles(self.arithmetic, self.panels, rows) for rows in self._row_counts}
        for rows in (rows for rows in (4, 2, 1) if rows <= tile):
            needed += [rows] if max(left) >= rows else []
            left = {count % rows for count in left}
        return tuple(needed)

    @property
    def float64_sums(self) -> int:
        """How many results of a unit are kept in float64, as their sums are long: all of them, or none."""
        tiles, panels = self.unit
        return tiles * self.arithmetic.rows * panels * self.panels.width * (upper(self.inner) > LONGEST_SUM)

    @property
    def epilogue_lanes(self) -> int:
        """Several vectors at a time hide the latency of a long activation such as GELU."""
        lanes = self.panels.isa.lanes
        return lanes if self.is_staged else math.gcd(_EPILOGUE_VECTORS * lanes, self.unit[1] * self.panels.width)

    @property
    def stretch(self) -> int:
        """The slices that are multiplied between two visits to the results."""
        return even_share(upper(self.slices), longest_stretch(self.arithmetic, self.panels))

    @property
    def unit(self) -> tuple[int, int]:
        """The tiles and the panels in a unit of work.

        If enough whole rows fit in L2, they stay there from one unit to the next. If not, a stretch of them
        stays there while it meets a group of panels.
        """
        rows = self.arithmetic.rows
        tiles, tile_bytes = upper(ceil_div(self.rows, rows)), rows * self.arithmetic.record_bytes
        fitting, panels = _ROW_BLOCK_BYTES // (tile_bytes * max(1, upper(self.slices))), 1
        if not self.is_staged and tiles > 1:
            panels = max(1, min(upper(self.panel_count), _UNSTAGED_COLUMNS // self.panels.width))
        if fitting < min(tiles, _FEWEST_TILES):
            fitting, panels = (_ROW_BLOCK_BYTES // (tile_bytes * self.stretch), _GROUP_COLUMNS // self.panels.width)
        return even_share(tiles, min(fitting, _MOST_ROWS // rows)), panels


def whole_tiles(arithmetic: Arithmetic, panels: Panels, rows: Count) -> Count:
    """How many tiles a unit makes of its rows. It streams the rest."""
    tiles, _ = divmod(rows, arithmetic.rows)
    if not arithmetic.gains_from_staging(panels):
        return tiles
    return tiles * (rows >= _FEWEST_STAGED) if isinstance(rows, int) else (rows >= _FEWEST_STAGED).select(tiles, 0)


def longest_stretch(arithmetic: Arithmetic, panels: Panels) -> int:
    room = _STAGE_BYTES if arithmetic.gains_from_staging(panels) else _UNSTAGED_BYTES
    return max(1, room // (len(arithmetic.step_types) * arithmetic.strips * panels.isa.lanes * 4))


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal shares of `count` that are at most `most`."""
    shares = max(1, -(-count // max(1, most)))
    return max(1, -(-count // shares))
