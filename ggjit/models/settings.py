"""Typed reads from GGUF metadata or a config.json, with errors that name the key."""

import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ggjit.errors import FormatError

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """A key that is absent or null takes its default; without a default, it is required."""

    origin: str
    values: Mapping[str, Any]
    aliases: Mapping[str, str] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return self.values.get(self.aliases.get(key, key)) is not None

    def aliased(self, spellings: Mapping[str, Sequence[str]]) -> "Settings":
        """The same settings, in which each of these names means the first of its spellings that is there."""
        aliases = {name: next(filter(self.__contains__, keys), keys[0]) for name, keys in spellings.items()}
        return Settings(self.origin, self.values, aliases)

    def for_layer(self, key: str, layer: int) -> "Settings":
        """Settings with that layer's entry, if the key has a list of one for each."""
        if type(entries := self.values.get(key)) is not list:
            return self
        if layer >= len(entries):
            raise self.error(f"{key} has no entry for layer {layer}")
        return Settings(self.origin, {key: entries[layer]})

    def size(self, key: str, default: int | None = None) -> int:
        return self._read(key, default, "a positive integer below 2**63", lambda v: type(v) is int and 0 < v < 2**63)

    def limit(self, key: str, default: int) -> int | None:
        """A size for which null means that there is no limit."""
        return None if self.values.get(key, default) is None else self.size(key, default)

    def count(self, key: str, default: int) -> int:
        return self._read(key, default, "an integer, 0 or more", lambda v: type(v) is int and v >= 0)

    def index(self, key: str, count: int) -> int:
        return self._read(key, None, f"an integer below {count}", lambda v: type(v) is int and 0 <= v < count)

    def number(self, key: str, default: float | None = None) -> float:
        rule = "a positive number from 1e-30 to 1e30"  # so that no product of a few overflows
        return self._read(key, default, rule, lambda v: type(v) in (int, float) and 1e-30 <= v <= 1e30)

    def flag(self, key: str, default: bool) -> bool:
        return self._read(key, default, "true or false", lambda v: type(v) is bool)

    def text(self, key: str) -> str:
        return self._read(key, None, "a string", lambda v: type(v) is str)

    def list_of(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        rule = f"a list of {kind.__name__}"
        return self._read(key, default, rule, lambda v: type(v) is list and set(map(type, v)) <= {kind})

    def section(self, key: str) -> "Settings":
        return Settings(self.origin, self._read(key, {}, "an object", lambda v: type(v) is dict))

    def choice(self, key: str, what: str, known: Collection[str], default: str | None = None) -> str:
        rule = f"a known {what} ({', '.join(known)})"
        return self._read(key, default, rule, lambda v: type(v) is str and v in known)

    def error(self, problem: str) -> FormatError:
        return FormatError(f"{self.origin}: {problem}")

    def _read(self, key: str, default: T | None, rule: str, is_valid: Callable[[Any], bool]) -> T:
        key = self.aliases.get(key, key)
        if key not in self:
            if default is None:
                raise self.error(f"{key} is missing; it must be {rule}")
            return default
        value: T = self.values[key]
        if not is_valid(value):
            raise self.error(f"{key} is {reprlib.repr(value)}, which is not {rule}")
        return value
