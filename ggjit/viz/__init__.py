"""Shows graphs and plans: as pictures, as an interactive page, and as networkx graphs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ggjit.errors import as_flag

if TYPE_CHECKING:
    from ggjit.viz.picture import Picture
    from ggjit.viz.subject import Drawable

# Each function imports its modules when it is called, to keep them out of the time that `import ggjit` takes.


def draw(
    graph_or_plan: Drawable, /, path: str | os.PathLike[str] | None = None, *, fold: bool | None = None
) -> Picture | None:
    """Writes a .dot, .svg, .png or .html file; with no path, returns a picture that Jupyter shows.

    A profile is drawn as its plan, with the times that it measured. `fold` says whether repeated scopes
    become one box with a count; by default, they do in a large graph.
    """
    from ggjit.viz import picture

    fold = None if fold is None else as_flag("draw", "fold", fold)
    if path is None:
        return picture.Picture(graph_or_plan, fold)
    picture.save(graph_or_plan, path, fold)
    return None


def to_networkx(graph_or_plan: Drawable, /, *, flat: bool = False) -> Any:
    """A `networkx.DiGraph` of the nodes, numbered in an order that computes them.

    With `flat=True` each attribute is a number or a string, as GraphML and GEXF need: a sequence is its
    JSON text, and a None is left out.
    """
    from ggjit.viz.export import export

    return export(graph_or_plan, as_flag("to_networkx", "flat", flat))
