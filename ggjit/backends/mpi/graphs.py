"""Turns tensors into the nodes of a message, and back. It knows no op: a node is a name and plain attributes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ggjit.backends.mpi import messages
from ggjit.errors import GraphError
from ggjit.graph import dims
from ggjit.graph.building import new_tensor, new_tensors, with_inputs
from ggjit.graph.dims import Expr, Size
from ggjit.graph.dtypes import BYTES, Array, as_dtype
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.node import TensorType
from ggjit.graph.op import CUSTOM_OPS, OPS, CustomName
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor


class ValuesNeeded(BaseException):
    """Raised on reading a constant whose values were not sent.

    It is no `Exception`, which a kernel's check may catch.
    """


class AbsentSource(Source):
    """A constant's bytes stay on rank 0 until there is a buffer for them."""

    def __init__(self) -> None:
        pass

    @property
    def memory(self) -> Array:  # type: ignore[override]
        raise ValuesNeeded("the values of a constant were read too late to send them")


def as_text(text: str) -> str:
    """Escapes any lone surrogate in the text, because UTF-8 cannot encode one."""
    return text.encode(errors="backslashreplace").decode()


def write_attribute(value: Any) -> messages.Attribute:
    if isinstance(value, Layout):
        shape, strides = ([*map(_write_size, sizes)] for sizes in (value.shape, value.strides))
        return messages.Layout(shape, strides, _write_size(value.offset))
    if isinstance(value, tuple):
        return messages.Tuple([write_attribute(item) for item in value])
    if isinstance(value, Expr):
        return _write_size(value)
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is int:
        fits = -(2**63) <= value < 2**64
    else:
        fits = as_text(value) == value if type(value) is str else value is None or type(value) in (bool, float)
    if not fits:
        raise GraphError(f"{value!r} is not plain data, so it cannot be sent to another rank")
    return value  # type: ignore[no-any-return]


def read_attribute(value: messages.Attribute) -> Any:
    if isinstance(value, messages.Layout):
        return Layout((*map(_read_size, value.shape),), (*map(_read_size, value.strides),), _read_size(value.offset))
    if isinstance(value, messages.Tuple):
        return tuple(map(read_attribute, value.items))
    return _read_size(value) if isinstance(value, messages.Polynomial) else value


def _write_size(size: Size) -> messages.Size:
    def variable(each: Any) -> messages.Dim | messages.Quotient | messages.PositivePart:
        match [*map(_write_size, each.operands)]:
            case [dividend, divisor]:
                return messages.Quotient(dividend, divisor)
            case [operand]:
                return messages.PositivePart(operand)
        return messages.Dim(str(write_attribute(each.text)), each.low, each.high)

    if not isinstance(size, Expr):
        return int(size)
    return messages.Polynomial([(factor, [*map(variable, monomial)]) for monomial, factor in size.polynomial.items()])


