"""Turns a diagram into the bytes of each format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from ggjit.errors import ArgumentError, GraphError
from ggjit.reports.wording import write_file
from ggjit.viz import graphviz
from ggjit.viz.diagram import Diagram
from ggjit.viz.dot import to_dot
from ggjit.viz.page import to_html
from ggjit.viz.subject import Drawable, Subject

_MOST_BOXES = 2000
_PNG_OPTIONS = "-Gdpi=144 -Gsize=50,100"  # in inches: a larger picture is scaled down


def _require_few(boxes: int) -> None:
    if boxes > _MOST_BOXES:
        raise GraphError(
            f"draw: the picture would have {boxes:,} boxes, and at most {_MOST_BOXES:,} are laid out; "
            + graphviz.TOO_LARGE
        )


def _dot(diagram: Diagram) -> bytes:
    return to_dot(diagram).encode()


def _svg(diagram: Diagram) -> bytes:
    _require_few(diagram.root.shown)
    (svg,) = graphviz.render([to_dot(diagram)], "svg")
    svg = re.sub(rb"<title>.*?</title>\n|<!--.*?-->\n", b"", svg, flags=re.DOTALL)  # Graphviz's own names
    return svg[svg.index(b"<svg") :]


def _png(diagram: Diagram) -> bytes:
    _require_few(diagram.root.shown)
    return graphviz.render([to_dot(diagram)], "png", _PNG_OPTIONS)[0]


def _html(diagram: Diagram) -> bytes:
    _require_few(max(len(group.items) for group in diagram.root.walk()))  # each scope has its own layout
    return to_html(diagram).encode()


_FORMATS: dict[str, Callable[[Diagram], bytes]] = {".dot": _dot, ".svg": _svg, ".png": _png, ".html": _html}


def checked_suffix(path: str | os.PathLike[str]) -> str:
    """That of a format which can be drawn here."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"draw: expected what to draw and then a path, but the path is a {type(path).__name__}")
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise ArgumentError(f"draw: the path must end in one of {', '.join(_FORMATS)}, not {str(path)!r}")
    if suffix != ".dot":
        graphviz.require()
    return suffix


def save(drawable: Drawable, path: str | os.PathLike[str], fold: bool | None) -> None:
    to_bytes = _FORMATS[checked_suffix(path)]
    write_file("draw", path, to_bytes(Diagram(Subject("draw", drawable), fold)))


class Picture:
    """An SVG, which Jupyter shows inline."""

    def __init__(self, drawable: Drawable, fold: bool | None) -> None:
        self._svg = _svg(Diagram(Subject("draw", drawable), fold)).decode()

    def _repr_svg_(self) -> str:
        return self._svg

    def __repr__(self) -> str:
        return "<Picture: Jupyter shows it; elsewhere, give draw a path>"
