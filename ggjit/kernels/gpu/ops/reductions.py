"""Reductions, fused with the elementwise chain that feeds them. A long one is cut into pieces, then folded again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from ggjit.graph.dims import Shape, Size, product, same, upper
from ggjit.graph.dtypes import BOOL, FLOAT32, INT32, INT64, DType, promote
from ggjit.kernels.gpu import expressions, wide
from ggjit.kernels.gpu.expressions import EMITTERS, Expression
from ggjit.kernels.gpu.ir import F32, I32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.ops.elementwise import evaluate_run
from ggjit.kernels.gpu.registration import gpu_kernel
from ggjit.kernels.gpu.sweeps import Team, Teams, lie_across, run_at
from ggjit.kernels.gpu.tuning import BLOCK
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.gpu.wide import Element, Wide
from ggjit.kernels.registry import Match
from ggjit.kernels.selection import Selection
from ggjit.kernels.temporary import temporary

_COMBINERS = {
    "sum": "add",
    "mean": "add",
    "prod": "multiply",
    "any": "maximum",
    "all": "minimum",
    "max": "maximum",
    "min": "minimum",
    "argmax": "maximum",
    "argmin": "minimum",
}
_BUSY_THREADS = 1 << 16  # about as many as a large GPU runs at once
_FEWEST_STEPS = 32  # of one thread, to be worth a second launch

Partial = list[Value]
"""A running result: the words of a value, then its position for `argmax` and `argmin`."""


class Fold(NamedTuple):
    """How one op combines values, once they are of `dtype`."""

    op: str
    dtype: DType

    @classmethod
    def of(cls, op: str, operand: DType) -> Fold:
        if op in ("any", "all"):
            return cls(op, INT32)
        if operand.kind == "float" or (op == "mean" and operand is INT64):
            return cls(op, FLOAT32)
        return cls(op, INT64 if op in ("sum", "mean", "prod") else promote(operand, INT32))

    @property
    def finds_position(self) -> bool:
        return self.op.startswith("arg")

    @property
    def words(self) -> int:
        return self.dtype.block_bytes // 4 + self.finds_position

    def partial(self, element: Element, position: Value) -> Partial:
        value = wide.converted(wide.converted(element, BOOL) if self.op in ("any", "all") else element, self.dtype)
        return ([value.low, value.high] if isinstance(value, Wide) else [value]) + [position] * self.finds_position

    def value(self, partial: Partial) -> Any:
        return Wide(*partial[:2]) if self.dtype is INT64 else partial[0]

    def start(self, k: KernelBuilder) -> Partial:
        most = inf if self.dtype is FLOAT32 else 2 ** (8 * self.dtype.block_bytes - 1) - 1
        neutral = {"prod": 1, "all": 1, "min": most, "max": -most - 1}.get(self.op.removeprefix("arg"), 0)
        return self.partial(wide.number(k, neutral, self.dtype), k.constant(I32, 2**31 - 1))

    def combine(self, a: Partial, b: Partial) -> Partial:
        x, y = self.value(a), self.value(b)
        if not self.finds_position:
            return self.partial(EMITTERS[_COMBINERS[self.op]](x, y), a[-1])
        wins, ties = EMITTERS["less" if self.op == "argmax" else "greater"](x, y), EMITTERS["equal"](x, y)
        if x.is_float:  # as in NumPy, the first NaN wins
            wins, ties = wins | y.is_nan() & ~x.is_nan(), ties | x.is_nan() & y.is_nan()
        return list(map((wins | ties & (b[-1] < a[-1])).select, b, a))

    def over(self, k: KernelBuilder, team: Team, partials: Iterable[Partial]) -> Partial:
        """Folds what each thread of a team meets. `partials` may run inside a loop of its own."""
        running = [k.variable(word.type, word) for word in self.start(k)]
        for partial in partials:
            for variable, word in zip(running, self.combine([each.value for each in running], partial), strict=True):
                variable.value = word
        return team.combined([each.value for each in running], self.combine)

    def finish(self, k: KernelBuilder, out: View, team: Team, partial: Partial, count: Size) -> None:
        result = partial[-1] if self.finds_position else self.value(partial)
        if self.op == "mean":
            result = EMITTERS["divide"](wide.converted(result, FLOAT32), k.index(k.size(count)).to(F32))
        with k.when(team.is_real), k.when(team.lane == 0):
            wide.store(run_at(out, team.row, 1), 0, [result])


class Reduction(NamedTuple):
    """Folds `expression` over `axes` of `shape`. With several `pieces`, each has a result of its own."""

    fold: Fold
    expression: Expression
    shape: Shape
    axes: tuple[int, ...]
    pieces: int


def fold_rows(k: KernelBuilder, out: View, leaves: Sequence[View], reduction: Reduction, teams: Teams) -> None:
    fold, expression, shape, axes, pieces = reduction
    team, kept = Team(k, teams), [axis for axis in range(len(shape)) if axis not in axes]
    piece, result = k.unravel(team.row, [pieces, product(shape[axis] for axis in kept)])
    rows = [leaf.broadcast_to(shape).permuted((*kept, *axes)).flat(result, len(kept)) for leaf in leaves]

    def partials() -> Iterator[Partial]:
        for start in team.steps(piece, pieces):
            for ahead, element in enumerate(evaluate_run(k, expression, rows, start, teams.width)):
                yield fold.partial(element, start + ahead)

    total = fold.over(k, team, partials())
    if pieces == 1:
        fold.finish(k, out, team, total, teams.size)
    else:
        with k.when(team.is_real), k.when(team.lane == 0):
            out.at(result, piece).store(0, [word.bitcast(I32) for word in total])


def fold_pieces(k: KernelBuilder, out: View, pieces: View, fold: Fold, count: Size, teams: Teams) -> None:
    team, types = Team(k, teams), [word.type for word in fold.start(k)]
    partials = (
        list(map(Value.bitcast, pieces.at(team.row, start + ahead).load(0, fold.words), types))
        for start in team.steps()
        for ahead in range(teams.width)
    )
    fold.finish(k, out, team, fold.over(k, team, partials), count)


def _pieces(teams: Teams) -> int:
    steps = upper(teams.size) // (teams.span * teams.width)
    to_fill_the_device = min(_BUSY_THREADS // max(1, upper(teams.rows) * teams.span), steps // _FEWEST_STEPS)
    return max(1, to_fill_the_device, -(-steps * teams.width // BLOCK))


@gpu_kernel(*expressions.regions(_COMBINERS), name="reduce", attrs=expressions.ATTRS)
def reduce(match: Match, selection: Selection) -> list[Launch]:
    *chain, out = match.nodes
    (x,), axes, results = out.inputs, out.attrs["axis"], product(out.shape)
    expression, leaves = Expression.of(chain) if chain else (Expression(), [x])
    layouts = [leaf.layout for leaf in leaves if same(leaf.shape, x.shape)]
    across = any(lie_across(layout, axes) for layout in layouts[:1])
    teams = Teams.of(match.target, results, tuple(x.shape[axis] for axis in axes), across)
    reduction = Reduction(Fold.of(out.op, x.dtype), expression, x.shape, axes, pieces := _pieces(teams))
    if pieces == 1:
        return [Launch(fold_rows, out, leaves, reduction, teams, **teams.launch)]
    partials = temporary((results, pieces, reduction.fold.words), INT32)
    first, second = teams._replace(rows=results * pieces), Teams.of(match.target, results, (pieces,))
    return [
        Launch(fold_rows, partials, leaves, reduction, first, **first.launch),
        Launch(fold_pieces, out, partials, reduction.fold, teams.size, second, **second.launch),
    ]
