"""Lets a transform work on tensors, whether it was called on those, on traced arrays, or on NumPy's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ggjit.errors import ArgumentError, DTypeError
from ggjit.frontends import trees
from ggjit.frontends.arguments import is_array
from ggjit.frontends.jit import Jitted, jit
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import is_weak, tensor_of
from ggjit.frontends.traced.numbers import can_vary
from ggjit.frontends.traced.protocols import Traced
from ggjit.frontends.traced.trace import current_trace
from ggjit.graph.dims import DataDim, Expr, dims_in
from ggjit.graph.dtypes import DType, promote
from ggjit.graph.graph import ordered
from ggjit.graph.node import next_serial
from ggjit.graph.operands import as_tensor, plain
from ggjit.graph.state import current_effects
from ggjit.graph.tensor import Tensor

_KINDS = ("bool", "int", "float", "complex")


def is_operand(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | Traced | Expr | int) or can_vary(leaf) or is_array(leaf)


def leaves(op: str, tree: Any) -> list[Any]:
    """The arrays and numbers in some nested containers, in which None holds a place."""
    found = [leaf for leaf in trees.leaves(tree) if leaf is not None]
    for leaf in found:
        if not is_operand(leaf):
            raise DTypeError(f"{op}: expected arrays in tuples, lists, dicts or dataclasses, not {type(leaf).__name__}")
    return found


def as_operand(leaf: Any) -> Tensor:
    """Under `jit`, a number gets NumPy's dtype."""
    return tensor_of(leaf) if current_trace.get() and not isinstance(leaf, Tensor) else as_tensor(leaf)


def beside(leaf: Any, dtype: DType) -> Tensor:
    """A leaf as a tensor. A Python number takes the dtype, unless that is of a lower kind."""
    own, dtype = plain(as_operand(leaf)), promote(dtype)
    if not is_weak(leaf) or _KINDS.index(own.dtype.kind) > _KINDS.index(dtype.kind):
        return own
    return own.astype(dtype) if isinstance(leaf, Traced) else as_tensor(leaf, dtype)


def tensors(op: str, tree: Any) -> list[Tensor]:
    return [*map(as_operand, leaves(op, tree))]


def filled(tree: Any, values: Iterable[Tensor]) -> Any:
    """A copy of the containers, with tensors in the places of their `leaves`. Under `jit`, arrays stay arrays."""
    remaining, is_traced = iter(values), current_trace.get() is not None

    def replace(leaf: Any) -> Any:
        if leaf is None:
            return None
        return TracedArray.result(next(remaining)) if is_traced and not isinstance(leaf, Tensor) else next(remaining)

    return trees.mapped(tree, replace)


def arranged_like(op: str, what: str, model: Any, tree: Any) -> list[Any]:
    """The `leaves` of some containers, in the order of those in others that must nest alike."""
    own, wanted = trees.children(tree), trees.children(model)
    if own is None and wanted is None and (model is None) == (tree is None):
        return leaves(op, tree)
    if own is None or wanted is None or own.keys() != wanted.keys():
        raise ArgumentError(f"{op}: {what} must nest alike, but one has {_outline(model)} for {_outline(tree)}")
    return [x for label, part in wanted.items() for x in arranged_like(op, what, part, own[label])]


def _outline(tree: Any) -> str:
    if (items := trees.children(tree)) is None:
        return "None" if tree is None else "an array"
    return f"a {type(tree).__name__} of {len(items) if isinstance(tree, tuple | list) else list(items)}"


def is_building(*arguments: Any) -> bool:
    """Whether a call is part of a graph that is being built."""
    try:
        return any(isinstance(x, Tensor | Expr) for x in trees.leaves(arguments)) or bool(current_effects.get())
    except RecursionError:
        raise ArgumentError("an argument contains itself, or is nested too deeply") from None


class _ReadsTheGraph(BaseException):
    """Ends the trace of a function that captured an input or a Dim, and so must be part of their graph."""


def _call(transform: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    own, start = {x.tensor.base for x in trees.leaves(arguments) if isinstance(x, TracedArray)}, next_serial()
    result = transform(*arguments)
    nodes = ordered(as_operand(x) for x in trees.leaves(result) if isinstance(x, Tensor | TracedArray))
    dims = dims_in((node.shape, *node.attrs.values()) for node in nodes)
    inputs = (node for node in nodes if node.op == "input" and node.node.serial < start)
    if not own.issuperset(inputs) or not all(isinstance(dim, DataDim) for dim in dims):
        raise _ReadsTheGraph
    return result


@functools.cache
def _jitted() -> Jitted:
    return jit(_call)


def applied(transform: Callable[..., Any], *arguments: Any) -> Any:
    """`transform(*arguments)`. On plain arrays it is compiled, as under `jit`, and gives arrays."""
    try:
        if not is_building(arguments):
            return _jitted()(transform, arguments)
    except _ReadsTheGraph:
        pass
    return transform(*arguments)
