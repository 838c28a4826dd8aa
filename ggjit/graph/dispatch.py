"""Lets `jit` see the calls of ggjit's own functions, so that they can take and give its traced arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import FunctionType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Dispatcher = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

current_dispatcher: ContextVar[Dispatcher | None] = ContextVar("dispatcher", default=None)
"""Set while a function is traced. It gets a function and its arguments, and makes the call."""


def dispatched(function: Function) -> Function:
    """Wraps a public function or method that takes tensors."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (dispatcher := current_dispatcher.get()) is None:
            return function(*args, **kwargs)
        return dispatcher(function, args, kwargs)

    return cast(Function, call)


def dispatch_functions(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Wraps the functions among some names of a public module, given its globals."""
    for name in names:
        if isinstance(function := namespace.get(name), FunctionType):
            namespace[name] = wrapper = dispatched(function)
            wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name  # where pickle can find it
