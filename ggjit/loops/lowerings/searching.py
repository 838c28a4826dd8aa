"""Binary search, with a fixed number of steps and no branch that depends on data, so that each lane has its own."""

from __future__ import annotations

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import BOOL, INT32
from ggjit.graph.ops import searching  # noqa: F401  # it defines the op
from ggjit.loops.expressions import Expression, constant
from ggjit.loops.lowering import Element, Operand, lowering


@lowering("searchsorted")
def searchsorted(out: Element, table: Operand, values: Operand, side: str) -> Expression:
    """Counts the entries that come before a value, finding one bit of the count at a time."""
    (size,), value = table.shape, values(*out.index)

    def comes_before(entry: Expression) -> Expression:
        a, b = (x.to(INT32) if x.dtype is BOOL else x for x in (entry, value))
        if a.dtype.kind != "float":
            return a < b if side == "left" else a <= b
        return ~((b <= a) | a.is_nan()) if side == "left" else (a <= b) | b.is_nan()

    count = constant(0)
    for bit in reversed(range(upper(size).bit_length())):
        more = (count + (1 << bit)).at_most(size)
        count = comes_before(table(more - 1)).select(more, count)
    return (constant(size) > 0).branch(count, 0)
