"""Turns what is to be drawn into the bytes of each format."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ggjit.errors import ArgumentError, GraphError
from ggjit.reports.comparison import Comparison
from ggjit.reports.memory import places_of
from ggjit.reports.wording import write_file
from ggjit.scheduler.timeline import Interval
from ggjit.viz import chart_formats, graphviz
from ggjit.viz.charts import Chart, memory_chart, timeline_chart
from ggjit.viz.colours import colours_of
from ggjit.viz.diagram import Diagram
from ggjit.viz.dot import to_dot
from ggjit.viz.page import pair_to_html, to_html
from ggjit.viz.subject import Subject, is_pair

_MOST_BOXES = 2000
_PNG_OPTIONS = "-Gdpi=144 -Gsize=50,100"  # in inches: a larger picture is scaled down
_SUFFIXES = (".dot", ".svg", ".png", ".html")
_VIEWS = ("graph", "timeline", "memory")


def _require_few(boxes: int) -> None:
    if boxes > _MOST_BOXES:
        raise GraphError(
            f"draw: the picture would have {boxes:,} boxes, and at most {_MOST_BOXES:,} are laid out; "
            + graphviz.TOO_LARGE
        )


def checked_suffix(path: str | os.PathLike[str], needs_layout: bool = True) -> str:
    """That of a format which can be drawn here."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"draw: expected what to draw and then a path, but the path is a {type(path).__name__}")
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise ArgumentError(f"draw: the path must end in one of {', '.join(_SUFFIXES)}, not {str(path)!r}")
    if suffix != ".dot" and (needs_layout or suffix != ".svg"):
        graphviz.require()
    return suffix


class Drawing:
    """One graph or plan, two plans, or a timeline; and how to show it."""

    def __init__(self, shown: Any, fold: bool | None, view: str, title: str | None) -> None:
        if not isinstance(view, str) or view not in _VIEWS:
            raise ArgumentError(f"draw: view must be one of {', '.join(map(repr, _VIEWS))}, not {view!r}")
        is_timeline = isinstance(shown, tuple | list) and shown and all(isinstance(x, Interval) for x in shown)
        self._intervals = shown if is_timeline else None
        self._fold, self._view, self._title = fold, "timeline" if is_timeline else view, title
        self._subjects = [
            Subject("draw", each) for each in ([] if is_timeline else shown if is_pair(shown) else [shown])
        ]
        self._colours = colours_of(split.device.name for subject in self._subjects for split in subject.splits)
        if view != "graph" and not all(subject.variant for subject in self._subjects):
            raise ArgumentError(
                f"draw: a graph has no {view} until it is scheduled; give a plan, a schedule or a profile"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        suffix = Path(path).suffix.lower()
        write_file("draw", path, self._page(Path(path).stem) if suffix == ".html" else self.picture(suffix))

    def picture(self, suffix: str) -> bytes:
        if self._view != "graph":
            if suffix == ".svg":
                return chart_formats.to_svg(self._chart()).encode()
            source = chart_formats.to_dot(self._chart())
        else:
            diagrams, comparison = self._diagrams()
            _require_few(sum(diagram.root.shown for diagram in diagrams) * (suffix != ".dot"))
            source = to_dot(diagrams, comparison)
        if suffix == ".dot":
            return source.encode()
        if suffix == ".png":
            return graphviz.render([source], "png", _PNG_OPTIONS)[0]
        (svg,) = graphviz.render([source], "svg")
        svg = re.sub(rb"<title>.*?</title>\n|<!--.*?-->\n", b"", svg, flags=re.DOTALL)  # Graphviz's own names
        return svg[svg.index(b"<svg") :]

    def _labelled(self) -> list[tuple[str, Subject]]:
        return list(zip(["A, ", "B, "] if self._subjects[1:] else [""], self._subjects, strict=True))

    def _chart(self) -> Chart:
        if self._intervals:
            return timeline_chart({self._title or "Timeline": self._intervals})
        if self._view == "timeline":
            return timeline_chart(
                {side + kind: x for side, each in self._labelled() for kind, x in each.timelines.items()}
            )
        places = (
            (side, x) for side, each in self._labelled() if each.variant for x in places_of(each.variant, each.memory)
        )
        return memory_chart([(side + place.name, place) for side, place in places], self._colours)

    def _diagrams(self) -> tuple[list[Diagram], Comparison | None]:
        subjects, colours = self._subjects, self._colours
        if len(subjects) == 1:
            return [Diagram(subjects[0], self._fold, colours, {})], None
        comparison = Comparison(*(subject.side for subject in subjects))
        pairs = zip(subjects, comparison.notes, strict=True)
        return [Diagram(subject, self._fold, colours, notes) for subject, notes in pairs], comparison

    def _page(self, file_name: str) -> bytes:
        if self._intervals:
            raise ArgumentError("draw: a page needs the plan or the profile itself, and not only its timeline")
        diagrams, comparison = self._diagrams()
        _require_few(
            max(len(group.items) for each in diagrams for group in each.root.walk())
        )  # each has its own layout
        title = self._title or self._subjects[0].title or file_name
        if comparison:
            return pair_to_html(diagrams, comparison, title, self._view).encode()
        return to_html(diagrams[0], title, self._view).encode()


class Picture:
    """An SVG, which Jupyter shows inline."""

    def __init__(self, drawing: Drawing) -> None:
        self._svg = drawing.picture(".svg").decode()

    def _repr_svg_(self) -> str:
        return self._svg

    def __repr__(self) -> str:
        return "<Picture: Jupyter shows it; elsewhere, give draw a path>"
