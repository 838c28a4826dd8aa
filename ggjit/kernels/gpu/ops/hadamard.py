"""The fast Walsh-Hadamard transform, of whole rows in shared memory."""

from __future__ import annotations

from ggjit.graph.dims import product
from ggjit.kernels.butterflies import butterflies
from ggjit.kernels.gpu.ir import F32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import run_at
from ggjit.kernels.gpu.views import View
from ggjit.kernels.in_place import overwritable
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection

_RADIX = 8
"""A thread transforms so many values in registers, between two barriers."""


def transform_rows(k: KernelBuilder, out: View, x: View, length: int) -> None:
    """A workgroup has `length` elements, which are one row or several."""
    size, first, count = int(x.shape[-1]), k.group[0] * length, k.size(product(x.shape))
    tile = k.shared(F32, length)
    for place in k.range(k.thread, length, k.threads):
        tile[place] = run_at(x, (first + place).at_most(count - 1), 1)[0]
    distance = 1
    while distance < size:
        k.barrier()
        radix = min(_RADIX, size // distance)
        for unit in k.range(k.thread, length // radix, k.threads):
            block, offset = divmod(unit, distance)
            places = [(block * radix + n) * distance + offset for n in range(radix)]
            for place, value in zip(places, butterflies([tile[place] for place in places]), strict=True):
                tile[place] = value
        distance *= radix
    k.barrier()
    for place in k.range(k.thread, length, k.threads):
        with k.when(first + place < count):
            run_at(out, first + place, 1)[0] = tile[place] * size**-0.5


def _fits(match: Match) -> Support | bool:
    most = match.target.shared_bytes // 4
    return match.root.shape[-1] <= most or no(f"shared memory holds a row of at most {most}")


@gpu_kernel("fwht", name="fwht", supports=_fits)
def fwht(match: Match, selection: Selection) -> list[Launch]:
    out, threads = match.root, match.target.tuning.threads
    length = max(int(out.shape[-1]), _RADIX * threads)
    grid, overwrites = [ceil_div(product(out.shape), length)], overwritable(out, out.inputs)
    return [Launch(transform_rows, out, *out.inputs, length, grid=grid, threads=threads, overwrites=overwrites)]
