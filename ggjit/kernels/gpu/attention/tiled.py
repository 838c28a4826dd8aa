"""Attention for many queries: two tiled products, with an online softmax between them in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ggjit.graph.dims import Size, product, upper
from ggjit.kernels.gpu.attention.problem import Options, Problem, Score, Softmax, is_seen, normalised, operands
from ggjit.kernels.gpu.ir import F32, Type
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.tiles import SharedTile, Sums, tile_type
from ggjit.kernels.gpu.tuning import Tiling
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match

_DEPTH = 16
_ROOMY = 32 << 10  # bytes of shared memory


class Shapes(NamedTuple):
    scores: Tiling
    results: Tiling
    """With the same threads and rows."""
    key_type: Type
    value_type: Type


def attend_tiled(k: KernelBuilder, out: View, inputs: Sequence[View | None], options: Options, shapes: Shapes) -> None:
    """A workgroup has a block of one head's queries, and a slab of the dimensions of their results."""
    batch, head, slab, block = k.group
    problem, tiling = Problem(out.shape, inputs, options, batch), shapes.scores
    keys, values = problem.of_head(head)
    # Late blocks see the most keys, so they start first.
    corner = (k.size(ceil_div(problem.tokens, tiling.height)) - 1 - block) * tiling.height, slab * shapes.results.width
    queries, keys_tile = SharedTile(k, F32, tiling.height, _DEPTH), SharedTile(k, shapes.key_type, tiling.width, _DEPTH)
    weights_tile = SharedTile(k, F32, tiling.height, tiling.across)
    values_tile = SharedTile(k, shapes.value_type, shapes.results.width, tiling.across)

    results = Sums(k, shapes.results)
    tokens = [(corner[0] + row).at_most(k.size(problem.tokens) - 1) for row in results.rows]
    firsts, stops = zip(*(problem.visible(head, token) for token in tokens), strict=True)
    first, stop = k.reduce_each([-reduce(Value.at_most, firsts), reduce(Value.at_least, stops)], Value.at_least)
    softmax = Softmax(k, results.cells)

    def scores(dots: Sums, row: int, start: Value) -> Iterator[Score]:
        for dot, column in zip(dots.cells[row], dots.columns, strict=True):
            key = start + column
            yield problem.score(dot.value, head, tokens[row], key, (key >= firsts[row]) & (key < stops[row]))

    first = (-first).known(natural=True) // tiling.width * tiling.width
    for start in softmax.steps(first, stop, tiling.width, upper(problem.key_count)):
        dots = Sums(k, tiling)
        for dimension in k.range(0, k.size(keys.shape[-1]), _DEPTH):
            queries.fill_from(problem.q.at(head), corner[0], dimension)
            keys_tile.fill_from(keys, start, dimension)
            dots.add_products(queries, [keys_tile])
        scored = [[*scores(dots, row, start)] for row in range(tiling.rows)]
        weights = softmax.weights(scored, tiling.across)

        # The threads' first weights are those of neighbouring keys, and fill a tile; then come their second ones.
        queues = [[k.variable(F32, weight) for weight in row] for row in weights]
        for turn in k.range(start, (start + tiling.width).at_most(stop), tiling.across):
            for row, queue in zip(dots.rows, queues, strict=True):
                weights_tile.write(row, dots.columns[0], [queue[0].value])
                for cell, following in itertools.pairwise(queue):
                    cell.value = following.value
            values_tile.fill_from(values.permuted((1, 0)), corner[1], turn)
            results.add_products(weights_tile, [values_tile], is_seen)

    for cells, total in zip(results.cells, softmax.totals(tiling.across), strict=True):
        for cell in cells:
            cell.value = normalised(cell.value, total)
    target = out.flat(batch, len(out.shape) - 3).at(head)
    for token, dimension, (value,) in results.drain(corner, target.shape):
        target[token, dimension] = value


def tiled(match: Match, when: Size, halves: bool) -> Launch:
    out, inputs, options = operands(match)
    (*batch, heads, tokens, size), (_, keys, values, *_) = out.shape, match.nodes[0].inputs
    tiling, roomy = match.target.tuning.tiling, match.target.shared_bytes >= _ROOMY
    tiling = tiling._replace(rows=min(tiling.rows, 4))
    if not roomy:
        tiling = tiling._replace(down=8, columns=2)
    scores = tiling.within(tokens, keys.shape[-2])
    results = scores._replace(columns=8 if roomy else 4).within(tokens, size)
    shapes = Shapes(scores, results, tile_type(keys.dtype, halves), tile_type(values.dtype, halves))
    grid = product(batch), heads, ceil_div(size, results.width), ceil_div(tokens, scores.height)
    return Launch(attend_tiled, out, inputs, options, shapes, grid=grid, threads=scores.threads, when=when)
