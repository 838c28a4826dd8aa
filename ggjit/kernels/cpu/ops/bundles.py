"""Copies one result out of the bundle that an op with several results wrote."""

from __future__ import annotations

from ggjit.graph.dims import Size, minimum, product
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.registry import Match, register_kernel
from ggjit.kernels.selection import Selection

PIECE = 4096


def copy_out(k: KernelBuilder, out: View, bundle: View, start: Size) -> None:
    size = product(out.shape)
    target = out.laid_out(Layout.dense((size,)))
    source = View(k, bundle.pointer.offset(k.size(start)), out.dtype, target.shape, target.strides)
    for (piece,) in k.parallel(ceil_div(size, PIECE), bytes=2 * out.dtype.block_bytes * minimum(size, PIECE)):
        first, count = k.span(piece, PIECE, size)
        for lanes in k.vector_range(count):
            target[lanes + first] = source[lanes + first]


@register_kernel("unpack", name="unpack", backend="cpu")
def unpack(match: Match, selection: Selection) -> list[Launch]:
    return [Launch(copy_out, match.root, *match.root.inputs, match.root.attrs["start"])]
