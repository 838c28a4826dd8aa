"""Turns a graph into the document and the tensors of a file, and back."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ggjit.errors import FormatError, GraphError
from ggjit.formats.saved.container import Container, Stored, checksum, write_container
from ggjit.formats.saved.vocabulary import rebuilt
from ggjit.graph.arrays import decode, raw_bytes
from ggjit.graph.dims import resolve
from ggjit.graph.graph import Graph
from ggjit.graph.leaves import Constant, Placeholder, Source, from_source, placeholder
from ggjit.graph.node import TensorType
from ggjit.graph.records import Reader, Record, Writer, numbered, reading
from ggjit.graph.state import State, state
from ggjit.graph.tensor import Tensor


def _source_of(leaf: Tensor) -> Source | None:
    """None for a placeholder, and for a state that holds only zeros."""
    if isinstance(leaf, State):
        return Source(values) if (values := raw_bytes(leaf.numpy())).any() else None
    return leaf.source if isinstance(leaf, Constant) and not isinstance(leaf, Placeholder) else None


def write_graph(graph: Graph, path: Path) -> None:
    writer, tensors, places = Writer(), dict[str, Stored](), dict[object, Record]()
    for node in (node for node in graph.nodes if not node.number):
        record = writer.add(node)
        if source := _source_of(node):
            if (identity := (source, node.dtype.block_bytes)) not in places:  # tied weights are stored once
                name = node.name if node.name and node.name.isprintable() else f"#{len(tensors)}"
                while name in tensors or name == "__metadata__":
                    name += f"#{len(tensors)}"
                tensors[name] = Stored(source, resolve(node.shape, {}), node.dtype)
                places[identity] = {"tensor": name, "crc32": checksum(source)}
            record |= places[identity]
    numbers, outputs = writer.numbers.__getitem__, graph.outputs
    document = {
        "title": graph.title,
        "inputs": [*map(numbers, graph.inputs.values())],
        "outputs": [*map(numbers, graph.results)],
        "keys": "single"
        if isinstance(outputs, Tensor)
        else writer.value((*outputs,))
        if isinstance(outputs, dict)
        else None,
        "updates": [*map(numbers, graph.updates)],
        "nodes": writer.records,
    }
    write_container(path, document, tensors)


def read_graph(path: Path, verify: bool) -> Graph:
    container, sources = Container(path), dict[str, Source]()
    document = container.document()

    def source_of(record: Record, is_checked: bool) -> Source:
        if record["tensor"] not in sources:
            sources[record["tensor"]] = container.source(record["tensor"], record["crc32"] if is_checked else None)
        return sources[record["tensor"]]

    def make(record: Record, inputs: list[Tensor], forms: list[TensorType], attrs: dict[str, Any]) -> Sequence[Tensor]:
        (shape, dtype), leaf = forms[0], None if "module" in record else record["op"]
        if leaf == "constant":
            return [
                from_source(source_of(record, verify), dtype, shape)
                if "tensor" in record
                else placeholder(shape, dtype)
            ]
        if leaf != "state":
            return rebuilt(record, inputs, forms, attrs)
        made = state(shape, dtype)
        if "tensor" in record:
            made.set(decode(source_of(record, True).memory, dtype).reshape(resolve(shape, {})))
        return [made]

    try:
        with reading("the graph cannot be loaded"):
            tensors = (reader := Reader(make)).read(document["nodes"])
            inputs, results, updates = (numbered(tensors, document[key]) for key in ("inputs", "outputs", "updates"))
            outputs: Any = results
            if (keys := document["keys"]) is not None:
                outputs = results[0] if keys == "single" else dict(zip(reader.value(keys), results, strict=True))
            graph = Graph(outputs, inputs=inputs, updates=updates)
            graph.title = str(document["title"] or path.name)
    except GraphError as error:
        raise FormatError(f"{path}: {str(error).replace(f'{path}: ', '')}") from None
    return graph
