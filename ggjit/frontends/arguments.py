"""Splits a call's arguments into arrays, which become inputs, and the rest, which picks the plan."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.frontends import trees
from ggjit.graph import dims
from ggjit.graph.arrays import as_array
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import ordered
from ggjit.graph.tensor import Tensor

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
"""The types whose values never change, and hold no other object."""


def is_array(value: object) -> bool:
    kind = type(value)
    return (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")) and not isinstance(value, Tensor | str | bytes)


def needs_input(tensors: Iterable[Tensor]) -> bool:
    return any(node.op == "input" for node in ordered(tensors))


class _Identity:
    """Equals only itself, or another for the same object. It keeps the object alive, so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def fingerprint(value: Any, depth: int = 4) -> Hashable:
    """A key that is equal for values that act alike. Unlike `==`, it tells 2 from 2.0, 1 from True and 0.0 from −0.0.

    An object that defines equality is told apart by its attributes too, down to `depth`.
    """
    kind: Any = type(value)
    if isinstance(value, float | complex):
        return kind, np.asarray(value).tobytes()
    if kind in ATOMS and kind is not range:
        return kind, value
    if isinstance(value, dims.Expr):
        return kind, dims.key(value)
    if isinstance(value, tuple | frozenset | set):
        return kind, tuple(fingerprint(item, depth) for item in value)
    if isinstance(value, slice | range):
        return kind, fingerprint((value.start, value.stop, value.step))
    if not depth or isinstance(value, Tensor) or kind.__eq__ is object.__eq__:
        return _Identity(value)
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    parts = tuple((name, fingerprint(part, depth - 1)) for name, part in trees.attributes(value).items())
    return kind, value, parts or repr(value)


def _is_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float | np.number | np.bool_)


def _identities(items: dict[Any, Any]) -> dict[Any, int]:
    return {label: id(item) for label, item in items.items()}


class Arguments:
    """The arguments of one call.

    `arrays` has the arrays in them, by the names of their inputs, and `tensors` the tensors, apart from the
    weights and states that a dataclass holds. Two calls with an equal `key` differ only in the values of their arrays.
    """

    def __init__(self, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.arrays: dict[str, Array] = {}
        self.tensors: list[Tensor] = []
        self._copies: list[tuple[str, Any, dict[Any, Any]]] = []
        self._count = len(positional)
        self._values: dict[Any, Any] = {**dict(enumerate(positional)), **named}
        try:
            for label, value in self._values.items():
                if isinstance(value, list) and _is_numbers(value):
                    self._values[label] = as_array(f"argument {label}", value)
            self.key = tuple([(label, self._key(str(label), value)) for label, value in self._values.items()])
        except RecursionError:
            raise ArgumentError("jit: an argument contains itself, or is nested too deeply") from None

    def _key(self, path: str, value: Any, is_field: bool = False) -> Hashable:
        kind: Any = type(value)
        if kind in ATOMS:
            return fingerprint(value)
        if kind is np.ndarray or is_array(value):
            name = path if path not in self.arrays else f"{path}#{len(self.arrays)}"
            array = self.arrays[name] = as_array(f"argument {path}", value)
            return array.shape, array.dtype
        if (items := trees.children(value)) is not None:
            is_field = is_field or not isinstance(value, tuple | list | dict)
            keys = [(fingerprint(label), self._key(f"{path}.{label}", item, is_field)) for label, item in items.items()]
            return kind, tuple(keys)
        if isinstance(value, Tensor) and (not is_field or needs_input([value])):
            self.tensors.append(value)
        return fingerprint(value)

    def with_tensors(self, tensors: list[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and named arguments, with a tensor in the place of each of `arrays`."""
        supply = iter(tensors)
        values = [(label, self._replaced(str(label), value, supply)) for label, value in self._values.items()]
        return [value for _, value in values[: self._count]], dict(values[self._count :])

    def _replaced(self, path: str, value: Any, supply: Iterator[Tensor]) -> Any:
        if is_array(value):
            return next(supply)
        if (items := trees.children(value)) is None or not any(map(is_array, trees.leaves(value))):
            return value
        items = {label: self._replaced(f"{path}.{label}", item, supply) for label, item in items.items()}
        self._copies.append((path, rebuilt := trees.rebuilt(value, items), items))
        return rebuilt

    def require_unchanged(self) -> None:
        """Raises if the function changed a container that `with_tensors` copied, as the caller would not see that."""
        for path, container, items in self._copies:
            if _identities(trees.children(container) or {}) != _identities(items):
                raise ArgumentError(
                    f"jit: the function changes argument {path}, a {type(container).__name__} that holds arrays; "
                    "return a new one, or keep what changes in a gg.state"
                )
