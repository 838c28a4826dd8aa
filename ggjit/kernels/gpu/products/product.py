"""A matched product in the one form that every kernel takes: rows of activations against rows of weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ggjit.graph.dims import Size, product, same, upper
from ggjit.graph.dtypes import INT64
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.blocks import decodable
from ggjit.kernels.gpu.epilogues import epilogue_for
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.values import Value
from ggjit.kernels.gpu.views import View
from ggjit.kernels.registry import Match, Support, no

_FEW_COLUMNS = 4  # a tile would be nearly empty


def _weights(node: Tensor) -> Tensor:
    return node.inputs[1] if node.op == "linear" else node.inputs[1].mT


def form_a_gate(first: Tensor, second: Tensor) -> bool:
    """Whether one kernel can compute two products, as they read the same activations."""
    (x, w), (other_x, other_w) = first.inputs, second.inputs
    return x is other_x and w.dtype is other_w.dtype and w.ndim == other_w.ndim == 2


def is_multipliable(node: Tensor) -> Support | bool:
    return no("it has no 64-bit arithmetic") if node.dtype is INT64 else decodable(node.inputs[1])


class Product:
    """`x` is (*batch, ..., depth) and each of `weights` is (*batch, columns, depth). A gate has two."""

    def __init__(self, match: Match) -> None:
        nodes = match.sources
        self.node, self.out = nodes[0], match.root
        self.target: Target = match.target
        self.x, self.weights = self.node.inputs[0], [_weights(node) for node in nodes]
        self.batch = self.node.shape[:-2] if self.weights[0].ndim > 2 else ()
        if self.batch:
            self.x, *self.weights = (broadcast_to(x, (*self.batch, *x.shape[-2:])) for x in (self.x, *self.weights))
        self.rows = product(self.node.shape[len(self.batch) : -1])
        self.columns, self.depth = self.weights[0].shape[-2:]
        self.epilogue, self.leaves, self._overwrites = epilogue_for(match)

    @property
    def is_transposed(self) -> bool:
        return not same(self.weights[0].layout.strides[-1], 1)

    @property
    def when_many(self) -> Size:
        """Positive at the sizes that repay tiles."""
        return 0 if upper(self.columns) <= _FEW_COLUMNS else self.rows - self.target.tuning.few_rows

    @property
    def when_few(self) -> Size:
        return 1 - self.when_many

    def launch(
        self,
        generator: Callable[..., None],
        activations: Any,
        *options: Any,
        grid: Sequence[Size],
        threads: int,
        when: Size,
        merge_key: Hashable = None,
    ) -> Launch:
        """A launch of `generator(k, out, activations, weights, epilogue, leaves, *options)`.

        The batch leads the grid.
        """
        arguments = activations, self.weights, self.epilogue, self.leaves, *options
        grid = product(self.batch), *grid
        return Launch(
            generator,
            self.out,
            *arguments,
            grid=grid,
            threads=threads,
            when=when,
            overwrites=self._overwrites,
            merge_key=merge_key,
        )


def element_at(batch: Value, axes: int, row: Value, column: Value) -> Callable[[View], View]:
    """Finds one result in a view whose first `axes` axes are the batch."""
    return lambda view: view.flat(batch, axes).row(row).at(column)
