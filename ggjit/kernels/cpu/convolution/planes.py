"""Turns an image's planes into pixels, or back, by transposing squares of vectors in registers.

Going through the planes a pixel at a time is several times slower, as their lines often share a set of the cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ggjit.graph.dims import minimum, same
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import Value

_UNIT_PIXELS = 256


def by_channel(image: Layout) -> Layout | None:
    """The image as (batch, channels, pixels), if there are several pixels and they are evenly spaced."""
    runs = Layout(image.shape[2:], image.strides[2:]).runs()
    if len(runs) != 1:
        return None
    return Layout((*image.shape[:2], runs[0][0]), (*image.strides[:2], runs[0][1]))


def _transposed(rows: Sequence[Value]) -> list[Value]:
    rows, count = list(rows), len(rows)
    for bit, first in itertools.product((1 << stage for stage in range(count.bit_length() - 1)), range(count)):
        if not first & bit:
            a, b = rows[first], rows[first + bit]
            rows[first] = a.shuffle((count + lane - bit if lane & bit else lane for lane in range(count)), b)
            rows[first + bit] = a.shuffle((count + lane if lane & bit else lane + bit for lane in range(count)), b)
    return rows


def _move_square(k: KernelBuilder, target: View, source: View, rows: Lanes, columns: Lanes) -> None:
    """`target[columns, rows] = source[rows, columns]`."""
    last_row, last_column = (k.size(size - 1) for size in source.shape)
    starts = [k.index(rows.start + n) for n in range(k.lanes)]
    vectors = [source[row if rows.mask is None else row.at_most(last_row), columns] for row in starts]
    for n, vector in enumerate(_transposed(vectors)):
        with k.when(columns.mask is None or k.index(columns.start + n) <= last_column):
            target[columns.start + n, rows] = vector


def rearrange(k: KernelBuilder, out: View, x: View) -> None:
    """One of the two lies by plane, and the other by pixel."""
    target, source = (view.laid_out(by_channel(view.layout) or view.layout) for view in (out, x))
    batch, channels, size = source.shape
    traffic = 8 * channels * minimum(size, _UNIT_PIXELS)
    for image, piece in k.parallel(batch, ceil_div(size, _UNIT_PIXELS), bytes=traffic):
        start, count = k.span(piece, _UNIT_PIXELS, size)
        for planes in k.vector_range(channels):
            for pixels in (lanes + start for lanes in k.vector_range(count)):
                if same(target.strides[1], 1):
                    _move_square(k, target.at(image).moved_last(0), source.at(image), planes, pixels)
                else:
                    _move_square(k, target.at(image), source.at(image).moved_last(0), pixels, planes)
