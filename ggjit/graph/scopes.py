"""The scope that a node is built in, and the device that it is pinned to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeAlias, TypeVar

from ggjit.errors import ArgumentError

Held = TypeVar("Held")


class Named(Protocol):
    """All that a graph knows of a device."""

    name: str


Pin: TypeAlias = str | Named | None

current_scope: ContextVar[tuple[str, ...]] = ContextVar("scope", default=())
current_pin: ContextVar[Pin] = ContextVar("pin", default=None)


@contextmanager
def _holding(variable: ContextVar[Held], value: Held) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Groups the nodes built inside under a name. Scopes nest."""
    with _holding(current_scope, (*current_scope.get(), str(name))):
        yield


def on(device: Pin) -> AbstractContextManager[None]:
    """Pins the nodes built inside to a device, or to one of that name. The innermost pin wins; None lifts it.

    A state that is made inside lives on that device, and no other device keeps a copy of a constant.
    """
    if not (device is None or isinstance(device, str) or hasattr(device, "supports_op")):
        raise ArgumentError(f"on: expected a device or the name of one, not {device!r}")
    return _holding(current_pin, device)
