"""Checks a call's inputs, and finds the live sizes from their shapes, before any kernel runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import ArgumentError, GraphError, ShapeError
from ggjit.graph.arrays import convert
from ggjit.graph.dims import (
    DataDim,
    Dim,
    Size,
    Sizes,
    checked_sizes,
    data_dims_in,
    dims_in,
    evaluate,
    exact_quotient,
    key,
    lower,
    resolve,
    split_constant,
)
from ggjit.graph.dtypes import Array
from ggjit.graph.evaluation import check_indices, strided
from ggjit.graph.graph import Graph
from ggjit.graph.layout import Layout
from ggjit.graph.op import Guard, guards_of
from ggjit.graph.tensor import Tensor

_REMEMBERED_SHAPES = 256


@dataclass(eq=False, slots=True)
class CallShapes:
    """What follows from one set of input shapes."""

    sizes: Sizes
    results: list[tuple[tuple[int, ...], np.dtype[Any]]]
    """The shape and dtype of each output, and then of each count. One whose size depends on data is empty here."""


def check_guards(guards: Iterable[Guard], sizes: Sizes) -> None:
    for margin, error_type, message in guards:
        if evaluate(margin, sizes) < 0:
            raise error_type(f"{message}, at the sizes { ({dim.name: sizes[dim.name] for dim in dims_in([margin])}) }")


class _DimSource(NamedTuple):
    """A Dim's value is `(an input's size along an axis − constant) / factor`."""

    dim: Dim
    position: int
    axis: int
    constant: Size
    factor: int


class _IndexCheck(NamedTuple):
    op: str
    position: int
    layout: Layout | None
    """Which elements of the input are indices, if not all."""
    start: Size
    stop: Size


class InputSignature:
    def __init__(self, graph: Graph) -> None:
        self.names = tuple(graph.inputs)
        self._inputs = tuple(graph.inputs.values())
        self._dtypes = [(name, tensor.dtype.dtype) for name, tensor in graph.inputs.items()]
        self._results = [((0,) if data_dims_in(x.shape) else x.shape, x.dtype.dtype) for x in graph.results]
        self._results += [((), np.dtype(np.int64))] * len(data_dims_in(graph.dims))
        self._sources = self._find_sources([dim for dim in graph.dims if not isinstance(dim, DataDim)])
        undecided: dict[object, Guard] = {}
        for guard in (guard for node in graph.nodes for guard in guards_of(node) if lower(guard.margin) < 0):
            undecided.setdefault(key(guard.margin), guard)  # the earliest node is the nearest to the cause
        self._guards = [guard for guard in undecided.values() if not data_dims_in([guard.margin])]
        self.late_guards = [guard for guard in undecided.values() if data_dims_in([guard.margin])]
        """Those that must wait for a size that depends on data."""
        self._index_checks = self._find_index_checks(graph.nodes)
        self._known: dict[tuple[tuple[int, ...], ...], CallShapes] = {}

    def _find_sources(self, dims: Sequence[Dim]) -> list[_DimSource]:
        sources: dict[str, _DimSource] = {}
        for position, tensor in enumerate(self._inputs):
            if late := data_dims_in(tensor.shape):
                raise GraphError(f"{tensor} cannot have the size {late[0]}, which is known only during the call")
            for axis, size in enumerate(tensor.shape):
                constant, rest = split_constant(size)
                for dim in dims_in([rest]):
                    if isinstance(factor := exact_quotient(rest, dim), int):
                        sources.setdefault(dim.name, _DimSource(dim, position, axis, constant, factor))
        for dim in dims:
            if dim.name not in sources:
                raise GraphError(
                    f"no input has Dim {dim.name!r} as a size, so a call cannot give its value; "
                    "an input that nothing reads counts only if it is named in Graph(outputs, inputs=)"
                )
        return list(sources.values())

    def _find_index_checks(self, nodes: Sequence[Tensor]) -> list[_IndexCheck]:
        checks: dict[object, _IndexCheck] = {}
        for node in nodes:
            if node.definition.indices and (valid := node.definition.indices(node)):
                indices = node.inputs[valid.position]
                if indices.base.op == "input" and not data_dims_in([indices.layout, valid]):
                    position = self.names.index(indices.base.attrs["name"])
                    layout = indices.layout if indices.is_view else None
                    check = _IndexCheck(node.op, position, layout, valid.start, valid.stop)
                    checks.setdefault(key(check[1:]), check)
        return list(checks.values())

    def in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        if len(inputs) != len(self.names) or not all(map(inputs.__contains__, self.names)):
            raise self._wrong_names(inputs)
        return list(map(inputs.__getitem__, self.names))

    def read(self, inputs: Sequence[Any]) -> tuple[list[Array], CallShapes]:
        """The inputs, in the order of `names`, as clean arrays."""
        arrays: list[Array] = []
        shapes = []
        for (name, dtype), array in zip(self._dtypes, inputs, strict=True):
            if not (type(array) is np.ndarray and array.dtype is dtype and array.flags.carray):
                array = convert(f"input {name!r}", array, self._inputs[len(arrays)].dtype)
            arrays.append(array)
            shapes.append(array.shape)
        live = self._known.get(tuple(shapes)) or self._learn(tuple(shapes))
        for op, position, layout, start, stop in self._index_checks:
            indices = arrays[position] if layout is None else strided(arrays[position].reshape(-1), layout, live.sizes)
            check_indices(op, indices, evaluate(start, live.sizes), evaluate(stop, live.sizes))
        return arrays, live

    def index_ranges(self, sizes: Sizes) -> list[tuple[int, int, int]]:
        """For each input that holds indices: its position, and the start and stop of their valid range."""
        return [(each.position, evaluate(each.start, sizes), evaluate(each.stop, sizes)) for each in self._index_checks]

    def _wrong_names(self, inputs: Mapping[str, Any]) -> ArgumentError:
        faults = [f"input {name!r} is missing" for name in self.names if name not in inputs]
        faults += [f"there is no input {name!r}" for name in inputs if name not in self.names]
        return ArgumentError(f"{', and '.join(faults)}; the plan takes {list(self.names)}")

    def _learn(self, shapes: tuple[tuple[int, ...], ...]) -> CallShapes:
        def mismatch(position: int, detail: str = "") -> ShapeError:
            name, expected = self.names[position], self._inputs[position].shape
            return ShapeError(f"input {name!r}: expected shape {expected}, got {shapes[position]}{detail}")

        for position, tensor in enumerate(self._inputs):
            if len(shapes[position]) != tensor.ndim:
                raise mismatch(position)
        sizes = {}
        for dim, position, axis, constant, factor in self._sources:
            sizes[dim.name] = (shapes[position][axis] - constant) // factor
            try:
                checked_sizes([dim], sizes)
            except ShapeError as error:
                raise mismatch(position, f": {error}") from None
        for position, tensor in enumerate(self._inputs):
            if resolve(tensor.shape, sizes) != shapes[position]:
                used = {dim.name for dim in dims_in(tensor.shape)}
                origins = (s for s in self._sources if s.dim.name in used)
                found = (f"; {s.dim} is {sizes[s.dim.name]} in input {self.names[s.position]!r}" for s in origins)
                raise mismatch(position, "".join(found))
        check_guards(self._guards, sizes)
        if len(self._known) >= _REMEMBERED_SHAPES:
            self._known.clear()
        live = CallShapes(sizes, [(resolve(shape, sizes), dtype) for shape, dtype in self._results])
        return self._known.setdefault(shapes, live)
