"""Works out, before any call, the tensors that follow from constants and sizes alone.

This is how a model's shape arithmetic becomes expressions in Dims. An array that holds one has dtype `object`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit.errors import ShapeError
from ggjit.formats.onnx import fractional
from ggjit.graph import dims
from ggjit.graph.dims import Expr, dims_in, upper
from ggjit.graph.dtypes import BOOL, INT32, INT64, Array
from ggjit.graph.evaluation import evaluate, strided
from ggjit.graph.graph import ordered
from ggjit.graph.leaves import Constant, constant
from ggjit.graph.op import OPS
from ggjit.graph.tensor import Tensor

_MOST_ELEMENTS = 1 << 20
_AS_DEFINED = (
    *("add", "subtract", "multiply", "floor_divide", "remainder", "negative", "sum", "prod", "copy"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "where", "concat"),
)
_ON_SIZES: dict[str, Callable[..., Any] | None] = {
    **{name: OPS[name].evaluate for name in _AS_DEFINED},
    "maximum": np.frompyfunc(dims.maximum, 2, 1),
    "minimum": np.frompyfunc(dims.minimum, 2, 1),
    "abs": np.frompyfunc(lambda size: dims.maximum(size, -size), 1, 1),
    "floor": np.asarray,
    "ceil": np.asarray,
    "round": np.asarray,
    "full": lambda shape, value: np.full(shape, value, object),
    "astype": lambda x, dtype: x != 0 if dtype == BOOL else x,
    "take": lambda x, indices, axis: np.take(x, indices.astype(np.int64), axis),
}


class Knowledge:
    def __init__(self) -> None:
        self._input_behind: dict[Tensor, Tensor | None] = {}
        self._values: dict[Tensor, Array] = {}

    def value(self, tensor: Tensor) -> Array:
        """Raises a ShapeError, with the reason, if only a call can tell."""
        if (source := self._input(tensor)) is not None:
            raise ShapeError(f"it depends on the values of the input {source.name!r}")
        for node in ordered([tensor], self._values):
            self._values[node] = self._computed(node)
        if fractional.has_fractions(self._values[tensor]):
            raise ShapeError("it is a fraction of a changing size")
        return self._values[tensor]

    def folded(self, tensor: Tensor) -> Tensor:
        """A constant in place of one number that is known, such as a scale that was computed from a shape."""
        if tensor.is_leaf or upper(dims.product(tensor.shape)) != 1:
            return tensor
        try:
            value = self.value(tensor)
        except ShapeError:
            return tensor
        return tensor if value.dtype == object else constant(value, tensor.dtype)

    def _input(self, tensor: Tensor) -> Tensor | None:
        for node in ordered([tensor], self._input_behind):
            sources = (source for x in node.inputs if (source := self._input_behind[x]) is not None)
            self._input_behind[node] = node if node.op == "input" else next(sources, None)
        return self._input_behind[tensor]

    def _computed(self, node: Tensor) -> Array:
        if isinstance(node, Constant):
            return node.decoded()
        if dims_in(node.layout):
            raise ShapeError(f"it depends on {node}, which has no fixed shape or place")
        if math.prod(map(upper, node.shape)) > _MOST_ELEMENTS:
            raise ShapeError(f"it depends on {node}, which is too large to compute while loading")
        if node.is_view:
            base = self._values[node.base].reshape(-1)
            return _plainest(base[strided(np.arange(base.size), node.layout, {})], node)
        inputs = [self._values[operand] for operand in node.inputs]
        if not dims_in(node.attrs.values()) and all(values.dtype != object for values in inputs):
            return evaluate(node, inputs, {})
        if node.dtype.kind == "int" and node.dtype not in (INT32, INT64):
            raise ShapeError(f"it needs a changing size as {node.dtype}, in which it could wrap round")
        if fractional.concerns(node, inputs):
            return _plainest(fractional.computed(node, inputs), node)
        if (function := _ON_SIZES.get(node.op)) is None:
            raise ShapeError(f"it needs {node.op} of a changing size")
        return _plainest(function(*map(_as_sizes, inputs), **node.attrs), node)


def _as_sizes(values: Array) -> Array:
    if values.dtype == object or values.dtype == bool:
        return values
    return np.array(np.frompyfunc(int, 1, 1)(values), object)


def _plainest(values: Any, node: Tensor) -> Array:
    """An array of the node's dtype, unless it holds a changing size."""
    array = np.array(values, object)
    changes = any(isinstance(item, Expr | fractional.Ratio) for item in array.flat)
    return array if changes else array.astype(node.dtype.dtype)
