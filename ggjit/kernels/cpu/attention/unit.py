"""One unit of attention: a block of tokens, for a group of query heads that share their keys."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from ggjit.graph.dims import Size, upper
from ggjit.graph.dtypes import BOOL, as_dtype
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import View, from_memory, to_memory
from ggjit.kernels.jit.values import BIT, I64, Index, Value


def prefetch_row(row: View) -> None:
    for line in range(0, row.dtype.nbytes(upper(row.shape[0])), 64):
        row.k.prefetch(row.pointer.offset(line))


def reciprocal_or_zero(total: Value) -> Value:
    return (total == 0).select(0, 1 / total)


class Options(NamedTuple):
    scale: float
    causal: bool
    window: int | None
    spelled_in: str | None
    fill: float


class AttentionUnit(NamedTuple):
    k: KernelBuilder
    options: Options
    out: View
    queries: View
    """(heads of the group, tokens, dim), like `out`."""
    keys: View
    values: View
    """(keys, dim), like `keys`."""
    positions: View | None
    """(tokens,)"""
    mask: View | None
    """(heads of the group, tokens, keys)"""
    first: Index
    tokens: Index
    """The block's first token, and how many it has."""

    @property
    def group(self) -> int:
        return upper(self.queries.shape[0])

    @property
    def key_count(self) -> Size:
        return self.keys.shape[0]

    def visible(self, token: Value) -> tuple[Value, Value]:
        """The range of keys that a token can see, but for the mask."""
        k = self.k
        if self.positions is not None:
            position = self.positions[token].to(I64)
            k.check_index(position, 0, self.key_count)
            stop = position + 1
        elif self.options.causal:
            stop = (token + 1 + k.size(self.key_count - self.queries.shape[1])).at_least(0)
        else:
            stop = k.index(k.size(self.key_count))
        window = self.options.window
        return k.index(0) if window is None else (stop - min(window, 2**62)).at_least(0), stop

    def masked(self, scores: Value, entries: Value) -> tuple[Value, Value]:
        """The scores under these entries of the mask, and which of them the mask lets through."""
        assert self.mask is not None
        if self.options.spelled_in:
            k, dtype = self.k, as_dtype(self.options.spelled_in)
            scores = entries.select(scores, self.options.fill) if self.mask.dtype is BOOL else scores + entries
            return from_memory(k, to_memory(k, scores, dtype), dtype), k.constant(BIT, 1, scores.lanes)
        if self.mask.dtype is BOOL:
            return entries.select(scores, -inf), entries
        return (entries != -inf).select(scores + entries, -inf), entries != -inf
