"""Follows changing sizes through float arithmetic, as in `int(width * 0.5)`, until they are whole numbers again.

A value on the way is a quotient of two sizes, together with what the model's floats make of it. When it is rounded, the
two are compared at every size within the bounds, so that the result is the model's own.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ggjit.errors import ShapeError
from ggjit.graph.dims import Expr, Size, dims_in, evaluate, lower, maximum, positive_part, upper
from ggjit.graph.dtypes import Array, DType
from ggjit.graph.op import OPS
from ggjit.graph.tensor import Tensor

_MOST_COMBINATIONS = 1 << 24  # of the Dims' values; float32 counts no further
_LARGEST_DENOMINATOR = 1 << 12  # the constant 0.33333334 is taken for a third, and the comparison shows if it is not

SizeGrid = Mapping[str, Array]
"""The values of some Dims by name, shaped to broadcast against each other."""


@dataclass(frozen=True, eq=False)
class Ratio:
    numerator: Size
    denominator: Size
    """It is positive."""
    floats: Callable[[SizeGrid], Any]
    """What the model computes."""
    sources: tuple[Size, ...]
    """The sizes that `floats` reads."""

    @classmethod
    def of(cls, value: Any, dtype: DType) -> Ratio:
        if isinstance(value, Ratio):
            return value
        if isinstance(value, Expr):
            return cls(value, 1, lambda grid: np.asarray(evaluate(value, grid)).astype(dtype.dtype), (value,))
        if not math.isfinite(value):
            raise ShapeError(f"it mixes a changing size with {value}")
        ratio = Fraction(float(value)).limit_denominator(_LARGEST_DENOMINATOR)
        return cls(ratio.numerator, ratio.denominator, lambda grid: np.asarray(value, dtype.dtype), ())


def _grid(*values: Ratio) -> SizeGrid:
    """Returns every combination of the Dims that some values depend on."""
    dims = dims_in(value.sources for value in values)
    if math.prod(dim.max - dim.min + 1 for dim in dims) > _MOST_COMBINATIONS:
        raise ShapeError(f"it computes in floats with {', '.join(map(str, dims))}, whose bounds are too large for that")
    axes = np.ix_(*(np.arange(dim.min, dim.max + 1) for dim in dims))
    return {dim.name: axis for dim, axis in zip(dims, axes, strict=True)}


def _divided(a: Size, b: Size, c: Size, d: Size) -> tuple[Size, Size]:
    if lower(c) <= 0 <= upper(c):
        raise ShapeError(f"it divides by {c}, which can be zero")
    return (a * d, b * c) if lower(c) > 0 else (-a * d, -b * c)


_ARITHMETIC: dict[str, Callable[..., tuple[Size, Size]]] = {  # on a / b and c / d
    "add": lambda a, b, c, d: (a * d + c * b, b * d),
    "subtract": lambda a, b, c, d: (a * d - c * b, b * d),
    "multiply": lambda a, b, c, d: (a * c, b * d),
    "divide": _divided,
    "maximum": lambda a, b, c, d: (maximum(a * d, c * b), b * d),
    "minimum": lambda a, b, c, d: (-maximum(-a * d, -c * b), b * d),
    "negative": lambda a, b: (-a, b),
    "abs": lambda a, b: (maximum(a, -a), b),
    "astype": lambda a, b: (a, b),
}
_ROUNDINGS: dict[str, tuple[Callable[[Size, Size], Size], Any]] = {
    "floor": (operator.floordiv, np.floor),
    "ceil": (lambda a, b: (a + b - 1) // b, np.ceil),
    "round": (lambda a, b: (2 * a + b) // (2 * b) - positive_part(1 - (2 * a - b) % (4 * b)), np.rint),  # ties to even
    "astype": (lambda a, b: positive_part(a) // b - positive_part(-a) // b, np.trunc),
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_MOVES = ("where", "concat", "take", "copy")


def has_fractions(values: Array) -> bool:
    """Whether an array holds a fraction of a changing size."""
    return values.dtype == object and any(isinstance(item, Ratio) for item in values.flat)


def _is_whole(item: Any) -> bool:
    return not isinstance(item, Ratio) and (isinstance(item, Expr) or float(item).is_integer())


def concerns(node: Tensor, inputs: Sequence[Array]) -> bool:
    """Whether a node that reads changing sizes has fractions among its operands, or can make some."""
    return node.op == "divide" or not all(_is_whole(item) for values in inputs for item in values.flat)


def computed(node: Tensor, inputs: Sequence[Array]) -> Any:
    definition: Any = OPS[node.op].evaluate
    if node.op in _MOVES:
        whole = np.frompyfunc(lambda item: item if isinstance(item, Expr) or not _is_whole(item) else int(item), 1, 1)
        operands = (x if x.dtype.kind in "biu" else np.array(whole(x), object) for x in inputs)
        return definition(*operands, **node.attrs)
    function: Callable[..., Any]
    if node.op in _COMPARISONS:
        function = partial(_compared, definition)
    elif node.op in _ARITHMETIC and node.dtype.kind == "float":
        function = partial(_combined, node)
    elif node.op in _ROUNDINGS and node.dtype.kind != "bool":
        function = partial(_rounded, *_ROUNDINGS[node.op])
    else:
        raise ShapeError(f"it needs {node.op} of a fraction of a changing size")
    dtype = node.inputs[0].dtype
    return np.frompyfunc(lambda *items: function(*(Ratio.of(x, dtype) for x in items)), len(inputs), 1)(*inputs)


def _combined(node: Tensor, *operands: Ratio) -> Ratio | float:
    """Returns a plain number if the result is the same at every size, as `2 * width / width` is."""
    definition: Any = np.asarray if node.op == "astype" else OPS[node.op].evaluate
    numerator, denominator = _ARITHMETIC[node.op](*(n for x in operands for n in (x.numerator, x.denominator)))

    def floats(grid: SizeGrid) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(definition(*(x.floats(grid) for x in operands))).astype(node.dtype.dtype)

    result = Ratio(numerator, denominator, floats, tuple(dims_in(x.sources for x in operands)))
    if dims_in([denominator]) or not dims_in([numerator]):
        values = floats(_grid(result))
        if (values == values.flat[0]).all():
            return float(values.flat[0])
    return result


def _rounded(on_sizes: Callable[[Size, Size], Size], on_floats: Any, value: Ratio) -> Size:
    size, grid = on_sizes(value.numerator, value.denominator), _grid(value)
    if not np.all(on_floats(value.floats(grid).astype(np.float64)) == evaluate(size, grid)):
        raise ShapeError(f"the rounding errors of its floats make it differ from {size} at some sizes")
    return size


def _compared(holds: Any, a: Ratio, b: Ratio) -> bool:
    grid = _grid(a, b)
    verdicts = np.asarray(holds(a.floats(grid), b.floats(grid)))
    if verdicts.any() != verdicts.all():
        raise ShapeError("it makes a comparison whose answer changes with the sizes")
    return bool(verdicts.all())
