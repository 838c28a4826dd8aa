"""Turns the symbolic sizes of a model's inputs into Dims."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Iterable, Mapping
from numbers import Integral

import onnx

from ggjit.errors import ArgumentError
from ggjit.graph.dims import Dim, Expr, Shape, Size, bounds, dims_in, is_size, upper

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_LONGEST_FORMULA = 200
_HYPHENATED = re.compile(r"\w+(-\w+)+")
_PLACEHOLDERS = ("None", "-1")  # what some exporters call every axis that has no name

COMPUTED = "computed"
"""The entry of `dims` that bounds every size which a model computes from its inputs' values."""


class SymbolicSizes:
    """Axes with a placeholder for a name share a bound. If `tied`, those at one position share their size too."""

    def __init__(self, dims: Mapping[str, Size], inputs: Iterable[onnx.ValueInfoProto], tied: bool = False) -> None:
        if not isinstance(dims, Mapping):
            raise ArgumentError(f"load_onnx: dims must map names to bounds, as in {{'batch': 8}}, not be {dims!r}")
        self._given = {name: _size(name, bound) for name, bound in dims.items()}
        self._names = {size.dim_param for value in inputs for size in value.type.tensor_type.shape.dim} | set(dims)
        self._placeholder_bounds = {name: dims[name] for name in _PLACEHOLDERS if isinstance(dims.get(name), Integral)}
        self._tied, self._placeholders = tied, list[str]()
        self.changing = [dim.name for dim in dims_in(self._given.values()) if dim.name != COMPUTED]
        self.unused = list(dims)
        self.missing: dict[str, None] = {}
        """The names that have no bound. Each is 1 for now, so that the rest of the model can be checked."""

    @property
    def could_tie(self) -> bool:
        """Whether several inputs so far have the same placeholder at the same position."""
        return len(set(self._placeholders)) < len(self._placeholders)

    def computed_bound(self) -> int | None:
        return upper(self._named(COMPUTED)) if COMPUTED in self._given else None

    def shape_of(self, value: onnx.ValueInfoProto) -> Shape:
        """A size with neither a value nor a name is named by its place, as in "x[0]"."""
        return tuple(
            size.dim_value
            if size.HasField("dim_value") and size.dim_value >= 0
            else self._axis(size.dim_param, f"{value.name}[{axis}]", axis)
            for axis, size in enumerate(value.type.tensor_type.shape.dim)
        )

    def _axis(self, name: str, place: str, axis: int) -> Size:
        if name in ("", "?") or (name in _PLACEHOLDERS and place in self._given):
            return self._named(place)
        if name not in self._placeholder_bounds:
            return self._spelled(name)
        self._named(name)
        self._placeholders.append(position := f"{name}[{axis}]")
        self.changing.append(own := position if self._tied else place)
        return _size(own, self._placeholder_bounds[name])

    def _spelled(self, text: str) -> Size:
        """Exporters name a size that follows from others by its formula, such as "past + 1"."""
        if text in self._given or len(text) > _LONGEST_FORMULA:
            return self._named(text)
        words = (word for word in text.split("-") if not word.isdigit())
        if _HYPHENATED.fullmatch(text) and not self._names.issuperset(words):  # "batch-size", but not "tokens-1"
            return self._named(text)
        try:
            formula = ast.parse(text, mode="eval").body
        except (SyntaxError, ValueError):
            return self._named(text)
        return self._computed(formula) if isinstance(formula, ast.BinOp) else self._named(text)

    def _computed(self, formula: ast.expr) -> Size:
        match formula:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                size: Size = _OPERATORS[type(op)](self._computed(left), self._computed(right))
                return size
            case ast.Constant(int(number)):
                return number
        return self._named(ast.unparse(formula))

    def _named(self, name: str) -> Size:
        if name not in self._given:
            self.missing[name] = None
        elif name in self.unused:
            self.unused.remove(name)
        return self._given.get(name, 1)


def _size(name: str, bound: Size) -> Size:
    if not isinstance(bound, Expr):
        if not is_size(bound) or bound < 1:
            raise ArgumentError(f"load_onnx: the bound of {name!r} must be a positive integer or a Dim, not {bound!r}")
        bound = Dim(name, min=1, max=bound)
    low, high = bounds(bound)
    return low if low == high else bound
