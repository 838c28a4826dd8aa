"""How each reduction starts, and how it combines two partial results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from ggjit.graph import dtypes
from ggjit.graph.dims import Size, upper
from ggjit.graph.dtypes import DType
from ggjit.kernels.cpu import expressions
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import register_type
from ggjit.kernels.jit.values import Value, bit_width

Partial = tuple[Value, ...]
"""A running result. For `argmax` and `argmin` it is the best value and its position."""


class Fold(NamedTuple):
    """How one op combines values, which are of `dtype` or can be converted to it."""

    op: str
    dtype: DType
    position: DType = dtypes.INT64

    @classmethod
    def of(cls, op: str, operand: DType, count: Size = 0) -> Fold:
        if op in ("any", "all"):
            return cls(op, dtypes.BOOL)
        if op in ("sum", "mean", "prod"):  # float64 keeps a sum of any length within float32's precision
            return cls(op, dtypes.FLOAT64 if operand.kind == "float" or op == "mean" else dtypes.INT64)
        dtype = dtypes.FLOAT32 if operand.kind == "float" else dtypes.promote(operand, dtypes.INT32)
        return cls(op, dtype, dtypes.INT32 if upper(count) < 2**31 else dtypes.INT64)  # wider lanes take thrice as long

    @property
    def finds_position(self) -> bool:
        return self.op.startswith("arg")

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """Of a partial result."""
        return (self.dtype, self.position) if self.finds_position else (self.dtype,)

    def start(self, k: KernelBuilder, lanes: int) -> Partial:
        element = register_type(self.dtype)
        most = inf if self.dtype.kind == "float" else 2 ** (bit_width(element) - 1) - 1
        neutral = {"prod": 1, "all": 1, "min": most, "max": -most - 1}.get(self.op.removeprefix("arg"), 0)
        value = k.constant(element, neutral, lanes)
        return (value, k.constant(register_type(self.position), 0, lanes)) if self.finds_position else (value,)

    def combine(self, a: Partial, b: Partial, in_order: bool = False) -> Partial:
        """`in_order` says that `b` comes later than `a`, and so loses a tie."""
        if not self.finds_position:
            return (COMBINE[self.op](a[0], b[0]),)
        wins, ties = ~((b[0] <= a[0]) if self.op == "argmax" else (b[0] >= a[0])), a[0] == b[0]
        if a[0].is_float:  # as in NumPy, the first NaN wins
            wins, ties = wins & ~a[0].is_nan(), ties | a[0].is_nan() & b[0].is_nan()
        if not in_order:
            wins |= ties & (b[1] < a[1])
        return wins.select(b[0], a[0]), wins.select(b[1], a[1])

    def across_lanes(self, partial: Partial) -> Partial:
        while partial[0].lanes:
            low, high = zip(*(part.halves() for part in partial), strict=True)
            partial = self.combine(low, high)
        return partial


COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "max": expressions.maximum,
    "min": expressions.minimum,
    "any": operator.or_,
    "all": operator.and_,
}
