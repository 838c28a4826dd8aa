"""Kernels that move or decode values: `take`, `set_rows`, `concat` and dequantisation."""

from __future__ import annotations

from ggjit.graph.dims import Size, minimum, product
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.blocks import block_values
from ggjit.kernels.cpu.expressions import Expression, no_float64
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View, merged_axes
from ggjit.kernels.cpu.ops.elementwise import PIECE, map_rows
from ggjit.kernels.jit.values import I64, Index
from ggjit.kernels.quant.formats import format_of
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection


def _copy_row(k: KernelBuilder, target: View, source: View, start: Index, count: Index) -> None:
    if weights := format_of(source.dtype):
        for first in k.range(start, start + count, source.dtype.block_size):
            for group, values in enumerate(block_values(weights, k.isa, source.advanced(first).pointer)):
                target[Lanes(first + group * weights.group, weights.group)] = values
    else:
        for lanes in k.vector_range(count):
            target[lanes + start] = source[lanes + start]


def _copy(k: KernelBuilder, target: View, source: View) -> None:
    (target, source), _ = merged_axes([target, source], [range(len(target.shape))])
    for row in k.range(k.size(target.rows)):
        _copy_row(k, target.row(row), source.row(row), 0, k.size(target.shape[-1]))


def decodable(tensor: Tensor) -> Support | bool:
    if tensor.dtype.is_quantized and format_of(tensor.dtype) is None:
        return no(f"no weight format describes {tensor.dtype}")
    return True


def _reads_its_table(match: Match) -> Support | bool:
    return decodable(match.root.inputs[0]) and no_float64(match)


def decode_rows(k: KernelBuilder, out: View, x: View) -> None:
    size = x.shape[-1]
    for row, piece in k.parallel(x.rows, ceil_div(size, PIECE), bytes=5 * minimum(size, PIECE)):
        _copy_row(k, out.row(row), x.row(row), *k.span(piece, PIECE, size))


@register_kernel(
    "astype",
    name="dequantize",
    backend="cpu",
    priority=-10,
    supports=lambda match: match.root.inputs[0].dtype.is_quantized and _reads_its_table(match),
)
def dequantize(match: Match, selection: Selection) -> list[Launch]:
    return [Launch(decode_rows, match.root, *match.root.inputs)]


def take_rows(k: KernelBuilder, out: View, x: View, indices: View, axis: int) -> None:
    size, rank, count = x.shape[axis], len(indices.shape), product(indices.shape)
    for outer, position in k.parallel(product(x.shape[:axis]), count, bytes=8 * product(x.shape[axis + 1 :])):
        index = indices.flat(position, rank)[()].to(I64)
        k.check_index(index, -size, size)
        source = x.flat(outer, axis).at((index < 0).select(index + k.size(size), index))
        _copy(k, out.flat(outer, axis).flat(position, rank), source)


def take_elements(k: KernelBuilder, out: View, x: View, indices: View) -> None:
    """Along the last axis, where a row is one element: a gather."""
    size, length = x.shape[-1], indices.shape[-1]
    for outer, row in k.parallel(x.rows, indices.rows, bytes=32 * length):
        source, picks, target = x.row(outer), indices.row(row), out.flat(outer, len(x.shape) - 1).row(row)
        for lanes in k.vector_range(length):
            index = picks[lanes].to(I64)
            k.check_index(index, -size, size, lanes)
            target[lanes] = source.gather((index < 0).select(index + k.size(size), index), lanes)


@register_kernel("take", name="take", backend="cpu", supports=_reads_its_table)
def take(match: Match, selection: Selection) -> list[Launch]:
    (x, indices), axis = match.root.inputs, match.root.attrs["axis"]
    if axis == x.ndim - 1 and indices.ndim:
        return [Launch(take_elements, match.root, x, indices)]
    return [Launch(take_rows, match.root, x, indices, axis)]


def scatter_rows(k: KernelBuilder, state: View, indices: View, values: View, axis: int) -> None:
    """One unit does all the indices, in order: none is written if one is bad, and the last duplicate wins."""
    (count,), outer, inner = indices.shape, state.shape[:axis], state.shape[axis + 1 :]
    values = values.broadcast_to((*outer, count, *inner))
    for (part,) in k.parallel(product(outer), bytes=8 * product((count, *inner))):
        for position in k.range(k.size(count)):
            k.check_index(indices[position], 0, state.shape[axis])
        target, source = state.flat(part, axis), values.flat(part, axis)
        for position in k.range(k.size(count)):
            _copy(k, target.at(indices[position].to(I64)), source.at(position))


@register_kernel("set_rows", name="set_rows", backend="cpu", supports=no_float64)
def set_rows(match: Match, selection: Selection) -> list[Launch]:
    _, indices, values = match.root.inputs
    return [Launch(scatter_rows, match.root, indices, values, match.root.attrs["axis"])]


@register_kernel("concat", name="concat", backend="cpu", supports=no_float64)
def concat(match: Match, selection: Selection) -> list[Launch]:
    node, axis = match.root, match.root.attrs["axis"]
    launches = []
    start: Size = 0
    for part in node.inputs:
        ranges = tuple((start if a == axis else 0, size, 1) for a, size in enumerate(part.shape))
        place = Tensor("slice", [node], part.shape, node.dtype, ranges=ranges)
        launches.append(Launch(map_rows, place, Expression(), [part]))
        start += part.shape[axis]
    return launches
