"""Chooses the arithmetic of a product, which may depend on how many rows a call has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ggjit.graph.dims import Size, lower, upper
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.products.arithmetic import Arithmetic

FEWEST_STAGED = 15
"""The rows that repay staging the weights. On Zen 3, streaming is up to twice as fast for 4, and level at 14."""


class Method(NamedTuple):
    """Products with equal methods can share their activations."""

    few: Arithmetic
    many: Arithmetic | None = None
    """Another that takes over from `FEWEST_STAGED` rows, where time goes on arithmetic and not on reading."""
    in_matrix_unit: bool = False
    """Whether a matrix unit does that one."""

    def needed(self, rows: Size) -> list[Arithmetic]:
        """The arithmetics that some number of rows within the bounds would use."""
        if self.many is None or upper(rows) < FEWEST_STAGED:
            return [self.few]
        return [self.many] if lower(rows) >= FEWEST_STAGED else [self.few, self.many]

    def cases(self, k: KernelBuilder, rows: Size) -> Iterator[Arithmetic]:
        """Yields each of those, within a branch that is taken when the live number of rows uses it."""
        for arithmetic in self.needed(rows):
            is_few = k.index(k.size(rows)) < FEWEST_STAGED
            with k.when(self.many is None or (is_few if arithmetic is self.few else ~is_few)):
                yield arithmetic
