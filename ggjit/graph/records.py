"""Turns nodes into records that JSON can hold, and back. Saved graphs and MPI's messages are made of these.

    {"op": "softmax", "inputs": [0], "attrs": {"axis": 1}, "results": [{"shape": [3, 5], "dtype": "float32"}]}

The results of a list of records are numbered in order, and `inputs` holds such numbers. Saved files have this layout,
so it cannot change; docs/saving.md describes it.
"""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from ggjit.errors import Error, GraphError
from ggjit.graph import dims
from ggjit.graph.bodies import Body, parameter
from ggjit.graph.counts import counted
from ggjit.graph.dims import Dim, Expr, Size, renamed
from ggjit.graph.dtypes import BYTES, as_dtype
from ggjit.graph.graph import ordered
from ggjit.graph.layout import Layout
from ggjit.graph.node import TensorType
from ggjit.graph.op import CustomName
from ggjit.graph.ops import control
from ggjit.graph.scopes import current_pin, current_scope
from ggjit.graph.shapes import as_shape, as_sizes
from ggjit.graph.tensor import Tensor

Record: TypeAlias = dict[str, Any]


class Writer:
    """Lists nodes, each after its inputs. `labels` says which of "name", "scope" and "pin" are kept."""

    def __init__(self, labels: Container[str] = ("name", "scope", "pin"), outermost: Writer | None = None) -> None:
        self.records: list[Record] = []
        self.numbers: dict[Tensor, int] = {}
        self._labels, self._outermost = labels, outermost

    def add(self, node: Tensor) -> Record:
        record: Record = {"op": str(node.op)}
        if isinstance(node.op, CustomName):
            record |= {"module": node.definition.build.__module__, "definition": node.op.address.rpartition("#")[2]}
        if node.inputs:
            record["inputs"] = [self.numbers[x] for x in node.inputs]
        attrs = dict(node.attrs)
        sizes = attrs.pop("sizes") if node.definition.has_bodies else ()
        if attrs:
            record["attrs"] = {
                k: self._body(x, sizes) if isinstance(x, Body) else self.value(x) for k, x in attrs.items()
            }
        return self.add_results(record, node.results)

    def add_results(self, record: Record, results: Sequence[Tensor]) -> Record:
        """Lists a record as the source of some tensors."""
        record["results"] = [
            self.form(x) | ({"name": x.name} if x.name and "name" in self._labels else {}) for x in results
        ]
        labels = {"scope": list(results[0].scope), "pin": getattr(results[0].pin, "name", results[0].pin)}
        record |= {key: label for key, label in labels.items() if label and key in self._labels}
        for result in results:
            self.numbers[result] = len(self.numbers)
        self.records.append(record)
        return record

    def form(self, tensor: Tensor) -> Record:
        return {"shape": self.value(tensor.shape), "dtype": tensor.dtype.name}

    def value(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, tuple):
            items = [self.value(item) for item in value]
            return {"layout": items} if isinstance(value, Layout) else items
        if isinstance(value, Expr):
            return {"sum": [[factor, *map(self._variable, monomial)] for monomial, factor in value.polynomial.items()]}
        if type(value) is complex:
            return {"complex": self.value((value.real, value.imag))}
        if type(value) is float and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        raise GraphError(f"{value!r} is not plain data, so it cannot be saved or sent")

    def _variable(self, variable: Any) -> Record:
        if variable.operands:
            return {"quotient" if len(variable.operands) == 2 else "positive": self.value(variable.operands)}
        if variable.count is None:
            return {"dim": variable.text, "min": variable.low, "max": variable.high}
        numbers, count = (self._outermost or self).numbers, variable.count.tensor
        number = numbers[count] if count in numbers else next(n for x, n in numbers.items() if x.original is count)
        return {"count": number, "most": self.value(variable.count.most)}

    def _body(self, body: Body, sizes: Sequence[Dim]) -> Record:
        """Its parameters have the first numbers, and its Dims are those of the graph round it."""
        given = [parameter(renamed(TensorType(x.shape, x.dtype), body.renaming(sizes)), "") for x in body.parameters]
        results, writer = body.inlined(sizes, *given), Writer(self._labels, self._outermost or self)
        writer.numbers = {x: number for number, x in enumerate(given)}
        for node in ordered(results, given):
            if not node.number:
                writer.add(node)
        return {"body": writer.records, "results": [writer.numbers[result] for result in results]}


