"""What the elementwise ops share: promotion, broadcasting and the form of their definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ggjit.errors import DTypeError
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case
from ggjit.graph.dtypes import DType, floating
from ggjit.graph.op import op, per_element
from ggjit.graph.operands import TensorLike, unify
from ggjit.graph.shapes import broadcast
from ggjit.graph.tensor import Tensor

DTypeRule = Callable[[str, DType], DType]
"""From an op's name and its operands' promoted dtype to the dtype that it computes in."""

Result = DType | Callable[[DType], DType] | None
"""The dtype of an op's result, or how that follows from the dtype that it computes in. None means that same one."""


class Unary(Protocol):
    def __call__(self, x: TensorLike, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: TensorLike, x2: TensorLike, /) -> Tensor: ...


def any_dtype(name: str, dtype: DType) -> DType:
    return dtype


def to_float(name: str, dtype: DType) -> DType:
    return floating(dtype)


def only(*kinds: str) -> DTypeRule:
    def rule(name: str, dtype: DType) -> DType:
        if dtype.kind not in kinds:
            raise DTypeError(f"{name}: takes {' or '.join(kinds)} operands, not {dtype}; use astype")
        return dtype

    return rule


def to_real_float(name: str, dtype: DType) -> DType:
    return reals(name, floating(dtype))


numbers = only("int", "float", "complex")
reals = only("int", "float")
ordered = only("bool", "int", "float")


def apply(name: str, *values: TensorLike, rule: DTypeRule, result: Result = None, **attrs: Any) -> Tensor:
    operands = unify(*values, rule=lambda dtype: rule(name, dtype))
    shape = broadcast(name, *(operand.shape for operand in operands))
    dtype = result(operands[0].dtype) if callable(result) else result or operands[0].dtype
    return new_tensor(name, operands, shape, dtype, **attrs)


def unary(
    name: str, evaluate: Any, rule: DTypeRule, cases: Sequence[Case], flops: int = 1, result: Result = None, **more: Any
) -> Unary:
    def build(x: TensorLike, /) -> Tensor:
        return apply(name, x, rule=rule, result=result)

    _define(build, name, evaluate=evaluate, cases=cases, flops=per_element(flops), **more)
    return build


def binary(
    name: str, evaluate: Any, rule: DTypeRule, cases: Sequence[Case], flops: int = 1, result: Result = None, **more: Any
) -> Binary:
    def build(x1: TensorLike, x2: TensorLike, /) -> Tensor:
        return apply(name, x1, x2, rule=rule, result=result)

    _define(build, name, evaluate=evaluate, cases=cases, flops=per_element(flops), **more)
    return build


def _define(build: Callable[..., Tensor], name: str, **definition: Any) -> None:
    build.__name__ = build.__qualname__ = name
    build.__module__ = "ggjit"  # where pickle can find it
    build.__doc__ = f"Elementwise `{name}`, with NumPy's broadcasting."
    op(elementwise=True, **definition)(build)
