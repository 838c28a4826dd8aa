"""Reads an ONNX model as a graph. The `onnx` package is imported only then."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ggjit.errors import NotFoundError
from ggjit.graph.dims import Size
from ggjit.graph.graph import Graph

if TYPE_CHECKING:
    from onnx import ModelProto


def load_onnx(path_or_proto: str | os.PathLike[str] | ModelProto, dims: Mapping[str, Size] | None = None) -> Graph:
    """The graph of an ONNX file or `ModelProto`, with its inputs and outputs by name.

    `dims` gives the largest value of each symbolic size, which becomes a `Dim` from 1 to that. A `Dim`, or an
    expression in Dims, may stand in the number's place. Whatever is unsupported is listed in one `FormatError`.
    """
    if importlib.util.find_spec("onnx") is None:
        raise NotFoundError('load_onnx: this needs the onnx package, which comes with: pip install "onnx>=1.19"')
    from ggjit.formats.onnx.reading import open_model
    from ggjit.formats.onnx.translation import translate

    graph = translate(open_model(path_or_proto), {} if dims is None else dims)
    if isinstance(path_or_proto, str | os.PathLike):
        graph.title = os.path.basename(path_or_proto)
    return graph
