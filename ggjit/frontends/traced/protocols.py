"""NumPy's two protocols for array types of other libraries, and the tables through which they are answered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ggjit.frontends.traced.rebinding import is_only_rebound
from ggjit.frontends.traced.trace import refusal

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""By each of NumPy's functions, what traces it. Also by the name of each method of a ufunc, which gets the ufunc."""


def unsupported(name: str) -> Exception:
    return refusal(f"{name} cannot be traced; call it outside the jitted function, or spell it with other functions")


def name_of(function: Any) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"


class Traced:
    """The base of what stands for an array or a number in a trace."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options and is_only_rebound(options):
            return HANDLERS["rebind"](ufunc, *inputs)
        if method not in HANDLERS:
            raise unsupported(f"{name_of(ufunc)}.{method}")
        return HANDLERS[method](ufunc, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function not in HANDLERS:
            raise unsupported(name_of(function))
        return HANDLERS[function](*args, **kwargs)


def holds_traced(value: Any) -> bool:
    """Whether a value is traced, or is nested lists or tuples in which something is."""
    if isinstance(value, list | tuple):
        return any(map(holds_traced, value))
    return isinstance(value, Traced)
