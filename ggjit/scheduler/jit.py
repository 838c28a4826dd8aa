"""`jit`: a function of arrays, traced into a graph and compiled once for each kind of call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast, overload

import numpy as np

from ggjit.errors import ArgumentError, require_type
from ggjit.graph.arrays import as_array
from ggjit.graph.dtypes import DType, default_dtype
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import input
from ggjit.graph.operands import as_tensor
from ggjit.graph.scopes import current_pin
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.compiler import compile
from ggjit.scheduler.plan import Plan

Function = Callable[..., Any]
_REMEMBERED_PLANS = 64


class _ArrayKind(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType


class _Fixed(NamedTuple):
    """The text tells apart values that are equal, such as 1 and 1.0, or 0.0 and −0.0."""

    value: Hashable
    text: str


def _tensors_in(value: Any) -> list[Tensor]:
    return [item for item in (value if isinstance(value, tuple | list) else [value]) if isinstance(item, Tensor)]


def _is_array(value: Any) -> bool:
    is_data = isinstance(value, list) or hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return is_data and not _tensors_in(value)


def _kind(name: int | str, value: Any) -> _ArrayKind | _Fixed:
    if isinstance(value, np.ndarray):
        return _ArrayKind(value.shape, default_dtype(value))
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(f"jit: argument {name} is a {type(value).__name__}: not an array, nor hashable") from None
    return _Fixed(value, repr(value) if isinstance(value, int | float | tuple) else "")


def _as_tensors(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return {name: as_tensor(output) for name, output in outputs.items()}
    return [as_tensor(output) for output in outputs] if isinstance(outputs, tuple | list) else as_tensor(outputs)


@overload
def jit(function: Function, /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Function], Function]: ...


def jit(function: Function | None = None, /, **options: Any) -> Any:
    """Runs a function of tensors on arrays. `options` go to `compile`.

    Arrays and lists become inputs, and a new shape or dtype is traced again. Other arguments, constants and
    states too, are part of the trace, and must be hashable. Called on other tensors, or on tensors alone, the
    function just builds its part of their graph.
    """
    if unknown := options.keys() - inspect.signature(compile).parameters.keys():
        raise ArgumentError(f"jit: its options go to compile, which has no {' or '.join(sorted(unknown))}")
    if function is None:
        return functools.partial(jit, **options)
    require_type("jit", "what it traces", function, Callable, "a function")

    @functools.lru_cache(_REMEMBERED_PLANS)
    def trace(kinds: tuple[tuple[int | str, _ArrayKind | _Fixed], ...], pin: Hashable) -> Plan:
        arguments: dict[int | str, Any] = {
            name: input(str(name), *kind) if isinstance(kind, _ArrayKind) else kind.value for name, kind in kinds
        }
        positional = [value for name, value in arguments.items() if isinstance(name, int)]
        outputs = function(*positional, **{name: x for name, x in arguments.items() if isinstance(name, str)})
        inputs = [arguments[name] for name, kind in kinds if isinstance(kind, _ArrayKind)]
        return compile(Graph(_as_tensors(outputs), inputs=inputs), **options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        named: list[tuple[int | str, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        tensors = [tensor for _, value in named for tensor in _tensors_in(value)]
        arrays = {str(name): as_array(f"argument {name}", value) for name, value in named if _is_array(value)}
        if tensors and not (arrays and all(tensor.base.op in ("constant", "state") for tensor in tensors)):
            return function(*args, **kwargs)
        kinds = tuple((name, _kind(name, arrays.get(str(name), value))) for name, value in named)
        return trace(kinds, cast(Hashable, current_pin.get()))(**arrays)

    return call
