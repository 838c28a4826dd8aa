"""Saves and loads graphs, as safetensors: the tensors are the constants and states, and the metadata has the nodes."""

from __future__ import annotations

import os
from pathlib import Path

from ggjit.errors import ArgumentError, as_flag, require_type
from ggjit.graph.graph import Graph, Outputs

# Each function imports its module when it is called, to keep it out of the time that `import ggjit` takes.


def _as_path(op: str, path: str | os.PathLike[str]) -> Path:
    require_type(op, "path", path, str | os.PathLike, "a string or a path")
    if "\0" in (text := os.fsdecode(path)):
        raise ArgumentError(f"{op}: a path cannot hold a zero byte, as {text!r} does")
    return Path(os.path.expanduser(text))


def save(graph: Graph | Outputs, path: str | os.PathLike[str]) -> None:
    """Writes a graph, or some outputs, with its weights and the present values of its states.

    A file at `path` is replaced at once, and only when the new one is whole.
    """
    from ggjit.formats.saved.graphs import write_graph

    write_graph(graph if isinstance(graph, Graph) else Graph(graph), _as_path("save", path))


def load(path: str | os.PathLike[str], *, verify: bool = True) -> Graph:
    """The graph that `save` wrote. Its constants read the file in place, and its states are new ones.

    With `verify=False`, the constants' checksums are not compared, so that only the header and the states are read.
    """
    from ggjit.formats.saved.graphs import read_graph

    verify = as_flag("load", "verify", verify)
    return read_graph(_as_path("load", path), verify)
