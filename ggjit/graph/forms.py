"""Forms are formulas with holes, such as `X * sigmoid(X)`, against which a node and its operands are matched."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ggjit.graph.dims import product, same
from ggjit.graph.rewrites import constant_values
from ggjit.graph.tensor import Tensor

Found: TypeAlias = dict[str, Any]
"""What fills each hole."""

_COMMUTATIVE = ("add", "multiply")
_TOLERANCES = {"float32": 3e-7, "float64": 5e-16}  # a rounding or two


def number_in(tensor: Tensor) -> float | None:
    """The value of a float constant with one element."""
    if tensor.dtype.kind != "float" or not same(product(tensor.shape), 1):
        return None
    values = constant_values(tensor)
    return None if values is None else float(values.item())


def _operator(op: str) -> tuple[Callable[[Form, Form | float], Form], Callable[[Form, float], Form]]:
    return lambda self, other: applied(op, self, other), lambda self, other: applied(op, other, self)


class Form:
    """Arithmetic builds larger forms, `a | b` matches whatever either does, and `a & b` what both do."""

    def __init__(self, match: Callable[[Tensor, Found], Iterator[Found]]) -> None:
        self.match = match
        """Yields each way in which a tensor matches, given the holes that are filled already."""

    def __or__(self, other: Form) -> Form:
        return Form(lambda tensor, found: (way for form in (self, other) for way in form.match(tensor, found)))

    def __and__(self, other: Form) -> Form:
        return Form(lambda tensor, found: _match_each((self, other), (tensor, tensor), found))

    def such_that(self, holds: Callable[[Tensor], bool]) -> Form:
        return Form(lambda tensor, found: (way for way in self.match(tensor, found) if holds(tensor)))

    def called(self, name: str) -> Form:
        """This form, as a hole too."""
        return self & hole(name)

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __pow__, __rpow__ = _operator("pow")
    __matmul__, __rmatmul__ = _operator("matmul")


ANYTHING = Form(lambda tensor, found: iter([found]))


def hole(name: str) -> Form:
    """Any tensor; the same one wherever the name occurs."""
    return Form(lambda tensor, found: iter([found | {name: tensor}] if found.get(name, tensor) is tensor else []))


def again(name: str) -> Form:
    """The tensor in a hole that is filled already."""
    return Form(lambda tensor, found: iter([found] if found.get(name) is tensor else []))


def number(name: str) -> Form:
    """Any constant of one element. The hole is filled with its value."""
    return Form(lambda tensor, found: iter([] if (value := number_in(tensor)) is None else [found | {name: value}]))


def _literal(value: float) -> Form:
    """A constant of this value. One that no float holds exactly, such as √2, may have been rounded twice."""

    def match(tensor: Tensor, found: Found) -> Iterator[Found]:
        if (given := number_in(tensor)) is not None:
            tolerance = 0 if float(np.float32(value)) == value else _TOLERANCES.get(tensor.dtype.name, 0)
            if math.isclose(given, float(np.asarray(value, tensor.dtype.dtype)), rel_tol=tolerance):
                yield found

    return Form(match)


def applied(op: str, *operands: Form | float) -> Form:
    forms = [operand if isinstance(operand, Form) else _literal(operand) for operand in operands]

    def match(tensor: Tensor, found: Found) -> Iterator[Found]:
        if tensor.op == op and len(tensor.inputs) == len(forms):
            yield from _match_each(forms, tensor.inputs, found)
            if op in _COMMUTATIVE:
                yield from _match_each(forms, tensor.inputs[::-1], found)

    return Form(match)


def _match_each(forms: Sequence[Form], tensors: Sequence[Tensor], found: Found) -> Iterator[Found]:
    if not forms:
        yield found
        return
    for way in forms[0].match(tensors[0], found):
        yield from _match_each(forms[1:], tensors[1:], way)
