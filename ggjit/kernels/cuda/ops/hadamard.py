"""The Walsh-Hadamard transform in a warp's registers, with no shared memory and no barrier."""

from __future__ import annotations

from ggjit.graph.dims import product
from ggjit.graph.dtypes import FLOAT32
from ggjit.kernels.cuda.instructions import WARP
from ggjit.kernels.cuda.registration import cuda_kernel
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.views import View
from ggjit.kernels.in_place import overwritable
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection

_THREADS, _RUN = 128, 4
_LONGEST = 64 * WARP


def _lanes(size: int) -> int:
    return min(max(size // _RUN, 1), WARP)


def fwht_shuffled(k: KernelBuilder, out: View, x: View) -> None:
    """Each bit of the index is a stage, in any order: some bits choose among a thread's values, the others its lane."""
    size, rows = int(x.shape[-1]), k.index(k.size(x.rows))
    lanes, run = _lanes(size), min(size, _RUN)
    row, lane = divmod(k.group[0] * k.threads + k.thread, lanes)
    starts = [lane * run + first for first in range(0, size, lanes * run)]
    values = [value for start in starts for value in x.row(row.at_most(rows - 1)).load(start, run)]
    for bit in (1 << stage for stage in range(len(values).bit_length() - 1)):
        values = [values[at ^ bit] - x if at & bit else x + values[at ^ bit] for at, x in enumerate(values)]
    for bit in (1 << stage for stage in range(lanes.bit_length() - 1)):
        sign = (lane & bit == 0).select(1.0, -1.0)
        values = [value.fma(sign, k.shuffle_xor(value, bit)) for value in values]
    with k.when(row < rows):
        for number, start in enumerate(starts):
            out.row(row).store(start, [value * size**-0.5 for value in values[number * run :][:run]])


def _fits(match: Match) -> Support | bool:
    node = match.root
    return (node.dtype is FLOAT32 and int(node.shape[-1]) <= _LONGEST) or no("a warp's registers cannot hold a row")


@cuda_kernel("fwht", name="fwht_shuffled", supports=_fits)
def fwht(match: Match, selection: Selection) -> list[Launch]:
    out = match.root
    grid = [ceil_div(product(out.shape[:-1]), _THREADS // _lanes(int(out.shape[-1])))]
    return [
        Launch(fwht_shuffled, out, *out.inputs, grid=grid, threads=_THREADS, overwrites=overwritable(out, out.inputs))
    ]
