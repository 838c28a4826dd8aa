"""The registry of converters: functions that build one ONNX op from ggjit's.

A converter's signature says what it supports, so a node can be checked even when its inputs were refused:

- Positional parameters are the inputs, with None for one that is left out.
- Keyword-only parameters are the attributes. A `Literal` lists the values that are supported, and a `DType` is
  an attribute that names an element type.
- A `Known` input arrives as a number or a list, which may hold Dims. Where older opsets have an attribute in its
  place, that arrives there too. A `Sizes` input is the same, but may also depend on data.
- A subgraph arrives as a function from its inputs to its outputs.
- `context` is no attribute, but the node's `NodeContext`.

An op outside the standard has its domain before its name, as in "com.microsoft.Gelu".
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args, get_origin

from ggjit.caching import cached_property
from ggjit.errors import FormatError, ShapeError
from ggjit.formats.onnx.known import Knowledge
from ggjit.formats.onnx.reading import element_type
from ggjit.graph.dtypes import DType
from ggjit.graph.tensor import Tensor

Known: TypeAlias = Annotated[Any, "known before any call"]
Sizes: TypeAlias = Annotated[Any, "known, or computed in each call"]
Subgraph: TypeAlias = Callable[..., list[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class TensorSequence:
    """A value of ONNX's sequence type. Its length is fixed while the model is loaded."""

    items: tuple[Tensor, ...]


class Quantized(NamedTuple):
    """The values `(codes - zero) * scale`. The last two broadcast against the first."""

    codes: Tensor
    scale: Tensor
    zero: Tensor


class NodeContext(NamedTuple):
    opset: int
    outputs: int
    inputs: Sequence[Any]
    knowledge: Knowledge
    dequantized: dict[Tensor, Quantized]
    """What each result of a DequantizeLinear so far was made from."""


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self._function, eval_str=True).parameters

    def attribute(self, name: str, value: Any) -> Any:
        """An attribute's value as the function takes it, if that supports it."""
        parameter = self._parameters.get(name)
        if (
            parameter is None
            or name == "context"
            or not (parameter.kind is parameter.KEYWORD_ONLY or parameter.annotation in (Known, Sizes))
        ):
            raise FormatError(f"the attribute {name} is not supported")
        if get_origin(parameter.annotation) is Literal and value not in get_args(parameter.annotation):
            raise FormatError(f"{name}={value!r} is not supported")
        return element_type(value) if parameter.annotation in (DType, DType | None) else value

    @cached_property
    def known_inputs(self) -> dict[int, str]:
        """The names of the inputs that must be known, by position."""
        return {n: each.name for n, each in enumerate(self._parameters.values()) if each.annotation is Known}

    def build(self, context: NodeContext, attributes: dict[str, Any]) -> Sequence[Any]:
        arguments: list[Any] = list(context.inputs)
        readers = {Known: context.knowledge.numbers, Sizes: context.knowledge.sizes}
        for position, (parameter, tensor) in enumerate(zip(self._parameters.values(), context.inputs, strict=False)):
            if parameter.annotation in readers and tensor is not None:
                arguments[position] = readers[parameter.annotation](tensor, parameter.name)
        if "context" in self._parameters:
            attributes = attributes | {"context": context}
        results = self._function(*arguments, **attributes)
        return results if isinstance(results, list | tuple) else [results]


CONVERTERS: dict[str, Converter] = {}
_EARLIER: dict[str, tuple[int, Converter]] = {}


def converts(*ops: str, before: int | None = None) -> Callable[[Function], Function]:
    """Registers a converter. With `before`, it is for the form that the ops have in lower opsets than that."""

    def register(function: Function) -> Function:
        for op in ops:
            if before is None:
                CONVERTERS[op] = Converter(function)
            else:
                _EARLIER[op] = before, Converter(function)
        return function

    return register


def converter_of(op: str, opset: int) -> Converter | None:
    before, earlier = _EARLIER.get(op, (0, None))
    return earlier if opset < before else CONVERTERS.get(op)


def single(values: Any) -> Any:
    """A known number, which exporters often wrap in a vector of one."""
    while isinstance(values, list):
        if len(values) != 1:
            raise ShapeError(f"expected one number, not {values}")
        values = values[0]
    return values
