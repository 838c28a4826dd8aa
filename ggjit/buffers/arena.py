"""Plans an arena: blocks whose lifetimes do not overlap may share bytes."""

from __future__ import annotations

import heapq
import itertools
import sys
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ggjit.buffers.bindings import aligned

_CROWD = 64
"""Placing by size looks at every pair of blocks that are live together. Past this many pairs for each block,
blocks are placed in time order instead, which stays near linear."""

_CLOSE_ENOUGH = 1.02  # times the peak of live bytes
_RETRIES = 8


class ArenaBlock(NamedTuple):
    """Bytes that are needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(blocks: Sequence[ArenaBlock], alignment: int, piece: int = sys.maxsize) -> tuple[list[int], int]:
    """An offset for each block, and the size of the arena. No block crosses a multiple of `piece`."""
    blocks = [ArenaBlock(aligned(size, alignment), first, last) for size, first, last in blocks]
    by_time = sorted(range(len(blocks)), key=lambda index: blocks[index].first)
    neighbours = _neighbours(blocks, by_time)
    offsets = _place_in_time(blocks, by_time, piece) if neighbours is None else _tightest(blocks, neighbours, piece)
    return offsets, _extent(blocks, offsets)


def _extent(blocks: Sequence[ArenaBlock], offsets: Sequence[int]) -> int:
    return max((offset + block.size for offset, block in zip(offsets, blocks, strict=True)), default=0)


def _peak(blocks: Sequence[ArenaBlock]) -> int:
    """The most bytes that are live at once, which no arena can be smaller than."""
    changes = [(b.first, b.size) for b in blocks] + [(b.last + 1, -b.size) for b in blocks]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def _tightest(blocks: Sequence[ArenaBlock], neighbours: Sequence[Sequence[int]], piece: int) -> list[int]:
    """Places the largest first. While that wastes space, tries again with the blocks that stuck out moved up."""
    order = sorted(range(len(blocks)), key=lambda index: (-blocks[index].size, blocks[index].first))
    enough = _peak(blocks) * _CLOSE_ENOUGH
    best = offsets = _place_in_order(blocks, neighbours, order, piece)
    for _ in range(_RETRIES):
        if _extent(blocks, best) <= enough:
            break
        order.sort(
            key=[offset + block.size <= enough for offset, block in zip(offsets, blocks, strict=True)].__getitem__
        )
        offsets = _place_in_order(blocks, neighbours, order, piece)
        best = min(best, offsets, key=partial(_extent, blocks))
    return best


def _neighbours(blocks: Sequence[ArenaBlock], by_time: Sequence[int]) -> list[list[int]] | None:
    """For each block, those that are live with it; or None if there are too many."""
    neighbours: list[list[int]] = [[] for _ in blocks]
    live: list[int] = []
    budget = _CROWD * len(blocks)
    for index in by_time:
        live = [other for other in live if blocks[other].last >= blocks[index].first]
        if (budget := budget - len(live)) < 0:
            return None
        neighbours[index].extend(live)
        for other in live:
            neighbours[other].append(index)
        live.append(index)
    return neighbours


def _in_one_piece(offset: int, size: int, piece: int) -> int:
    return offset if offset % piece + size <= piece else aligned(offset, piece)


def _place_in_order(
    blocks: Sequence[ArenaBlock], neighbours: Sequence[Sequence[int]], order: Sequence[int], piece: int
) -> list[int]:
    """Puts each block in turn in the lowest gap that its neighbours leave, and returns the offsets."""
    offsets = [-1] * len(blocks)
    for index in order:
        offset = 0
        for start, size in sorted((offsets[n], blocks[n].size) for n in neighbours[index] if offsets[n] >= 0):
            if offset + blocks[index].size <= start:
                break
            offset = _in_one_piece(max(offset, start + size), blocks[index].size, piece)
        offsets[index] = offset
    return offsets


def _place_in_time(blocks: Sequence[ArenaBlock], by_time: Sequence[int], piece: int) -> list[int]:
    """Each block takes the place of a dead one of its size, or else new bytes at the end."""
    offsets, end = [0] * len(blocks), 0
    places: dict[int, list[tuple[int, int]]] = {}  # by size, a heap of (last step, offset)
    for index in by_time:
        size, first, last = blocks[index]
        heap = places.setdefault(size, [])
        if heap and heap[0][0] < first:
            offsets[index] = heapq.heappop(heap)[1]
        else:
            offsets[index] = _in_one_piece(end, size, piece)
            end = offsets[index] + size
        heapq.heappush(heap, (last, offsets[index]))
    return offsets
