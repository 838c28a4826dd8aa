"""The elementwise chain that a product or a convolution applies to its sums before it stores them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ggjit.graph.dtypes import DType
from ggjit.graph.patterns import Region, Uses
from ggjit.graph.tensor import Tensor
from ggjit.kernels.fusion import overwritable
from ggjit.kernels.gpu import expressions
from ggjit.kernels.gpu.expressions import Expression, is_fusable, rounded_to
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match


@dataclass(frozen=True)
class WithEpilogue:
    """One of `ops` alone; or an elementwise chain with the one, or the two twins, that feed it."""

    ops: tuple[str, ...]
    accepts: Callable[[Tensor], object] = lambda node: True
    are_twins: Callable[[Tensor, Tensor], bool] = lambda first, second: False

    @property
    def roots(self) -> Collection[str]:
        return (*self.ops, *expressions.OPS)

    def _is_source(self, node: Tensor) -> bool:
        return node.op in self.ops and bool(self.accepts(node))

    def match(self, root: Tensor, uses: Uses) -> tuple[Tensor, ...] | None:
        if not is_fusable(root):
            return (root,) if root.op in self.ops else None
        region = Region(
            (), lambda node: is_fusable(node) or self._is_source(node), expressions.LONGEST, self._is_source
        )
        nodes = region.match(root, uses)
        if not (found := [node for node in nodes if node.op in self.ops]):
            return None
        twins = [other for other in found[1:] if self.are_twins(found[0], other)]
        return tuple(node for node in nodes if node.op not in self.ops or node in {found[0], *twins[:1]})


def sources(match: Match) -> list[Tensor]:
    """The nodes that feed a match's chain."""
    return [node for node in match.nodes if node.op not in expressions.OPS]


class Epilogue(NamedTuple):
    expression: Expression
    dtype: DType
    """Of the sums."""

    @classmethod
    def of(cls, match: Match) -> tuple[Epilogue, list[Tensor], list[Tensor]]:
        """The epilogue, the tensors that it reads, and those whose memory the result may take."""
        given = sources(match)
        expression, leaves = Expression.of([node for node in match.nodes if node.op in expressions.OPS], given)
        return (
            cls(expression, given[0].dtype),
            leaves,
            overwritable(match.root, leaves, [x for n in given for x in n.inputs]),
        )

    def write(self, out: View, leaves: Sequence[View], element: Callable[[View], View], sums: Sequence[Value]) -> None:
        """Stores one result. `element` finds it in a view of the output's shape."""
        others = [element(leaf.broadcast_to(out.shape))[()] for leaf in leaves]
        given = [rounded_to(each, self.dtype) for each in sums]
        element(out)[()] = self.expression.evaluate(out.k, [*given, *others])
