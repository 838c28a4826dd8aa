"""What the routine that multiplies one unit of a product is given, and how it finds its way through the weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.products.panels import Panels
from ggjit.kernels.jit.values import I64, POINTER, Index, Value

LINE = 64
OPERAND_TYPES = [POINTER] * 5 + [I64] * 7


class Stretch(NamedTuple):
    """Some slices of some neighbouring strips of a panel. Strips are counted through the unit."""

    strip: Value
    strips: int
    first: Value
    length: Value


class Operands(NamedTuple):
    """Of `sums = records · weights`."""

    panels: Panels

    sums: Value
    records: Value
    counts: Value
    lists: Value
    weights: Value
    """The addresses of the unit's first result, record, count and list of outliers, and strip."""
    list_bytes: Value
    rows: Value
    panel_count: Value
    slices: Value
    stretch: Value
    stream_bytes: Value
    width: Value
    """Of a row of `sums`."""

    @property
    def strip_count(self) -> Value:
        return self.panel_count * self.panels.strips

    def spans(self, k: KernelBuilder, first: Index, last: Value) -> Iterator[tuple[Value, Value]]:
        """Loops over the first slice and the length of each stretch in a range of slices."""
        for start in k.range(first, last, self.stretch):
            yield start, (last - start).at_most(self.stretch)

    def addresses(self, stretch: Stretch, slices: Index = 0) -> list[Value]:
        """The address of each strip of a stretch, or of the place that is `slices` slices into it."""
        panel, strip = divmod(stretch.strip, self.panels.strips)
        start = self.weights.offset((panel * self.slices + slices) * self.panels.slice_bytes)
        return [start.offset((strip + number) * self.stream_bytes) for number in range(stretch.strips)]

    def following(self, stretch: Stretch) -> Stretch:
        """The stretch that comes next. After the unit's last, that is the first of the unit beside it."""
        strip, end = stretch.strip + stretch.strips, stretch.first + stretch.length
        is_last = strip == self.strip_count
        wraps = is_last & (end < self.slices)
        return stretch._replace(strip=wraps.select(0, strip), first=is_last.select(wraps.select(end, 0), stretch.first))
