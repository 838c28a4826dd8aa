"""Registers flash attention. A step has launches for few queries and one for many, of which a call runs either."""

from __future__ import annotations

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import FLOAT16
from ggjit.kernels.gpu.attention.problem import ATTRS, WithMergedHeads
from ggjit.kernels.gpu.attention.streamed import LARGEST_DIM, streamed
from ggjit.kernels.gpu.attention.tiled import tiled
from ggjit.kernels.gpu.launch import Launch, reachable
from ggjit.kernels.gpu.registration import gpu_kernel, has_f16
from ggjit.kernels.registry import Match, Support, no
from ggjit.kernels.selection import Selection


def _launches(match: Match, halves: bool) -> list[Launch]:
    when_many = match.nodes[0].shape[-2] - match.target.tuning.few_rows
    return reachable(*streamed(match, 1 - when_many), tiled(match, when_many, halves))


def _fits(match: Match) -> Support | bool:
    largest = max(upper(x.shape[-1]) for x in match.nodes[0].inputs[:3])
    return largest <= LARGEST_DIM or no(f"its heads have at most {LARGEST_DIM} dimensions")


@gpu_kernel(WithMergedHeads(), name="flash", priority=20, supports=_fits, attrs=ATTRS)
def flash(match: Match, selection: Selection) -> list[Launch]:
    return _launches(match, halves=False)


def _has_halves(match: Match) -> Support | bool:
    halves = any(x.dtype is FLOAT16 for x in match.nodes[0].inputs[1:3])
    return _fits(match) if halves else no("neither the keys nor the values are float16")


@gpu_kernel(WithMergedHeads(), name="flash_f16", priority=40, requires=has_f16, supports=_has_halves, attrs=ATTRS)
def flash_f16(match: Match, selection: Selection) -> list[Launch]:
    return _launches(match, halves=True)
