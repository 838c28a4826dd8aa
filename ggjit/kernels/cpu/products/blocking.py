"""A product's sizes, and how it is cut up to fit the caches."""

from __future__ import annotations

import math
from typing import NamedTuple

from ggjit.graph.dims import Shape, Size, upper
from ggjit.graph.dtypes import DType
from ggjit.kernels.cpu.kernel import ceil_div
from ggjit.kernels.cpu.products.arithmetic import Arithmetic
from ggjit.kernels.cpu.products.panels import Panels

_STAGE_BYTES = 20 << 10  # of a 32 KiB L1, leaving room for the activations that pass through
_UNSTAGED_BYTES = 24 << 10  # float32 weights are read in place, and only that copy needs room
_UNSTAGED_COLUMNS = 64  # so that the epilogue writes runs of whole lines; with the above, 5% on Zen 3
_EPILOGUE_VECTORS = 8
_ROW_BLOCK_BYTES = 192 << 10  # of a 512 KiB L2
_FEWEST_TILES = 16  # to repay staging a panel
_MOST_ROWS, _GROUP_COLUMNS = 256, 128  # which bound the results in scratch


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
    def epilogue_lanes(self) -> int:
        """Several vectors at a time hide the latency of a long activation such as GELU."""
        lanes = self.panels.isa.lanes
        return lanes if self.is_staged else math.gcd(_EPILOGUE_VECTORS * lanes, self.unit[1] * self.panels.width)

    @property
    def stretch(self) -> int:
        """The slices that are multiplied between two visits to the results."""
        staged_bytes = len(self.arithmetic.step_types) * self.panels.width * 4
        return even_share(upper(self.slices), (_STAGE_BYTES if self.is_staged else _UNSTAGED_BYTES) // staged_bytes)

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


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal shares of `count` that are at most `most`."""
    shares = max(1, -(-count // max(1, most)))
    return max(1, -(-count // shares))
