"""Shows graphs and plans: as pictures, as an interactive page, and as networkx graphs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ggjit.errors import as_flag, require_type

if TYPE_CHECKING:
    from ggjit.reports.comparison import Comparison
    from ggjit.viz.picture import Picture
    from ggjit.viz.subject import Drawable

# Each function imports its modules when it is called, to keep them out of the time that `import ggjit` takes.


def draw(
    graph_or_plan: Drawable | Sequence[Drawable],
    /,
    path: str | os.PathLike[str] | None = None,
    *,
    fold: bool | None = None,
    view: str = "graph",
    title: str | None = None,
) -> Picture | None:
    """Writes a .dot, .svg, .png or .html file; with no path, returns a picture that Jupyter shows.

    A profile is drawn as its plan, with the times that it measured, and a list of two plans side by side. `view` is
    "graph", "timeline" or "memory"; a page has all three. `fold` says whether repeated scopes become one box with a
    count; by default, they do in a large graph. `title` names a page.
    """
    from ggjit.viz.picture import Drawing, Picture, checked_suffix

    if path is not None:
        checked_suffix(path, needs_layout=view == "graph")
    require_type("draw", "title", title, str | None, "a string")
    drawing = Drawing(graph_or_plan, None if fold is None else as_flag("draw", "fold", fold), view, title)
    if path is None:
        return Picture(drawing)
    drawing.save(path)
    return None


def compare_plans(a: Drawable, b: Drawable, /) -> Comparison:
    """Printed, it says what moved and what fused differently, and what that did to time, copies and memory."""
    from ggjit.reports.comparison import Comparison
    from ggjit.viz.subject import Subject

    return Comparison(*(Subject("compare_plans", each).side for each in (a, b)))


def to_networkx(graph_or_plan: Drawable, /, *, flat: bool = False) -> Any:
    """A `networkx.DiGraph` of the nodes, numbered in an order that computes them.

    With `flat=True` each attribute is a number or a string, as GraphML and GEXF need: a sequence is its
    JSON text, and a None is left out.
    """
    from ggjit.viz.export import export

    return export(graph_or_plan, as_flag("to_networkx", "flat", flat))