MakeNode: TypeAlias = Callable[[Record, list[Tensor], list[TensorType], dict[str, Any]], Sequence[Tensor]]
"""Builds the results of a record that holds no body, given its inputs, the forms of its results, and its attributes."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Whatever a wrong field makes Python raise becomes an error that names the record."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = str(error) if isinstance(error, Error) else f"it is malformed ({type(error).__name__}: {error})"
        raise GraphError(f"{what}: {cause}") from None


def numbered(tensors: Sequence[Tensor], numbers: Sequence[Any]) -> list[Tensor]:
    if not all(type(number) is int and 0 <= number < len(tensors) for number in numbers):
        raise GraphError("it needs a tensor that does not come before it")
    return [tensors[number] for number in numbers]


class Reader:
    """`tensors` has the results of the records so far, by their numbers."""

    def __init__(self, make: MakeNode) -> None:
        self.tensors: list[Tensor] = []
        self._make, self._scope, self._pin = make, current_scope.get(), current_pin.get()

    def read(self, records: Sequence[Record]) -> list[Tensor]:
        contextvars.copy_context().run(self._extend, self.tensors, records)
        return self.tensors

    def _extend(self, tensors: list[Tensor], records: Sequence[Record]) -> None:
        for record in records:
            with reading(f"node {len(tensors)}"):
                op, scope, pin = record["op"], record.get("scope", []), record.get("pin")
                if not all(isinstance(label, str) for label in (op, *scope, "" if pin is None else pin)):
                    raise GraphError("its op, its scopes and its pin must be text")
            with reading(f"node {len(tensors)}, {op}"):
                current_scope.set((*self._scope, *scope))
                current_pin.set(self._pin if pin is None else pin)
                tensors += self._results(record, numbered(tensors, record.get("inputs", [])))

    def _results(self, record: Record, inputs: list[Tensor]) -> Sequence[Tensor]:
        if not (forms := [*map(self.form, record["results"])]):
            raise GraphError("it has no result")
        attrs = {name: self.value(value) for name, value in record.get("attrs", {}).items()}
        if record["op"] in _CONTROL and "module" not in record:
            results = _CONTROL[record["op"]](len(forms), *inputs, **attrs)
        else:
            results = self._make(record, inputs, forms, attrs)
        control.require_alike("the op", "the results that are recorded and made", control.forms_of(results), forms)
        for result, described in zip(results, record["results"], strict=True):
            result.name = str(described["name"]) if "name" in described else result.name
        return results

    def form(self, record: Record) -> TensorType:
        dtype = BYTES if record["dtype"] == BYTES.name else as_dtype(record["dtype"])
        return TensorType(as_shape("a result", self.value([*record["shape"]])), dtype)

    def value(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(map(self.value, value))
            case {"sum": [*terms]}:
                return sum(factor * dims.product(map(self._variable, monomial)) for factor, *monomial in terms)
            case {"layout": [shape, strides, offset]}:
                return Layout(self.value(shape), self.value(strides), self.value(offset))
            case {"complex": [real, imag]}:
                return complex(self.value(real), self.value(imag))
            case {"float": str(text)}:
                return float(text)
            case {"body": [*records], "results": [*results]}:
                return lambda *arguments: contextvars.copy_context().run(self._body, records, results, [*arguments])
            case dict():
                raise GraphError(f"a value cannot have the fields {list(value)}")
        return value

    def _variable(self, variable: Mapping[str, Any]) -> Size:
        match variable:
            case {"quotient": [dividend, divisor]}:
                return dims.as_size(self._operand(dividend) // self._operand(divisor))
            case {"positive": [operand]}:
                return dims.positive_part(self._operand(operand))
            case {"count": number, "most": most}:
                [count] = numbered(self.tensors, [number])
                if count.is_known or count.shape:  # `counted` would compute a known one while the file is loaded
                    raise GraphError("a size that depends on data must be one number that each call computes")
                return counted(f"the count <{count.label}>", count, self._operand(most))
        return Dim(variable["dim"], min=variable["min"], max=variable["max"])

    def _operand(self, value: Any) -> Size:
        """Kernels compute sizes in int64. A sum or a product may wrap on the way, but a quotient would be wrong."""
        [size] = as_sizes("a size", [self.value(value)])
        if max(map(abs, dims.bounds(size))) >= 2**63:
            raise GraphError(f"the size {size} may not fit in int64")
        return size

    def _body(self, records: Sequence[Record], results: Sequence[int], tensors: list[Tensor]) -> list[Tensor]:
        self._extend(tensors, records)
        return numbered(tensors, results)


def _cond(count: int, condition: Tensor, *captured: Tensor, if_true: Any, if_false: Any) -> Sequence[Tensor]:
    return control.cond(condition, lambda: [if_true(*captured), if_false(*captured)])


def _while_loop(count: int, *inputs: Tensor, body: Any) -> Sequence[Tensor]:
    return control.while_loop(lambda *carry: body(*carry, *inputs[count:]), inputs[:count])


def _scan(
    count: int, *inputs: Tensor, body: Any, carries: int, slices: int, length: Size, reverse: bool
) -> Sequence[Tensor]:
    end = carries + slices
    return control.scan(lambda *own: body(*own, *inputs[end:]), inputs[:carries], inputs[carries:end], length, reverse)


_CONTROL: dict[str, Callable[..., Sequence[Tensor]]] = {"cond": _cond, "while_loop": _while_loop, "scan": _scan}
"""A body is traced again, so that it is checked and captures as a new one does."""
