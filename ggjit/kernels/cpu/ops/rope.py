"""Rotary position embedding. A unit is one token, whose angles serve all its heads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64
from ggjit.kernels.cpu.expressions import no_float64, overwritable
from ggjit.kernels.cpu.functions import sin_cos_of_turns
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import View
from ggjit.kernels.jit.values import F64
from ggjit.kernels.registry import Match, Support, no, register_kernel
from ggjit.kernels.selection import Selection

_MOST_PAIRS = 1 << 16  # their sines and cosines must fit in scratch


def rotate(
    k: KernelBuilder, out: View, x: View, positions: View, frequencies: Sequence[float], interleaved: bool
) -> None:
    shape = (1, *x.shape)[-max(3, len(x.shape)) :]
    *batch, heads, tokens, dim = shape
    out, x, positions = out.broadcast_to(shape), x.broadcast_to(shape), positions.broadcast_to(shape[:-1])
    pairs = len(frequencies)
    # Interleaved pairs have each angle twice, the first negated, so that both values take one formula.
    rates = [sign * rate for rate in frequencies for sign in (-1, 1)] if interleaved else frequencies
    turns = View(k, k.table(F64, [rate / math.tau for rate in rates]), FLOAT64, (len(rates),), (1,))
    sines, cosines = k.scratch(FLOAT32, len(rates)), k.scratch(FLOAT32, len(rates))

    for *index, token in k.parallel(*batch, tokens, flops=60 * len(rates), bytes=8 * heads * dim):
        position = positions[(*index, 0, token)].to(F64)
        for lanes in k.vector_range(len(rates)):
            sines[lanes], cosines[lanes] = sin_cos_of_turns(turns[lanes] * position)
        for head in k.range(k.size(heads)):
            source, target = x.at(*index, head, token), out.at(*index, head, token)
            for lanes in k.vector_range(len(rates)):
                first, sine, cosine = source[lanes], sines[lanes], cosines[lanes]
                if interleaved:
                    partner = first.shuffle(lane ^ 1 for lane in range(lanes.count))
                    target[lanes] = first.fma(cosine, partner * sine)
                else:
                    second = source[lanes + pairs]
                    target[lanes] = first.fma(cosine, -second * sine)
                    target[lanes + pairs] = second.fma(cosine, first * sine)
            for lanes in k.vector_range(dim - 2 * pairs):
                target[lanes + 2 * pairs] = source[lanes + 2 * pairs]


def _fits(match: Match) -> Support:
    if upper(match.root.shape[-1]) > 2 * _MOST_PAIRS:
        return no(f"it rotates at most {_MOST_PAIRS} pairs")
    return no_float64(match)


@register_kernel("rope", name="rope", backend="cpu", supports=_fits, attrs=["interleaved"])
def rope(match: Match, selection: Selection) -> list[Launch]:
    node = match.root
    x, positions = node.inputs
    options = node.attrs["frequencies"], node.attrs["interleaved"]
    return [Launch(rotate, node, x, positions, *options, overwrites=overwritable(node, [x], [positions]))]
