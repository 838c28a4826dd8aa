"""Calls ggjit's own functions on traced arrays. They keep ggjit's promotion, and give new traced arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ggjit.frontends import trees
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import tensor_of
from ggjit.frontends.traced.numbers import TracedNumber, pinned, value_of
from ggjit.frontends.traced.protocols import holds_traced
from ggjit.graph.dtypes import promote
from ggjit.graph.op import OPS
from ggjit.graph.tensor import Tensor


def dispatch(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not holds_traced(args) and not (kwargs and holds_traced(list(kwargs.values()))):
        return function(*args, **kwargs)
    leaves = list(trees.leaves([args, kwargs]))
    weak_dtype = _weak_dtype(function, leaves)

    def unwrapped(value: Any) -> Any:
        if type(value) is not TracedNumber:
            return value.tensor if isinstance(value, TracedArray) else value
        if type(value_of(value)) not in (float, complex, np.float64):
            return tensor_of(value)
        return tensor_of(value, weak_dtype) if weak_dtype and isinstance(value, float) else pinned(value)

    result = function(*trees.mapped(args, unwrapped), **trees.mapped(kwargs, unwrapped))
    if not any(isinstance(leaf, TracedArray) for leaf in leaves):
        return result
    return trees.mapped(result, lambda leaf: TracedArray.of(leaf) if isinstance(leaf, Tensor) else leaf)


def _weak_dtype(function: Callable[..., Any], leaves: Iterable[Any]) -> np.dtype[Any] | None:
    """The dtype that a float takes as an operand of this call. None if it may be an option, or meets no floats."""
    name = function.__name__
    is_operator = name.startswith(("__", "<")) or getattr(operator, name, None) is function
    if not (is_operator or (name in OPS and OPS[name].elementwise and name != "full")):
        return None
    tensors = [x.tensor if isinstance(x, TracedArray) else x for x in leaves if isinstance(x, TracedArray | Tensor)]
    dtype = promote(*(x.dtype for x in tensors)) if tensors else None
    return dtype.dtype if dtype is not None and dtype.kind in ("float", "complex") else None
