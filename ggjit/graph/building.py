"""Makes nodes: new ones, as an op's function does, and copies on other inputs, as a rewrite does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from ggjit.errors import DTypeError
from ggjit.graph.dims import Shape, counts_needed
from ggjit.graph.dtypes import DType
from ggjit.graph.layout import Layout
from ggjit.graph.node import Node, TensorType
from ggjit.graph.origins import current_origin, inherited_origin
from ggjit.graph.scopes import Pin, current_pin, current_scope
from ggjit.graph.shapes import require_addressable
from ggjit.graph.tensor import Alias, Tensor

Handle = TypeVar("Handle", bound=Tensor)


def new_node(op: str, inputs: Iterable[Tensor], types: Sequence[TensorType], attrs: Mapping[str, Any]) -> Node:
    """A node in the current scope, with the current pin."""
    for shape, _ in types:
        require_addressable(op, shape)
    after = counts_needed(inputs := tuple(inputs), types, attrs)
    scope, pin = current_scope.get(), current_pin.get()
    node = Node(op, inputs, tuple(types), MappingProxyType(attrs), scope, pin, after, (), current_origin())
    definition = node.definition
    if not (definition.elementwise or definition.view or definition.function or definition.takes_complex):
        for operand in node.inputs:
            if operand.dtype.kind == "complex":
                raise DTypeError(f"{op}: takes real operands, not {operand.dtype}")
    return node


def new_tensor(op: str, inputs: Iterable[Tensor], shape: Shape, dtype: DType, /, **attrs: Any) -> Tensor:
    """The result of a new node that has just one."""
    node = new_node(op, inputs, (TensorType(shape, dtype),), attrs)
    return Tensor(node, 0, alias_of(node))


def new_tensors(op: str, inputs: Iterable[Tensor], types: Sequence[TensorType], /, **attrs: Any) -> tuple[Tensor, ...]:
    """The results of a new node that is neither a view nor a write, and may have several."""
    return new_node(op, inputs, types, attrs).results


def alias_of(node: Node) -> Alias | None:
    """Where the result of a view, or of a write in place, lies in the memory of its first input."""
    if view := node.definition.view:
        operand = node.inputs[0]
        return Alias(operand.home, view(operand.layout, **node.attrs), operand.base)
    return Alias(node.inputs[0].home) if node.definition.in_place else None


def with_inputs(tensor: Handle, inputs: Iterable[Tensor], after: Iterable[Tensor] = ()) -> Handle:
    """The same result of a copy of the tensor's node, which reads other inputs of the same shapes."""
    node = _copied_node(tensor, inputs, after, tensor.pin)
    return _handle_like(tensor, node, alias_of(node))


def with_pin(tensor: Handle, pin: Pin) -> Handle:
    """The same result of a copy of the tensor's node, which has another pin."""
    node = _copied_node(tensor, tensor.inputs, tensor.after, pin)
    return _handle_like(tensor, node, alias_of(node))


def with_layouts(
    tensor: Tensor, inputs: Iterable[Tensor], after: Iterable[Tensor], layouts: Sequence[Layout]
) -> list[Tensor]:
    """Copies a node so that it fills the same memory in other layouts, and returns the copy's results."""
    node = _copied_node(tensor, inputs, after, tensor.pin)
    return [_handle_like(x, node, Alias(x.home, layout)) for x, layout in zip(tensor.results, layouts, strict=True)]


def build_like(node: Tensor, *outer_scopes: str) -> None:
    """Gives the nodes that are built from now on the scope, the pin and the line of a node. Use a copied context."""
    current_scope.set((*outer_scopes, *node.scope))
    current_pin.set(node.pin)
    inherited_origin.set(node.node.origin)


def standing_for(new: Handle, old: Tensor) -> Handle:
    """Labels a new tensor as the one that now gives the value of an old one, and returns it."""
    new.stands_for, new.name = old.original, old.name
    return new


def _copied_node(tensor: Tensor, inputs: Iterable[Tensor], after: Iterable[Tensor], pin: Pin) -> Node:
    originals = tuple([result.original for result in tensor.results])
    old = tensor.node
    return Node(old.op, tuple(inputs), old.types, old.attrs, old.scope, pin, tuple(after), originals, old.origin)


def _handle_like(old: Handle, node: Node, alias: Alias | None) -> Handle:
    new = object.__new__(type(old))
    Tensor.__init__(new, node, old.number, alias)
    if type(old) is not Tensor:  # a constant's source, or a write's state
        vars(new).update(vars(old))
    new.name = old.name
    return new
