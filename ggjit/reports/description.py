"""Describes a plan as plain data, for `explain`'s JSON and for pictures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ggjit.backends.split import Copy, Split, Step
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.memory import piece_size
from ggjit.scheduler.variant import Variant

Record = dict[str, Any]


def describe(variant: Variant, memory: Mapping[str, int]) -> Record:
    steps: list[Record] = []
    splits: list[Record] = []
    for number, split in enumerate(variant.splits):
        splits.append(_describe_split(split, first=len(steps)))
        steps.extend({**_describe_step(variant, step), "split": number} for step in split.steps)
    numbers: dict[object, int] = {step: number for number, step in enumerate(variant.steps)}
    numbers |= {copy: number for number, copy in enumerate(copy for split in variant.splits for copy in split.copies)}
    timeline = [
        {"lane": x.lane, "start": x.start, "end": x.end, "critical": x.critical}
        | {"step" if x.step else "copy": numbers[x.step or x.copy]}
        for x in variant.timeline
    ]
    whole = {"sizes": dict(variant.sizes), "steps": steps, "splits": splits, "memory": dict(memory)}
    return whole | {"makespan": variant.makespan, "timeline": timeline}


def describe_node(node: Tensor) -> Record:
    shape = tuple(size if isinstance(size, int) else str(size) for size in node.shape)
    record = {"op": node.op, "name": node.name, "scope": node.scope, "shape": shape, "dtype": node.dtype.name}
    return record if node.result_count == 1 else {**record, "result": node.number}


def _describe_step(variant: Variant, step: Step) -> Record:
    return {
        "nodes": [describe_node(node) for node in step.nodes],
        "device": step.device.name,
        "kernel": step.kernel,
        "reason": step.reason,
        "estimate": step.estimate,
        "candidates": [asdict(candidate) for candidate in step.candidates],
        **_location(variant, step),
    }


def _location(variant: Variant, step: Step) -> Record:
    """Where a step's last result lies."""
    result = step.nodes[-1]
    cell = variant.cell(result, step)
    offset = (
        variant.memory_plan.offset(cell) % piece_size(cell.buffer_type) if cell in variant.memory_plan.block_of else 0
    )
    if result.home.op == "state":
        role = "state"
    elif any(result.home in arena.block_of for arena in variant.memory_plan.arenas.values()):
        role = "arena"
    else:
        role = "output"
    return {"buffer": f"{cell.buffer_type.name} {role}", "offset": offset, "bytes": result.max_bytes}


def _describe_split(split: Split, first: int) -> Record:
    steps = list(range(first, first + len(split.steps)))
    return {"device": split.device.name, "steps": steps, "copies": [_describe_copy(c) for c in split.copies]}


def _describe_copy(copy: Copy) -> Record:
    route = {"source": copy.source, "target": copy.target}
    return {"tensor": describe_node(copy.tensor), **route, "bytes": copy.bytes, "estimate": copy.estimate}
