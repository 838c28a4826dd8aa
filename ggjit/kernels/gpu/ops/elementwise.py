"""Fused chains of elementwise ops, which also make every copy of a view; and `arange`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ggjit.graph.dims import Size, product, same, upper
from ggjit.graph.dtypes import INT64
from ggjit.graph.tensor import Tensor
from ggjit.kernels.fusion import overwritable
from ggjit.kernels.gpu import expressions, wide
from ggjit.kernels.gpu.expressions import EMITTERS, Expression, fits_registers
from ggjit.kernels.gpu.ir import F32, U32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import run_at, run_width, sweep, swept
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.values import Index
from ggjit.kernels.gpu.views import View, from_bits
from ggjit.kernels.gpu.wide import Element
from ggjit.kernels.registry import Match
from ggjit.kernels.selection import Selection

_TILE = 32


def evaluate_run(
    k: KernelBuilder, expression: Expression, leaves: Sequence[View], index: Index, width: int
) -> list[Element]:
    """The expression at some neighbouring elements of views of one shape."""
    runs = [wide.load(run_at(leaf, index, width), 0, width) for leaf in leaves]
    return [expression.evaluate_wide(k, [run[lane] for run in runs]) for lane in range(width)]


def map_elements(k: KernelBuilder, out: View, expression: Expression, leaves: Sequence[View]) -> None:
    width = run_width(out.shape)
    index = swept(k, product(out.shape), width)
    results = evaluate_run(k, expression, [leaf.broadcast_to(out.shape) for leaf in leaves], index, width)
    wide.store(run_at(out, index, width), 0, results)


def map_tiles(
    k: KernelBuilder, out: View, expression: Expression, leaves: Sequence[View], turned: int, axis: int
) -> None:
    """Leaf number `turned` runs along `axis`. It passes through shared memory, so that it too is read in order."""
    last = len(out.shape) - 1
    order = (*(other for other in range(last) if other != axis), axis, last)
    outer, top, left = k.group[0], k.group[1] * _TILE, k.group[2] * _TILE
    target, *sources = (view.broadcast_to(out.shape).permuted(order).flat(outer, last - 1) for view in (out, *leaves))
    height, width = map(k.size, target.shape)

    tile, pitch = k.shared(U32, _TILE * (_TILE + 1)), _TILE + 1  # an odd pitch spreads a column over the banks
    for place in k.range(k.thread, _TILE * _TILE, k.threads):
        column, row = divmod(place, _TILE)
        with k.when((top + row < height) & (left + column < width)):
            tile[row * pitch + column] = sources[turned].at(top + row, left + column).bits()[0]
    k.barrier()
    for place in k.range(k.thread, _TILE * _TILE, k.threads):
        row, column = divmod(place, _TILE)
        with k.when((top + row < height) & (left + column < width)):
            values = [
                from_bits([tile[row * pitch + column]], source.dtype)
                if number == turned
                else wide.load(source.at(top + row), left + column, 1)[0]
                for number, source in enumerate(sources)
            ]
            wide.store(target.at(top + row), left + column, [expression.evaluate_wide(k, values)])


def _turned(out: Tensor, leaves: Sequence[Tensor]) -> tuple[int, int] | None:
    """A leaf whose neighbours in memory lie along an earlier axis, and that axis, if tiles would be half full."""
    long = [axis for axis, size in enumerate(out.shape) if upper(size) >= _TILE // 2]
    for number, leaf in enumerate(leaves if out.ndim - 1 in long else ()):
        strides = leaf.layout._broadcast_to(out.shape).strides
        if leaf.dtype.block_bytes <= 4 and upper(strides[-1]) > 1:
            for axis in (axis for axis in long if same(strides[axis], 1)):
                return number, axis
    return None


def mapping(
    target: Target, out: Tensor, expression: Expression, leaves: Sequence[Tensor], overwrites: Iterable[Tensor] = ()
) -> Launch:
    if (turned := _turned(out, leaves)) is None:
        grid = sweep(target, product(out.shape), run_width(out.shape))
        return Launch(map_elements, out, expression, leaves, **grid, overwrites=overwrites)
    axis = turned[1]
    outer = product(size for other, size in enumerate(out.shape[:-1]) if other != axis)
    tiles, threads = [outer, ceil_div(out.shape[axis], _TILE), ceil_div(out.shape[-1], _TILE)], target.tuning.threads
    return Launch(map_tiles, out, expression, leaves, *turned, grid=tiles, threads=threads, overwrites=overwrites)


@gpu_kernel(
    *expressions.regions(expressions.OPS),
    name="elementwise",
    supports=lambda match: fits_registers(match.root),
    attrs=expressions.ATTRS,
)
def elementwise(match: Match, selection: Selection) -> list[Launch]:
    expression, leaves = Expression.of(match.nodes)
    return [mapping(match.target, match.root, expression, leaves, overwritable(match.root, leaves))]


def count_up(k: KernelBuilder, out: View, start: Size | float, step: float) -> None:
    index = swept(k, out.shape[0])
    if isinstance(start, float):
        out[index] = index.to(F32).fma(step, start)
    else:
        ahead = EMITTERS["multiply"](wide.Wide.of(index), wide.number(k, step, INT64))
        wide.store(out, index, [ahead + wide.number(k, start, INT64)])


@gpu_kernel("arange", name="arange", supports=lambda match: fits_registers(match.root))
def arange(match: Match, selection: Selection) -> list[Launch]:
    out = match.root
    return [Launch(count_up, out, out.attrs["start"], out.attrs["step"], **sweep(match.target, out.shape[0]))]
