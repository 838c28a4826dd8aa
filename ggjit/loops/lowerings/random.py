"""Random bits, in signed words of 32 bits, which every target has."""

from __future__ import annotations

from ggjit.graph.dims import Shape, product, upper
from ggjit.graph.dtypes import INT32, INT64
from ggjit.graph.ops.random import FRACTION_BITS, threefry
from ggjit.loops.expressions import Expression, constant
from ggjit.loops.ir import ravel
from ggjit.loops.lowering import Element, Operand, lowering


def _top(word: Expression, count: int) -> Expression:
    """The highest bits of a word, as a number that is not negative."""
    return word >> 32 - count & (1 << count) - 1


@lowering("random_bits")
def random_bits(out: Element, seed: Operand, shape: Shape, dtype: str) -> Expression:
    position, key = ravel(out.index, shape), seed()
    beyond = constant(0, INT32) if upper(product(shape)) <= 2**32 else (position.to(INT64) >> 32).to(INT32)
    high, low = threefry(
        ((key >> 32).to(INT32), key.to(INT32)),
        (beyond, position.to(INT32)),
        lambda word, by: word << by | _top(word, by),
    )
    kept = FRACTION_BITS.get(out.dtype)
    if out.dtype.block_bytes == 4:
        return _top(high ^ low, kept).to(out.dtype) * 2.0**-kept if kept else high ^ low
    if not kept:
        return high.to(INT64) << 32 | low.to(INT64) & 2**32 - 1
    parts = _top(high, 31), (high & 1) << kept - 32 | _top(low, kept - 32)  # few targets convert 64-bit lanes
    return parts[0].to(out.dtype) * 2.0**-31 + parts[1].to(out.dtype) * 2.0**-kept
