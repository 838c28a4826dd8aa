"""The shapes of workgroups and tiles, by adapter family.

No row has been measured on its hardware. Each follows from the family's subgroup width, register file and shared
memory, and whether a result is right never depends on a row being good.
"""

from __future__ import annotations

from typing import NamedTuple

from ggjit.graph.dims import Size, upper

BLOCK = 256
"""The most terms that a thread adds one by one. Equal ones all round the same way, and thousands pass the bound."""


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


class Tiling(NamedTuple):
    """How a workgroup shares a tile of results. Its threads form a grid, and each holds `rows` by `columns` sums."""

    down: int = 16
    across: int = 16
    rows: int = 4
    columns: int = 4

    @property
    def threads(self) -> int:
        return self.down * self.across

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    def within(self, height: Size, width: Size) -> Tiling:
        """With no more sums to a thread than a result of this size has use for."""
        rows, columns = (
            power_of_two(-(-upper(size) // by)) for size, by in ((height, self.down), (width, self.across))
        )
        return self._replace(rows=min(self.rows, rows), columns=min(self.columns, columns))


class Tuning(NamedTuple):
    threads: int = 128
    """In a workgroup of a kernel that streams through memory."""
    tiling: Tiling = Tiling()
    """Of products and convolutions."""
    team: int = 32
    """How many threads of a matrix-vector product share its rows of weights."""
    team_rows: int = 4
    """How many rows they share, so that each activation is loaded once for all."""
    few_rows: int = 8
    """Up to so many rows of activations, or queries, each streams the other operand for itself."""
    busy_groups: int = 128
    """Roughly how many workgroups fill the device."""
    unrolls: bool = True
    """Whether short loops are unrolled, by us or by the driver. That doubles lavapipe's time to compile a product."""


TUNINGS = {
    "generic": Tuning(),
    "apple": Tuning(),
    "nvidia": Tuning(tiling=Tiling(rows=8), busy_groups=512),
    "amd": Tuning(threads=256, tiling=Tiling(rows=8), team=64, busy_groups=256),
    "intel": Tuning(team=16, team_rows=2),
    "mobile": Tuning(threads=64, tiling=Tiling(down=8), team=16, team_rows=2, few_rows=4, busy_groups=32),
    "software": Tuning(threads=64, tiling=Tiling(8, 8, 2, 2), team=8, team_rows=2, busy_groups=16, unrolls=False),
}
