"""Convolution, as a tiled product that gathers its windows as it goes, or directly; and `im2col`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ggjit.graph.dims import Shape, product, upper
from ggjit.graph.windows import CONVOLUTIONS, Slide, slides_of
from ggjit.kernels.gpu.epilogues import epilogue_for, finish
from ggjit.kernels.gpu.ir import F32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import own_element, sweep
from ggjit.kernels.gpu.tiles import SharedTile, Sums, clamped, deepest, load_padded, summing
from ggjit.kernels.gpu.tuning import Tiling
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection
from ggjit.loops.ends import Epilogue

_FEWEST_TILED = 8  # filters in a group; with fewer, as in a depthwise convolution, a tile would be nearly empty


def _tap(image: View, window: Sequence[Slide], place: Sequence[Value], term: Value) -> Value:
    """Loads value number `term` of the window at a place in a (channels, *sizes) image. The padding is zero."""
    k = image.k
    channel, *taps = k.unravel(term, [image.shape[0], *(slide.taps for slide in window)])
    indices = [slide.source(output, tap) for slide, output, tap in zip(window, place, taps, strict=True)]
    within = ((index >= 0) & (index < k.size(size)) for index, size in zip(indices, image.shape[1:], strict=True))
    inside: Value = reduce(operator.and_, within)
    return inside.select(image[channel, *(inside.select(index, 0) for index in indices)], 0)


def _of_group(image: View, group: Value, weight: View) -> View:
    """The channels that a group's filters read."""
    return image.advanced(group * image.k.size(weight.shape[1] * image.strides[0]))


def _at(*indices: Value) -> Callable[[View], View]:
    return lambda view: view.at(*indices)


def convolve_directly(
    k: KernelBuilder,
    out: View,
    x: View,
    weight: View,
    epilogue: Epilogue,
    leaves: Sequence[View],
    window: Sequence[Slide],
    groups: int,
) -> None:
    """A thread to a result."""
    image, filter, *place = own_element(k, out.shape)
    source = _of_group(x.at(image), filter // max(upper(weight.shape[0]) // groups, 1), weight)
    total = k.variable(F32)
    for term in summing(k, [total], 0, product(weight.shape[1:]), 1, terms=1):
        factor = weight.at(filter).flat(term, len(window) + 1)[()]
        total.value = factor.fma(_tap(source, window, place, term), total.value)
    finish(epilogue, out, leaves, _at(image, filter, *place), [total.value])


def convolve_tiled(
    k: KernelBuilder,
    out: View,
    x: View,
    weight: View,
    epilogue: Epilogue,
    leaves: Sequence[View],
    window: Sequence[Slide],
    groups: int,
    tiling: Tiling,
    depth: int,
) -> None:
    """A tile's rows are filters of one group, and its columns are places in any of the images."""
    (group, across, down), places = k.group, (out.shape[0], *out.shape[2:])
    count, inner = upper(weight.shape[0]) // groups, upper(product(weight.shape[1:]))
    corner = down * tiling.height, across * tiling.width
    left, right, sums = (
        SharedTile(k, F32, tiling.height, depth),
        SharedTile(k, F32, tiling.width, depth),
        Sums(k, tiling),
    )

    def padded(read: Callable[[Value], Value], first: Value, length: int) -> list[Value]:
        terms = [first + ahead for ahead in range(length)]
        if inner % depth == 0:
            return [read(term) for term in terms]
        return [(term < inner).select(read(term.at_most(inner - 1)), 0) for term in terms]

    def filters(start: Value, row: Value, ahead: Value, length: int) -> list[Value]:
        source = weight.at(group * count + clamped(k, corner[0] + row, count, tiling.height))
        if (flat := source.layout.reshaped((inner,))) is not None:
            return load_padded(source.laid_out(flat), start + ahead, length, depth)
        return padded(lambda term: source.flat(term, len(window) + 1)[()], start + ahead, length)

    def windows(start: Value, column: Value, ahead: Value, length: int) -> list[Value]:
        image, *place = k.unravel(clamped(k, corner[1] + column, product(places), tiling.width), places)
        return padded(partial(_tap, _of_group(x.at(image), group, weight), window, place), start + ahead, length)

    for start in summing(k, sums.all, 0, inner, depth, terms=depth):
        left.fill(partial(filters, start))
        right.fill(partial(windows, start), transposed=True)
        sums.add_products(left, [right])
    for row, column, values in sums.drain(corner, (count, product(places))):
        image, *place = k.unravel(column, places)
        finish(epilogue, out, leaves, _at(image, group * count + row, *place), values)


def _launch(match: Match, generator: Callable[..., None], *options: object, grid: Shape, threads: int) -> list[Launch]:
    (node,), (epilogue, leaves, overwrites) = match.sources, epilogue_for(match)
    arguments = *node.inputs, epilogue, leaves, slides_of(node), node.attrs["groups"], *options
    return [Launch(generator, match.root, *arguments, grid=grid, threads=threads, overwrites=overwrites)]


@gpu_kernel(*CONVOLUTIONS, name="direct_convolution", priority=10, epilogue=True)
def direct_convolution(match: Match, selection: Selection) -> list[Launch]:
    return _launch(match, convolve_directly, **sweep(match.target, product(match.root.shape)))


def _filters_per_group(match: Match) -> int:
    (node,) = match.sources
    return int(upper(node.shape[1]) // node.attrs["groups"])


def _fills_tiles(match: Match) -> Support | bool:
    return _filters_per_group(match) >= _FEWEST_TILED or no(f"a group has fewer than {_FEWEST_TILED} filters")


@gpu_kernel(*CONVOLUTIONS, name="tiled_convolution", priority=20, supports=_fills_tiles, epilogue=True)
def tiled_convolution(match: Match, selection: Selection) -> list[Launch]:
    (node,), target, count = match.sources, match.target, _filters_per_group(match)
    places = product((node.shape[0], *node.shape[2:]))
    tiling = target.tuning.tiling.within(count, places)
    depth = deepest(target.shared_bytes, product(node.inputs[1].shape[1:]), [(F32, tiling.height), (F32, tiling.width)])
    grid = node.attrs["groups"], ceil_div(places, tiling.width), ceil_div(count, tiling.height)
    return _launch(match, convolve_tiled, tiling, depth, grid=grid, threads=tiling.threads)
