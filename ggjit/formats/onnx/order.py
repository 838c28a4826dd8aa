"""Checks that a graph defines each name once, and puts its nodes in an order in which they can be built."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Container, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from ggjit.errors import FormatError


def check_names(graph: GraphProto, outer: Container[str]) -> None:
    """Refuses a name that a graph defines twice, or that a branch's node takes over from the graph outside.

    An input may have an initializer of its own name, which is its default.
    """
    weights = [weight.name for weight in (*graph.initializer, *(each.values for each in graph.sparse_initializer))]
    inputs = [value.name for value in graph.input]
    require_distinct(inputs)
    require_distinct([*weights, *set(inputs).difference(weights)], graph.node)
    for node in graph.node:
        for name in node.output:
            if name and name in outer:
                raise FormatError(f"the name {name!r} is defined twice, outside a branch and within it")


def require_distinct(given: Iterable[str], nodes: Sequence[NodeProto] = ()) -> None:
    """Refuses a name that stands twice among the given ones, which are inputs or weights, and the nodes' outputs."""
    makers: dict[str, str] = {}
    sources = [(name, "an input or initializer") for name in given]
    sources += [(name, f"a {node.op_type} node") for node in nodes for name in node.output if name]
    for name, maker in sources:
        if name in makers:
            raise FormatError(f"the name {name!r} is defined twice, by {makers[name]} and by {maker}")
        makers[name] = maker


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Yields each node after those whose outputs it reads, and otherwise in the file's order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: {makers[name] for name in _reads(node) if name in makers} for number, node in enumerate(nodes)}
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        name = next(filter(None, nodes[error.args[1][0]].output))
        raise FormatError(f"its nodes form a cycle, in which {name!r} depends on itself") from None
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        yield nodes[number := heapq.heappop(ready)]
        sorter.done(number)


def _reads(node: NodeProto) -> set[str]:
    """Returns the names of a node's inputs, and those that its branches take from outside."""
    return set(node.input).union(*(_free_names(attribute.g) for attribute in node.attribute if attribute.HasField("g")))


def _free_names(graph: GraphProto) -> set[str]:
    own = {value.name for value in (*graph.input, *graph.initializer)}.union(*(node.output for node in graph.node))
    return {value.name for value in graph.output}.union(*map(_reads, graph.node)) - own
