"""Turns a graph or a plan into a networkx graph."""

from __future__ import annotations

import json
from typing import Any

import networkx

from ggjit.graph.graph import ordered
from ggjit.graph.tensor import Tensor
from ggjit.reports.description import Record, describe_node, describe_steps
from ggjit.reports.wording import printable
from ggjit.viz.subject import Drawable, Subject


def export(drawable: Drawable, flat: bool) -> Any:
    subject = Subject("to_networkx", drawable)
    stepped = (node for step, _ in subject.steps for node in step.nodes)  # with any that a backend added
    numbers = {node: number for number, node in enumerate(ordered([*subject.nodes, *stepped]))}
    graph = networkx.DiGraph(outputs=[numbers[result] for _, result in subject.outputs])
    for node, number in numbers.items():
        graph.add_node(number, **describe_node(node))
        for operand in node.inputs:
            positions = tuple(position for position, other in enumerate(node.inputs) if other is operand)
            graph.add_edge(numbers[operand], number, operands=positions)
        graph.add_edges_from(((numbers[x], number) for x in node.after if x not in set(node.inputs)), operands=())

    if subject.variant:
        _add_placement(graph, subject, describe_steps(subject.variant), numbers)
    if flat:
        for attributes in (graph.graph, *graph.nodes.values(), *graph.edges.values()):
            _flatten(attributes)
    return graph


def _flatten(attributes: Record) -> None:
    for key, value in list(attributes.items()):
        if value is None:
            del attributes[key]
        elif isinstance(value, tuple | list):
            attributes[key] = json.dumps(value)
        elif isinstance(value, str):
            attributes[key] = printable(value)  # XML cannot hold a control character


def _add_placement(graph: Any, subject: Subject, records: list[Record], numbers: dict[Tensor, int]) -> None:
    for position, ((step, split), record) in enumerate(zip(subject.steps, records, strict=True)):
        shared = {key: record[key] for key in ("device", "kernel", "reason")}
        last = {key: record[key] for key in ("estimate", "buffer", "offset")}
        if timed := subject.times.get(step):
            last["seconds"] = timed.seconds
        for node in step.nodes:
            graph.add_node(numbers[node], step=position, split=split, **shared)
            for operand in node.inputs:
                if copy := subject.copy_to(step.device.name, operand):
                    graph.add_edge(numbers[operand], numbers[node], copy_bytes=copy.bytes)
        graph.add_node(numbers[step.nodes[-1]], **last)
