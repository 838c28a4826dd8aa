"""Works out, before any call, the tensors that follow from constants and sizes alone.

This is how a model's shape arithmetic becomes expressions in Dims. An array that holds one has dtype `object`.
A size that follows from an input's values, such as the length of some speech, becomes a Dim that each call computes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit.errors import FormatError, ShapeError
from ggjit.formats.onnx import fractional
from ggjit.formats.onnx.sizes import COMPUTED, SymbolicSizes
from ggjit.graph import dims
from ggjit.graph.counts import counted
from ggjit.graph.dims import COUNTS, Expr, Size, dims_in, product, same, upper
from ggjit.graph.dtypes import BOOL, INT32, INT64, Array
from ggjit.graph.evaluation import evaluate, strided
from ggjit.graph.graph import ordered
from ggjit.graph.leaves import Constant, constant
from ggjit.graph.op import OPS
from ggjit.graph.shapes import MAX_RANK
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
    def __init__(self, sizes: SymbolicSizes) -> None:
        self._sizes = sizes
        self._sources: dict[Tensor, str | None] = {}
        self._values: dict[Tensor, Array] = {}

    def value(self, tensor: Tensor) -> Array:
        """Raises a ShapeError, with the reason, if only a call can tell."""
        if source := self.source(tensor):
            raise ShapeError(f"it depends on {source}")
        counts = {count.tensor for count in COUNTS.values()}  # a node waits for those, but does not read them
        for node in ordered([tensor], lambda x: x in self._values or (x in counts and self.source(x) is not None)):
            self._values[node] = self._computed(node)
        if fractional.has_fractions(self._values[tensor]):
            raise ShapeError("it is a fraction of a changing size")
        return self._values[tensor]

    def numbers(self, tensor: Tensor, what: str) -> Any:
        """The value as a number or a list. `what` is its name, for the refusal."""
        try:
            return self.value(tensor).tolist()
        except ShapeError as error:
            raise FormatError(f"its {what} must be known before a call, but {error}") from None

    def guess(self, tensor: Tensor | None) -> Any:
        """The value of a tensor with one element, or None if it is not known."""
        try:
            return None if tensor is None else self.value(tensor).item()
        except ShapeError:
            return None

    def sizes(self, tensor: Tensor, what: str) -> Any:
        """Like `numbers`, but integers that depend on data become Dims."""
        if source := self.source(tensor):
            self._count_parts(tensor, f"its {what} depends on {source}")
            self._sources.clear()
        return self.numbers(tensor, what)

    def bound(self, cause: str) -> int:
        """The most that a size can be which depends on data."""
        if (bound := self._sizes.computed_bound()) is None:
            raise FormatError(f"{cause}, so it needs a bound, as in dims={{{COMPUTED!r}: 1024}}")
        return bound

    def counted(self, number: Tensor, cause: str) -> Size:
        """An integer that depends on data, as a Dim."""
        bound = self.bound(cause)

        def refusal(value: int) -> Exception:
            return ShapeError(f"the model computed a size of {value:,}, but dims[{COMPUTED!r}] allows 0 to {bound:,}")

        return counted("load_onnx", number.reshape(()), bound, refusal)

    def _count_parts(self, tensor: Tensor, cause: str) -> None:
        """Goes back to where a shape was put together, so that its other uses get the same Dims."""
        size = product(tensor.shape)
        if not self.source(tensor) or tensor in self._values:
            return
        if tensor.is_view and same(product(tensor.base.shape), size):
            self._count_parts(tensor.base, cause)
        elif tensor.op in ("concat", "where", "equal") and tensor.ndim:
            for operand in tensor.inputs:
                self._count_parts(operand, cause)
        elif tensor.dtype.kind == "int" and isinstance(size, int) and size <= MAX_RANK:
            sizes = [self.counted(tensor.reshape(-1)[index] if tensor.ndim else tensor, cause) for index in range(size)]
            self._values[tensor] = np.array(sizes, object).reshape(tuple(map(upper, tensor.shape)))

    def distance(self, start: Tensor, end: Tensor) -> Any:
        """For two numbers of which the second is the first plus a known one, that one; and otherwise None."""
        start, end = (x.base if same(product(x.base.shape), 1) else x for x in (start, end))
        for first, second in (end.inputs, end.inputs[::-1]) if end.op == "add" and same(product(end.shape), 1) else ():
            if first is start or first.base is start:
                return self.guess(second)
        return None

    def folded(self, tensor: Tensor) -> Tensor:
        """A constant in place of one number that is known, such as a scale that was computed from a shape."""
        if tensor.is_leaf or upper(dims.product(tensor.shape)) != 1:
            return tensor
        try:
            value = self.value(tensor)
        except ShapeError:
            return tensor
        return tensor if value.dtype == object else constant(value, tensor.dtype)

    def source(self, tensor: Tensor) -> str | None:
        """What a tensor depends on that only a call has, if anything."""
        for node in ordered([tensor], self._sources):
            if node in self._values:
                self._sources[node] = None
            elif node.op in ("input", "state"):
                self._sources[node] = f"the values of the input {node.name!r}" if node.name else "values that change"
            else:
                self._sources[node] = next(filter(None, map(self._sources.get, node.inputs)), None)
        return self._sources[tensor]

    def _computed(self, node: Tensor) -> Array:
        if isinstance(node, Constant):
            return node.decoded()
        if node.definition.has_bodies:
            raise ShapeError(f"it depends on {node}, which could run for long")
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
