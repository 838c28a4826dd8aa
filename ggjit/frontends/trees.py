"""Takes nested tuples, lists, dicts and dataclasses apart, and puts them together round other leaves."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from ggjit.graph.dtypes import DType


def attributes(value: object) -> dict[str, Any]:
    """An object's own attributes, from its `__dict__` and its slots."""
    with contextlib.suppress(TypeError):
        state: Any = object.__getstate__(value)
        return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
    return {}


def children(value: Any) -> dict[Any, Any] | None:
    """A container's items by position, key or attribute name; None for a leaf."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    is_record = hasattr(type(value), "__dataclass_fields__") or isinstance(value, SimpleNamespace)
    return attributes(value) if is_record and not isinstance(value, DType) else None


def rebuilt(container: Any, items: dict[Any, Any]) -> Any:
    """A container like this one, with other children. A dataclass's `__post_init__` does not run again."""
    if isinstance(container, tuple):
        return getattr(container, "_make", type(container))(items.values())
    copied = copy.copy(container)
    for label, item in items.items():
        if isinstance(copied, list | dict):
            copied[label] = item
        else:
            object.__setattr__(copied, label, item)
    return copied


def leaves(value: Any) -> Iterator[Any]:
    if (items := children(value)) is None:
        yield value
    else:
        for item in items.values():
            yield from leaves(item)


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of the containers, with `function(leaf)` for each leaf."""
    if (items := children(value)) is None:
        return function(value)
    return rebuilt(value, {label: mapped(item, function) for label, item in items.items()})
