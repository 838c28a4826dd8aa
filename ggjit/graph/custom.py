"""Ops that users define, by a shape rule and a function of arrays."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.building import new_tensors
from ggjit.graph.dims import Expr, Size, product, same, upper
from ggjit.graph.dispatch import dispatched
from ggjit.graph.dtypes import FLOAT32, DType, plain_dtype, promote
from ggjit.graph.functions import ArrayFunction
from ggjit.graph.node import TensorType
from ggjit.graph.op import CUSTOM_OPS, CustomName, Op
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.ops.creation import zeros_like
from ggjit.graph.shapes import as_shape
from ggjit.graph.tensor import Tensor

_times_defined: Counter[str] = Counter()


def computed_as(dtype: DType) -> DType:
    """numba has no 16-bit floats."""
    return FLOAT32 if dtype.kind == "float" and dtype.block_bytes == 2 else dtype


def work(function: ArrayFunction, node: Tensor) -> Size:
    """A rough count of operations."""
    shapes = [x.shape for x in (*node.inputs, *node.results)]
    return max(map(product, shapes), key=upper) * function.flops


def checked_gradient(name: str, gradient: Callable[..., Any]) -> Callable[..., list[Tensor | None]]:
    """A user's rule as an op's. It gets zeros for a result that nothing read, and must give each input's own shape."""

    def rule(g: Any, y: Any, *inputs: Tensor, **attrs: Any) -> list[Tensor | None]:
        if isinstance(g, tuple):
            g = tuple(zeros_like(result) if each is None else each for each, result in zip(g, y, strict=True))
        answer = gradient(g, y, *inputs, **attrs)
        given = answer if isinstance(answer, tuple | list) else [answer]
        if answer is None or len(given) != len(inputs):
            raise ArgumentError(f"{name}: its gradient must give a tensor or None for each of {len(inputs)} inputs")
        found = [None if each is None else plain(each) for each in given]
        for each, x in zip(found, inputs, strict=True):
            if each is not None and not same(each.shape, x.shape):
                raise ShapeError(f"{name}: its gradient gave the shape {each.shape} for an input of shape {x.shape}")
        return found

    return rule


def define(name: str, rule: Callable[..., Any], function: ArrayFunction, gradient: Callable[..., Any] | None) -> Op:
    op = CustomName(name)
    wanted = _keywords(rule, function.attributes)
    seen_as = computed_as if function.kind == "numba" else lambda dtype: dtype

    @dispatched
    def build(*operands: TensorLike, **given: Any) -> Any:
        inputs, attrs = list(map(function.operand, operands)), _attributes(name, function, given)
        keywords = {each: attrs[each] for each in wanted}
        try:
            inspect.signature(rule).bind(*inputs, **keywords)
        except TypeError as error:
            raise ArgumentError(
                f"{name}: {len(inputs)} inputs do not fit its shape rule {inspect.signature(rule)}: {error}"
            ) from None
        answer = rule(*inputs, **keywords)
        several = isinstance(answer, list | tuple) and len(answer) > 0 and not _is_pair(answer)
        results = [_result(name, each) for each in (answer if several else [answer])]
        function.calls(name, [x.shape for x in inputs], [result.shape for result in results])
        inputs = [x.astype(seen_as(x.dtype)) for x in inputs]
        types = [TensorType(shape, seen_as(dtype)) for shape, dtype in results]
        function.check((wide := new_tensors(op, inputs, types, **attrs))[0])
        outputs = tuple(x.astype(result.dtype) for x, result in zip(wide, results, strict=True))
        return outputs if several else outputs[0]

    build.__name__ = build.__qualname__ = name
    build.__doc__, build.__module__ = function.python.__doc__, function.python.__module__
    defaults = {each: _plain_data(name, each, value) for each, value in function.defaults.items()}
    op.definition = Op(
        op,
        build,
        function=function,
        defaults=defaults,
        flops=lambda node: work(function, node),
        gradient=gradient and checked_gradient(name, gradient),
    )
    qualified = f"{build.__module__}.{name}"
    _times_defined[qualified] += 1
    op.address = f"{qualified}#{_times_defined[qualified]}"
    CUSTOM_OPS[op.address] = op.definition
    return op.definition


def _keywords(rule: Callable[..., Any], attributes: Sequence[str]) -> list[str]:
    """The attributes that a shape rule asks for."""
    parameters = inspect.signature(rule).parameters
    takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    return [each for each in attributes if takes_all or each in parameters]


def _attributes(op: str, function: ArrayFunction, given: Mapping[str, Any]) -> dict[str, Any]:
    attrs = {**function.defaults, **given}
    faults = [f"there is no attribute {name!r}" for name in attrs if name not in function.attributes]
    faults += [f"attribute {name!r} is missing" for name in function.attributes if name not in attrs]
    if faults:
        raise ArgumentError(f"{op}: {', and '.join(faults)}; it takes {function.attributes}, by keyword")
    return {name: _plain_data(op, name, attrs[name]) for name in function.attributes}


def _plain_data(op: str, name: str, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_plain_data(op, name, item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise ArgumentError(f"{op}: {name}={value} does not fit in int64")
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, Expr):
        return value
    raise ArgumentError(
        f"{op}: {name} is a {type(value).__name__}, but an attribute is a number, a size, a string, None "
        "or a tuple of those; pass an array as an input"
    )


def _is_pair(answer: Any) -> bool:
    return isinstance(answer, tuple) and len(answer) == 2 and not isinstance(answer[1], Tensor | tuple | list)


def _result(op: str, answer: Any) -> TensorType:
    if isinstance(answer, Tensor):
        return TensorType(answer.shape, promote(answer.dtype))
    if not _is_pair(answer) or isinstance(answer[1], int | Expr):
        raise ShapeError(
            f"{op}: its shape rule gave {answer!r}; an output is a (shape, dtype) pair, or a tensor to be like"
        )
    return TensorType(as_shape(op, answer[0]), plain_dtype(op, answer[1]))
