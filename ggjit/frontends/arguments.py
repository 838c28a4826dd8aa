"""Splits a call's arguments into arrays and numbers, which may change, and the rest, which picks the plan."""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.frontends import trees
from ggjit.frontends.traced.conversion import require_plain
from ggjit.frontends.traced.numbers import can_vary
from ggjit.graph import dims
from ggjit.graph.arrays import as_array
from ggjit.graph.dtypes import Array
from ggjit.graph.graph import ordered
from ggjit.graph.tensor import Tensor

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
"""The types whose values never change, and hold no other object."""


def is_array(value: object) -> bool:
    """NumPy's scalars do not count."""
    kind = type(value)
    return (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")) and not issubclass(kind, Tensor | np.generic)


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


class Visited(NamedTuple):
    """A container as the traced function got it, which may be a copy of the caller's, and its items at that time."""

    container: Any
    items: dict[Any, Any]

    @property
    def is_changed(self) -> bool:
        old, new = self.items, trees.children(self.container) or {}
        return list(old) != list(new) or not all(map(operator.is_, old.values(), new.values()))


class StandIns(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]
    containers: list[Visited]
    """In the order of `Arguments.containers`."""
    others: list[Any]
    """What the arguments hold besides arrays and numbers, and the classes of their containers."""


class Arguments:
    """The arguments of one call. Calls with an equal `key` differ only in the values of `arrays` and `numbers`.

    `tensors` has the tensors in them, apart from the weights and states that a dataclass holds. A list of numbers
    counts as an array, unless `keeps_lists` is set.
    """

    def __init__(self, positional: tuple[Any, ...], named: dict[str, Any], keeps_lists: bool = False) -> None:
        self.arrays: list[Array] = []
        self.numbers: list[Any] = []
        self.tensors: list[Tensor] = []
        self.containers: list[Any] = []
        self.lists: list[int] = []
        """The positions in `arrays` of those that were lists."""
        self._values, self._names = [*positional, *named.values()], tuple(named)
        keys: list[Hashable] = [self._names]
        try:
            for position, value in enumerate(self._values):
                if type(value) is np.ndarray:
                    self.arrays.append(value)
                    keys.append((value.shape, value.strides, value.dtype))
                    continue
                if isinstance(value, list) and not keeps_lists and _is_numbers(value):
                    self.lists.append(len(self.arrays))
                    keys.append(list)
                    value = self._values[position] = as_array(f"argument {position}", value)
                keys.append(self._key(value))
        except RecursionError:
            raise ArgumentError("jit: an argument contains itself, or is nested too deeply") from None
        self.key = tuple(keys)

    def _key(self, value: Any, is_field: bool = False) -> Hashable:
        kind: Any = type(value)
        if can_vary(value):
            self.numbers.append(value)
            return kind  # type: ignore[no-any-return]
        if kind in ATOMS:
            return fingerprint(value) if kind is range else (kind, value)
        if kind is np.ndarray or is_array(value):
            require_plain(value)
            self.arrays.append(array := as_array("an argument", value))
            return array.shape, array.strides, array.dtype
        if (items := trees.children(value)) is not None:
            is_field = is_field or not isinstance(value, tuple | list | dict)
            keys = [(fingerprint(label), self._key(item, is_field)) for label, item in items.items()]
            self.containers.append(value)
            return kind, tuple(keys)
        if isinstance(value, Tensor) and (not is_field or needs_input([value])):
            self.tensors.append(value)
        return fingerprint(value)

    @property
    def flat(self) -> list[Any] | None:
        """The arguments, if they are all positional, and each is a NumPy array, a number or another of `ATOMS`."""
        are_plain = all(type(value) is np.ndarray or type(value) in ATOMS or can_vary(value) for value in self._values)
        return self._values if are_plain and not (self._names or self.lists) else None

    def array_names(self, function: Callable[..., Any]) -> list[str]:
        """A different name for each of `arrays`, after the function's parameters."""
        labels = list(map(str, range(len(self._values) - len(self._names))))
        with contextlib.suppress(TypeError, ValueError):  # a builtin may have no signature
            parameters = inspect.signature(function).parameters.values()
            own = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
            labels[: len(own)] = own[: len(labels)]
        pairs = zip([*labels, *self._names], self._values, strict=True)
        paths = (found for label, value in pairs for found in trees.paths(label, value))
        names: dict[str, None] = {}
        for path in (path for path, leaf in paths if is_array(leaf)):
            names[f"{path}#{len(names)}" if path in names else path] = None
        return list(names)

    def replaced(self, arrays: Iterable[Any], numbers: Iterable[Any]) -> StandIns:
        """The arguments, with others in the places of `arrays` and `numbers`. Their containers are copied."""
        arrays, numbers, containers, others = iter(arrays), iter(numbers), [], []

        def replace(value: Any) -> Any:
            if can_vary(value) or is_array(value):
                return next(numbers if can_vary(value) else arrays)
            if (old := trees.children(value)) is None:
                others.append(value)
                return value
            items = {label: replace(item) for label, item in old.items()}
            if not all(map(operator.is_, items.values(), old.values())):
                value = trees.rebuilt(value, items)
            containers.append(Visited(value, items))
            others.extend([type(value), *items])
            return value

        values, count = list(map(replace, self._values)), len(self._values) - len(self._names)
        return StandIns(values[:count], dict(zip(self._names, values[count:], strict=True)), containers, others)
