"""Rounds activations to 8 bits for integer dot products, and applies a prologue, such as a norm, on the way.

Each part of 32 activations has eight words of signed bytes in `codes`, and four floats in `factors`:

    | scale | sum of the part | sum of its first half | sum of its second half |

The sums are of the rounded values, and serve the formats that have minima. A row's outliers are listed apart.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Size, lower, upper
from ggjit.graph.dtypes import FLOAT32, INT32
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.blocks import PART, Piece
from ggjit.kernels.gpu.ir import F32, I32, U32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.loops.generator import row_of
from ggjit.kernels.gpu.products.outliers import (
    LEAST_PEAK,
    WorkgroupRow,
    limit_for_8_bits,
    magnitude,
    outlier_lists,
    set_aside,
)
from ggjit.kernels.gpu.products.product import Product
from ggjit.kernels.gpu.registration import limits_of
from ggjit.kernels.gpu.tuning import power_of_two
from ggjit.kernels.gpu.values import Index, Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.parts import PRODUCTS
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary
from ggjit.loops.assemble import Group
from ggjit.loops.ends import Prologue

WORDS, FACTORS = PART // 4, 4

_MOST_PROLOGUE_FLOPS = 10


class Rounded(NamedTuple):
    """One part of a row of activations, rounded to 8 bits: its codes and its factors."""

    codes: Sequence[Value]
    factors: Sequence[Value]

    @classmethod
    def read(cls, activations: Sequence[View], row: Index, part: Index) -> Rounded:
        codes, factors = (view.at(row, part) for view in activations[:2])
        return cls([word.to(U32) for word in codes.load(0, WORDS)], factors.load(0, FACTORS))

    def add_dot(self, total: Value, weights: Piece) -> Value:
        scale, whole, *halves = self.factors
        groups = weights.groups()
        for group, words in enumerate(groups):
            dot = total.builder.index(0)
            for word in words:
                dot = weights.codes[word].dot4(self.codes[word], dot)
            total = dot.to(F32).fma(weights.scales[group] * scale, total)
            if weights.minima:
                total = weights.minima[group].fma(whole if len(groups) == 1 else halves[group], total)
        return total


def _rounded(values: Sequence[Value]) -> Rounded:
    # As integers, so that a NaN wins and reaches the scale.
    peak = reduce(Value.at_least, map(magnitude, values)).at_least(LEAST_PEAK)
    scale, inverse = peak.bitcast(F32) / 127, 127 / peak.bitcast(F32)
    numbers = [(value * inverse).apply("round").to(I32) for value in values]
    fields = [(number.to(U32) & 0xFF) << index % 4 * 8 for index, number in enumerate(numbers)]
    codes = [reduce(operator.or_, fields[first : first + 4]) for first in range(0, PART, 4)]
    low, high = (reduce(operator.add, half) for half in (numbers[: PART // 2], numbers[PART // 2 :]))
    return Rounded(codes, [scale, *(total.to(F32) * scale for total in (low + high, low, high))])


def round_rows(
    k: KernelBuilder, out: Sequence[View], size: Size, prologue: Prologue | None, operands: Sequence[View]
) -> None:
    """A workgroup to a row, and a thread to a part. The prologue makes the rows, or else they are the one operand."""
    (row,) = k.group
    load = row_of(k, prologue, operands) if prologue else operands[0].row(row).load
    whole = WorkgroupRow(k, size, load)
    rest = set_aside(whole, limit_for_8_bits(whole), out[2].at(row))
    for part in k.spread(k.size(size // PART)):
        codes, factors = _rounded(rest.load(part * PART, PART))
        out[0].at(row, part).store(0, [word.to(I32) for word in codes])
        out[1].at(row, part).store(0, factors)


def rounding(job: Product, selection: Selection, when: Size = 1) -> Launch:
    """The launch that writes a product's codes and factors, each (rows, parts, ...), and its lists of outliers.

    Products of one input share it. If it takes over the loop that makes the input, it runs at every size, and the
    input never reaches memory.
    """
    x, kernel = job.x, selection.winner(job.node)

    def shares_it(user: Tensor) -> bool:
        other = selection.winner(user)
        return (
            user.op in PRODUCTS and user.inputs[0] is x and bool(other and kernel and other.generate is kernel.generate)
        )

    def launch(when: Size, prologue: Prologue | None = None, group: Group | None = None) -> Launch:
        parts = job.depth // PART
        codes, factors = temporary((job.rows, parts, WORDS), INT32), temporary((job.rows, parts, FACTORS), FLOAT32)
        out = codes, factors, outlier_lists(job.rows, job.depth)
        threads = min(max(power_of_two(upper(parts)), 32), job.target.tuning.threads)
        operands, covers = (group.tensors[1:], group.nodes) if group else ([x], ())
        return Launch(
            round_rows, out, job.depth, prologue, operands, grid=[job.rows], threads=threads, when=when, covers=covers
        )

    def suits(prologue: Prologue, group: Group) -> bool:
        """A row's values are computed once for each look at them, and there are three more tensors to write."""
        limits = limits_of(job.target)
        return prologue.flops <= _MOST_PROLOGUE_FLOPS and sum(map(limits.weight, group.tensors)) < limits.tensors

    def with_prologue() -> Launch | None:
        taken = selection.prologue(x, shares_it, suits)
        return launch(1, *taken) if taken else None

    when = 1 if lower(when) > 0 else when
    fused = selection.share((round_rows, id(x)), with_prologue)
    return fused or selection.share((round_rows, id(x), str(when)), lambda: launch(when))
