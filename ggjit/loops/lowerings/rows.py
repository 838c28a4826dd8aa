"""Ops that rescale each row by a statistic of that row: softmax and the norms."""

from __future__ import annotations

import sys
from collections.abc import Callable

from ggjit.graph.dtypes import BOOL, FLOAT64, INT32
from ggjit.loops.bits import by_width
from ggjit.loops.expressions import Expression, apply, constant
from ggjit.loops.ir import Reduce, fresh_axes, register_dtype
from ggjit.loops.lowering import Element, Operand, lowering
from ggjit.loops.series import LOWEST


class _Row:
    """The row of `x` that holds an element."""

    def __init__(self, out: Element, x: Operand, axis: int) -> None:
        before, after = out.index[:axis], out.index[axis + 1 :]
        self._axes, self._size = fresh_axes((x.shape[axis],), (*before, *after)), x.shape[axis]
        self._each = x(*before, *self._axes, *after)

    def reduce(self, op: str, term: Callable[[Expression], Expression]) -> Expression:
        return Reduce.of(op, self._axes, term(self._each))

    def mean(self, term: Callable[[Expression], Expression]) -> Expression:
        return self.reduce("add", term).to(FLOAT64) / constant(self._size, FLOAT64)


@lowering("softmax")
def softmax(out: Element, x: Operand, axis: int) -> Expression:
    row = _Row(out, x, axis)
    peak = row.reduce("at_least", lambda each: each)
    peak = peak.at_least(by_width(peak, LOWEST, -sys.float_info.max))

    def weight(each: Expression) -> Expression:
        return apply("quick_exp", each - peak)

    total = row.reduce("add", lambda each: weight(each).to(FLOAT64)).to(peak.dtype)
    return weight(x(*out.index)) * total.to(BOOL).select(1 / total, 0)


@lowering("log_softmax", family="softmax")
def log_softmax(out: Element, x: Operand, axis: int) -> Expression:
    """The peak's term of 1 is kept out of the sum, so that a near certainty does not round to 0."""
    row = _Row(out, x, axis)
    peak = row.reduce("maximum", lambda each: each)
    others = row.reduce("add", lambda each: (each - peak).equals(0).select(0, apply("exp", each - peak)).to(FLOAT64))
    ties = row.reduce("add", lambda each: (each - peak).equals(0).to(INT32)) - 1
    return x(*out.index) - peak - apply("log1p", others.to(peak.dtype) + ties.to(peak.dtype))


def _square(value: Expression) -> Expression:
    return value.to(FLOAT64) * value.to(FLOAT64)


def _scaled(out: Element, value: Expression, variance: Expression, eps: float, *parameters: Operand) -> Expression:
    value = value * (1 / apply("sqrt", variance + eps)).to(value.dtype)
    weight_and_bias = [parameter(*out.index).to(value.dtype) for parameter in parameters]
    if len(parameters) == 2:
        return value.fma(*weight_and_bias)
    return value * weight_and_bias[0] if parameters else value


@lowering("rms_norm", family="norm")
def rms_norm(out: Element, x: Operand, *weight: Operand, eps: float) -> Expression:
    return _scaled(out, x(*out.index), _Row(out, x, len(x.shape) - 1).mean(_square), eps, *weight)


@lowering("layer_norm", family="norm")
def layer_norm(out: Element, x: Operand, *parameters: Operand, eps: float) -> Expression:
    row = _Row(out, x, len(x.shape) - 1)
    mean = row.mean(lambda each: each.to(FLOAT64)).to(register_dtype(x.dtype))
    rest = row.mean(lambda each: each - mean)  # what the mean lost in rounding, which matters when it dwarfs the spread
    variance = abs(row.mean(lambda each: _square(each - mean)) - rest * rest)
    return _scaled(out, x(*out.index) - mean - rest.to(mean.dtype), variance, eps, *parameters)
