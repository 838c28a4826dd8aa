"""Registers what traces one of NumPy's functions, and adds what they all share: `out=`, and refusing other options."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import is_ordered, traced
from ggjit.frontends.traced.protocols import HANDLERS, name_of
from ggjit.frontends.traced.trace import refusal
from ggjit.frontends.traced.ufuncs import stored

Traceable: TypeAlias = Any
"""A traced array, or anything else that NumPy takes for an array."""
Implementation = TypeVar("Implementation", bound=Callable[..., Any])

_OUT_POSITIONS = {np.clip: 3, np.dot: 2}  # the functions that are often given `out` without its name


def implements(
    *functions: Any, arrays: int = 1, gives: Literal["new", "unordered", "own"] = "new"
) -> Callable[[Implementation], Implementation]:
    """The first `arrays` arguments are made traced arrays.

    A function `gives` new arrays, which NumPy puts in C order if the arguments are; or new ones whose order in memory
    is hard to foresee; or results of its own making, such as views.
    """

    def register(implementation: Implementation) -> Implementation:
        signature = inspect.signature(implementation)
        names = list(signature.parameters)[:arrays]

        def handler(function: Any) -> Callable[..., Any]:
            def handle(*args: Any, out: Any = None, **kwargs: Any) -> Any:
                if len(args) - 1 == _OUT_POSITIONS.get(function):
                    args, out = args[:-1], args[-1]
                given = [*map(traced, args[:arrays]), *args[arrays:]]
                kwargs |= {name: traced(kwargs[name]) for name in names if name in kwargs}
                try:
                    result = implementation(*given, **kwargs)
                except TypeError as error:
                    if error.__traceback__ and error.__traceback__.tb_next:
                        raise
                    reason = str(error).partition("() ")[2]
                    raise refusal(f"{name_of(function)} cannot be traced with these arguments: it {reason}") from None
                if out is not None:
                    return stored(result.tensor, out[0] if isinstance(out, tuple) else out)
                if gives == "own":
                    return result
                return _renewed(result, gives == "new" and is_ordered([*args, *kwargs.values()]))

            return handle

        HANDLERS.update({function: handler(function) for function in functions})
        return implementation

    return register


def _renewed(result: Any, ordered: bool) -> Any:
    """The same values in arrays that share no memory, whatever views the implementation went through."""
    if type(result) is TracedArray:
        return (TracedArray.result if result.is_scalar else TracedArray.of)(result.tensor, ordered)
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))([_renewed(item, ordered) for item in result])
    return result


def axis_of(x: TracedArray, axis: Any, extra: int = 0) -> int:
    return normalize_axis_index(axis, x.ndim + extra)


def axes_of(x: TracedArray, axis: Any) -> tuple[int, ...]:
    """None means all of them."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def along(x: Traceable, axis: Any) -> tuple[Any, int]:
    """For a function that flattens its array if no axis is given."""
    return (x.ravel(), 0) if axis is None else (x, axis_of(x, axis))


def at(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that indexes one axis."""
    return *[slice(None)] * axis, index
