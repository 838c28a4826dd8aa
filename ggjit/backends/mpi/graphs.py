"""Puts the nodes of a split into a message, as the JSON records that saved graphs have too, and takes them out."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ggjit.backends.mpi import messages
from ggjit.errors import GraphError
from ggjit.graph import records
from ggjit.graph.building import new_tensor, new_tensors, with_inputs
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import Constant, Source
from ggjit.graph.node import TensorType
from ggjit.graph.op import CUSTOM_OPS, OPS
from ggjit.graph.records import Record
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


def write_params(params: Mapping[str, Any]) -> str:
    return json.dumps({name: records.Writer().value(value) for name, value in params.items()})


def read_params(text: str) -> dict[str, Any]:
    with records.reading("a backend's parameters"):
        return {name: _reader().value(value) for name, value in json.loads(text).items()}


def write_form(tensor: Tensor) -> str:
    return json.dumps(records.Writer().form(tensor))


def read_form(text: str) -> TensorType:
    with records.reading("a tensor's form"):
        return _reader().form(json.loads(text))


def leaf_kind(tensor: Tensor) -> str:
    """The leaf that stands for a tensor which comes from outside a graph."""
    return "constant" if isinstance(tensor, Constant) else "state" if isinstance(tensor, State | Write) else "input"


class Writer(records.Writer):
    """Lists some nodes, with the views that they read through, and a leaf for each tensor behind those."""

    def __init__(self, nodes: Iterable[Tensor] = (), *, names: bool = True, values: bool = False) -> None:
        super().__init__(labels=["name"] * names)
        self._sends_values, self._values = values, list[messages.Payload]()
        for node in nodes:
            if node.is_leaf or node.is_view:
                self._add_operand(node)
            elif node not in self.numbers:
                self._add_node(node)

    @property
    def message(self) -> messages.LoadGraph:
        return messages.LoadGraph(json.dumps(self.records, separators=(",", ":")), self._values)

    def add_leaf(self, tensor: Tensor) -> Writer:
        record = self.add_results({"op": leaf_kind(tensor), "number": len(self.numbers)}, [tensor])
        if self._sends_values and isinstance(tensor, Constant):
            record["values"] = len(self._values)
            self._values.append(messages.Payload.of(tensor.source.memory))
        return self

    def _add_operand(self, tensor: Tensor) -> None:
        views, base = [], tensor
        while base.is_view and base not in self.numbers:
            views.append(base)
            base = base.inputs[0]
        if base not in self.numbers:
            self.add_leaf(base)
        for view in reversed(views):
            self._add_node(view)

    def _add_node(self, node: Tensor) -> None:
        for operand in node.inputs:
            self._add_operand(operand)
        self.add(node)["after"] = [self.numbers[earlier] for earlier in node.after if earlier in self.numbers]


def read(message: messages.LoadGraph) -> list[Tensor]:
    """The results of all the nodes, by their numbers."""

    def make(record: Record, inputs: list[Tensor], forms: list[TensorType], attrs: dict[str, Any]) -> Sequence[Tensor]:
        first = _first_result(record, inputs, forms, attrs, message.values)
        after = records.numbered(reader.tensors, record.get("after", []))
        return (with_inputs(first, first.inputs, after) if after else first).results

    reader = records.Reader(make)
    with records.reading("the graph"):
        return reader.read(json.loads(message.nodes))


_reader = partial(records.Reader, lambda *_: ())
"""For values alone."""


def _first_result(
    record: Record,
    inputs: list[Tensor],
    forms: list[TensorType],
    attrs: dict[str, Any],
    values: Sequence[messages.Payload],
) -> Tensor:
    """Makes the very node that was sent, which rewrites may have made, and no op's function would."""
    name, (form, *more) = record["op"], forms
    op = CUSTOM_OPS.get(f"{record['module']}.{name}#{record['definition']}") if "module" in record else OPS.get(name)
    if op is None:
        raise GraphError(f"the op {name!r} is not defined on this rank")
    if op.name == "input":
        return new_tensor("input", (), *form, name=str(record["number"]))
    if op.name == "state":
        return State(*form)
    if op.name == "constant":
        payload = values[record["values"]] if "values" in record else None
        constant = Constant(AbsentSource() if payload is None else Source(payload.array), *form)
        if payload is not None and payload.size != constant.max_bytes:
            raise GraphError(f"a constant of {constant.max_bytes} bytes came with {payload.size} bytes")
        return constant
    if op.writes_state:
        if not inputs or not isinstance(inputs[0], State | Write):
            raise GraphError("it has no state to write to")
        return Write(name, inputs[0], *inputs[1:], **attrs)
    if more and not op.view:
        return new_tensors(op.name, inputs, forms, **attrs)[0]
    return new_tensor(op.name, inputs, *form, **attrs)
