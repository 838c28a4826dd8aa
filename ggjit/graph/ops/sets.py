"""The distinct values of a tensor, found by sorting it and marking where each run of equal values starts."""

from __future__ import annotations

from typing import NamedTuple

from ggjit.caching import cached_property
from ggjit.graph.dims import minimum, product
from ggjit.graph.dtypes import BOOL, INT64
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.ops.creation import full, zeros
from ggjit.graph.ops.indexing import concat, take
from ggjit.graph.ops.selection import positions_of
from ggjit.graph.ops.sorting import argsort, cumsum, sort
from ggjit.graph.ops.updates import put
from ggjit.graph.ops.views import reshape
from ggjit.graph.tensor import Tensor


class Distinct:
    """Builds each fact about the distinct values when it is asked for.

    With `equal_nan`, all NaNs are one value. `with_indices` says that indices will be asked for, which saves a sort.
    """

    def __init__(self, op: str, x: TensorLike, equal_nan: bool = False, with_indices: bool = False) -> None:
        x = plain(x)
        self._op, self._equal_nan, self._shape, self._length = op, equal_nan, x.shape, product(x.shape)
        self._order = argsort(flat := reshape(x, (self._length,)))
        self._sorted = take(flat, self._order) if with_indices else sort(flat)

    @cached_property
    def _is_first(self) -> Tensor:
        before, after = self._sorted[:-1], self._sorted[1:]
        differs = (before != after) & (before == before) if self._equal_nan else before != after
        return concat([full(minimum(self._length, 1), True, dtype=BOOL), differs])

    @cached_property
    def _starts(self) -> Tensor:
        return positions_of(self._op, self._is_first)

    @property
    def values(self) -> Tensor:
        return take(self._sorted, self._starts)

    @property
    def indices(self) -> Tensor:
        return take(self._order, self._starts)

    @property
    def inverse_indices(self) -> Tensor:
        return reshape(put(zeros(self._length, dtype=INT64), self._order, cumsum(self._is_first) - 1), self._shape)

    @property
    def counts(self) -> Tensor:
        return concat([self._starts, full(1, self._length, dtype=INT64)])[1:] - self._starts


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values of `x`, in ascending order. Each NaN is distinct, and the two zeros are one value."""
    return Distinct("unique_values", x).values


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    distinct = Distinct("unique_counts", x)
    return UniqueCounts(distinct.values, distinct.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct values, and for each element of `x` its index among them."""
    distinct = Distinct("unique_inverse", x, with_indices=True)
    return UniqueInverse(distinct.values, distinct.inverse_indices)


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct values, the flat index at which each first occurs, the inverse indices, and the counts."""
    distinct = Distinct("unique_all", x, with_indices=True)
    return UniqueAll(distinct.values, distinct.indices, distinct.inverse_indices, distinct.counts)
