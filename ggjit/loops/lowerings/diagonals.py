"""The view `diagonal`, as index arithmetic."""

from __future__ import annotations

from ggjit.graph.ops import diagonals  # noqa: F401  # it defines the op
from ggjit.loops.expressions import Expression
from ggjit.loops.lowering import Element, Operand, lowering


@lowering("diagonal")
def diagonal(out: Element, x: Operand) -> Expression:
    return x(*out.index, out.index[-1])
