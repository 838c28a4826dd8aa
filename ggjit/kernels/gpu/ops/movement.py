"""Kernels that move elements: `take`, `set_rows`, `concat` and `pad`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ggjit.graph.dims import Shape, Size, maximum, product, same, upper
from ggjit.graph.ops.padding import Widths
from ggjit.graph.shapes import replaced
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu import wide
from ggjit.kernels.gpu.expressions import Expression, fits_registers
from ggjit.kernels.gpu.ir import BOOL, I32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.ops.elementwise import mapping
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import run_at, run_width, sweep, swept
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection

_STEPS = 4  # of each thread of `set_rows`
_MOST_ROWS = 1 << 16  # each row of `set_rows` looks through all the indices


def _move(target: View, source: View, index: Value, width: int) -> None:
    wide.store(run_at(target, index, width), 0, wide.load(run_at(source, index, width), 0, width))


def gather(k: KernelBuilder, out: View, x: View, indices: View, axis: int) -> None:
    size, rank, inner = x.shape[axis], len(indices.shape), x.shape[axis + 1 :]
    width = run_width(inner)
    first = swept(k, product(out.shape), width)
    outer, position, start = k.unravel(first, [product(x.shape[:axis]), product(indices.shape), product(inner)])
    index = indices.flat(position, rank)[()]
    with k.when(k.check_index("take", index, -size, size)):
        source = x.flat(outer, axis).at((index < 0).select(index + k.size(size), index).known(natural=True))
        _move(out.flat(outer, axis).flat(position, rank), source, start, width)


@gpu_kernel("take", name="take", supports=lambda match: fits_registers(match.root))
def take(match: Match, selection: Selection) -> list[Launch]:
    out, (x, indices), axis = match.root, match.root.inputs, match.root.attrs["axis"]
    grid = sweep(match.target, product(out.shape), run_width(x.shape[axis + 1 :]))
    return [Launch(gather, out, x, indices, axis, **grid)]


def scattering(target: Target, count: Size, units: Size) -> dict[str, Any]:
    """The grid for `scattered`: some workgroups for each index."""
    threads = target.tuning.threads
    return {"grid": [count, ceil_div(units, _STEPS * threads)], "threads": threads}


def scattered(k: KernelBuilder, indices: View, size: Size, units: Size) -> Iterator[tuple[Value, Value, Value]]:
    """Yields a position in `indices`, its index, and each of this thread's units of that row's work.

    It yields nothing if any index is bad, here or in an earlier kernel, or if a later position has the same index.
    """
    (position, piece), (count,) = k.group, indices.shape
    index, vetoes = indices[position], k.variable(I32, k.has_failed().to(I32))
    for other in k.spread(k.size(count)):
        is_inside = k.check_index("set_rows", indices[other], 0, size)
        vetoes.value |= (~is_inside | (other > position) & (indices[other] == index)).to(I32)
    with k.when(k.reduce(vetoes.value) == 0):
        first = piece * (_STEPS * k.threads)
        for unit in k.range(first + k.thread, (first + _STEPS * k.threads).at_most(k.size(units)), k.threads):
            yield position, index.known(natural=True), unit


def _row_units(shape: Shape, axis: int) -> tuple[Size, int]:
    width = run_width(shape[axis + 1 :])
    return product(replaced(shape, axis)) // width, width


def scatter(k: KernelBuilder, state: View, indices: View, values: View, axis: int) -> None:
    order = (axis, *(other for other in range(len(state.shape)) if other != axis))
    units, width = _row_units(state.shape, axis)
    values = values.broadcast_to(replaced(state.shape, axis, *indices.shape))
    for position, index, unit in scattered(k, indices, state.shape[axis], units):
        _move(state.permuted(order).at(index), values.permuted(order).at(position), unit * width, width)


def scatters(match: Match) -> Support | bool:
    return upper(match.root.inputs[1].shape[0]) <= _MOST_ROWS or no(f"it writes at most {_MOST_ROWS} rows at once")


@gpu_kernel("set_rows", name="set_rows", supports=scatters)
def set_rows(match: Match, selection: Selection) -> list[Launch]:
    state, (_, indices, values), axis = match.root, match.root.inputs, match.root.attrs["axis"]
    grid = scattering(match.target, indices.shape[0], _row_units(state.shape, axis)[0])
    return [Launch(scatter, state, indices, values, axis, **grid)]


def _places(node: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each part of a concatenation, after the view of the result that it fills."""
    axis = node.attrs["axis"]
    start: Size = 0
    for part in node.inputs:
        ranges = tuple((start if a == axis else 0, size, 1) for a, size in enumerate(part.shape))
        yield Tensor("slice", [node], part.shape, node.dtype, ranges=ranges), part
        start += part.shape[axis]


@gpu_kernel("concat", name="concat", piecemeal=True)
def concat(match: Match, selection: Selection) -> list[Launch]:
    return [mapping(match.target, place, Expression(), [part]) for place, part in _places(match.root)]


def _source(k: KernelBuilder, index: Value, size: Size, mode: str) -> Value:
    """Where a position outside an axis reads it."""
    last = k.index(k.size(size - 1))
    if mode == "wrap":
        return index % k.size(size)
    if mode == "reflect":
        return last - abs(index % k.size(maximum(2 * size - 2, 1)) - last)
    return index.at_most(last).at_least(0)


def add_border(k: KernelBuilder, out: View, x: View, widths: Widths, mode: str, value: float) -> None:
    index = swept(k, product(out.shape))
    places: list[Value] = []
    is_inside = k.constant(BOOL, True)
    for place, size, sides in zip(k.unravel(index, out.shape), x.shape, widths, strict=True):
        shifted = place - k.size(sides[0])
        places.append(place if same(sides, (0, 0)) else _source(k, shifted, size, mode))
        if mode == "constant" and not same(sides, (0, 0)):
            is_inside &= (shifted >= 0) & (shifted < k.size(size))
    with k.when(is_inside):
        wide.store(run_at(out, index, 1), 0, wide.load(run_at(x.at(*places), 0, 1), 0, 1))
    with k.when(~is_inside):
        wide.store(run_at(out, index, 1), 0, [wide.number(k, value, out.dtype)])


@gpu_kernel("pad", name="pad")
def pad(match: Match, selection: Selection) -> list[Launch]:
    out = match.root
    border = (out.attrs[name] for name in ("widths", "mode", "value"))
    return [Launch(add_border, out, *out.inputs, *border, **sweep(match.target, product(out.shape)))]
