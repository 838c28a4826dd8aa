"""Ends generated text where the user asks."""

import reprlib
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import TypeAlias

from ggjit.errors import ArgumentError

Stop: TypeAlias = str | int | Iterable[str | int]


def texts_and_ids(stop: Stop) -> tuple[list[str], list[int]]:
    entries = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else [stop]
    texts = [each for each in entries if isinstance(each, str) and each]
    ids = [int(each) for each in entries if isinstance(each, Integral) and not isinstance(each, bool)]
    if len(texts) + len(ids) < len(entries):
        raise ArgumentError(f"stop takes token ids and strings that are not empty, not {reprlib.repr(stop)}")
    return texts, ids


def up_to(stops: Sequence[str], pieces: Iterator[str]) -> Iterator[str]:
    """The text before the first stop string. An ending that may begin one waits for the next piece."""
    held = ""
    for piece in pieces:
        held += piece
        if places := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(places)]
            break
        safe = next((n for n in range(len(held)) if any(stop.startswith(held[n:]) for stop in stops)), len(held))
        if safe:
            yield held[:safe]
        held = held[safe:]
    if held:
        yield held
