"""Rotary position embedding."""

from __future__ import annotations

import math
from fractions import Fraction

from ggjit.graph.dtypes import FLOAT32, INT32, INT64
from ggjit.loops.expressions import Apply, Expression
from ggjit.loops.ir import Lookup
from ggjit.loops.lowering import Element, Operand, lowering
from ggjit.loops.series import turns_per_radian


def _rate(frequency: float) -> int:
    """The fraction of a turn for each position, in 64 bits. So an angle is as exact at any position as at the first."""
    return round(Fraction(frequency) * turns_per_radian() * 2**64) if math.isfinite(frequency) else 0


@lowering("rope")
def rope(out: Element, x: Operand, positions: Operand, frequencies: tuple[float, ...], interleaved: bool) -> Expression:
    """The first value of a pair turns by the negated angle, so both are `own · cos + partner · sin`."""
    *row, column = out.index
    pairs = len(frequencies)
    if not pairs:
        return x(*out.index)
    members = [(pair, sign) for pair in range(pairs) for sign in (-1, 1)]
    members = members if interleaved else members[::2] + members[1::2]
    rates = [_rate(frequency) for frequency in frequencies]
    members += [(0, 0)] * (int(x.shape[-1]) - 2 * pairs)
    table = [(sign * rates[pair] + 2**63) % 2**64 - 2**63 for pair, sign in members]
    own, turn = x(*out.index), positions(*row).to(INT64) * Lookup.of(table, INT64, column)
    turn = (turn >> 32).to(INT32) if own.dtype is FLOAT32 else turn
    cosine: Expression
    sine, cosine = (Apply(own.dtype, [turn], op) for op in ("sin_of_turn", "cos_of_turn"))
    if not all(map(math.isfinite, frequencies)):
        is_finite = Lookup.of([math.isfinite(frequencies[pair]) for pair, _ in members], INT32, column)
        cosine = is_finite.equals(1).select(cosine, math.nan)
    is_first, gap = ((column.to(INT32) & 1).equals(0), 1) if interleaved else (column < pairs, pairs)
    turns = column < 2 * pairs
    partner = turns.branch(is_first.branch(x(*row, column + gap), x(*row, column - gap)), 0)
    return turns.select(own.fma(cosine, partner * sine), own)
