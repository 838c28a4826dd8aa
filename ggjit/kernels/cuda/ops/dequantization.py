"""Dequantisation of a whole tensor, with 16-byte loads and stores."""

from __future__ import annotations

from ggjit.graph.dims import product
from ggjit.kernels.cuda.instructions import WARP, finish_copies
from ggjit.kernels.cuda.registration import cuda_kernel
from ggjit.kernels.cuda.staging import Strip
from ggjit.kernels.gpu.blocks import decodable
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection

_WARPS, _STRIP, _PIECE = 4, 1024, 4


def decode_strips(k: KernelBuilder, out: View, x: View) -> None:
    """A warp to a strip of a row."""
    (warp, lane), sizes = divmod(k.thread, WARP), (x.rows, ceil_div(x.shape[-1], _STRIP))
    number, count = k.group[0] * _WARPS + warp, k.index(k.size(product(sizes)))
    row, turn = k.unravel(number.at_most(count - 1), sizes)
    start, strip = turn * _STRIP, Strip(k, x.row(row), _STRIP)
    strip.fetch(0, start)
    finish_copies(k)
    k.return_if(number >= count)
    for ahead in k.range(lane * _PIECE, (k.size(x.shape[-1]) - start).at_most(_STRIP), WARP * _PIECE):
        out.row(row).store(start + ahead, strip.piece(0, start, ahead, _PIECE).values())


def _reads_blocks(match: Match) -> Support | bool:
    x = match.root.inputs[0]
    return decodable(x) if x.dtype.is_quantized else no("it reads only quantised tensors")


@cuda_kernel("astype", name="dequantize_staged", supports=_reads_blocks)
def dequantize_staged(match: Match, selection: Selection) -> list[Launch]:
    out = match.root
    strips = product((*out.shape[:-1], ceil_div(out.shape[-1], _STRIP)))
    return [Launch(decode_strips, out, *out.inputs, grid=[ceil_div(strips, _WARPS)], threads=_WARPS * WARP)]
