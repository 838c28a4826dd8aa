"""Moves lanes between vectors."""

from __future__ import annotations

from collections.abc import Sequence

from ggjit.kernels.jit.values import Value


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square, whose side is a power of two and at least 4.

    Each round interleaves pairs of vectors: lanes, then pairs of lanes, and then groups of four. For 32-bit lanes, each
    shuffle is one instruction.
    """
    side = len(rows)
    fours = range(0, side, 4)
    rounds = [
        [
            [four + lane + source for four in fours for lane in lanes for source in (0, side)]
            for lanes in ((0, 1), (2, 3))
        ],
        [
            [four + lane + source for four in fours for source in (0, side) for lane in lanes]
            for lanes in ((0, 1), (2, 3))
        ],
    ]
    whole = [
        [source + four + lane for source in (0, side) for four in fours[half::2] for lane in range(4)]
        for half in (0, 1)
    ]
    rounds += [whole] * (side.bit_length() - 3)
    vectors = list(rows)
    for number, orders in enumerate(rounds):
        distance = 1 << number
        for first in (index for index in range(side) if not index & distance):
            a, b = vectors[first], vectors[first + distance]
            vectors[first], vectors[first + distance] = (a.shuffle(order, b) for order in orders)
    return [vectors[four + column] for four in fours for column in (0, 2, 1, 3)]
