"""Dequantisation, of a whole tensor or of the rows that `take` picks from a table."""

from __future__ import annotations

from ggjit.graph.dims import product
from ggjit.kernels.gpu.blocks import decodable, read_piece
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import own_element, sweep
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection

_PIECE = 4  # one wide store, so that those of neighbouring threads coalesce


def _own_piece(k: KernelBuilder, out: View) -> list[Value]:
    """The row of the output that a thread works on, and which piece of it."""
    return own_element(k, (out.rows, out.shape[-1] // _PIECE))


def decode_rows(k: KernelBuilder, out: View, x: View) -> None:
    row, piece = _own_piece(k, out)
    out.row(row).store(piece * _PIECE, read_piece(x.row(row), piece * _PIECE, _PIECE).values())


def decode_taken(k: KernelBuilder, out: View, table: View, indices: View, axis: int) -> None:
    (row, piece), size = _own_piece(k, out), table.shape[axis]
    outer, position, inner = k.unravel(
        row, [*map(product, (table.shape[:axis], indices.shape, table.shape[axis + 1 : -1]))]
    )
    index = indices.flat(position, len(indices.shape))[()]
    with k.when(k.check_index("take", index, -size, size)):
        source = table.flat(outer, axis).at((index < 0).select(index + k.size(size), index)).row(inner)
        out.row(row).store(piece * _PIECE, read_piece(source, piece * _PIECE, _PIECE).values())


def reads_blocks(match: Match) -> Support | bool:
    x = match.root.inputs[0]
    if not x.dtype.is_quantized:
        return no("it reads only quantised tensors")
    return decodable(x) if x.layout._has_whole_blocks(x.dtype.block_size) else no("the view cuts through blocks")


@gpu_kernel("astype", "take", name="dequantize", priority=10, supports=reads_blocks)
def dequantize(match: Match, selection: Selection) -> list[Launch]:
    node, pieces = match.root, sweep(match.target, product(match.root.shape), _PIECE)
    if node.op == "take":
        return [Launch(decode_taken, node, *node.inputs, node.attrs["axis"], **pieces)]
    return [Launch(decode_rows, node, *node.inputs, **pieces)]
