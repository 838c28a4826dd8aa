"""Writes names, quantities, tables and files, for everything that describes a plan to a person."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ggjit.errors import ArgumentError, NotFoundError
from ggjit.graph.dims import Shape, Sizes
from ggjit.graph.tensor import Tensor


def printable(text: str) -> str:
    """Users' text with control characters escaped, so that a terminal shows it and does not obey it."""
    if text.isprintable():
        return text
    return "".join(character if _is_harmless(character) else repr(character)[1:-1] for character in text)


def _is_harmless(character: str) -> bool:
    """Python counts as unprintable the spaces and the two joiners that many languages are written with."""
    return character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) == "Zs"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    return _scaled(size, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def time_text(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ("ns", "µs", "ms", "s"))


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    return f"{value:.3g} {units[power]}" if value < 999.5 else f"{value:,.0f} {units[power]}"


def sizes_text(sizes: Sizes) -> str:
    """Words to follow a figure that depends on Dims."""
    return " at " + ", ".join(f"{name} = {size}" for name, size in sizes.items()) if sizes else ""


def shape_text(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))})"


def type_text(tensor: Tensor) -> str:
    return f"{shape_text(tensor.shape)} {tensor.dtype}"


def results_text(node: Tensor) -> str:
    """The types of all the results of a node."""
    return ", ".join(map(type_text, node.results))


def node_text(node: Tensor) -> str:
    return f"{node.op_label} '{node.name}'" if node.name else node.op_label


def table(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Lines in columns; those numbered in `right` are aligned to the right. A row of one cell spans them all."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*(row for row in cells if len(row) > 1), strict=True)] or [0]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - _width(cell))
        return padding + cell if column in right else cell + padding

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        (unicodedata.category(c) not in ("Mn", "Cf")) * (1 + (unicodedata.east_asian_width(c) in "WF")) for c in text
    )


def write_file(caller: str, path: str | os.PathLike[str], content: bytes) -> None:
    try:
        Path(os.path.expanduser(path)).write_bytes(content)
    except (OSError, ValueError, TypeError) as error:
        kind = NotFoundError if isinstance(error, OSError) else ArgumentError
        raise kind(f"{caller}: cannot write {str(path)!r}: {getattr(error, 'strerror', error)}") from None