def _read_size(size: messages.Size) -> Size:
    def variable(each: messages.Dim | messages.Quotient | messages.PositivePart) -> Size:
        if isinstance(each, messages.Dim):
            return dims.Dim(each.name, min=each.min, max=each.max)
        if isinstance(each, messages.PositivePart):
            return dims.positive_part(_read_size(each.operand))
        return dims.as_size(_read_size(each.dividend) // _read_size(each.divisor))

    if isinstance(size, int):
        return size
    return dims.as_size(sum(factor * dims.product(map(variable, monomial)) for factor, monomial in size.terms))


def write_form(tensor: Tensor) -> messages.TensorForm:
    return messages.TensorForm([*map(_write_size, tensor.shape)], tensor.dtype.name)


def read_form(form: messages.TensorForm) -> TensorType:
    shape = tuple(map(_read_size, form.shape))
    if any(dims.upper(size) < 0 for size in shape):
        raise GraphError(f"{shape} is not a shape")
    return TensorType(shape, BYTES if form.dtype == BYTES.name else as_dtype(form.dtype))


def leaf_kind(tensor: Tensor) -> str:
    """The leaf that stands for a tensor which comes from outside a graph."""
    return "constant" if isinstance(tensor, Constant) else "state" if isinstance(tensor, State | Write) else "input"


class Writer:
    """Lists some nodes, with the views that they read through, and a leaf for each tensor behind those."""

    def __init__(self, nodes: Iterable[Tensor] = (), *, names: bool = True, values: bool = False) -> None:
        self._names, self._values = names, values
        self.numbers: dict[Tensor, int] = {}
        self.nodes: list[messages.Node] = []
        for node in nodes:
            if node.is_leaf or node.is_view:
                self.operand(node)
            elif node not in self.numbers:
                self._add_node(node)

    def operand(self, tensor: Tensor) -> int:
        views, base = [], tensor
        while base.is_view and base not in self.numbers:
            views.append(base)
            base = base.inputs[0]
        if base not in self.numbers:
            values = messages.Payload.of(base.source.memory) if self._values and isinstance(base, Constant) else None
            self._add([base], leaf_kind(base), values=values)
        for view in reversed(views):
            self._add_node(view)
        return self.numbers[tensor]

    def _add_node(self, node: Tensor) -> None:
        self._add(
            node.results,
            as_text(node.op.address if isinstance(node.op, CustomName) else node.op),
            inputs=tuple(map(self.operand, node.inputs)),
            after=tuple(self.numbers[earlier] for earlier in node.after if earlier in self.numbers),
            attrs={name: write_attribute(value) for name, value in node.attrs.items()},
        )

    def _add(self, results: Sequence[Tensor], op: str, **fields: Any) -> None:
        name = as_text(results[0].name) if results[0].name and self._names else None
        for result in results:
            self.numbers[result] = len(self.numbers)
        self.nodes.append(messages.Node(op, [*map(write_form, results)], name, **fields))


def read(nodes: Sequence[messages.Node]) -> list[Tensor]:
    """The results of all the nodes, by their numbers."""
    tensors: list[Tensor] = []
    for node in nodes:
        number = len(tensors)
        if node.op not in OPS and node.op not in CUSTOM_OPS:
            raise GraphError(f"the op {node.op!r} is not defined on this rank")
        if any(earlier >= number for earlier in (*node.inputs, *node.after)):
            raise GraphError(f"node {number}, {node.op}, needs a node that does not come before it")
        if not node.forms:
            raise GraphError(f"node {number}, {node.op}, has no result")
        form, *more = map(read_form, node.forms)
        tensor = _first_result(node, form, more, [tensors[earlier] for earlier in node.inputs], number)
        if tensor.result_count != len(node.forms):
            raise GraphError(f"node {number}, {node.op}, cannot have {len(node.forms)} results")
        if tensor.dtype is not form.dtype or len(tensor.layout.shape) != len(form.shape):
            raise GraphError(f"node {number} is {tensor}, but was sent as {form.shape} {form.dtype}")
        if node.after:
            tensor = with_inputs(tensor, tensor.inputs, [tensors[earlier] for earlier in node.after])
        tensor.name = node.name
        tensors += tensor.results
    return tensors


def _first_result(
    node: messages.Node, form: TensorType, more: Sequence[TensorType], inputs: list[Tensor], number: int
) -> Tensor:
    attrs = {name: read_attribute(value) for name, value in node.attrs.items()}
    if node.op == "input":
        return new_tensor("input", (), *form, name=str(number))
    if node.op == "state":
        return State(*form)
    if node.op == "constant":
        constant = Constant(AbsentSource() if node.values is None else Source(node.values.array), *form)
        if node.values is not None and node.values.size != constant.max_bytes:
            raise GraphError(
                f"node {number}, a constant of {constant.max_bytes} bytes, came with {node.values.size} bytes"
            )
        return constant
    op = OPS[node.op] if node.op in OPS else CUSTOM_OPS[node.op]
    if op.writes_state:
        if not inputs or not isinstance(inputs[0], State | Write):
            raise GraphError(f"node {number}, {node.op}, has no state to write to")
        return Write(node.op, inputs[0], *inputs[1:], **attrs)
    if more and not op.view:
        return new_tensors(op.name, inputs, [form, *more], **attrs)[0]
    return new_tensor(op.name, inputs, *form, **attrs)
