"""The norms and softmax, with a team of threads to a row."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ggjit.graph.dims import product
from ggjit.graph.shapes import replaced
from ggjit.kernels.fusion import overwritable
from ggjit.kernels.gpu.functions import quick_exp
from ggjit.kernels.gpu.ir import BOOL, F32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import Team, Teams, lie_across
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match
from ggjit.kernels.selection import Selection
from ggjit.kernels.series import LOWEST


def norm_rows(
    k: KernelBuilder, out: View, x: View, parameters: Sequence[View], teams: Teams, centred: bool, eps: float
) -> None:
    team, count = Team(k, teams), k.index(k.size(teams.size)).to(F32)
    source, width = x.row(team.row), teams.width
    mean = team.sums(lambda start: [source.load(start, width)])[0] / count if centred else None

    def deviations(start: Value) -> list[Value]:
        return [value if mean is None else value - mean for value in source.load(start, width)]

    def moments(start: Value) -> list[list[Value]]:
        values = deviations(start)
        return [[value * value for value in values], values][: 1 + centred]

    variance, *rest = (total / count for total in team.sums(moments, 1 + centred))
    if rest:  # what the mean lost in rounding, which matters when it dwarfs the spread
        variance = abs(variance - rest[0] * rest[0])
    scale = (variance + eps).apply("rsqrt")
    with k.when(team.is_real):
        for start in team.steps():
            values = [(value - rest[0] if rest else value) * scale for value in deviations(start)]
            for parameter, combine in zip(parameters, (Value.__mul__, Value.__add__), strict=False):
                values = list(map(combine, values, parameter.load(start, width)))
            out.row(team.row).store(start, values)


@gpu_kernel("rms_norm", "layer_norm", name="norm")
def norm(match: Match, selection: Selection) -> list[Launch]:
    out, (x, *parameters) = match.root, match.root.inputs
    teams = Teams.of(match.target, product(x.shape[:-1]), x.shape[-1:])
    options = teams, out.op == "layer_norm", out.attrs["eps"]
    return [
        Launch(norm_rows, out, x, parameters, *options, **teams.launch, overwrites=overwritable(out, [x], parameters))
    ]


def softmax_rows(k: KernelBuilder, out: View, x: View, axis: int, teams: Teams) -> None:
    """Three passes: the maximum, the sum of the weights, and the scaling."""
    team, order = Team(k, teams), (*(other for other in range(len(x.shape)) if other != axis), axis)
    source, target = (view.permuted(order).row(team.row) for view in (x, out))
    peaks = k.variable(F32, LOWEST)
    for start in team.steps():
        peaks.value = reduce(Value.at_least, source.load(start, teams.width), peaks.value)
    (peak,) = team.combined([peaks.value], lambda a, b: [a[0].at_least(b[0])])

    def weights(start: Value) -> list[Value]:
        return [quick_exp(value - peak) for value in source.load(start, teams.width)]

    (total,) = team.sums(lambda start: [weights(start)])
    scale = total.to(BOOL).select(1 / total, 0)
    with k.when(team.is_real):
        for start in team.steps():
            target.store(start, [weight * scale for weight in weights(start)])


@gpu_kernel("softmax", name="softmax")
def softmax(match: Match, selection: Selection) -> list[Launch]:
    out, (x,), axis = match.root, match.root.inputs, match.root.attrs["axis"]
    across = lie_across(x.layout, [axis])
    teams = Teams.of(match.target, product(replaced(x.shape, axis)), (x.shape[axis],), across)
    return [Launch(softmax_rows, out, x, axis, teams, **teams.launch, overwrites=overwritable(out, [x]))]
