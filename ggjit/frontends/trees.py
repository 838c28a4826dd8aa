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
    refill(copied := copy.copy(container), items)
    return copied


def refill(container: Any, items: dict[Any, Any]) -> None:
    """Gives a list, a dict or a dataclass these children and no others."""
    if isinstance(container, list):
        container[:] = items.values()
    elif isinstance(container, dict):
        container.clear()
        for label, item in items.items():
            container[label] = item
    else:
        for name in attributes(container).keys() - items.keys():
            object.__delattr__(container, name)
        for name, item in items.items():
            object.__setattr__(container, name, item)


def leaves(value: Any) -> Iterator[Any]:
    if (items := children(value)) is None:
        yield value
    else:
        for item in items.values():
            yield from leaves(item)


def paths(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf, with a name such as `name.0.weight`."""
    if (items := children(value)) is None:
        yield name, value
    else:
        for label, item in items.items():
            yield from paths(f"{name}.{label}", item)


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of the containers, with `function(leaf)` for each leaf."""
    if (items := children(value)) is None:
        return function(value)
    return rebuilt(value, {label: mapped(item, function) for label, item in items.items()})
